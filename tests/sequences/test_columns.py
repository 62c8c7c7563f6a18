"""Every column has a known role, or the user is told; and none loses or changes a value."""

import json
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import bert_rows, failed, faults, read_rows, round_trip, statuses, write_rows
from tfrecord_files import write_tfrecords

import mlpack
from mlpack import MlpackError
from mlpack.formats.containers.json import jsonl

CHAT = {"input_ids": [30, 41, 52, 63], "labels": [-100, -100, 52, 63]}


def write_lines(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_the_summary_gives_the_roles_and_the_supervised_share(cli):
    extra = {"attention_mask": [1] * 4, "loss_mask": [1, 1, 0, 1], "url": "u"}
    write_rows("in", [CHAT | extra] * 3)
    shown = " ".join(cli("pack", "in", "-o", "out").out.split())
    assert "tokens: input_ids per token: labels, loss_mask per sequence: url" in shown
    assert "Supervised 25.00% of the tokens" in shown
    summary = mlpack.pack("in", "out")  # read back from the manifest
    assert summary.columns["left_out"] == ["attention_mask"]
    assert (summary.supervised_tokens, summary.supervised_share) == (3, 0.25)


@pytest.mark.parametrize(("extra", "share"), [({}, 1.0), ({"label": 2}, None)])
def test_plain_text_is_supervised_whole_and_classes_have_no_share(extra, share):
    write_rows("in", [{"input_ids": [4, 9]} | extra])
    assert mlpack.pack("in", "out").supervised_share == share


@pytest.mark.parametrize(
    "column",
    [{"labels": [-100, -100, -100, 4, 8]}, {"assistant_masks": [0, 0, 0, 1, 1]}],
    ids=["labels", "mask"],
)
def test_truncation_counts_the_targets_that_it_cuts_off(column):
    write_rows("in", [{"input_ids": [7, 1, 9, 4, 8]} | column] * 6)
    summary = mlpack.pack("in", "out", max_length=3, too_long="truncate")
    assert (summary.supervised_tokens_lost, summary.left_without_target) == (12, 6)
    assert "No sequence has a target" in summary.notes[0]
    assert statuses(mlpack.audit("out"), "pack.targets") == {"warn"}


@pytest.mark.parametrize(
    ("rows", "expected", "overruled"),
    [
        ([CHAT | {"response_mask": [1, 1]}], "row 0: response_mask does not", "response_mask"),
        ([CHAT] * 2 + [{"input_ids": [8, 3]}] * 9, "row 2: labels is missing", "labels"),
        ([{"input_ids": [8, 3]}] * 9 + [CHAT], "row 0: labels is missing", "labels"),
        ([{"input_ids": [8, 3], "input_ids_rejected": [8]}], "pairs", "input_ids_rejected"),
        ([{"input_ids": [8, 3, 6, 2], "labels": [-100, 6, 2, 5]}] * 3, "shifted", "labels"),
    ],
)
@pytest.mark.parametrize("shards", [False, True])
def test_what_would_train_wrongly_is_refused_with_a_way_out(rows, expected, overruled, shards):
    if shards:
        for number, row in enumerate(rows):
            write_lines(f"in/{number}.jsonl", [row])
        expected = expected.replace("row 2", "2.jsonl, row 0")
    else:
        write_lines("in", rows)
    with pytest.raises(MlpackError, match=expected) as refusal:
        mlpack.pack("in", "out")
    option = "per_token" if expected == "shifted" else "per_sequence"
    assert f'`{option}=["{overruled}"]`' in refusal.value.remedy
    assert mlpack.plan("in", "lpfhp", **{option: overruled}).sequences == len(rows)
    back = round_trip("in", **{option: overruled})
    assert [row[overruled] for row in back] == [row.get(overruled) for row in rows]


def test_one_side_of_a_pair_is_refused_before_its_length_is():
    write_rows("in", [{"prompt_input_ids": [1], "completion_ids": [2] * 9}])
    with pytest.raises(MlpackError, match="pairs"):
        mlpack.pack("in", "out", column="completion_ids", max_length=4)


PADDED = {"input_ids": [21, 22, 1, 1, 1], "attention_mask": [1, 1, 0, 0, 0]}


@pytest.mark.parametrize(
    ("name", "values", "kept"),
    [
        ("labels", [7, 8, 9, -100, -100], 5),
        ("labels", [7, 8, 1, -100, -100], 5),  # the end marker is the pad token
        ("decoder_attention_mask", [1, 1, 1, 1, 0], 5),
        ("embedding", [0.5, 0.25, 1.5, 2.5, 0.5], 5),
        ("labels", [21, 22, -100, -100, -100], 2),
        ("labels", [3, 4, 17, 17, 17], 2),
        ("position_ids", [0, 1, 2, 3, 4], 2),
        ("special_tokens_mask", [1, 0, 1, 1, 1], 2),
        ("word_ids", [0, 1, None, None, None], 2),
        ("offset_mapping", [[0, 2], [2, 5], [0, 0], [0, 0], [0, 0]], 2),
    ],
)
def test_a_column_is_cut_only_where_what_goes_is_padding(name, values, kept):
    write_rows("in", [PADDED | {name: values}] * 2)
    assert [row[name] for row in round_trip("in")] == [values[:kept]] * 2
    assert bool(mlpack.pack("in", "packed").notes) == (kept == 5)
    assert not failed(mlpack.audit("packed", source="in"))
    assert round_trip("in", per_token=name)[0][name] == values[:2]
    assert not failed(mlpack.audit("packed", source="in"))


def test_real_tokens_under_a_zero_mask_do_not_go_without_a_word():
    write_rows("in", [{"input_ids": [21, 22, 23, 24], "attention_mask": [0, 0, 1, 1]}])
    assert "not all the same" in mlpack.pack("in", "out").notes[0]


def test_one_last_target_is_no_padding():
    row = {"input_ids": [21, 22, 0], "attention_mask": [1, 1, 0], "labels": [7, 8, 2]}
    assert round_trip(write_rows("in", [row] * 2))[0]["labels"] == [7, 8, 2]


def test_an_audit_finds_targets_that_another_packer_cut_off():
    write_rows("in", [PADDED | {"labels": [7, 8, 9, 5, -100]}])
    write_rows("theirs", [{"input_ids": [21, 22], "labels": [7, 8], "seq_lengths": [2]}])
    assert failed(mlpack.audit("theirs", source="in")) == {"pack.content"}


@pytest.mark.parametrize("write", [write_rows, write_lines])
def test_columns_that_a_shard_lacks_come_back_as_nulls(write):
    write("in/a", [{"input_ids": [5, 6], "year": 1}])
    write("in/b", [PADDED | {"url": "u", "tags": [1, 2, 3]}])
    assert round_trip("in") == [
        {"input_ids": [5, 6], "year": 1, "url": None, "tags": None, "attention_mask": [1, 1]},
        {"input_ids": [21, 22], "year": None, "url": "u", "tags": [1, 2, 3]}
        | {"attention_mask": [1, 1]},
    ]
    assert mlpack.pack("in", "packed").notes == [
        "Rows without attention_mask (1 in all) are taken to have no padding."
    ]
    assert not faults(mlpack.audit("packed", source="in"))
    write("in/b", [PADDED | {"url": "changed", "tags": [1, 2, 3]}])
    assert failed(mlpack.audit("packed", source="in")) == {"pack.content"}


@pytest.mark.parametrize("lacking", ["masked_lm_ids", "segment_ids", "next_sentence_labels"])
def test_a_pretraining_shard_may_not_lack_a_feature(lacking):
    whole, other = bert_rows(2, longest=20)
    write_rows("in/a", [whole])
    write_rows("in/b", [{name: value for name, value in other.items() if name != lacking}])
    with pytest.raises(MlpackError, match=f"{lacking} is missing"):
        mlpack.pack("in", "out")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (2**53 + 1, 0.5),
        ([2**60 + 1], [0.5]),
        ({"n": 2**62 + 1}, {"n": 0.5}),
        ("text", b"bytes"),
        (Decimal("0.1"), 0.5),
    ],
)
def test_types_are_not_merged_where_a_value_would_change(first, second):
    write_rows("in/a", [{"input_ids": [1, 2], "x": first}])
    write_rows("in/b", [{"input_ids": [1, 2], "x": second}])
    with pytest.raises(MlpackError, match=r"\bx\b.*one type"):
        mlpack.pack("in", "out")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([3]), pa.array([0.5])),
        (pa.array([3]), pa.array([Decimal(7)], pa.decimal128(22, 0))),
        (pa.array([2**63], pa.uint64()), pa.array([Decimal(7)], pa.decimal128(22, 0))),
        (
            pa.array([(2**63, 1)], pa.struct({"hash": pa.uint64(), "n": pa.uint64()})),
            pa.array([(5, -1)], pa.struct({"hash": pa.int64(), "n": pa.int64()})),
        ),
        (
            pa.array([(2**63, 1)], pa.struct({"hash": pa.uint64(), "at": pa.timestamp("us")})),
            pa.array([(5, 1)], pa.struct({"hash": pa.int64(), "at": pa.timestamp("ms")})),
        ),
        (pa.array([Decimal("1.5")]), pa.array([Decimal("2.25")])),
        (
            pa.array([datetime(2020, 1, 2)], pa.timestamp("ms")),
            pa.array([datetime(2020, 1, 3)], pa.timestamp("us")),
        ),
    ],
)
def test_types_are_merged_where_no_value_changes(first, second):
    Path("in").mkdir()
    pq.write_table(pa.table({"input_ids": [[1, 2]], "x": first}), "in/a")
    pq.write_table(pa.table({"input_ids": [[1, 2]], "x": second}), "in/b")
    assert [row["x"] for row in round_trip("in")] == first.to_pylist() + second.to_pylist()
    assert not faults(mlpack.audit("packed", source="in"))


