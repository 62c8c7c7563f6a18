"""Which columns are joined, which are kept per sequence, and what padding is."""

import pytest
from helpers import read_rows, round_trip, write_rows

import mlpack
from mlpack import MlpackError


def test_padding_on_either_side_goes_and_pad_valued_tokens_stay():
    write_rows(
        "in",
        [
            {"ids": [9, 0, 7, 0], "attention_mask": [0, 1, 1, 1]},
            {"ids": [0, 5, 0, 0], "attention_mask": [1, 1, 0, 0]},
        ],
    )
    assert round_trip("in", column="ids") == [
        {"ids": [0, 7, 0], "attention_mask": [1, 1, 1]},
        {"ids": [0, 5], "attention_mask": [1, 1]},
    ]
    assert "attention_mask" not in read_rows("packed")[0]


def test_a_mask_with_holes_is_stored():
    write_rows("in", [{"input_ids": [1, 2, 3, 4], "attention_mask": [1, 0, 1, 0]}])
    assert round_trip("in") == [{"input_ids": [1, 2, 3], "attention_mask": [1, 0, 1]}]


def test_roles_are_decided_over_all_shards_and_can_be_overruled():
    write_rows("in/a", [{"input_ids": [1, 2], "x": [3, 4], "y": [5, 6]}])
    write_rows("in/b", [{"input_ids": [7], "x": [8, 9], "y": [0]}])
    round_trip("in", max_length=3)
    assert {name: read_rows("packed")[0][name] for name in "xy"} == {
        "x": [[8, 9], [3, 4]],
        "y": [0, 5, 6],
    }
    round_trip("in", max_length=3, per_sequence=["y"])
    assert read_rows("packed")[0]["y"] == [[0], [5, 6]]
    with pytest.raises(MlpackError, match=r"in/b, row 0"):
        round_trip("in", per_token=["x"])


def test_shards_that_disagree_are_both_named():
    write_rows("in/a", [{"input_ids": [1], "x": 1}])
    write_rows("in/b", [{"input_ids": [1], "x": "one"}])
    with pytest.raises(MlpackError, match=r"in/b.*in/a.*x holds both int64 and string"):
        mlpack.pack("in", "out")


@pytest.mark.parametrize("name", ["labels", "token_type_ids", "segment_ids", "loss_mask"])
def test_a_column_that_is_usually_per_token_may_not_be_short_in_one_row(name):
    rows = [{"input_ids": [1, 2], name: [0, 1]}] * 3 + [{"input_ids": [1, 2], name: [0]}]
    write_rows("in", rows)
    with pytest.raises(MlpackError, match=f"^in, row 3: {name} .*per_sequence"):
        mlpack.pack("in", "out")
    assert round_trip("in", per_sequence=[name]) == rows
