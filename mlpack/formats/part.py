"""A stretch of one input file: the unit that readers take and that tasks are made of."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array
from mlpack.sequences.ragged import BATCH_VALUES

PART_BYTES = 64 << 20


@dataclass(frozen=True)
class Part:
    path: str
    container: str
    size: int  # bytes on disk, roughly
    start: int = 0  # rows, or the container's own unit
    stop: int | None = None
    first_row: int = 0


def whole_file(path: str, container: str) -> list[Part]:
    return [Part(path, container, os.path.getsize(path))]


def parts_by_rows(path: str, container: str, rows: int, size: int) -> list[Part]:
    count = max(1, min(rows, size // PART_BYTES))
    cuts = [rows * index // count for index in range(count + 1)]
    return [
        Part(path, container, size // count, cuts[i], cuts[i + 1], cuts[i]) for i in range(count)
    ]


def batch_bounds(offsets: Array, values: int = BATCH_VALUES) -> Iterator[tuple[int, int]]:
    """Row ranges of about `values` values each, and at least one row."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + values, "right")) - 1)
        yield start, stop
        start = stop


def map_file(path: str) -> mmap.mmap | bytes:
    with open(path, "rb") as file:
        return (
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.path.getsize(path) else b""
        )


def release_pages(mapped: mmap.mmap | bytes) -> None:
    """Pages that were read stop counting as ours; the system brings them back if they are touched again."""
    if isinstance(mapped, mmap.mmap):
        mapped.madvise(mmap.MADV_DONTNEED)
