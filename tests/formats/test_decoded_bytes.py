"""A batch is bounded by what it takes in memory, however its file stores it."""

from decimal import Decimal
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
from stored_files import arrow_bytes, parquet_bytes, stored_batches, stored_rows

from mlpack.formats.batches import BATCH_BYTES
from mlpack.formats.containers.arrow import arrow_ipc, slices

LARGE = [letter * 100_000 for letter in "abc"]
CHOICES = np.arange(300, dtype=np.int32) % 3


def assert_bounded(batches, rows):
    assert sum(batch.num_rows for batch in batches) == rows
    assert max(batch.nbytes for batch in batches) <= 2 * BATCH_BYTES


def shared_text():
    return pa.DictionaryArray.from_arrays(CHOICES, LARGE)


@pytest.mark.parametrize("nesting", ["bare", "list", "struct"])
@pytest.mark.parametrize(
    "write",
    [
        arrow_bytes,
        lambda table: arrow_bytes(table, "file", compression="lz4"),
        parquet_bytes,
        lambda table: parquet_bytes(table, store_schema=False),
    ],
    ids=["stream", "feather", "parquet", "parquet of plain text"],
)
def test_dictionaries(write, nesting):
    column = {
        "bare": shared_text(),
        "list": pa.ListArray.from_arrays(np.arange(301, dtype=np.int32), shared_text()),
        "struct": pa.StructArray.from_arrays([shared_text()], ["prompt"]),
    }[nesting]
    Path("in").write_bytes(write(pa.table({"text": column})))
    batches = stored_batches("in")
    assert_bounded(batches, 300)
    assert len(batches) > 3
    assert [value for batch in batches for value in batch[0].to_pylist()] == column.to_pylist()


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_one_huge_arrow_batch_is_never_in_memory_whole(compression):
    values = [b""] * 5000 + [text.encode() for text in LARGE] * 150
    Path("in").write_bytes(arrow_bytes(pa.table({"image": values}), compression=compression))
    batches = stored_batches("in")
    assert max(batch.get_total_buffer_size() for batch in batches) <= BATCH_BYTES + 100
    assert [value for batch in batches for value in batch[0].to_pylist()] == values


def every_type():
    words = ["", None, "short", "too long to lie in its view", "another that is as long"]
    values = {
        pa.bool_(): [True, None, False],
        pa.int16(): [1, 2, None, 4],
        pa.timestamp("s"): [1, None],
        pa.decimal128(5, 2): [Decimal("1.25"), None],
        pa.binary(2): [b"ab", None, b"cd"],
        pa.null(): [None],
        pa.string(): words,
        pa.large_string(): words,
        pa.string_view(): words,
        pa.dictionary(pa.int8(), pa.string()): words,
        pa.list_(pa.dictionary(pa.int32(), pa.string())): [words[::-1], None, []],
        pa.large_list(pa.list_(pa.bool_())): [[[True, None], None, []], None, []],
        pa.list_(pa.float32(), 2): [[1, 2], [3, None], [5, 6]],
        pa.map_(pa.string(), pa.int8()): [[("a", 1), ("b", None)], None, []],
        pa.struct({"x": pa.int8(), "y": pa.string()}): [{"x": 1, "y": "z"}, None, {"x": None}],
    }
    columns = [pa.array((some * 70)[:70], kind) for kind, some in values.items()]
    views = pa.array(words, pa.string_view())  # as Polars stores categories
    columns.append(pa.DictionaryArray.from_arrays([0, 3, None, 2, 4] * 14, views))
    columns.append(pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(280).reshape(70, 2, 2)))
    return pa.table(columns, names=[f"c{place}" for place in range(len(columns))])


@pytest.mark.parametrize("kind", ["stream", "file"])
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("batch_bytes", [1, 700, BATCH_BYTES])
def test_slices_of_a_batch_equal_what_arrow_wrote(kind, compression, batch_bytes, monkeypatch):
    monkeypatch.setattr(arrow_ipc, "BATCH_BYTES", 0)
    monkeypatch.setattr(slices, "BATCH_BYTES", batch_bytes)
    table = every_type()
    Path("in").write_bytes(arrow_bytes(table, kind, 45, compression=compression))
    assert stored_rows("in") == table.to_pylist()


@pytest.mark.parametrize("as_deltas", [False, True])
def test_a_stream_may_extend_or_replace_its_dictionary(as_deltas):
    dictionaries = (["a"], ["a", "b"], ["c"])
    chunks = [pa.DictionaryArray.from_arrays([len(words) - 1], words) for words in dictionaries]
    table = pa.table({"word": pa.chunked_array(chunks)})
    Path("in").write_bytes(arrow_bytes(table, emit_dictionary_deltas=as_deltas))
    assert [row["word"] for row in stored_rows("in")] == ["a", "b", "c"]


@pytest.mark.parametrize("is_variable", [False, True])
def test_large_rows_in_hdf5(is_variable):
    with h5py.File("in", "w") as file:
        if is_variable:
            images = file.create_dataset("image", (340,), h5py.vlen_dtype(np.uint8))
            for row in range(340):
                images[row] = np.full(1 if row < 300 else 1 << 20, row % 256, np.uint8)
        else:
            file["image"] = np.ones((340, 1 << 17), np.uint8)
    batches = stored_batches("in")
    assert_bounded(batches, 340)
    assert batches[-1][0][-1].values[-1].as_py() == (339 % 256 if is_variable else 1)
