"""HDF5 files whose root holds one data set per column: fixed width, or variable length."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import offsets_from
from mlpack.common.errors import MlpackError, brief
from mlpack.formats.batches import BATCH_BYTES
from mlpack.formats.containers.container import Container
from mlpack.formats.containers.hdf5 import storage
from mlpack.formats.damage import explaining_damage
from mlpack.formats.input_file import InputFile
from mlpack.formats.part import Part, batch_bounds, parts_by_rows
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch, Column
from mlpack.storage import PathLike

# h5py ships no types, and is imported only when needed, since that takes time.
File = Any
Dataset = Any

_FIRST_BATCH_ROWS = 16  # before the size of a row is known
_MAX_GROWTH = 4  # from one batch to the next, in case rows get longer
_MAX_BATCH_ROWS = 1 << 14
_ROW_IN_MEMORY = np.dtype([("count", np.uintp), ("address", np.uintp)])  # HDF5's hvl_t
_REMEDY = "Give a file with one data set per column at its root, all with the same rows."


def recognises(head: bytes) -> bool:
    return head.startswith(b"\x89HDF\r\n\x1a\n")


def parts(path: str) -> list[Part]:
    with _open(path) as (file, stored):
        storage.require_nothing_appended(stored)
        datasets, rows = _datasets_and_rows(file, path)
        storage.require_written(datasets, path)
    return parts_by_rows(path, CONTAINER.name, rows=rows, file_bytes=stored.size)


def read(part: Part) -> Iterator[Batch]:
    with _open(part.path) as (file, stored):
        datasets, rows = _datasets_and_rows(file, part.path)
        yield from _batches(datasets, stored, part.start, rows if part.stop is None else part.stop)


def doubts(paths: list[Path]) -> Iterator[str]:
    """Space that was set aside but never written reads like rows of the fill value."""
    for path in paths:
        with explaining_damage(path), _open(path) as (file, _):
            datasets, rows = _datasets_and_rows(file, str(path))
            storage.require_written(datasets, str(path))
            numbers = {name: each for name, each in datasets.items() if not _is_text(each)}
            blank = storage.blank_last_rows(numbers, rows)
            by_column = {} if blank else storage.unfinished_columns(numbers, rows)
        places = {f"{brief(name)!r} of {path.name}": count for name, count in by_column.items()}
        for place, count in ({path.name: blank} if blank else places).items():
            yield (
                f"the last {count:,} of the {rows:,} rows in {place} hold only the fill value, "
                "so they may never have been written"
            )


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


@contextmanager
def _open(path: PathLike) -> Iterator[tuple[File, InputFile]]:
    import h5py

    with InputFile(path) as stored, h5py.File(stored, "r") as file:
        yield file, stored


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
    variable_type = _variable_type(dataset)
    holds_numbers = np.dtype(variable_type or dataset.dtype).kind in "biuf"
    max_dimensions = 1 if variable_type or _is_text(dataset) else 2
    if not (holds_numbers or _is_text(dataset)) or not 1 <= dataset.ndim <= max_dimensions:
        raise refusal("it does not hold rows of numbers or of text")
    if len(dataset) and not dataset.id.get_storage_size():
        raise refusal("it has rows, but none was ever written")
    return dataset


def _batches(
    datasets: dict[str, Dataset], stored: InputFile, start: int, end: int
) -> Iterator[Batch]:
    """The heap's references give the rows' sizes. What only h5py can read is sized by trial."""
    variable = [name for name, dataset in datasets.items() if _variable_type(dataset) is not None]
    in_heap: dict[str, np.dtype] = {}
    if variable:
        from mlpack.formats.containers.hdf5.heap import Heap, is_readable

        heap = Heap(stored)
        numbers = (name for name in variable if not _is_text(datasets[name]))
        readable = [name for name in numbers if is_readable(datasets[name])]
        in_heap = {name: np.dtype(_variable_type(datasets[name])) for name in readable}
    fixed_bytes = sum(each.dtype.itemsize * math.prod(each.shape[1:]) for each in datasets.values())
    is_sized = len(in_heap) == len(variable)
    rows = _MAX_BATCH_ROWS if is_sized else _FIRST_BATCH_ROWS
    while start < end:
        stop = min(end, start + rows)
        references = {name: heap.references(datasets[name], start, stop) for name in in_heap}
        sizes = np.full(stop - start, fixed_bytes)
        for name, dtype in in_heap.items():
            sizes += references[name]["count"].astype(np.int64) * dtype.itemsize
        batch_bytes = 1
        for first, last in batch_bounds(offsets_from(sizes), BATCH_BYTES // 2):
            columns = {}
            for name, dataset in datasets.items():
                if name in in_heap:
                    own = references[name][first:last]
                    columns[name] = ragged.join(*heap.rows(own, in_heap[name]))
                else:
                    columns[name] = _read_rows(dataset, slice(start + first, start + last))
            batch = ragged.batch_of(columns)
            batch_bytes += batch.get_total_buffer_size()
            yield batch
        if not is_sized:
            fitting = BATCH_BYTES * rows // batch_bytes
            rows = max(1, min(_MAX_BATCH_ROWS, _MAX_GROWTH * rows, fitting))
        start = stop


def _variable_type(dataset: Dataset) -> Any:
    import h5py

    return h5py.check_vlen_dtype(dataset.dtype)


def _is_text(dataset: Dataset) -> bool:
    import h5py

    return h5py.check_string_dtype(dataset.dtype) is not None


def _read_rows(dataset: Dataset, which: slice) -> Column:
    if _is_text(dataset):
        return pa.array(dataset.asstr("utf-8")[which], pa.string())
    rows = dataset[which]
    if rows.dtype != object:
        return ragged.from_matrix(rows) if rows.ndim == 2 else ragged.to_arrow(rows)
    sizes = np.fromiter(map(len, rows), np.int64, len(rows))
    return ragged.join(np.concatenate(rows), offsets_from(sizes))


CONTAINER = Container(
    name="hdf5", title="HDF5", has_signature=recognises, split=parts, read=read, doubts=doubts
)
