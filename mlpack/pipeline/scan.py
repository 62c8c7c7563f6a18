"""The first pass: check every row, and note its length and what its columns look like."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from mlpack.arrays import Array
from mlpack.errors import MlpackError
from mlpack.files import write_whole
from mlpack.formats.part import Part
from mlpack.pipeline.executors import Tick
from mlpack.pipeline.part_facts import FactCollector, PartFacts
from mlpack.pipeline.row_cache import Keeper, RowCache
from mlpack.places import locate, refresh, size_of, version_of
from mlpack.sequences import ragged
from mlpack.sequences.layout import MASKED_POSITIONS, has_masked_lm
from mlpack.sources.source import read_unpacked


class SourceChanged(MlpackError):
    @classmethod
    def at(cls, path: str) -> SourceChanged:
        remedy = "Wait until nothing writes to it, then run the same command again."
        return cls("the data changed while it was being packed", remedy, path)


class FileVersion(NamedTuple):
    size: int
    version: int | str

    @classmethod
    def of(cls, name: str) -> FileVersion:
        refresh(locate(name))
        return cls(size_of(name), version_of(name))


@dataclass(frozen=True)
class ScanResult:
    """Of one task."""

    facts: list[PartFacts]
    lengths: Array
    masked_counts: Array  # empty unless the scan was asked for them

    def save(self, path: Path) -> None:
        facts = json.dumps([asdict(facts) for facts in self.facts]).encode()
        content = io.BytesIO()
        np.savez(
            content,
            facts=np.frombuffer(facts, np.uint8),
            lengths=self.lengths,
            masked_counts=self.masked_counts,
        )
        write_whole(path, content.getvalue())

    @classmethod
    def load(cls, path: Path) -> ScanResult:
        with np.load(path, allow_pickle=False) as stored:
            facts = [PartFacts.from_json(entry) for entry in json.loads(stored["facts"].tobytes())]
            return cls(facts, stored["lengths"], stored["masked_counts"])


@dataclass(frozen=True, kw_only=True)
class Scan:
    tasks: list[list[Part]]
    tokens: str
    # The columns whose least and greatest values the output's format must know.
    ranged_columns: Collection[str] = ()
    folder: Path | None = None  # for the results; without one, they stay in memory
    cache: RowCache | None = None
    # Of each file that a task reads, as the job found it when it started.
    versions: Mapping[str, Mapping[str, FileVersion]] = field(default_factory=dict)
    _results: dict[int, ScanResult] = field(default_factory=dict, init=False)

    @property
    def parts(self) -> list[Part]:
        return [part for task in self.tasks for part in task]

    @cached_property
    def name(self) -> str:
        """In the names of work files, which fit only tasks that were cut in the same places."""
        extents = [[(part.start, part.stop, part.size) for part in task] for task in self.tasks]
        return hashlib.sha256(repr(extents).encode()).hexdigest()[:12]

    def task_name(self, task: int) -> str:
        return f"{self.name}-{task}"

    def pending_bytes(self) -> dict[int, int]:
        """The size of each task that has no result yet."""
        pending = {}
        for task, parts in enumerate(self.tasks):
            if self.folder is None or not _is_intact(self._result_path(self.folder, task)):
                pending[task] = sum(part.size for part in parts)
        return pending

    def run(self, task: int, tick: Tick) -> None:
        parts = self.tasks[task]
        with Keeper(self.cache, self.task_name(task), parts) as keeper:
            result = self._scan(parts, keeper, tick)
            self.require_unchanged(task)
        if self.folder is None:
            self._results[task] = result
        else:
            result.save(self._result_path(self.folder, task))

    def _scan(self, parts: list[Part], keeper: Keeper, tick: Tick) -> ScanResult:
        facts = []
        lengths = [np.zeros(0, np.int32)]
        masked_counts = [np.zeros(0, np.int32)]
        for number, part in enumerate(parts):
            collector = FactCollector(part.path, self.ranged_columns)
            # Of rows that are not kept, the second pass reads the token ids anyway.
            outline = not keeper.is_keeping and not self.ranged_columns
            for _, rows in read_unpacked(part, self.tokens, outline=outline):
                collector.add(rows)
                lengths.append(rows.lengths.astype(np.int32))
                if MASKED_POSITIONS in self.ranged_columns and has_masked_lm(rows.columns):
                    counts = ragged.sizes(rows.columns[MASKED_POSITIONS])
                    masked_counts.append(counts.astype(np.int32))
                if keeper.is_keeping:
                    keeper.add(number, collector.trim(rows))
                tick(0)  # stops here if another task has failed
            facts.append(collector.finish())
            tick(part.size)
        return ScanResult(facts, np.concatenate(lengths), np.concatenate(masked_counts))

    def require_unchanged(self, task: int) -> None:
        """Before a task's work is kept, so that none is from a file that was changed back."""
        for path in dict.fromkeys(part.path for part in self.tasks[task]):
            for name, version in self.versions.get(path, {}).items():
                if FileVersion.of(name) != version:
                    raise SourceChanged.at(name)

    def take_result(self, task: int) -> ScanResult:
        if self.folder is None:
            return self._results.pop(task)
        return ScanResult.load(self._result_path(self.folder, task))

    def _result_path(self, folder: Path, task: int) -> Path:
        return folder / f"scan-{self.task_name(task)}.npz"


def _is_intact(path: Path) -> bool:
    """It is a zip file, which has a checksum for each array."""
    try:
        ScanResult.load(path)
    except (OSError, ValueError, EOFError, KeyError, TypeError, NotImplementedError, BadZipFile):
        return False
    return True
