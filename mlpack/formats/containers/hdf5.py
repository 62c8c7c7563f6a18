"""HDF5 files whose root holds one data set a column: fixed width, or variable length."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mlpack.arrays import offsets_from
from mlpack.errors import MlpackError, brief
from mlpack.formats.part import Part, map_file, parts_by_rows, release_pages
from mlpack.sequences import ragged
from mlpack.sequences.ragged import BATCH_VALUES, Batch, Column

_FIRST_ROWS, _MOST_ROWS = 256, 1 << 14
_ROW_IN_MEMORY = np.dtype([("count", np.uintp), ("address", np.uintp)])  # HDF5's hvl_t


def recognises(head: bytes) -> bool:
    return head.startswith(b"\x89HDF\r\n\x1a\n")


def parts(path: str) -> list[Part]:
    with _open(path) as file:
        rows = len(next(iter(_columns(file, path).values())))
    return parts_by_rows(path, "hdf5", rows, os.path.getsize(path))


def read(part: Part) -> Iterator[Batch]:
    with _open(part.path) as file:
        datasets, content = _columns(file, part.path), map_file(part.path)
        start, rows = part.start, _FIRST_ROWS
        end = len(next(iter(datasets.values()))) if part.stop is None else part.stop
        while start < end:
            stop = min(end, start + rows)
            columns = {
                name: _read_column(dataset, content, start, stop)
                for name, dataset in datasets.items()
            }
            release_pages(content)
            yield ragged.batch_of(columns)
            widest = max(
                (len(c.values) for c in columns.values() if ragged.is_list(c.type)), default=1
            )
            start, rows = stop, max(1, min(_MOST_ROWS, BATCH_VALUES * rows // max(widest, 1)))


def write(
    path: Path, rows: int, types: Mapping[str, type], batches: Iterable[Mapping[str, Column]]
) -> None:
    """Write every column as a variable-length data set."""
    import h5py

    with h5py.File(path, "w", locking=False) as file:
        datasets = {
            name: file.create_dataset(name, (rows,), h5py.vlen_dtype(types[name])) for name in types
        }
        start = 0
        for batch in batches:
            for name, dataset in datasets.items():
                _write_rows(dataset, start, batch[name], np.dtype(types[name]))
            start += len(batch[name])


def _write_rows(dataset: Any, start: int, column: Column, kind: np.dtype) -> None:
    """Hands the library its own (count, address) pairs, which spares a Python object for every row."""
    from h5py import h5s, h5t

    values, offsets = ragged.split_numbers(column)
    values, rows = values.astype(kind), np.empty(len(column), _ROW_IN_MEMORY)
    rows["count"], rows["address"] = (
        np.diff(offsets),
        values.ctypes.data + offsets[:-1] * kind.itemsize,
    )
    in_file = dataset.id.get_space()
    in_file.select_hyperslab((start,), (len(rows),))
    dataset.id.write(
        h5s.create_simple((len(rows),)), in_file, rows, h5t.vlen_create(h5t.py_create(kind))
    )


def _open(path: str) -> Any:
    import h5py

    try:
        return h5py.File(path, "r")
    except OSError:  # some shared file systems refuse locks
        return h5py.File(path, "r", locking=False)


def _columns(file: Any, path: str) -> dict:
    import h5py

    remedy = (
        "Give a file with one data set of numbers a column at its root, all with the same rows."
    )
    datasets = {}
    for name in file:
        # Links and external storage would let a file's content choose what else is opened.
        local = isinstance(file.get(name, getlink=True), h5py.HardLink)
        dataset = file[name] if local else None
        if not isinstance(dataset, h5py.Dataset) or dataset.is_virtual or dataset.external:
            raise MlpackError(
                "it is not a data set stored in this file", remedy, path, repr(brief(name))
            )
        inner = h5py.check_vlen_dtype(dataset.dtype)
        if np.dtype(inner or dataset.dtype).kind not in "biuf" or not 1 <= dataset.ndim <= (
            1 if inner else 2
        ):
            raise MlpackError("it does not hold rows of numbers", remedy, path, repr(brief(name)))
        if len(dataset) and not dataset.id.get_storage_size():
            raise MlpackError(
                "it has rows, but none was ever written", remedy, path, repr(brief(name))
            )
        datasets[name] = dataset
    if len({len(dataset) for dataset in datasets.values()}) != 1:
        counts = {name: len(dataset) for name, dataset in datasets.items()}
        raise MlpackError(f"its data sets have these rows: {brief(counts, 400)}", remedy, path)
    return datasets


def _read_column(dataset: Any, content: Any, start: int, stop: int) -> Column:
    import h5py

    if (inner := h5py.check_vlen_dtype(dataset.dtype)) is None:
        rows = dataset[start:stop]
        return ragged.from_matrix(rows) if rows.ndim == 2 else ragged.to_arrow(rows)
    from mlpack.formats.containers import hdf5_heap

    if hdf5_heap.is_readable(dataset):
        return ragged.join(*hdf5_heap.read_rows(dataset, np.dtype(inner), content, start, stop))
    rows = dataset[start:stop]
    return ragged.join(
        np.concatenate(rows), offsets_from(np.fromiter(map(len, rows), np.int64, len(rows)))
    )
