"""What each format says of its rows, beyond their tokens."""

import gzip
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
from helpers import round_trip
from stored_files import (
    arrow_bytes,
    doubts_on,
    megatron_bytes,
    notes_on,
    parquet_bytes,
    stored_rows,
)
from tfrecord_files import write_tfrecords

import mlpack
from mlpack import MlpackError
from mlpack.formats import part, reading
from mlpack.formats.containers.megatron import index as megatron_index, megatron

SEQUENCES = [[1, 2], [3], [4, 5, 6], [7], [8, 9]]


def save_megatron(prefix="in", **options):
    index, tokens = megatron_bytes(SEQUENCES, **options)
    Path(f"{prefix}.idx").write_bytes(index)
    Path(f"{prefix}.bin").write_bytes(tokens)
    return f"{prefix}.idx"


@pytest.fixture(params=["whole", "in pieces"])
def _any_cuts(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(part, "PART_BYTES", 8)
        monkeypatch.setattr(megatron_index, "_BLOCK_ENTRIES", 2)


@pytest.mark.usefixtures("_any_cuts")
@pytest.mark.parametrize(
    ("boundaries", "documents"),
    [([0, 2, 2, 5], [0, 0, 2, 2, 2]), ([0, 3], [0, 0, 0, 1, 2]), ([0, 5], [0] * 5)],
)
def test_megatrons_documents_and_modes_survive(boundaries, documents):
    modes = [0, 1, 0, 0, 2]
    assert round_trip(save_megatron(boundaries=boundaries, modes=modes)) == [
        {"input_ids": tokens, "document": document, "mode": mode}
        for tokens, document, mode in zip(SEQUENCES, documents, modes, strict=True)
    ]
    assert "--whole-documents" in notes_on("in.idx")


@pytest.mark.parametrize("boundaries", [None, [0], [], [0, 0, 1, 2, 3, 3, 4, 5]])
def test_ordinary_megatron_data_has_only_tokens(boundaries):
    path = save_megatron(boundaries=boundaries)
    assert stored_rows(path) == [{"input_ids": tokens} for tokens in SEQUENCES]
    assert not notes_on(path)


@pytest.mark.usefixtures("_any_cuts")
def test_whole_documents_keep_a_mode_for_each_token():
    path = save_megatron(boundaries=[0, 2, 4], modes=[0, 1, 0, 1, 2])
    parts = reading.parts(path, megatron.CONTAINER.by_document)
    assert [
        row for each in parts for _, rows in reading.read(each) for row in rows.to_pylist()
    ] == [
        {"input_ids": [1, 2, 3], "mode": [0, 0, 1]},
        {"input_ids": [4, 5, 6, 7], "mode": [0, 0, 0, 1]},
        {"input_ids": [8, 9], "mode": [2, 2]},
    ]


def test_documents_count_on_over_the_shards():
    paths = [save_megatron("a"), save_megatron("b", boundaries=[0, 4, 5])]
    parts = [each for path in paths for each in reading.parts(path, megatron.CONTAINER)]
    batches = [
        batch for each in megatron.number_documents(parts) for _, batch in reading.read(each)
    ]
    assert [batch["document"].to_pylist() for batch in batches] == [
        [0, 1, 2, 3, 4],
        [5, 5, 5, 5, 6],
    ]


def test_packed_shards_keep_their_documents_apart():
    Path("in").mkdir()
    save_megatron("in/part_0", boundaries=[0, 5])
    save_megatron("in/part_1")
    assert [row["document"] for row in round_trip("in")] == [0] * 5 + [1, 2, 3, 4, 5]
    assert mlpack.audit("packed", source="in").verdict == "pass"


def test_dalis_index_is_passed_over():
    Path("in").mkdir()
    write_tfrecords("in/a.tfrecord", [{"input_ids": [1, 2]}])
    Path("in/a.tfrecord.idx").write_text(f"0 {Path('in/a.tfrecord').stat().st_size}\n")
    assert mlpack.pack("in", "out").passed_over == ["a.tfrecord.idx"]


def test_an_outline_has_the_lengths_without_reading_the_tokens():
    (whole,) = reading.parts(save_megatron(), megatron.CONTAINER)
    Path("in.bin").write_bytes(b"")
    ((_, batch),) = reading.read(whole, outline=True)
    assert list(map(len, batch["input_ids"])) == [2, 1, 3, 1, 2]


@pytest.mark.parametrize("boundaries", [[1, 5], [0, 3, 2, 5], [0, 6], [0, 9, 5], [0, -1]])
def test_impossible_documents_are_refused(boundaries):
    with pytest.raises(MlpackError, match=r"^in\.idx, document"):
        stored_rows(save_megatron(boundaries=boundaries))


@pytest.mark.parametrize("sequence", range(5))
def test_a_length_that_disagrees_with_the_offsets_or_the_tokens_is_refused(sequence):
    index = bytearray(Path(save_megatron()).read_bytes())
    index[34 + 4 * sequence] -= 1
    Path("in.idx").write_bytes(index)
    with pytest.raises(MlpackError, match=r"disagrees|accounts for 16 bytes"):
        stored_rows("in.idx")


@pytest.mark.parametrize("variable", [False, True])
def test_hdf5_chunks_that_were_never_written_are_refused(variable):
    with h5py.File("in", "w") as file:
        if variable:
            tokens = file.create_dataset("input_ids", (30,), h5py.vlen_dtype("i2"), chunks=(10,))
        else:
            tokens = file.create_dataset("input_ids", (30, 4), "i2", chunks=(10, 2), fillvalue=1)
        for row in [*range(10), *range(20, 30)]:
            tokens[row] = [5, 6, 7, 8]
    with pytest.raises(MlpackError, match=r"^in, row 10: .*never written"):
        stored_rows("in")


def test_hdf5_may_leave_padding_and_default_values_unwritten():
    with h5py.File("in", "w") as file:
        file.create_dataset("input_ids", (4, 4), "i2", chunks=(2, 2))[:, :2] = 9
        file.create_dataset("weight", (4,), "f4", chunks=(2,), fillvalue=1.0)[0] = 0.5
    assert stored_rows("in") == [
        {"input_ids": [9, 9, 0, 0], "weight": weight} for weight in (0.5, 1, 1, 1)
    ]
    assert not notes_on("in")


@pytest.mark.parametrize("chunks", [None, (50, 3)])
def test_hdf5_rows_that_may_never_have_been_written_are_named(chunks):
    with h5py.File("in", "w") as file:
        file.create_dataset("input_ids", (50, 3), "i2", chunks=chunks)[:13] = 4
    assert "the last 37 of the 50 rows" in doubts_on("in")


def test_hdf5_rows_that_lie_scattered_over_the_heap():
    rng = np.random.default_rng(0)
    rows = [rng.integers(0, 9, length).tolist() for length in rng.integers(1, 40_000, 40)]
    with h5py.File("in", "w") as file:
        columns = [file.create_dataset(name, (40,), h5py.vlen_dtype("i8")) for name in "ab"]
        for place in rng.permutation(40):
            columns[0][place] = rows[place][:5]
            columns[1][place] = rows[place]
    assert stored_rows("in") == [{"a": row[:5], "b": row} for row in rows]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<u2", ">i4"])
def test_a_matrix_holds_tokens(order, dtype):
    tokens = np.arange(12).reshape(4, 3).astype(dtype, order=order)
    np.save("in.npy", tokens)
    assert round_trip("in.npy") == [{"input_ids": row} for row in tokens.tolist()]


def test_one_column_holds_lengths_and_one_row_tokens():
    np.save("column.npy", [[3], [4]])
    assert stored_rows("column.npy") == [{"length": 3}, {"length": 4}]
    np.save("row.npy", [[3, 4]])
    assert stored_rows("row.npy") == [{"input_ids": [3, 4]}]
    assert "may hold lengths" in doubts_on("row.npy")


def test_a_matrix_of_labels_is_not_taken_for_more_tokens():
    Path("in").mkdir()
    for name in ("train_input_ids", "train_labels"):
        np.save(f"in/{name}.npy", np.ones((2, 3), int))
    with pytest.raises(MlpackError, match=r"train_labels\.npy are named like two columns"):
        mlpack.pack("in")
    with pytest.raises(MlpackError, match="named 'labels'"):
        mlpack.plan("in/train_labels.npy")


def test_a_feature_that_some_records_lack_is_null_there():
    rows = [
        {"input_ids": [1, 2, 3], "label_ids": None, "score": None},
        {"input_ids": [4, 5], "label_ids": [1], "score": None},
        {"input_ids": [6, 7], "label_ids": None, "score": [0.5]},
    ]
    write_tfrecords("in", [{key: value for key, value in row.items() if value} for row in rows])
    assert stored_rows("in") == rows


def test_what_is_read_by_ranges_cannot_be_compressed_whole():
    Path("in").write_bytes(gzip.compress(parquet_bytes(pa.table({"input_ids": SEQUENCES}))))
    with pytest.raises(MlpackError, match="Decompress it first"):
        mlpack.pack("in")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("about.txt", "The count and length of each row\nare given for 3 sets\n"),
        ("about.txt", "Data\n\nEach row has: id, length, count\nSee the paper.\n"),
        ("README.md", "# Lengths\n\nlength,count\n5,3\n"),
    ],
)
def test_prose_is_no_table(name, content):
    Path(name).write_text(content)
    assert reading.recognise(name) is None


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("length,frequency\n5,3\n", "no column 'count', only length, frequency"),
        ("Title\nTokens;Counts\n5;3\n", "no column 'length', only tokens, count"),
        ('// rows\n[{"input_ids": [1]}]', "first line is not JSON"),
    ],
)
def test_a_file_that_is_nearly_known_says_what_is_wrong(content, expected):
    Path("t.csv").write_text(content)
    assert expected in reading.explain_unknown("t.csv")


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[1]], pa.list_view(pa.int8())),
        pa.array([{"a": [1]}], pa.struct({"a": pa.large_list_view(pa.int8())})),
        pa.RunEndEncodedArray.from_arrays([1], ["a"]),
        pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])]),
        pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
    ],
    ids=lambda column: str(column.type),
)
def test_a_type_that_packs_cannot_hold_is_refused_by_name(column):
    Path("in.arrow").write_bytes(arrow_bytes(pa.table({"input_ids": [[1, 2]], "odd": column})))
    with pytest.raises(MlpackError, match="column 'odd' has the type"):
        mlpack.pack("in.arrow", "out")


