"""Move rows to their places in the output: through memory if they fit, else through spill files."""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array
from mlpack.files import written_whole
from mlpack.formats.part import batch_bounds
from mlpack.pipeline import spill_file
from mlpack.pipeline.receipts import damaged_work
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch

_PLACE = "\0place"  # a column name that no user's file has
_MIN_BUFFER_BYTES = 8 << 20
_USUAL_BUFFER_BYTES = 48 << 20
_WANTED_CHUNK_BYTES = 256 << 10  # smaller reads would be mostly seeking
_COPIES_OF_A_BUFFER = 4  # itself, joined, sorted, and what the allocator has yet to return
_STRETCHES_PER_BUFFER = 8
_BYTES_IN_FLIGHT = 64 << 20  # the batches being read and written


class PlacedRows(NamedTuple):
    batch: Batch
    places: Array


def room_for_rows(memory: int) -> int:
    """The bytes of unpadded rows that may stay in memory.

    As much again may be freed and not yet returned, and the rest is for the buffers.
    """
    return max((memory - _BYTES_IN_FLIGHT) // 3, memory // 16)


def buffer_size(content_bytes: int, memory_per_worker: int) -> int:
    """Larger buffers only pay once the chunks, one for each buffer and bucket, would get small."""
    wanted = max(_USUAL_BUFFER_BYTES, math.isqrt(content_bytes * _WANTED_CHUNK_BYTES))
    affordable = (memory_per_worker - _BYTES_IN_FLIGHT) // (_COPIES_OF_A_BUFFER + 1)
    return max(_MIN_BUFFER_BYTES, min(wanted, affordable))


@dataclass(frozen=True)
class Stretch:
    """The rows for the places from `start` on."""

    batch: Batch
    row_at: Array  # for each place, its row in `batch`
    start: int

    @classmethod
    def of(cls, pieces: list[Batch], start: int) -> Stretch:
        batch = _drain(pieces)
        places = ragged.to_numpy(batch.column(_PLACE)) - start
        row_at = np.full(len(places), -1, np.int32)
        row_at[places] = np.arange(len(places), dtype=np.int32)
        if (row_at < 0).any():
            raise RuntimeError("two sequences were sent to one place")
        return cls(batch.drop_columns([_PLACE]), row_at, start)

    @property
    def stop(self) -> int:
        return self.start + len(self.row_at)

    def rows(self, start: int, stop: int) -> Batch:
        if not self.start <= start <= stop <= self.stop:
            raise RuntimeError("a sequence did not reach its place")
        return ragged.take(self.batch, self.row_at[start - self.start : stop - self.start])


@dataclass(frozen=True, kw_only=True)
class Shuffle(ABC):
    """Each task sorts its rows into buckets, and a bucket is gathered from all tasks."""

    bounds: Array  # bucket `b` has the places from `bounds[b]` to `bounds[b + 1]`
    buffer_bytes: int

    @abstractmethod
    def has(self, task: int) -> bool:
        """Whether an earlier run left this task's rows, whole and in the same buckets."""

    @abstractmethod
    def scatter(self, task: int, placed: Iterable[PlacedRows]) -> None:
        """Keep all of the task's rows, or none."""

    @abstractmethod
    def _take_bucket(self, bucket: int) -> list[Batch]: ...

    def stretch_at(self, place: int) -> Stretch:
        bucket = int(np.searchsorted(self.bounds, place, "right")) - 1
        return Stretch.of(self._take_bucket(bucket), start=int(self.bounds[bucket]))

    @property
    def _buckets(self) -> int:
        return len(self.bounds) - 1

    def _chunks(self, placed: Iterable[PlacedRows]) -> Iterator[tuple[int, Batch]]:
        """For each buffer of rows, those of each bucket."""
        buffer: list[Batch] = []
        buffered_bytes = 0
        for rows in placed:
            buffer.append(_with_places(rows))
            buffered_bytes += buffer[-1].nbytes
            if buffered_bytes >= self.buffer_bytes:
                yield from self._by_bucket(_drain(buffer))
                buffered_bytes = 0
        if buffer:
            yield from self._by_bucket(_drain(buffer))

    def _by_bucket(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        places = ragged.to_numpy(batch.column(_PLACE))
        order = np.argsort(places)
        cuts = np.searchsorted(places[order], self.bounds)
        # Sorting a stretch of buckets at once costs far less than sorting each small chunk.
        for first, stop in batch_bounds(cuts, 1 + len(order) // _STRETCHES_PER_BUFFER):
            rows = ragged.take(batch, order[cuts[first] : cuts[stop]])
            bounds = (cuts[first : stop + 1] - cuts[first]).tolist()
            for bucket, (start, end) in enumerate(pairwise(bounds), first):
                if start < end:
                    yield bucket, rows.slice(start, end - start)


@dataclass(frozen=True, kw_only=True)
class MemoryShuffle(Shuffle):
    """A bucket is freed as it is read, so it can be read only once."""

    _pieces: dict[int, list[Batch]] = field(default_factory=dict, init=False)

    def has(self, task: int) -> bool:
        return False

    def scatter(self, task: int, placed: Iterable[PlacedRows]) -> None:
        for bucket, rows in list(self._chunks(placed)):
            self._pieces.setdefault(bucket, []).append(rows)

    def _take_bucket(self, bucket: int) -> list[Batch]:
        return self._pieces.pop(bucket)


@dataclass(frozen=True, kw_only=True)
class DiskShuffle(Shuffle):
    """Each task writes one spill file."""

    folder: Path
    tasks: int
    tasks_name: str = "all"  # if a rerun might share the rows among other tasks

    def has(self, task: int) -> bool:
        return spill_file.is_intact(self._path(task), self._buckets)

    def scatter(self, task: int, placed: Iterable[PlacedRows]) -> None:
        with written_whole(self._path(task)) as temporary, temporary.open("wb") as file:
            writer = spill_file.SpillWriter(file, self._buckets)
            for bucket, rows in self._chunks(placed):
                writer.add(bucket, rows)
            writer.finish()

    def _take_bucket(self, bucket: int) -> list[Batch]:
        pieces: list[Batch] = []
        for task in range(self.tasks):
            try:
                pieces += spill_file.read_bucket(self._path(task), bucket, self._buckets)
            except spill_file.DamagedSpill:
                raise damaged_work(self._path(task)) from None
        start, stop = self.bounds[bucket : bucket + 2].tolist()
        if sum(piece.num_rows for piece in pieces) != stop - start:
            raise damaged_work(self.folder)
        return pieces

    def remove_stale(self) -> None:
        """Files that a killed task, or a run with other buckets, left behind."""
        current = {self._path(task).name for task in range(self.tasks)}
        for path in self.folder.iterdir():
            if path.name not in current and not path.is_dir():
                path.unlink(missing_ok=True)

    def spilled_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.iterdir() if path.is_file())

    @cached_property
    def _buckets_digest(self) -> str:
        return hashlib.sha256(self.bounds.tobytes()).hexdigest()[:12]

    def _path(self, task: int) -> Path:
        return self.folder / f"{self.tasks_name}-{self._buckets_digest}-{task}.spill"


class Cursor:
    """Reads places in ascending order, with one stretch in memory at a time."""

    def __init__(self, shuffle: Shuffle) -> None:
        self._shuffle = shuffle
        self._stretch: Stretch | None = None

    def rows(self, start: int, stop: int) -> Batch:
        if self._stretch is None or start >= self._stretch.stop:
            self._stretch = None  # frees it before the next is read
            self._stretch = self._shuffle.stretch_at(start)
        return self._stretch.rows(start, stop)


def _with_places(rows: PlacedRows) -> Batch:
    places = rows.places.astype(np.int32, copy=False)
    return rows.batch.append_column(_PLACE, ragged.to_arrow(places))


def _drain(pieces: list[Batch]) -> Batch:
    """Join the pieces and empty the list, so that they are freed."""
    batch = pa.concat_batches(pieces)
    pieces.clear()
    pa.default_memory_pool().release_unused()
    return batch
