"""Data without tokens: a `length,count` table, or a `.npy` with one length a sequence."""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array
from mlpack.errors import MlpackError
from mlpack.formats import csv_table
from mlpack.formats.compression import read_head
from mlpack.formats.part import Part, map_file, release_pages, whole_file
from mlpack.formats.text import decode_head
from mlpack.sequences import ragged

_COLUMNS = ("length", "count")
_NPY_MAGIC = b"\x93NUMPY"
_LONGEST = 2**31 - 1
_MOST_TOKENS = 2**53  # the solvers count in doubles


def recognises(head: bytes) -> bool:
    return head.startswith(_NPY_MAGIC) or _header(head) is not None


def parts(path: str) -> list[Part]:
    return whole_file(path, "lengths")


def read_table(path: str) -> tuple[Array, Array] | None:
    """Lengths and their counts, without rows that count 0; None for a `.npy`."""
    head = read_head(path)[0]
    if head.startswith(_NPY_MAGIC) or (header := _header(head)) is None:
        return None
    batches = list(csv_table.read_rows(path, header, _COLUMNS))
    lengths, counts = (
        np.concatenate(
            [np.zeros(0, np.int64), *(ragged.to_numpy(batch.column(name)) for batch in batches)]
        )
        for name in _COLUMNS
    )
    if (wrong := (counts < 0) | (lengths < 0) | (lengths > _LONGEST)).any():
        row = int(np.argmax(wrong))
        cause = f"length {lengths[row]} has count {counts[row]}"
        raise MlpackError(
            cause, f"Give numbers from 0, and lengths to {_LONGEST:,}.", path, f"data row {row + 1}"
        )
    if counts.astype(float) @ np.maximum(lengths, 1) > _MOST_TOKENS:
        raise MlpackError("the table is over the limit of 2**53 tokens", "Check its counts.", path)
    return lengths[counts > 0], counts[counts > 0]


def read_lengths(path: str) -> Array:
    """One int32 a sequence. A table's sequences are numbered in the order of its rows."""
    if (table := read_table(path)) is not None:
        if table[1].sum() > _LONGEST:
            raise MlpackError(
                f"it counts over {_LONGEST:,} sequences", "Use `mlpack plan`, or split it.", path
            )
        return np.repeat(table[0].astype(np.int32), table[1])
    described = np.load(path, mmap_mode="r", allow_pickle=False)
    if described.size != max(described.shape, default=0) or described.dtype.kind not in "iuf":
        cause = f"it holds {described.dtype} of shape {described.shape}"
        raise MlpackError(cause, "Save one whole number a sequence, in one dimension.", path)
    mapped = map_file(path)
    stored = np.frombuffer(mapped, described.dtype, described.size, described.offset)
    lengths = np.empty(len(stored), np.int32)
    for start in range(0, len(stored), ragged.BATCH_VALUES):
        chunk = stored[start : start + ragged.BATCH_VALUES]
        sound = (
            (chunk >= 0)
            & (chunk <= _LONGEST)
            & (chunk.dtype.kind != "f" or np.floor(chunk) == chunk)
        )
        if not sound.all():
            first = int(np.argmin(sound))
            raise MlpackError(
                f"{chunk[first]} is not a length", "Correct it.", path, f"item {start + first}"
            )
        lengths[start : start + len(chunk)] = chunk
        release_pages(mapped)
    return lengths


def _header(head: bytes) -> csv_table.Header | None:
    return csv_table.find_header(
        decode_head(head), _COLUMNS, lambda name: csv_table.tidy_name(name).rstrip("s")
    )
