import numpy as np
import pytest
from helpers import bert_rows, read_rows, write_rows
from hypothesis import given, strategies as st

import mlpack
from mlpack import MlpackError
from mlpack.common.choices import TooLong
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import Layout
from mlpack.sequences.too_long import TooLongPolicy


@given(st.lists(st.integers(0, 9), min_size=1), st.sampled_from(TooLong), st.booleans())
def test_the_plan_and_the_rows_agree_with_a_plain_loop(lengths, action, drop_empty):
    offsets = np.cumsum([0, *lengths])
    batch = ragged.batch_of({"ids": ragged.join(np.arange(offsets[-1]), offsets)})
    expected = []
    planned = []
    for origin, tokens in enumerate(batch["ids"].to_pylist()):
        if (drop_empty and not tokens) or (action == "drop" and len(tokens) > 3):
            planned.append(0)
            continue
        pieces = [tokens[:3] if action == "truncate" else tokens]
        if action == "split" and tokens:
            pieces = [tokens[start : start + 3] for start in range(0, len(tokens), 3)]
        expected += [(origin, piece) for piece in pieces]
        planned += map(len, pieces)

    policy = TooLongPolicy(3, action, drop_empty=drop_empty)
    fitted = policy.apply(batch, Layout("ids", per_token=("ids",)))
    assert list(zip(fitted.origins, fitted.sequences["ids"].to_pylist(), strict=True)) == expected
    assert policy.planned_lengths(np.array(lengths)).tolist() == planned


def test_long_bert_examples_keep_their_sep_and_are_counted():
    rows = bert_rows(50, longest=60)
    long_rows = sum(len(row["input_ids"]) > 30 for row in rows)
    write_rows("in", rows)
    with pytest.raises(MlpackError, match=r"in, row \d+ .*`too_long="):
        mlpack.pack("in", "out", max_length=30)
    summary = mlpack.pack("in", "cut", max_length=30, too_long="truncate")
    mlpack.unpack("cut", "back")
    lost = 0
    for before, after in zip(rows, read_rows("back"), strict=True):
        keep = min(len(before["input_ids"]), 30) - 1
        assert after["input_ids"] == [*before["input_ids"][:keep], 102]
        assert after["masked_lm_positions"] == [
            p for p in before["masked_lm_positions"] if p < keep
        ]
        lost += len(before["masked_lm_ids"]) - len(after["masked_lm_ids"])
    assert (summary.truncated, summary.supervised_tokens_lost) == (long_rows, lost)
    assert mlpack.pack("in", "fewer", max_length=30, too_long="drop").dropped == long_rows
    mlpack.unpack("fewer", "rest")
    assert read_rows("rest") == [row for row in rows if len(row["input_ids"]) <= 30]
    assert all(mlpack.audit(name, source="in").verdict == "pass" for name in ("cut", "fewer"))


def test_lost_labels_and_empty_sequences_are_counted():
    write_rows(
        "in",
        [
            {"input_ids": [1, 2, 3, 4], "labels": [-100, 2, -100, 4]},
            {"input_ids": [], "labels": []},
        ],
    )
    summary = mlpack.pack("in", "out", max_length=2, too_long="truncate", drop_empty=True)
    assert (summary.supervised_tokens_lost, summary.dropped, summary.algorithm) == (1, 1, "optimal")