HASH_HOLDERS = {
    "plain": lambda number: number,
    "list": lambda number: [number] * 3,
    "object": lambda number: {"hash": number, "score": -1},
    "nested": lambda number: [{"hashes": [number, None]}] * 3,
}


@pytest.mark.parametrize("holder", HASH_HOLDERS.values(), ids=HASH_HOLDERS)
@pytest.mark.parametrize("hashes", [(2**64 - 1, 7, 8), (7, 2**63, 8), (7, 8, 2**63 + 1)])
@pytest.mark.parametrize("in_one_file", [True, False])
def test_unsigned_hashes_pack_although_some_blocks_hold_only_small_ones(
    holder, hashes, in_one_file, monkeypatch
):
    rows = [{"input_ids": [1, 2], "x": holder(number)} for number in hashes]
    if in_one_file:
        monkeypatch.setattr(jsonl, "BATCH_CELLS", 1)  # each row is typed by itself
        write_lines("in/all", rows)
    else:
        for name, row in zip("abc", rows, strict=True):
            write_lines(f"in/{name}", [row])
    assert round_trip("in") == rows
    assert not faults(mlpack.audit("packed", source="in"))


def write_unsigned_and_signed(unsigned, signed):
    Path("in").mkdir()
    pq.write_table(pa.table({"input_ids": [[1, 2]], "x": pa.array([unsigned], "uint64")}), "in/a")
    pq.write_table(pa.table({"input_ids": [[1, 2]], "x": [signed]}), "in/b")


