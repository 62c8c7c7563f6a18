"""Data that another packer has packed is known as that, and data that only resembles it is not."""

from itertools import accumulate, product

import pytest
from helpers import failed, read_rows, round_trip, write_rows

import mlpack
from mlpack import MlpackError
from mlpack.torch import PackedDataset

WIDTH = 12
PACKS = [
    [[31, 32, 33, 34, 35]],
    [[41, 42, 43], [44, 45], [46, 47, 48, 49]],
    [[51, 52], [53], [54, 55, 56]],
    [[61, 62, 63, 64, 65, 66], [67, 68, 69], [70, 71, 72]],
]
SEQUENCES = [sequence for pack in PACKS for sequence in pack]


def numbers(lengths, first):
    return [first + number for number, length in enumerate(lengths) for _ in range(length)]


def positions(lengths, first):
    return [first + place for length in lengths for place in range(length)]


# Each takes a pack's lengths, and the number of pad tokens after it.
MARKS = {
    "TRL's lengths": lambda lengths, pad: {"seq_lengths": lengths},
    "lengths": lambda lengths, pad: {"seq_lens": lengths + [0] * bool(pad)},
    "starts": lambda lengths, pad: {"seq_start_id": [0, *accumulate(lengths[:-1])]},
    "cumulative": lambda lengths, pad: {"cu_seqlens": [0, *accumulate(lengths)] + [-1] * pad},
    "ends": lambda lengths, pad: {"cu_seq_lens": list(accumulate(lengths))},
    "mask": lambda lengths, pad: {"attention_mask": numbers(lengths, 1) + [0] * pad},
    "segments": lambda lengths, pad: {"segment_ids": numbers(lengths, 1) + [0] * pad},
    "segments from 0": lambda lengths, pad: {"segment_ids": numbers(lengths, 0) + [-1] * pad},
    "documents": lambda lengths, pad: {"doc_ids": numbers(lengths, 70) + [-1] * pad},
    "positions": lambda lengths, pad: {"position_ids": positions(lengths, 0) + [0] * pad},
    "RoBERTa's": lambda lengths, pad: {"position_ids": positions(lengths, 2) + [1] * pad},
}


def their_rows(mark, padding):
    rows = []
    for pack in PACKS:
        tokens = [token for sequence in pack for token in sequence]
        pad = 0 if padding == "none" else WIDTH - len(tokens)
        row = {"input_ids": tokens + [9] * pad, "labels": tokens + [-100] * pad}
        if padding == "masked":
            row["attention_mask"] = [1] * len(tokens) + [0] * pad
        rows.append(row | MARKS[mark]([len(sequence) for sequence in pack], pad))
    return rows


# Starts do not say where the last sequence ends, so only a mask can show their padding.
FORMS = [form for form in product(MARKS, ["none", "masked", "bare"]) if form != ("starts", "bare")]


@pytest.mark.parametrize(("mark", "padding"), FORMS)
def test_packs_are_refused_by_pack_and_read_by_audit_and_unpack(mark, padding):
    first, *rest = their_rows(mark, padding)
    write_rows("theirs/0", [first])  # a pack of one shows nothing
    write_rows("theirs/1", rest)
    with pytest.raises(MlpackError, match="already packed"):
        mlpack.pack("theirs", "out")

    write_rows("source", [{"input_ids": tokens, "labels": tokens} for tokens in SEQUENCES])
    report = mlpack.audit("theirs", source="source", max_length=WIDTH)
    assert not failed(report)
    assert (report.figures["sequences"], report.figures["packs"]) == (len(SEQUENCES), len(PACKS))
    mlpack.unpack("theirs", "back")
    assert [row["labels"] for row in read_rows("back")] == SEQUENCES
    assert PackedDataset("theirs")[1]["seq_lengths"].tolist() == [3, 2, 4]


@pytest.mark.parametrize("mark", [mark for mark in MARKS if mark != "TRL's lengths"])
def test_the_refusal_can_be_overruled(mark, cli):
    rows = their_rows(mark, "none")
    write_rows("in", rows)
    assert "--not-packed" in cli("pack", "in", "-o", "out").err
    assert round_trip("in", not_packed=True) == rows
    assert not failed(mlpack.audit("packed", source="in"))


def test_padding_that_is_listed_as_a_last_sequence_is_left_out():
    row = {"input_ids": [5, 6, 7, 0, 0], "attention_mask": [1, 1, 1, 0, 0]}
    write_rows("theirs", [row | {"cu_seqlens": [0, 1, 3, 5]}])
    mlpack.unpack("theirs", "back")
    assert [row["input_ids"] for row in read_rows("back")] == [[5], [6, 7]]


