"""Move rows to their places in the output: through memory where they fit, else through spill files."""

from __future__ import annotations

import hashlib
import math
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, offsets_from
from mlpack.files import written_whole
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch

_PLACE = "\0place"
_SMALLEST_BUFFER, _USUAL_BUFFER, _WANTED_CHUNK = 8 << 20, 48 << 20, 256 << 10
_COPIES_OF_A_BUFFER = 4  # itself, joined, sorted, and what the allocator has yet to return
_BATCHES_IN_FLIGHT = 64 << 20
Placed = tuple[Batch, Array]


def fits_in_memory(content_bytes: int, memory: int) -> bool:
    return content_bytes * _COPIES_OF_A_BUFFER <= max(memory - _BATCHES_IN_FLIGHT, memory // 4)


def buffer_size(content_bytes: int, memory_a_worker: int) -> int:
    """Larger buffers only pay once the chunks, one for each buffer and bucket, would get small."""
    wanted = max(_USUAL_BUFFER, math.isqrt(content_bytes * _WANTED_CHUNK))
    return max(
        _SMALLEST_BUFFER,
        min(wanted, (memory_a_worker - _BATCHES_IN_FLIGHT) // (_COPIES_OF_A_BUFFER + 1)),
    )


@dataclass(frozen=True)
class Stretch:
    """The rows for the places from `first` on."""

    batch: Batch
    row_at: Array
    first: int

    @classmethod
    def of(cls, pieces: list[Batch], first: int) -> Stretch:
        batch = _joined(pieces)
        places = ragged.to_numpy(batch.column(_PLACE)) - first
        row_at = np.full(len(places), -1, np.int32)
        row_at[places] = np.arange(len(places), dtype=np.int32)
        if (row_at < 0).any():
            raise RuntimeError("two sequences were sent to one place")
        return cls(batch.drop_columns([_PLACE]), row_at, first)

    def rows(self, start: int, stop: int) -> Batch:
        if not self.first <= start <= stop <= self.first + len(self.row_at):
            raise RuntimeError("a sequence did not reach its place")
        return ragged.take(self.batch, self.row_at[start - self.first : stop - self.first])


class MemoryShuffle:
    def __init__(self) -> None:
        self._pieces: list[Batch] = []
        self._whole: Stretch | None = None
        self._lock = threading.Lock()

    def has(self, task: int) -> bool:
        return False

    def scatter(self, task: int, placed: Iterable[Placed]) -> None:
        self._pieces.extend(_with_places(*pair) for pair in placed)

    def stretch_at(self, place: int) -> Stretch:
        with self._lock:
            self._whole = self._whole or Stretch.of(self._pieces, 0)
            return self._whole


@dataclass(frozen=True)
class DiskShuffle:
    """Each task writes one file: chunks of rows for one bucket each, then a table of where they lie."""

    folder: Path
    bounds: Array  # bucket `b` has the places from `bounds[b]` to `bounds[b + 1]`
    tasks: int
    buffer_bytes: int

    def path(self, task: int) -> Path:
        return (
            self.folder / f"{hashlib.sha256(self.bounds.tobytes()).hexdigest()[:12]}-{task}.spill"
        )

    def has(self, task: int) -> bool:
        return self.path(task).exists()

    def scatter(self, task: int, placed: Iterable[Placed]) -> None:
        with written_whole(self.path(task)) as temporary, pa.OSFile(str(temporary), "wb") as file:
            chunks: list[tuple[int, int, int]] = []
            buffer, size = [], 0
            for pair in placed:
                buffer.append(_with_places(*pair))
                size += buffer[-1].nbytes
                if size >= self.buffer_bytes:
                    chunks, size = chunks + self._flush(buffer, file), 0
            table = np.array(sorted(chunks + self._flush(buffer, file)), np.int64).reshape(-1, 3)
            counts = np.bincount(table[:, 0], minlength=len(self.bounds) - 1)
            file.write(table[:, 1:].tobytes() + (file.tell() + 16 * offsets_from(counts)).tobytes())

    def stretch_at(self, place: int) -> Stretch:
        bucket = int(np.searchsorted(self.bounds, place, "right")) - 1
        prefix, pieces = str(self.path(0)).removesuffix("0.spill"), []
        for task in range(self.tasks):
            with pa.OSFile(f"{prefix}{task}.spill") as file:
                entry = file.size() - 8 * (len(self.bounds) - bucket)
                start, stop = np.frombuffer(file.read_at(16, entry), np.int64).tolist()
                for offset, size in (
                    np.frombuffer(file.read_at(stop - start, start), np.int64)
                    .reshape(-1, 2)
                    .tolist()
                ):
                    file.seek(offset)
                    pieces.append(pa.ipc.open_stream(file.read_buffer(size)).read_next_batch())
        return Stretch.of(pieces, int(self.bounds[bucket]))

    def remove_stale(self) -> None:
        """Files that a killed task, or a run with other buckets, left behind."""
        for name in set(os.listdir(self.folder)) - {
            self.path(task).name for task in range(self.tasks)
        }:
            (self.folder / name).unlink(missing_ok=True)

    def _flush(self, buffer: list[Batch], file: pa.OSFile) -> list[tuple[int, int, int]]:
        if not buffer:
            return []
        batch, chunks = _joined(buffer), []
        places = ragged.to_numpy(batch.column(_PLACE))
        order = np.argsort(places)
        for bucket, (start, stop) in enumerate(
            pairwise(np.searchsorted(places[order], self.bounds).tolist())
        ):
            if stop > start:
                offset = file.tell()
                with pa.ipc.new_stream(file, batch.schema) as writer:
                    writer.write_batch(ragged.take(batch, order[start:stop]))
                chunks.append((bucket, offset, file.tell() - offset))
        return chunks


Shuffle = MemoryShuffle | DiskShuffle


class Cursor:
    """Reads places in ascending order, with one stretch in memory at a time."""

    def __init__(self, shuffle: Shuffle) -> None:
        self._shuffle = shuffle
        self._stretch: Stretch | None = None

    def rows(self, start: int, stop: int) -> Batch:
        if self._stretch is None or start >= self._stretch.first + len(self._stretch.row_at):
            self._stretch = None
            self._stretch = self._shuffle.stretch_at(start)
        return self._stretch.rows(start, stop)


def _with_places(batch: Batch, places: Array) -> Batch:
    return batch.append_column(_PLACE, ragged.to_arrow(places.astype(np.int32, copy=False)))


def _joined(pieces: list[Batch]) -> Batch:
    """Empties the list, so that the pieces are freed."""
    batch = pa.concat_batches(pieces)
    pieces.clear()
    pa.default_memory_pool().release_unused()
    return batch