@pytest.mark.parametrize("numbers", [(2**63 - 1, -100), (2**63, 100)])
def test_the_values_choose_between_signed_and_unsigned(numbers):
    write_unsigned_and_signed(*numbers)
    assert tuple(row["x"] for row in round_trip("in")) == numbers


def test_a_value_in_the_padding_does_not_choose_the_type():
    row = {"input_ids": [5, 6, 0], "attention_mask": [1, 1, 0]}
    write_lines("in/a", [row | {"x": [1, 2, 2**64 - 1]}])
    write_lines("in/b", [row | {"x": [-1, 2, 0]}])
    assert [back["x"] for back in round_trip("in", per_token=["x"])] == [[1, 2], [-1, 2]]


def test_no_type_holds_both_a_negative_number_and_one_past_int64():
    write_unsigned_and_signed(2**63, -1)
    with pytest.raises(MlpackError, match=r"in/b: a value of x would change"):
        mlpack.pack("in", "out")


@pytest.mark.parametrize(
    "answer", [{"label_ids": [2]}, {"start_positions": [1], "end_positions": [2]}]
)
def test_fine_tuning_records_pack_with_their_answers(answer):
    record = {"input_ids": [101, 9, 102, 0], "input_mask": [1, 1, 1, 0], "segment_ids": [0] * 4}
    write_tfrecords("in", [record | answer] * 3)
    bare = {name: values[:3] for name, values in record.items()}
    assert round_trip("in") == [bare | answer] * 3
    assert not mlpack.pack("in", "packed").notes

    del record["input_mask"]
    write_tfrecords("in", [record | answer])
    with pytest.raises(MlpackError, match="'input_mask' is missing"):
        mlpack.pack("in", "out")


