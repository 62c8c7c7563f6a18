"""HDF5 files whose root holds one data set per column: fixed width, or variable length."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mlpack.arrays import offsets_from
from mlpack.errors import MlpackError, brief
from mlpack.formats.containers.container import Container
from mlpack.formats.mapping import Mapped, map_file, release_pages
from mlpack.formats.part import Part, parts_by_rows
from mlpack.sequences import ragged
from mlpack.sequences.ragged import BATCH_VALUES, Batch, Column

# h5py ships no types, and is imported only when needed, since that takes time.
File = Any
Dataset = Any

_FIRST_BATCH_ROWS = 256  # before the size of a row is known
_MAX_BATCH_ROWS = 1 << 14
_ROW_IN_MEMORY = np.dtype([("count", np.uintp), ("address", np.uintp)])  # HDF5's hvl_t
_REMEDY = "Give a file with one data set of numbers per column at its root, all with the same rows."


def recognises(head: bytes) -> bool:
    return head.startswith(b"\x89HDF\r\n\x1a\n")


def parts(path: str) -> list[Part]:
    with _open(path) as file:
        _, rows = _datasets_and_rows(file, path)
    return parts_by_rows(path, CONTAINER.name, rows=rows, file_bytes=os.path.getsize(path))


def read(part: Part) -> Iterator[Batch]:
    with _open(part.path) as file:
        datasets, rows = _datasets_and_rows(file, part.path)
        mapped = map_file(part.path)
        end = rows if part.stop is None else part.stop
        start = part.start
        batch_rows = _FIRST_BATCH_ROWS
        while start < end:
            stop = min(end, start + batch_rows)
            columns = {
                name: _read_column(dataset, mapped, start, stop)
                for name, dataset in datasets.items()
            }
            release_pages(mapped)
            yield ragged.batch_of(columns)
            batch_rows = _next_batch_rows(columns.values(), batch_rows)
            start = stop


def write(
    path: Path, rows: int, types: Mapping[str, type], batches: Iterable[Mapping[str, Column]]
) -> None:
    """Write the columns that `types` names, each as a variable-length data set."""
    import h5py

    with h5py.File(path, "w", locking=False) as file:
        datasets = {
            name: file.create_dataset(name, (rows,), h5py.vlen_dtype(dtype))
            for name, dtype in types.items()
        }
        start = 0
        for batch in batches:
            for name, dataset in datasets.items():
                _write_rows(dataset, start, batch[name], np.dtype(types[name]))
            start += len(batch[name])


def _write_rows(dataset: Dataset, start: int, column: Column, dtype: np.dtype) -> None:
    """Hands the library its own (count, address) pairs, which spares a Python object per row."""
    from h5py import h5s, h5t

    values, offsets = ragged.split_numbers(column)
    values = values.astype(dtype)
    rows = np.empty(len(column), _ROW_IN_MEMORY)
    rows["count"] = np.diff(offsets)
    rows["address"] = values.ctypes.data + offsets[:-1] * dtype.itemsize
    in_memory = h5s.create_simple((len(rows),))
    in_file = dataset.id.get_space()
    in_file.select_hyperslab((start,), (len(rows),))
    dataset.id.write(in_memory, in_file, rows, h5t.vlen_create(h5t.py_create(dtype)))


def _open(path: str) -> File:
    import h5py

    try:
        return h5py.File(path, "r")
    except OSError:  # some shared file systems refuse locks
        return h5py.File(path, "r", locking=False)


def _datasets_and_rows(file: File, path: str) -> tuple[dict[str, Dataset], int]:
    datasets = {name: _checked_dataset(file, name, path) for name in file}
    counts = {name: len(dataset) for name, dataset in datasets.items()}
    if len(set(counts.values())) != 1:
        raise MlpackError(f"its data sets have these rows: {brief(counts, 400)}", _REMEDY, path)
    return datasets, max(counts.values())


def _checked_dataset(file: File, name: str, path: str) -> Dataset:
    import h5py

    def refusal(cause: str) -> MlpackError:
        return MlpackError(cause, _REMEDY, path, repr(brief(name)))

    # Links and external storage would let a file's content choose what else is opened.
    is_local = isinstance(file.get(name, getlink=True), h5py.HardLink)
    dataset = file[name] if is_local else None
    if not isinstance(dataset, h5py.Dataset) or dataset.is_virtual or dataset.external:
        raise refusal("it is not a data set stored in this file")
    variable_type = h5py.check_vlen_dtype(dataset.dtype)
    holds_numbers = np.dtype(variable_type or dataset.dtype).kind in "biuf"
    max_dimensions = 1 if variable_type else 2
    if not holds_numbers or not 1 <= dataset.ndim <= max_dimensions:
        raise refusal("it does not hold rows of numbers")
    if len(dataset) and not dataset.id.get_storage_size():
        raise refusal("it has rows, but none was ever written")
    return dataset


def _read_column(dataset: Dataset, mapped: Mapped, start: int, stop: int) -> Column:
    import h5py

    variable_type = h5py.check_vlen_dtype(dataset.dtype)
    if variable_type is None:
        rows = dataset[start:stop]
        return ragged.from_matrix(rows) if rows.ndim == 2 else ragged.to_arrow(rows)
    from mlpack.formats.containers import hdf5_heap

    if hdf5_heap.is_readable(dataset):
        values, offsets = hdf5_heap.read_rows(
            dataset, np.dtype(variable_type), mapped, start=start, stop=stop
        )
        return ragged.join(values, offsets)
    rows = dataset[start:stop]
    sizes = np.fromiter(map(len, rows), np.int64, len(rows))
    return ragged.join(np.concatenate(rows), offsets_from(sizes))


def _next_batch_rows(columns: Iterable[Column], rows: int) -> int:
    values = [len(column.values) for column in columns if ragged.is_list(column.type)]
    fitting = BATCH_VALUES * rows // max([1, *values])
    return max(1, min(_MAX_BATCH_ROWS, fitting))


CONTAINER = Container(name="hdf5", title="HDF5", has_signature=recognises, split=parts, read=read)
