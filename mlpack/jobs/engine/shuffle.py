"""Move rows to their places in the output: through memory if they fit, else through spill files.

The tasks of one stage scatter the rows, and those of the next read them by their places.
"""

from __future__ import annotations

import hashlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array
from mlpack.formats.part import batch_bounds
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.receipts import DamagedWork
from mlpack.jobs.engine.resources import BYTES_PER_WORKER
from mlpack.jobs.engine.spill_file import SpillFile
from mlpack.jobs.engine.stage import Task
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.sequences.stacked import Stacked

Reader = Callable[[int, int], Batch]  # the rows from one place to another, in ascending calls

_PLACE = "\0place"  # a column name that no user's file has
_MIN_BUFFER_BYTES = 8 << 20
_USUAL_BUFFER_BYTES = 48 << 20
_WANTED_CHUNK_BYTES = 256 << 10  # smaller reads would be mostly seeking
_COPIES_OF_A_BUFFER = 4  # itself, joined, sorted, and what the allocator has yet to return
_STRETCHES_PER_BUFFER = 8
_CHUNKS_IN_MEMORY = 8
_MIN_CHUNK_BYTES = 32 << 20
_BYTES_IN_FLIGHT = 64 << 20  # the batches being read and written


class PlacedRows(NamedTuple):
    batch: Batch
    places: Array