def test_an_audit_passes_masked_examples_that_never_had_the_usual_markers():
    rows = bert_rows(20, longest=20)
    rows[3]["input_ids"][-1] = 2000
    mlpack.pack(write_rows("in", rows), "out")
    assert not failed(mlpack.audit("out", source="in"))


def odd_columns(rng):
    """For each name, its type and a function from a row's width to a value."""

    def maybe(value):
        return None if rng.random() < 0.3 else value

    def integers(count):
        return rng.integers(-5, 50, count).tolist()

    def floats(count):
        return rng.choice([0.5, -0.0, np.nan, np.inf, 1e300], count).tolist()

    numbers = pa.list_(pa.int64())
    record = pa.struct({"a": pa.int8(), "b": pa.list_(pa.string())})
    return {
        "nothing": (pa.null(), lambda _: None),
        "text": (pa.string(), lambda n: maybe("é" * n)),
        "kind": (pa.dictionary(pa.int32(), pa.string()), lambda n: maybe("ab"[n % 2])),
        "blob": (pa.binary(), lambda n: maybe(rng.bytes(n))),
        "uuid": (pa.binary(2), lambda _: maybe(rng.bytes(2))),
        "score": (pa.float64(), lambda _: maybe(floats(1)[0])),
        "big": (pa.uint64(), lambda n: 2**64 - n),
        "flag": (pa.bool_(), lambda n: maybe(n > 3)),
        "day": (pa.date32(), lambda n: maybe(n)),
        "meta": (record, lambda n: maybe({"a": maybe(n), "b": maybe([maybe("x")])})),
        "table": (pa.map_(pa.string(), pa.int32()), lambda n: maybe([("k", maybe(n))])),
        "one": (numbers, lambda _: integers(1)),
        "three": (pa.list_(pa.int64(), 3), lambda _: integers(3)),
        "none": (pa.list_(pa.null()), lambda _: []),
        "blanks": (pa.list_(pa.null()), lambda _: [None] * 9),
        "hollow": (pa.struct({"a": pa.list_(pa.null())}), lambda _: maybe({"a": [None] * 9})),
        "ragged": (numbers, lambda _: maybe(integers(rng.integers(4)))),
        "nested": (pa.list_(numbers), lambda _: maybe([maybe(integers(2)), []])),
        "aligned": (numbers, integers),
        "mostly_aligned": (numbers, lambda n: maybe(integers(n))),
        "with_holes": (numbers, lambda n: [maybe(value) for value in integers(n)]),
        "logprobs": (pa.list_(pa.float64()), floats),
        "steady": (pa.list_(pa.float64()), lambda n: [np.nan] * n),
        "words": (pa.list_(pa.string()), lambda n: ["w"] * n),
        "spans": (pa.list_(numbers), lambda n: [[0, 1]] * n),
        "notes": (pa.list_(record), lambda n: [{"a": 1, "b": None}] * n),
        "keep": (pa.list_(pa.bool_()), lambda n: [True] * n),
        "position_ids": (numbers, lambda n: list(range(7, 7 + n))),
    }