@pytest.mark.parametrize("to_bytes", [arrow_bytes, parquet_bytes])
def test_tensors_of_tokens_are_lists(to_bytes):
    columns = {"input_ids": [[5, 6, 0], [7, 8, 9]], "attention_mask": [[1, 1, 0], [1, 1, 1]]}
    as_tensor = pa.FixedShapeTensorArray.from_numpy_ndarray
    table = pa.table({name: as_tensor(np.array(rows)) for name, rows in columns.items()})
    Path("in").write_bytes(to_bytes(table))
    assert [row["input_ids"] for row in round_trip("in")] == [[5, 6], [7, 8, 9]]
    assert mlpack.audit("packed", source="in").verdict == "pass"


def test_labels_that_were_never_written_are_told():
    with h5py.File("in.h5", "w") as file:
        file["input_ids"] = np.full((100, 4), 7)
        file.create_dataset("labels", (100, 4), "i4")[:98] = 7
        file.create_dataset("sample_weight", (100,), "f4")[:50] = 1
        file["next_sentence_labels"] = [1, 0, 0, 0] * 25
    notes = doubts_on("in.h5")
    assert "last 2 of the 100 rows in 'labels'" in notes
    assert "last 50 of the 100 rows in 'sample_weight'" in notes
    assert "next_sentence" not in notes
