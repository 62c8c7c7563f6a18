"""Where a default could be wrong, `pack` stops, and an option says what the user means."""

import struct
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
from helpers import failed, read_rows, round_trip, write_rows

import mlpack
from mlpack import MlpackError

SEQUENCES = [list(range(10, 12 + number)) for number in range(12)]


def padded(tokens, token=0, side="right"):
    padding = [token] * (16 - len(tokens))
    return tokens + padding if side == "right" else padding + tokens


@pytest.mark.parametrize(("token", "side"), [(0, "right"), (50256, "left"), (-1, "right")])
def test_rows_that_look_padded_need_a_mask_or_their_pad_token(token, side):
    write_rows("in", [{"input_ids": padded(tokens, token, side)} for tokens in SEQUENCES])
    with pytest.raises(MlpackError, match=f"pad_token={token}"):
        mlpack.plan("in")
    assert [row["input_ids"] for row in round_trip("in", pad_token=token)] == SEQUENCES
    assert not failed(mlpack.audit("packed", source="in"))
    with pytest.raises(MlpackError, match=f"pad_token={token}"):
        mlpack.plan("in", pad_token=7)
    if token >= 0:
        assert mlpack.plan("in", padding_as_is=True).tokens == 12 * 16


def test_text_that_is_cut_into_equal_rows_does_not_look_padded():
    tokens = np.random.default_rng(0).choice([32, 97, 98], (2000, 16), p=[0.6, 0.2, 0.2])
    np.save("in.npy", tokens)
    assert mlpack.plan("in.npy").tokens == tokens.size


def test_a_negative_token_is_refused_unless_it_is_padding():
    write_rows("in", [{"input_ids": [4, 5, 6]}, {"input_ids": [4, -200, 6]}])
    with pytest.raises(MlpackError, match="row 1: input_ids holds -200"):
        mlpack.plan("in", padding_as_is=True)
    write_rows("in", [{"input_ids": [4, 5, -1], "attention_mask": [1, 1, 0]}])
    assert mlpack.plan("in").tokens == 2


@pytest.mark.parametrize(
    "targets",
    [
        {"labels": [-100, 6, 2, 2, 2]},
        {"labels": [-100, 6, 2, -100, -100]},
        {"completion_mask": [0, 1, 1, 0, 0]},
    ],
    ids=str,
)
def test_a_target_under_the_mask_is_not_dropped_unasked(targets):
    table = pa.Table.from_pylist(
        [{"input_ids": [5, 6, 2, 2, 2], "attention_mask": [1, 1, 0, 0, 0]} | targets]
    )
    with pytest.raises(MlpackError, match="in the padding are trained on"):
        mlpack.pack_dataset(table)
    packs = mlpack.pack_dataset(table, padding_as_is=True, per_token=list(targets))
    assert packs["input_ids"].to_pylist() == [[5, 6]]


@pytest.mark.parametrize(
    "others",
    [
        {"decoder_input_ids": [7, 8, 0, 0], "labels": [8, 9, -100, -100]},
        {"query_input_ids": [7, 0, 0, 0], "query_attention_mask": [1, 0, 0, 0]},
        {"target_ids": [7, 8, 0, 0]},
    ],
    ids=str,
)
def test_the_mask_does_not_cut_another_sequence(others):
    write_rows("in", [{"input_ids": [4, 5, 6, 0], "attention_mask": [1, 1, 1, 0]} | others])
    assert round_trip("in") == [{"input_ids": [4, 5, 6], "attention_mask": [1, 1, 1]} | others]


def test_a_padding_mask_could_mean_either():
    write_rows("in", [{"input_ids": [4, 5, 0], "padding_mask": [False, False, True]}])
    with pytest.raises(MlpackError, match="padding_mask seems to mark the padding"):
        mlpack.plan("in")
    assert mlpack.plan("in", per_token="padding_mask").tokens == 3


@pytest.mark.parametrize(
    ("name", "highest", "dtype", "is_refused"),
    [
        ("shard_000", 50_000, np.uint16, True),
        ("tokens", 300, np.int64, True),
        ("corpus", 255, np.uint8, True),
        ("wiki", 512, np.uint16, False),
        ("seq_lens", 50_000, np.int32, False),
        ("num_tokens", 300, np.int32, False),
    ],
)
def test_one_dimension_holds_lengths_unless_it_seems_to_hold_tokens(
    name, highest, dtype, is_refused
):
    np.save(name, np.random.default_rng(0).integers(1, highest, 20).astype(dtype))
    if is_refused:
        with pytest.raises(MlpackError, match="seems to hold token ids"):
            mlpack.plan(f"{name}.npy", "lpfhp")
    assert mlpack.plan(f"{name}.npy", "lpfhp", files_as_is=is_refused).sequences == 20


@pytest.mark.parametrize("dtype", [h5py.string_dtype(), "S8"])
def test_hdf5_may_hold_text(dtype):
    with h5py.File("in", "w") as file:
        file["input_ids"] = [[4, 5], [6, 7]]
        file["name"] = np.array(["é".encode(), b""], dtype)
    assert [row["name"] for row in round_trip("in")] == ["é", ""]


def test_fairseqs_index_has_no_documents():
    sizes = np.array(list(map(len, SEQUENCES)), "<i4")
    starts = 2 * (np.cumsum(sizes, dtype="<i8") - sizes)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, 8, len(sizes))
    Path("in.idx").write_bytes(header + sizes.tobytes() + starts.tobytes())
    np.concatenate(SEQUENCES).astype("<u2").tofile("in.bin")
    assert [row["input_ids"] for row in round_trip("in.idx")] == SEQUENCES


def test_advice_does_not_lead_past_the_longest_row():
    np.save("lengths.npy", [5, 2**30])
    with pytest.raises(MlpackError, match="over the max length") as refusal:
        mlpack.plan("lengths.npy")
    assert "Raise" not in refusal.value.remedy


@pytest.mark.parametrize("too_long", ["truncate", "split", "drop"])
def test_sequences_with_nothing_to_learn_can_be_dropped_and_are_accounted_for(too_long, cli):
    rng = np.random.default_rng(0)
    prompts = rng.integers(1, 14, len(SEQUENCES)).tolist()
    rows = [
        {"input_ids": tokens, "labels": [-100] * len(tokens[:prompt]) + tokens[prompt:]}
        for tokens, prompt in zip(SEQUENCES, prompts, strict=True)
    ]
    write_rows("in", rows)
    seen = 6 if too_long == "truncate" else None
    trained = [at for at, row in enumerate(rows) if max(row["labels"][:seen]) >= 0]
    kept = [at for at in trained if too_long != "drop" or len(SEQUENCES[at]) <= 6]
    options = {"max_length": 6, "too_long": too_long, "drop_untrained": True}

    summary = mlpack.pack("in", "out", **options)
    assert {each for pack in read_rows("out") for each in pack["sample_ids"]} == set(kept)
    assert (summary.dropped, summary.dropped_untrained) == (12 - len(kept), 12 - len(trained))
    assert mlpack.plan("in", **options).tokens == summary.tokens
    assert not failed(mlpack.audit("out", source="in"))
    shown = cli("pack", "in", "--max-length=6", f"--too-long={too_long}", "--drop-untrained").out
    assert f"{12 - len(trained)} with no target" in shown


def test_dropping_the_untrained_needs_targets():
    write_rows("in", [{"input_ids": [4, 5]}])
    with pytest.raises(MlpackError, match="needs labels or a loss mask"):
        mlpack.plan("in", drop_untrained=True)
