"""What an HDF5 file says of its own storage: where it ends, and which rows were written."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import ceil_div
from mlpack.common.errors import MlpackError, brief
from mlpack.formats.batches import BATCH_BYTES
from mlpack.formats.input_file import InputFile
from mlpack.sequences.columns.layout import TOKENS, Role, changes_training

Dataset = Any  # h5py ships no types

_VERSION_BYTE = 8
# By the superblock's version: where it has the size of an address, and its first address.
_SUPERBLOCKS = {0: (13, 24), 1: (13, 28), 2: (9, 12), 3: (9, 12)}
_END_ADDRESS = 2  # the end of the file is its third address
_MAX_CHANCE = 1e-6  # of a run of blank rows that is taken to be real


def require_nothing_appended(file: InputFile) -> None:
    """The library refuses a file that is too short, but not one that is too long."""
    size_byte, first_address = _SUPERBLOCKS[file.bytes_at(_VERSION_BYTE, 1)[0]]
    (size,) = file.bytes_at(size_byte, 1)
    end = int.from_bytes(file.bytes_at(first_address + _END_ADDRESS * size, size), "little")
    for start in range(end, file.size, BATCH_BYTES):
        # Some of the library's drivers pad a file with zeros.
        if file.array_at(start, min(BATCH_BYTES, file.size - start)).any():
            cause = f"{file.size - end:,} bytes follow the end that the file states"
            remedy = "If files were joined, give them as they were. Otherwise copy it again."
            raise MlpackError(cause, remedy, file.path, f"byte {end}")


def require_written(datasets: Mapping[str, Dataset], path: str) -> None:
    """A chunk gets its storage when it is first written. Until then it reads as the fill value."""
    for name, dataset in datasets.items():
        # Beside the tokens, a column with a fill value of its own may be sparse on purpose.
        may_be_sparse = name != TOKENS and TOKENS in datasets and _has_own_fill_value(dataset)
        row = None if may_be_sparse else _first_unwritten_row(dataset)
        if row is not None:
            cause = f"{brief(name)!r} has {len(dataset):,} rows, but this one was never written"
            remedy = "Let its writer finish, or resize the data sets to the rows that it wrote."
            raise MlpackError(cause, remedy, path, f"row {row}")


def blank_last_rows(datasets: Mapping[str, Dataset], rows: int) -> int:
    """How many of the last rows hold only the fill value, in the tokens or else in all columns."""
    judged = [datasets[TOKENS]] if TOKENS in datasets else list(datasets.values())
    return rows - max(map(_rows_before_blanks, judged), default=rows)


def unfinished_columns(datasets: Mapping[str, Dataset], rows: int) -> dict[str, int]:
    """Blank last rows of columns that change training, where earlier rows make them unlikely.

    A class, or a row of tags, can well be 0.
    """
    unfinished = {}
    for name, dataset in datasets.items():
        if name in Role.SEGMENT_IDS.value or not changes_training(name, pa.int64()):
            continue
        written = _rows_before_blanks(dataset)
        if written in (0, rows) or _has_own_fill_value(dataset):
            continue
        before = dataset[max(0, written - _rows_per_batch(dataset)) : written]
        is_blank = (before == dataset.fillvalue).reshape(len(before), -1).all(axis=1)
        share = (is_blank.sum() + 1) / (len(before) + 2)  # Laplace's rule of succession
        is_first_blank_list = dataset.ndim == 2 and not is_blank.any()
        if is_first_blank_list or share ** (rows - written) < _MAX_CHANCE:
            unfinished[name] = rows - written
    return unfinished


def _rows_per_batch(dataset: Dataset) -> int:
    return max(1, BATCH_BYTES // max(1, dataset.dtype.itemsize * math.prod(dataset.shape[1:])))


def _has_own_fill_value(dataset: Dataset) -> bool:
    from h5py import h5d

    return dataset.id.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED


def _first_unwritten_row(dataset: Dataset) -> int | None:
    """One chunk of a row is enough, since a writer may leave the padding to the fill value."""
    if not dataset.chunks:
        return None
    counts = [ceil_div(*sizes) for sizes in zip(dataset.shape, dataset.chunks, strict=True)]
    if dataset.id.get_num_chunks() >= math.prod(counts):
        return None
    first_rows: set[int] = set()
    dataset.id.chunk_iter(lambda chunk: first_rows.add(chunk.chunk_offset[0]))
    expected = range(0, len(dataset), dataset.chunks[0])
    return next((row for row in expected if row not in first_rows), None)


def _rows_before_blanks(dataset: Dataset) -> int:
    if dataset.dtype == object:  # such rows are empty, and an empty sequence is reported anyway
        return len(dataset)
    max_rows = _rows_per_batch(dataset)
    stop = len(dataset)
    rows = 1
    while stop:
        start = max(0, stop - rows)
        differs = dataset[start:stop] != dataset.fillvalue
        written = np.flatnonzero(differs.any(axis=1) if differs.ndim == 2 else differs)
        if len(written):
            return start + int(written[-1]) + 1
        stop = start
        rows = min(max_rows, 2 * rows)
    return 0
