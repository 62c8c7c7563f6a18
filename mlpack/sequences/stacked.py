"""Rows of many batches, to be taken in any order.

Arrow's own `take` joins all of a table's chunks on each call, and fails past 2 GB of text.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch

_CHUNK_BYTES = 1536 << 20  # under Arrow's limit; taking from several chunks costs more copies


class Stacked:
    def __init__(self, batches: Iterable[Batch], chunk_bytes: int = _CHUNK_BYTES) -> None:
        self._chunks = list(merged(batches, min(chunk_bytes, _CHUNK_BYTES)))
        self.nbytes: int = sum(chunk.nbytes for chunk in self._chunks)

    def take(self, rows: Array) -> Batch:
        if len(self._chunks) == 1:
            return ragged.take(self._chunks[0], rows)
        order = np.argsort(rows)
        ascending = pa.concat_batches(list(take_ascending(self._chunks, rows[order])))
        return ragged.take(ascending, np.argsort(order))


def take_ascending(batches: list[Batch], rows: Array) -> Iterator[Batch]:
    """`rows` count through all the batches."""
    first_rows = offsets_from(np.array([len(batch) for batch in batches], np.int64))
    cuts = pairwise(np.searchsorted(rows, first_rows).tolist())
    for batch, first_row, (start, stop) in zip(batches, first_rows, cuts, strict=False):
        if start < stop:
            yield ragged.take(batch, rows[start:stop] - first_row)


def merged(batches: Iterable[Batch], max_bytes: int) -> Iterator[Batch]:
    """The same rows, with neighbours joined as long as they fit."""
    group: list[Batch] = []
    size = 0
    for batch in batches:
        if group and size + batch.nbytes > max_bytes:
            yield _joined(group)
            group = []
            size = 0
        group.append(batch)
        size += batch.nbytes
    if group:
        yield _joined(group)


def _joined(batches: list[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
