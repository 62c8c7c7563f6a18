"""Keep the rows that the first pass decoded, so that the second need not decode them again.

Nothing depends on them: what is missing or damaged is read from the source.
"""

from __future__ import annotations

import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mlpack.formats import reading
from mlpack.formats.part import Part
from mlpack.pipeline import spill_file
from mlpack.places import is_url
from mlpack.sequences.ragged import Batch

# A digit and a comma of JSON become eight bytes. As much again is left for others.
_FREE_BYTES_PER_SOURCE_BYTE = 8


class MemoryCache:
    """Holds whole tasks, as far as they fit."""

    def __init__(self, max_bytes: int) -> None:
        self._bytes_left = max_bytes
        self._lock = threading.Lock()
        self.tasks: dict[str, list[list[Batch]]] = {}  # the batches of each part

    def reserve(self, size: int) -> bool:
        with self._lock:
            if size > self._bytes_left:
                return False
            self._bytes_left -= size
            return True


@dataclass(frozen=True, kw_only=True)
class RowCache:
    """In memory while there is room, and then on disk if the source is slow to read."""

    folder: Path
    memory: MemoryCache | None

    def take(self, task: str, parts: int) -> list[Iterator[Batch]] | None:
        """The batches of each part, if they were kept. Reading them may raise DamagedSpill."""
        if self.memory is not None and task in self.memory.tasks:
            return list(map(_draining, self.memory.tasks.pop(task)))
        if not self.path(task).exists():
            return None
        return [spill_file.read_bucket(self.path(task), part, parts) for part in range(parts)]

    def discard(self, task: str) -> None:
        self.path(task).unlink(missing_ok=True)

    def clear(self) -> None:
        if self.memory is not None:
            self.memory.tasks.clear()
        shutil.rmtree(self.folder, ignore_errors=True)

    def suits_disk(self, parts: list[Part]) -> bool:
        if not any(
            reading.container_of(each).decodes_slowly or is_url(each.path) for each in parts
        ):
            return False
        self.folder.mkdir(parents=True, exist_ok=True)
        needed = _FREE_BYTES_PER_SOURCE_BYTE * sum(part.size for part in parts)
        return shutil.disk_usage(self.folder).free > needed

    def path(self, task: str) -> Path:
        return self.folder / f"{task}.rows"


class Keeper:
    """Takes the rows of one task. In its file, each part is a bucket."""

    def __init__(self, parts: int, memory: MemoryCache | None, path: Path | None) -> None:
        """Without a `path`, rows that do not fit the memory are let go."""
        self.memory = memory
        self.held: list[list[Batch]] = [[] for _ in range(parts)]
        self.writer: spill_file.SpillWriter | None = None
        self.closing = ExitStack()
        self._path = path

    @property
    def is_keeping(self) -> bool:
        return self.memory is not None or self._path is not None

    def add(self, part: int, rows: Batch) -> None:
        self.held[part].append(rows)
        if self.memory is not None and self.memory.reserve(rows.get_total_buffer_size()):
            return
        self.memory = None
        if self._path is None:
            self.held.clear()
            return
        if self.writer is None:
            file = self.closing.enter_context(self._path.open("wb"))
            self.writer = spill_file.SpillWriter(file, len(self.held))
        for bucket, batches in enumerate(self.held[: part + 1]):
            for batch in _draining(batches):
                self.writer.add(bucket, batch)


@contextmanager
def keeping(cache: RowCache | None, task: str, parts: list[Part]) -> Iterator[Keeper]:
    """The rows are kept only if the block succeeds."""
    if cache is None:
        yield Keeper(len(parts), memory=None, path=None)
        return
    temporary = cache.folder / f".{secrets.token_hex(6)}.tmp"
    keeper = Keeper(len(parts), cache.memory, temporary if cache.suits_disk(parts) else None)
    try:
        with keeper.closing:
            yield keeper
            if keeper.writer is not None:
                keeper.writer.finish()
        if keeper.memory is not None:
            keeper.memory.tasks[task] = keeper.held
        elif keeper.writer is not None:
            os.replace(temporary, cache.path(task))  # its checksums make up for not syncing it
    finally:
        temporary.unlink(missing_ok=True)


def _draining(batches: list[Batch]) -> Iterator[Batch]:
    """Empties the list as it goes, so that each batch is freed once it is used."""
    batches.reverse()
    while batches:
        yield batches.pop()
