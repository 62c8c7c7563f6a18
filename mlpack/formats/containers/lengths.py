"""Data without tokens: a `length,count` table, or a `.npy` with one length per sequence."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array
from mlpack.errors import MlpackError
from mlpack.formats import csv_table
from mlpack.formats.compression import read_head
from mlpack.formats.containers.container import Container
from mlpack.formats.mapping import map_file, release_pages
from mlpack.formats.part import Part
from mlpack.formats.text import decode_head
from mlpack.sequences import ragged
from mlpack.sequences.layout import LENGTH
from mlpack.sequences.ragged import BATCH_VALUES, Batch

_COUNT = "count"
_NPY_MAGIC = b"\x93NUMPY"
_MAX_INT32 = 2**31 - 1  # a length and a sequence's id each take four bytes
_MAX_TOKENS = 2**53  # the solvers count in doubles


class LengthTable(NamedTuple):
    lengths: Array
    counts: Array


def recognises(head: bytes) -> bool:
    return head.startswith(_NPY_MAGIC) or _header(head) is not None


def read(part: Part) -> Iterator[Batch]:
    lengths = read_lengths(part.path)
    for start in range(0, len(lengths), BATCH_VALUES):
        yield ragged.batch_of({LENGTH: lengths[start : start + BATCH_VALUES]})


def read_lengths(path: str) -> Array:
    """One int32 per sequence. A table's sequences are numbered in the order of its rows."""
    table = read_table(path)
    if table is None:
        return _read_npy(path)
    if table.counts.sum() > _MAX_INT32:
        cause = f"it counts over {_MAX_INT32:,} sequences"
        raise MlpackError(cause, "Use `mlpack plan`, or split it.", path)
    return np.repeat(table.lengths.astype(np.int32), table.counts)


def read_table(path: str) -> LengthTable | None:
    """The table without the rows that count 0, or None if the file is a `.npy`."""
    head, _ = read_head(path)
    header = None if head.startswith(_NPY_MAGIC) else _header(head)
    if header is None:
        return None
    batches = list(csv_table.read_rows(path, header, (LENGTH, _COUNT)))
    lengths = _whole_column(batches, LENGTH)
    counts = _whole_column(batches, _COUNT)

    wrong = (counts < 0) | (lengths < 0) | (lengths > _MAX_INT32)
    if wrong.any():
        row = int(np.argmax(wrong))
        cause = f"length {lengths[row]} has count {counts[row]}"
        remedy = f"Give numbers from 0, and lengths to {_MAX_INT32:,}."
        raise MlpackError(cause, remedy, path, f"data row {row + 1}")
    if counts.astype(float) @ np.maximum(lengths, 1) > _MAX_TOKENS:
        raise MlpackError("the table is over the limit of 2**53 tokens", "Check its counts.", path)
    return LengthTable(lengths[counts > 0], counts[counts > 0])


def _whole_column(batches: list[Batch], name: str) -> Array:
    pieces = [ragged.to_numpy(batch.column(name)) for batch in batches]
    return np.concatenate([np.zeros(0, np.int64), *pieces])


def _header(head: bytes) -> csv_table.Header | None:
    def singular(name: str) -> str:
        return csv_table.tidy_name(name).rstrip("s")

    return csv_table.find_header(decode_head(head), (LENGTH, _COUNT), singular)


def _read_npy(path: str) -> Array:
    described = np.load(path, mmap_mode="r", allow_pickle=False)
    is_one_line = described.size == max(described.shape, default=0)
    if not is_one_line or described.dtype.kind not in "iuf":
        cause = f"it holds {described.dtype} of shape {described.shape}"
        raise MlpackError(cause, "Save one whole number per sequence, in one dimension.", path)

    # NumPy's own map offers no way to release its pages.
    mapped = map_file(path)
    stored = np.frombuffer(mapped, described.dtype, described.size, described.offset)
    lengths = np.empty(len(stored), np.int32)
    for start in range(0, len(stored), BATCH_VALUES):
        chunk = stored[start : start + BATCH_VALUES]
        _require_lengths(chunk, path, start)
        lengths[start : start + len(chunk)] = chunk
        release_pages(mapped)
    return lengths


def _require_lengths(values: Array, path: str, first_item: int) -> None:
    sound = (values >= 0) & (values <= _MAX_INT32)
    if values.dtype.kind == "f":
        sound &= np.floor(values) == values
    if not sound.all():
        item = int(np.argmin(sound))
        place = f"item {first_item + item}"
        raise MlpackError(f"{values[item]} is not a length", "Correct it.", path, place)


CONTAINER = Container(
    name="lengths",
    title="a length,count table or a .npy",
    resembles=recognises,
    read=read,
    has_tokens=False,
)
