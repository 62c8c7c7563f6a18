"""A stretch of one input file: the unit that readers take and that tasks are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from mlpack.common.arrays import Array
from mlpack.sequences.ragged import BATCH_VALUES
from mlpack.storage import size_of

PART_BYTES = 64 << 20  # small enough to share a large file among workers
BOUNDARY_SEARCH_BYTES = 1 << 20  # a cut that falls into a longer row may be left out


@dataclass(frozen=True)
class Part:
    path: str
    container: str  # its name
    size: int  # bytes on disk, roughly
    start: int = 0  # in rows, or in the container's own unit
    stop: int | None = None
    first_row: int = 0
    # The number of its file's first document, if the rows are to say which they belong to.
    first_document: int | None = None
    # Whether it was cut from its file by bytes, without reading what stands before. Then its rows
    # count from its own start, and only reading all the file's parts proves the cuts right.
    is_cut: bool = False
    held: Callable[[], Iterable[Any]] | None = None  # gives the rows of data that is no file


def even_ranges(units: int, file_bytes: int) -> list[tuple[int, int]]:
    """Cut a file's rows, or other units, into ranges of about `PART_BYTES`."""
    count = max(1, min(units, file_bytes // PART_BYTES))
    return list(pairwise(units * index // count for index in range(count + 1)))


def whole_file(path: str, container: str) -> list[Part]:
    return [Part(path, container, size=size_of(path))]


def parts_by_rows(path: str, container: str, *, rows: int, file_bytes: int) -> list[Part]:
    row_ranges = even_ranges(rows, file_bytes)
    size = file_bytes // len(row_ranges)
    return [
        Part(path, container, size=size, start=start, stop=stop, first_row=start)
        for start, stop in row_ranges
    ]


def cut_by_bytes(whole: Part, count: int, boundary_near: Callable[[int], int | None]) -> list[Part]:
    """At most `count` parts of like size. `boundary_near` finds where a row starts, if it can."""
    found = (boundary_near(whole.size * index // count) for index in range(1, count))
    bounds = sorted({0, *filter(None, found), whole.size})
    if len(bounds) <= 2:
        return [whole]
    return [
        replace(whole, size=stop - start, start=start, stop=stop, is_cut=True)
        for start, stop in pairwise(bounds)
    ]


def uncut(parts: list[Part]) -> list[Part]:
    """With the parts of each file that was cut by bytes joined again."""
    joined: list[Part] = []
    for part in parts:
        if not part.is_cut:
            joined.append(part)
        elif part.start == 0:
            joined += whole_file(part.path, part.container)
    return joined


def batch_bounds(offsets: Array, values: int = BATCH_VALUES) -> Iterator[tuple[int, int]]:
    """Row ranges of about `values` values each, and at least one row."""
    start = 0
    while start < len(offsets) - 1:
        fitting = int(np.searchsorted(offsets, offsets[start] + values, "right")) - 1
        stop = max(start + 1, fitting)
        yield start, stop
        start = stop
