"""Keep the rows that the first pass decoded, so that the second need not decode them again.

Nothing depends on them: what is missing or damaged is read from the source.
"""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mlpack.formats import reading
from mlpack.formats.part import Part
from mlpack.pipeline import spill_file
from mlpack.places import is_url
from mlpack.sequences.ragged import Batch

_BYTES_LEFT_FREE = 256 << 20  # for the other work files, and for other programs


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

    def bytes_freed_early(self, workers: int) -> int:
        """Of the files that go before the spill is whole. Each stays until its task has ended."""
        sizes = sorted(path.stat().st_size for path in self.folder.glob("*.rows"))
        return sum(sizes[:-workers])

    def path(self, task: str) -> Path:
        return self.folder / f"{task}.rows"


class Keeper:
    """Takes the rows of one task: into memory, then into a file, and at worst it lets them go."""

    def __init__(self, cache: RowCache | None, task: str, parts: list[Part]) -> None:
        self._cache = cache
        self._task = task
        self._held: list[list[Batch]] = [[] for _ in parts]
        self._memory = None if cache is None else cache.memory  # None once it is full
        self._may_use_disk = cache is not None and any(map(_is_slow_to_read, parts))
        self._file: _RowFile | None = None
        if cache is not None:
            cache.discard(task)  # this scan's facts would not describe an earlier one's rows

    @property
    def is_keeping(self) -> bool:
        return self._memory is not None or self._may_use_disk

    def add(self, part: int, rows: Batch) -> None:
        self._held[part].append(rows)
        if self._memory is None or not self._memory.reserve(rows.get_total_buffer_size()):
            self._memory = None
            self._move_to_disk(part + 1)

    def __enter__(self) -> Keeper:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        """The rows are kept only if the block succeeded."""
        if error_type is None and self._memory is not None:
            self._memory.tasks[self._task] = self._held
        elif error_type is None and self._cache is not None and self._file is not None:
            with suppress(OSError):
                self._file.finish(self._cache.path(self._task))
        self._give_up_disk()

    def _move_to_disk(self, parts: int) -> None:
        try:
            if self._may_use_disk and self._cache is not None:
                self._file = self._file or _RowFile(self._cache.folder, len(self._held))
                for part in range(parts):
                    for batch in _draining(self._held[part]):
                        self._file.add(part, batch)
        except OSError:  # the job's own check of the free space will say what it needs
            self._give_up_disk()
        if not self._may_use_disk:
            self._held.clear()

    def _give_up_disk(self) -> None:
        if self._file is not None:
            self._file.remove()
        self._file = None
        self._may_use_disk = False


class _RowFile:
    """A spill file, in which each part is a bucket."""

    def __init__(self, folder: Path, parts: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f".{secrets.token_hex(6)}.tmp"
        self._file = self._path.open("wb")
        self._writer = spill_file.SpillWriter(self._file, parts)

    def add(self, part: int, rows: Batch) -> None:
        # The task's share of the spill is written while this file is still there.
        if shutil.disk_usage(self._path.parent).free < self._file.tell() + _BYTES_LEFT_FREE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._writer.add(part, rows)

    def finish(self, path: Path) -> None:
        self._writer.finish()
        self._file.close()
        os.replace(self._path, path)  # its checksums make up for not syncing it

    def remove(self) -> None:
        with suppress(OSError):  # what is left to flush may not fit
            self._file.close()
        self._path.unlink(missing_ok=True)


def _is_slow_to_read(part: Part) -> bool:
    return reading.container_of(part).decodes_slowly or is_url(part.path)


def _draining(batches: list[Batch]) -> Iterator[Batch]:
    """Empties the list as it goes, so that each batch is freed once it is used."""
    batches.reverse()
    while batches:
        yield batches.pop()
