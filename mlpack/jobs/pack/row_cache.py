"""Keep the rows that the scan decoded, so that the scatter need not decode them again.

Nothing depends on them: what is missing or damaged is read from the source.
"""

from __future__ import annotations

import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import pyarrow as pa

from mlpack.formats import reading
from mlpack.formats.part import Part
from mlpack.jobs.engine.shuffle import draining
from mlpack.jobs.engine.spill_file import SpillFile, SpillWriter
from mlpack.jobs.engine.stage import Task
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.storage import drop_from_page_cache, is_on_disk

_BYTES_LEFT_FREE = 256 << 20  # for the other work files, and for other programs
_RESERVING = threading.Lock()


class _NoRoom(Exception):
    pass


@dataclass(kw_only=True)
class RowCache:
    """Holds whole tasks: in memory while there is room, then on disk if the source is slow."""

    folder: Path | None = None
    bytes_left: float = 0  # in memory
    _held: dict[int, list[list[Batch]]] = field(default_factory=dict)  # by task and part

    def keep(self, task: Task, parts: list[Part], rows: Iterator[tuple[int, Batch]]) -> None:
        """`rows` come with their parts' numbers. It takes no more of them once it has no room."""
        self.discard(task.number)  # this scan's facts would not describe an earlier one's rows
        held: list[list[Batch]] = [[] for _ in parts]
        if self.bytes_left > 0:
            for part, batch in rows:
                held[part].append(batch)
                if not self._reserve(batch.get_total_buffer_size()):
                    break
            else:
                self._held[task.number] = held
                return
        file = self._file(task.number, len(parts))
        if file is not None and any(map(_is_slow_to_read, parts)):
            first = ((part, batch) for part, own in enumerate(held) for batch in draining(own))
            with suppress(_NoRoom), task.spilling(file, is_needed=False) as writer:
                _write(chain(first, rows), writer, file.path.parent)
                for stored in parts:  # or the source would push the spill out of the memory
                    drop_from_page_cache(stored.path, stored.start, stored.stop)

    def take(self, task: int, parts: int) -> list[Iterator[Batch]] | None:
        """The batches of each part, if they were kept. Reading them may raise `DamagedWork`."""
        if task in self._held:
            return list(map(draining, self._held.pop(task)))
        file = self._file(task, parts)
        if file is None or not file.path.exists():
            return None
        return list(map(file.batches, range(parts)))

    def discard(self, task: int) -> None:
        if file := self._file(task, 0):
            file.path.unlink(missing_ok=True)

    def clear(self) -> None:
        self._held.clear()
        for path in self._paths():
            path.unlink()

    def holds_all_as(self, schema: pa.Schema, tasks: int) -> bool:
        """Whether all rows are in memory, and no column of theirs must still be widened."""
        held = {field for batch in self._batches() for field in batch.schema}
        wanted = {field.name: ragged.plain_type(field.type) for field in schema}
        return len(self._held) == tasks and all(
            ragged.plain_type(field.type) == wanted[field.name]
            for field in held
            if field.name in wanted
        )

    def bytes_in_memory(self) -> int:
        return sum(batch.get_total_buffer_size() for batch in self._batches())

    def bytes_freed_early(self, workers: int) -> int:
        """Of the files that go before the spill is whole. Each stays until its task has ended."""
        return sum(sorted(path.stat().st_size for path in self._paths())[:-workers])

    def _batches(self) -> Iterator[Batch]:
        return (batch for parts in self._held.values() for own in parts for batch in own)

    def _reserve(self, size: int) -> bool:
        with _RESERVING:
            self.bytes_left -= size
            return self.bytes_left >= 0

    def _file(self, task: int, parts: int) -> SpillFile | None:
        """Each part is a bucket."""
        return None if self.folder is None else SpillFile(self.folder / f"{task}.rows", parts)

    def _paths(self) -> list[Path]:
        return [] if self.folder is None else list(self.folder.iterdir())


def _write(rows: Iterable[tuple[int, Batch]], writer: SpillWriter, folder: Path) -> None:
    for part, batch in rows:
        # The task's share of the spill is written while this file is still there.
        if shutil.disk_usage(folder).free < writer.size + _BYTES_LEFT_FREE:
            raise _NoRoom
        writer.add(part, batch)


def _is_slow_to_read(part: Part) -> bool:
    return reading.container_of(part).decodes_slowly or not is_on_disk(part.path)