def write_odd_shards(rng):
    """Returns the rows, each with the start and the stop of its real tokens."""
    columns = odd_columns(rng)
    names = rng.choice(list(columns), 7, replace=False).tolist()
    longest = rng.choice([1, 3, 7])
    side = rng.choice(["none", "left", "right"])
    Path("in").mkdir()
    written = []
    for shard in range(3):
        own = names[: rng.choice([5, 7])] if shard < 2 else names
        types = {"input_ids": pa.list_(pa.int32())} | {name: columns[name][0] for name in own}
        if side != "none":
            types["attention_mask"] = pa.list_(pa.int8())
        rows = []
        for length in rng.integers(1, longest + 1, rng.integers(1, 6)).tolist():
            width = length if side == "none" else int(longest)
            start = width - length if side == "left" else 0
            is_real = [start <= place < start + length for place in range(width)]
            row = {"input_ids": (rng.integers(1, 99, width) * is_real).tolist()}
            row |= {name: columns[name][1](width) for name in own}
            rows.append(row | {"attention_mask": list(map(int, is_real))})
            written.append((start, start + length))
        pq.write_table(pa.Table.from_pylist(rows, pa.schema(types)), f"in/{shard}.parquet")
    rows = [row for shard in range(3) for row in read_rows(f"in/{shard}.parquet")]
    return zip(rows, written, strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_odd_columns_pass_the_audit_and_come_back(seed):
    rng = np.random.default_rng(seed)
    rows = write_odd_shards(rng)
    max_length = int(rng.choice([1, 3, 7, 12]))
    options = {"max_length": max_length, "too_long": "truncate", "algorithm": "lpfhp"}
    summary = mlpack.pack("in", "packed", seed=seed, **options)
    report = mlpack.audit("packed", source="in")
    assert not failed(report)
    assert statuses(report, "pack.content") == {"pass"}

    mlpack.unpack("packed", "back")
    cut = ["input_ids", "attention_mask", *summary.columns["per_token"]]
    for back, (row, (start, stop)) in zip(read_rows("back"), rows, strict=True):
        assert set(back) >= set(row)
        for name, value in back.items():
            expected = row.get(name)
            if name in cut:
                expected = expected[start:stop][:max_length]
            assert repr(value) == repr(expected), name  # so that NaN equals NaN


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"attention_mask": [0.0, 0.0, 0.0, 0.0, -1e4, -1e4]}, {}),
        ({"attention_mask": [4, 2, 0, 0, 0, 0]}, {}),
        (
            {"attention_mask": [1, 1, 0, 0, 0, 0], "target": [7, 8, 9, 10, 11, 12]},
            {"column": "target"},
        ),
    ],
    ids=["additive", "lengths", "another column's"],
)
def test_a_doubtful_mask_takes_no_real_tokens(columns, options):
    write_rows("in", [{"input_ids": [11, 12, 13, 14, 15, 16]} | columns] * 2)
    with pytest.raises(MlpackError, match="attention_mask would take out"):
        mlpack.pack("in", "out", **options)


@pytest.mark.parametrize(
    ("mask", "options", "expected"),
    [
        ([0, 0, 1, 1], {}, "taken from the left"),
        ([1, 1, 1, 1], {"max_length": 2, "too_long": "truncate"}, "is cut"),
    ],
)
def test_places_that_would_no_longer_hold_are_refused(mask, options, expected):
    write_rows("in", [{"input_ids": [0, 0, 5, 6], "attention_mask": mask, "start_positions": 3}])
    with pytest.raises(MlpackError, match=f"start_positions may name a place.*{expected}"):
        mlpack.pack("in", "out", **options)
    mlpack.pack("in", "out", per_sequence="start_positions", **options)
    assert read_rows("out")[0]["start_positions"] == [3]


def test_minus_one_is_no_target_and_hides_no_shift():
    write_rows("in", [{"input_ids": [5, 6, 7, 8], "labels": [-1, -1, -1, 8]}])
    assert mlpack.pack("in", "out").supervised_tokens == 1
    write_rows("shifted", [{"input_ids": [5, 6, 7, 8, 9], "labels": [-1, -1, 8, 9, -1]}] * 3)
    with pytest.raises(MlpackError, match="already shifted"):
        mlpack.pack("shifted", "other")


def test_rows_of_one_file_may_pad_their_labels_in_two_ways():
    row = {"input_ids": [5, 6, 0, 0], "attention_mask": [1, 1, 0, 0]}
    write_rows("in", [row | {"labels": [5, 6, 0, 0]}, row | {"labels": [5, 6, -100, -100]}])
    assert mlpack.pack("in", "out", padding_as_is=True).columns["per_token"] == ["labels"]


def test_shards_may_give_the_mask_different_names():
    write_rows("in/a", [{"input_ids": [5, 6, 0], "attention_mask": [1, 1, 0]}])
    write_rows("in/b", [{"input_ids": [7, 0, 0], "input_mask": [1, 0, 0]}])
    summary = mlpack.pack("in", "out")
    assert (summary.tokens, summary.notes) == (3, [])