def room_for_rows(memory: int) -> int:
    """The bytes of unpadded rows that may stay in memory.

    As much again may be freed and not yet returned, and the rest is for the buffers.
    """
    return max((memory - _BYTES_IN_FLIGHT) // 3, memory // 16)


def new_shuffle(
    job: Job,
    *,
    tasks: int,
    tasks_key: str,
    content_bytes: int,
    block_bytes: float,
    block_starts: Sequence[Sequence[int]],
    rows: int,
    held_bytes: int = 0,
) -> Shuffle:
    """`block_starts` has the first place of each block that is read, for each task that reads.

    `held_bytes` of the job's memory are in other use.
    """
    memory = job.resources.memory
    if job.is_in_memory:
        return MemoryShuffle(chunks=1)  # its peak comes later, when it holds its output too
    if job.cluster is None and content_bytes <= room_for_rows(memory):
        return MemoryShuffle(chunks=_CHUNKS_IN_MEMORY)
    buffer_bytes = _buffer_size(content_bytes, (memory - held_bytes) // job.workers)
    blocks_per_bucket = max(1, math.floor(buffer_bytes / block_bytes))
    # A bucket never spans two tasks, so it is read only once.
    starts = [start for own in block_starts for start in own[::blocks_per_bucket]]
    return DiskShuffle(job, tasks, tasks_key, np.array([*starts, rows]), buffer_bytes)


def _buffer_size(content_bytes: int, memory_per_worker: int) -> int:
    """Larger buffers only pay once the chunks, one for each buffer and bucket, would get small."""
    wanted = max(_USUAL_BUFFER_BYTES, math.isqrt(content_bytes * _WANTED_CHUNK_BYTES))
    affordable = (memory_per_worker - _BYTES_IN_FLIGHT) // (_COPIES_OF_A_BUFFER + 1)
    return max(_MIN_BUFFER_BYTES, min(wanted, affordable))


class _Stretch:
    """The rows for the places from `start` on."""

    def __init__(self, stacked: Stacked, places: Array, start: int = 0) -> None:
        self._stacked = stacked
        self._row_at = np.full(len(places), -1, np.int32)
        self._row_at[places - start] = np.arange(len(places), dtype=np.int32)
        if (self._row_at < 0).any():
            raise RuntimeError("two sequences were sent to one place")
        self._start = start
        self.stop = start + len(places)

    def rows(self, start: int, stop: int) -> Batch:
        if not self._start <= start <= stop <= self.stop:
            raise RuntimeError("a sequence did not reach its place")
        return self._stacked.take(self._row_at[start - self._start : stop - self._start])


class MemoryShuffle:
    """More `chunks` need less memory to join, but rows from several are copied three times."""

    key = "memory"
    task_bytes = BYTES_PER_WORKER
    folder = None

    def __init__(self, *, chunks: int) -> None:
        self._chunks = chunks
        self._placed: list[PlacedRows] = []
        self._all: _Stretch | None = None
        self._lock = threading.Lock()

    def scatter(self, task: Task, placed: Iterable[PlacedRows]) -> None:
        """Keeps all of the task's rows, or none."""
        task.is_resumable = False
        self._placed.extend(list(placed))

    def reader(self) -> Reader:
        with self._lock:
            if self._all is None:
                places = np.concatenate([rows.places for rows in self._placed])
                batches = [rows.batch for rows in self._placed if rows.batch.num_rows]
                self._placed.clear()
                # Each chunk is joined in the memory that the one before it has freed.
                size = sum(batch.nbytes for batch in batches)
                chunk_bytes = max(_MIN_CHUNK_BYTES, size // self._chunks)
                self._all = _Stretch(Stacked(draining(batches), chunk_bytes), places)
        return self._all.rows


class DiskShuffle:
    """Each task sorts its rows into the buckets of one file. A bucket is gathered from all."""

    def __init__(
        self, job: Job, tasks: int, tasks_key: str, bounds: Array, buffer_bytes: int
    ) -> None:
        self._tasks = tasks
        self._bounds = bounds  # bucket `b` has the places from `bounds[b]` to `bounds[b + 1]`
        self._buffer_bytes = buffer_bytes
        self.key = hashlib.sha256(tasks_key.encode() + bounds.tobytes()).hexdigest()[:12]
        self.task_bytes = _BYTES_IN_FLIGHT + (_COPIES_OF_A_BUFFER + 1) * buffer_bytes
        self.folder = job.spill_folder("shuffle", self.key)

    def scatter(self, task: Task, placed: Iterable[PlacedRows]) -> None:
        with task.spilling(self._file(task.number)) as writer:
            for bucket, rows in self._chunks(placed):
                writer.add(bucket, rows)

    def reader(self) -> Reader:
        """It has one bucket in memory at a time."""
        stretch = None

        def rows(start: int, stop: int) -> Batch:
            nonlocal stretch
            if stretch is None or start >= stretch.stop:
                stretch = None  # frees it before the next is read
                stretch = self._bucket_at(start)
            return stretch.rows(start, stop)

        return rows

    def _bucket_at(self, place: int) -> _Stretch:
        bucket = int(np.searchsorted(self._bounds, place, "right")) - 1
        start, stop = self._bounds[bucket : bucket + 2].tolist()
        files = map(self._file, range(self._tasks))
        pieces = [piece for file in files for piece in file.batches(bucket)]
        if sum(piece.num_rows for piece in pieces) != stop - start:
            raise DamagedWork.at(self.folder)
        batch = _drain(pieces)
        return _Stretch(
            Stacked([batch.drop_columns([_PLACE])]), ragged.to_numpy(batch.column(_PLACE)), start
        )

    def _file(self, task: int) -> SpillFile:
        return SpillFile(self.folder / f"{task}.spill", buckets=len(self._bounds) - 1)

    def _chunks(self, placed: Iterable[PlacedRows]) -> Iterator[tuple[int, Batch]]:
        """For each buffer of rows, those of each bucket."""
        buffer: list[Batch] = []
        buffered_bytes = 0
        for rows in placed:
            buffer.append(_with_places(rows))
            buffered_bytes += buffer[-1].nbytes
            if buffered_bytes >= self._buffer_bytes:
                yield from self._by_bucket(_drain(buffer))
                buffered_bytes = 0
        if buffer:
            yield from self._by_bucket(_drain(buffer))

    def _by_bucket(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        places = ragged.to_numpy(batch.column(_PLACE))
        order = np.argsort(places)
        cuts = np.searchsorted(places[order], self._bounds)
        # Sorting a stretch of buckets at once costs far less than sorting each small chunk.
        for first, stop in batch_bounds(cuts, 1 + len(order) // _STRETCHES_PER_BUFFER):
            rows = ragged.take(batch, order[cuts[first] : cuts[stop]])
            bounds = (cuts[first : stop + 1] - cuts[first]).tolist()
            for bucket, (start, end) in enumerate(pairwise(bounds), first):
                if start < end:
                    yield bucket, rows.slice(start, end - start)


Shuffle = MemoryShuffle | DiskShuffle


def draining(batches: list[Batch]) -> Iterator[Batch]:
    """Empties the list as it goes, so that each batch is freed once it is used."""
    batches.reverse()
    while batches:
        yield batches.pop()


def _with_places(rows: PlacedRows) -> Batch:
    places = rows.places.astype(np.int32, copy=False)
    return rows.batch.append_column(_PLACE, ragged.to_arrow(places))


def _drain(pieces: list[Batch]) -> Batch:
    """Join the pieces and empty the list, so that they are freed."""
    batch = pa.concat_batches(pieces)
    pieces.clear()
    pa.default_memory_pool().release_unused()
    return batch
