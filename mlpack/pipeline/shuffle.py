"""Move rows to their places in the output: through memory if they fit, else through spill files."""

from __future__ import annotations

import hashlib
import math
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, offsets_from
from mlpack.files import written_whole
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch

_PLACE = "\0place"  # a column name that no user's file has
_MIN_BUFFER_BYTES = 8 << 20
_USUAL_BUFFER_BYTES = 48 << 20
_WANTED_CHUNK_BYTES = 256 << 10  # smaller reads would be mostly seeking
_COPIES_OF_A_BUFFER = 4  # itself, joined, sorted, and what the allocator has yet to return
_BYTES_IN_FLIGHT = 64 << 20  # the batches being read and written
_ENTRY_BYTES = 8  # a spill file's tables hold int64


class PlacedRows(NamedTuple):
    batch: Batch
    places: Array


def fits_in_memory(content_bytes: int, memory: int) -> bool:
    usable = max(memory - _BYTES_IN_FLIGHT, memory // 4)
    return content_bytes * _COPIES_OF_A_BUFFER <= usable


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


class MemoryShuffle:
    def __init__(self) -> None:
        self._pieces: list[Batch] = []
        self._whole: Stretch | None = None
        self._lock = threading.Lock()

    def has(self, task: int) -> bool:
        """Whether an earlier run left this task's rows. Memory does not outlive a run."""
        return False

    def scatter(self, task: int, placed: Iterable[PlacedRows]) -> None:
        self._pieces.extend(map(_with_places, placed))

    def stretch_at(self, place: int) -> Stretch:
        with self._lock:
            if self._whole is None:
                self._whole = Stretch.of(self._pieces, start=0)
            return self._whole


class _Chunk(NamedTuple):
    """Rows for one bucket, as an Arrow stream in a spill file."""

    bucket: int
    offset: int
    size: int


@dataclass(frozen=True, kw_only=True)
class DiskShuffle:
    """Each task writes one spill file, and a bucket is gathered from all of them.

    A file has its chunks, then the offset and size of each in order of bucket, and last a directory
    of where each bucket's entries start.
    """

    folder: Path
    bounds: Array  # bucket `b` has the places from `bounds[b]` to `bounds[b + 1]`
    tasks: int
    buffer_bytes: int

    def has(self, task: int) -> bool:
        """Whether an earlier run left this task's rows, in the same buckets."""
        return self._path(task).exists()

    def scatter(self, task: int, placed: Iterable[PlacedRows]) -> None:
        with written_whole(self._path(task)) as temporary, pa.OSFile(str(temporary), "wb") as file:
            chunks: list[_Chunk] = []
            buffer: list[Batch] = []
            buffered_bytes = 0
            for rows in placed:
                buffer.append(_with_places(rows))
                buffered_bytes += buffer[-1].nbytes
                if buffered_bytes >= self.buffer_bytes:
                    chunks += self._write_chunks(_drain(buffer), file)
                    buffered_bytes = 0
            if buffer:
                chunks += self._write_chunks(_drain(buffer), file)
            self._write_tables(chunks, file)

    def stretch_at(self, place: int) -> Stretch:
        bucket = int(np.searchsorted(self.bounds, place, "right")) - 1
        pieces = []
        for task in range(self.tasks):
            with pa.OSFile(str(self._path(task))) as file:
                for offset, size in self._read_entries(file, bucket):
                    file.seek(offset)
                    pieces.append(pa.ipc.open_stream(file.read_buffer(size)).read_next_batch())
        return Stretch.of(pieces, start=int(self.bounds[bucket]))

    def remove_stale(self) -> None:
        """Files that a killed task, or a run with other buckets, left behind."""
        current = {self._path(task).name for task in range(self.tasks)}
        for name in set(os.listdir(self.folder)) - current:
            (self.folder / name).unlink(missing_ok=True)

    def spilled_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.iterdir())

    @cached_property
    def _buckets_digest(self) -> str:
        return hashlib.sha256(self.bounds.tobytes()).hexdigest()[:12]

    def _path(self, task: int) -> Path:
        return self.folder / f"{self._buckets_digest}-{task}.spill"

    def _write_chunks(self, batch: Batch, file: pa.OSFile) -> list[_Chunk]:
        places = ragged.to_numpy(batch.column(_PLACE))
        order = np.argsort(places)
        cuts = np.searchsorted(places[order], self.bounds).tolist()
        chunks = []
        for bucket, (start, stop) in enumerate(pairwise(cuts)):
            if start == stop:
                continue
            offset = file.tell()
            with pa.ipc.new_stream(file, batch.schema) as writer:
                writer.write_batch(ragged.take(batch, order[start:stop]))
            chunks.append(_Chunk(bucket, offset, size=file.tell() - offset))
        return chunks

    def _write_tables(self, chunks: list[_Chunk], file: pa.OSFile) -> None:
        table = np.array(sorted(chunks), np.int64).reshape(-1, len(_Chunk._fields))
        buckets = table[:, 0]
        entries = table[:, 1:]
        counts = np.bincount(buckets, minlength=len(self.bounds) - 1)
        directory = file.tell() + 2 * _ENTRY_BYTES * offsets_from(counts)
        file.write(entries.tobytes() + directory.tobytes())

    def _read_entries(self, file: pa.OSFile, bucket: int) -> list[list[int]]:
        """The offset and size of each of a bucket's chunks."""
        directory = file.size() - _ENTRY_BYTES * len(self.bounds)
        own = file.read_at(2 * _ENTRY_BYTES, directory + _ENTRY_BYTES * bucket)
        start, stop = np.frombuffer(own, np.int64).tolist()
        return np.frombuffer(file.read_at(stop - start, start), np.int64).reshape(-1, 2).tolist()


Shuffle = MemoryShuffle | DiskShuffle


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