@pytest.mark.parametrize(
    ("mark", "damage"),
    [
        ("cumulative", {"cu_seqlens": [0, 2, 3, 5]}),
        ("cumulative", {"cu_seqlens": [0, 3, 2, 6]}),
        ("starts", {"seq_start_id": [0, 2, 9]}),
        ("starts", {"seq_start_id": [2, 3]}),
        ("lengths", {"seq_lens": [2, 1, 4]}),
        ("mask", {"attention_mask": [1, 1, 2, 1, 3, 3]}),
        ("positions", {"position_ids": [0, 1, 0, 0, 1, 5]}),
    ],
)
def test_a_wrong_boundary_fails_the_audit_and_stops_unpack(mark, damage):
    rows = their_rows(mark, "none")
    rows[2] |= damage
    write_rows("theirs", rows)
    assert "pack.sound" in failed(mlpack.audit("theirs"))
    with pytest.raises(MlpackError, match="row 2"):
        mlpack.unpack("theirs", "back")


@pytest.mark.parametrize(
    "columns",
    [
        {"position_ids": [0, 1, 2, 3, 0, 0]},
        {"position_ids": [0, 0, 0, 1, 2, 3]},
        {"position_ids": [1, 1, 0, 1, 2, 3], "attention_mask": [0, 0, 1, 1, 1, 1]},
        {"position_ids": [0, 1, 2, 0, 1, 2], "attention_mask": [1, 1, 1, 0, 0, 0]},
        {"position_ids": [0, 1, 2, 3, 4, 5], "attention_mask": [0, 0, 0, 1, 1, 1]},
        {"position_ids": [0, 1, 2, 40, 41, 42]},
        {"segment_ids": [0, 0, 1, 1, 0, 0]},
        {"segment_ids": [0, 0, 1, 1, 1, 2]},
        {"segment_ids": [4, 4, 0, 0, 1, 2], "attention_mask": [0, 0, 1, 1, 1, 1]},
        {"segment_ids": [1, 1, 1, 2, 2, 2], "next_sentence_label": 1},
        {"segment_ids": [1, 1, 1, 2, 2, 2], "position_ids": [0, 1, 2, 3, 4, 5]},
        {"token_type_ids": [1, 1, 2, 2, 3, 3]},
        {"attention_mask": [2, 2, 1, 1, 1, 0]},
        {"attention_mask": [1, 1, 2, 2, 1, 0]},
        {"attention_mask": [1, 1, 1, 1, 2, 0]},
        {"lengths": [2, 2]},
        {"lengths": [6]},
        {"doc_ids": [17, 4]},
        {"doc_ids": [17, 4, 4, 90, 8, 31]},
        {"doc_offsets": [3]},
    ],
    ids=str,
)
def test_what_only_resembles_packs_is_packed(columns):
    write_rows("in", [{"input_ids": [11, 12, 13, 14, 15, 16]} | columns] * 2)
    assert mlpack.pack("in", "out", algorithm="lpfhp", max_length=12).sequences == 2
    assert not failed(mlpack.audit("out", source="in"))
    with pytest.raises(MlpackError, match="not packed data"):
        mlpack.unpack("in", "back")


@pytest.mark.parametrize(("tokens", "lengths"), [([1, 2, 3, 4], [2, 1]), ([5, 5, 5, 5], [1, 1])])
def test_tokens_after_short_lengths_are_not_taken_for_padding(tokens, lengths):
    write_rows("theirs", [{"input_ids": tokens, "seq_lengths": lengths}] * 3)
    assert "pack.sound" in failed(mlpack.audit("theirs"))


@pytest.mark.parametrize(
    "mark",
    [{"seq_len": [2, 4]}, {"pos_ids": [0, 1, 0, 1, 2, 3]}, {"position_ids": [5, 6, 0, 1, 2, 3]}],
    ids=str,
)
def test_rarer_marks_are_recognised(mark):
    write_rows("theirs", [{"input_ids": [11, 12, 13, 14, 15, 16]} | mark] * 2)
    with pytest.raises(MlpackError, match="already packed"):
        mlpack.pack("theirs", "out")
    assert mlpack.unpack("theirs", "back").sequences == 4


def test_unpack_warns_of_padding_that_no_column_marks():
    write_rows(
        "theirs", [{"input_ids": [5, 6, 7, 8, 0, 0], "position_ids": [0, 1, 0, 1, 2, 3]}] * 2
    )
    assert "2 packs end in a run" in mlpack.unpack("theirs", "back").notes[0]
