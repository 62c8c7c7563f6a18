"""Data without tokens: a `length,count` table, or a `.npy` with one length per sequence."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError, brief
from mlpack.formats.compression import is_compressed, read_head
from mlpack.formats.containers import npy
from mlpack.formats.containers.container import Container
from mlpack.formats.input_file import InputFile
from mlpack.formats.part import Part
from mlpack.formats.text_files import csv_columns, csv_table
from mlpack.formats.text_files.lines import decode_head
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import LENGTH
from mlpack.sequences.ragged import BATCH_VALUES, Batch

_COUNT = "count"
_MAX_INT32 = 2**31 - 1  # a length and a sequence's id each take four bytes
_MAX_TOKENS = 2**53  # the solvers count in doubles


class LengthTable(NamedTuple):
    lengths: Array
    counts: Array


def recognises(head: bytes) -> bool:
    return head.startswith(npy.MAGIC) or _header(head) is not None


def explain_missing_column(head: bytes) -> str | None:
    """For a table that has only one of the two columns."""
    for present, missing in ((LENGTH, _COUNT), (_COUNT, LENGTH)):
        header = csv_table.find_header(decode_head(head), (present,), _singular)
        if header is not None:
            return f"the table has no column {missing!r}, only {brief(', '.join(header.names))}"
    return None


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
    header = None if head.startswith(npy.MAGIC) else _header(head)
    if header is None:
        return None
    batches = list(csv_columns.read_rows(path, header, (LENGTH, _COUNT)))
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


def _header(head: bytes) -> csv_table.CsvHeader | None:
    return csv_table.find_header(decode_head(head), (LENGTH, _COUNT), _singular)


def _singular(name: str) -> str:
    tidy = csv_table.tidy_name(name)
    return tidy.rstrip("s") if tidy.rstrip("s") in (LENGTH, _COUNT) else tidy


def _read_npy(path: str) -> Array:
    if is_compressed(path):
        raise MlpackError("this .npy is compressed", "Decompress it first.", path)
    with InputFile(path) as file:
        header = npy.read_header(file)
        if header.values != max(header.shape, default=0):
            cause = f"it holds {header.dtype} of shape {header.shape}"
            remedy = "Save lengths in one dimension, or token ids in two."
            raise MlpackError(cause, remedy, path)
        lengths = np.empty(header.values, np.int32)
        for start in range(0, len(lengths), BATCH_VALUES):
            count = min(BATCH_VALUES, len(lengths) - start)
            first_byte = header.first_byte + start * header.dtype.itemsize
            chunk = file.array_at(first_byte, count, header.dtype)
            _require_lengths(chunk, path, start)
            lengths[start : start + count] = chunk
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
    title="a length,count table or a .npy of lengths",
    resembles=recognises,
    read=read,
    doubts=npy.doubts,
    may_be_compressed=True,
    has_tokens=False,
)
