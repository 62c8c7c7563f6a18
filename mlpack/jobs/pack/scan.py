"""The first stage: check every row, and note its length and what its columns look like."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from mlpack.common.errors import MlpackError, Outage
from mlpack.formats.packed.registry import format_named
from mlpack.formats.part import Part, uncut
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.parts import cut_into_tasks, group_into_tasks, runs_on
from mlpack.jobs.engine.shuffle import room_for_rows
from mlpack.jobs.engine.stage import Stage, Task
from mlpack.jobs.pack.cut_files import PartsDisagree
from mlpack.jobs.pack.part_facts import FactCollector, PartFacts
from mlpack.jobs.pack.row_cache import RowCache
from mlpack.jobs.pack.statistics import ScanResult, Statistics, statistics_of
from mlpack.jobs.pack.untrained import find_untrained
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import MASKED_POSITIONS, has_masked_lm
from mlpack.sequences.stored_rows import StoredRows
from mlpack.sources.options import PackOptions
from mlpack.sources.source import Source, read_unpacked

_MAX_PADDING = 2  # a source that is so many times larger may still fit once it is unpadded


@dataclass(frozen=True)
class Scan:
    tasks: list[list[Part]]
    key: str  # of where the tasks were cut
    cache: RowCache
    statistics: Statistics

    def without_lengths(self) -> Scan:
        """Once they are planned, these large arrays are let go."""
        statistics = replace(
            self.statistics, lengths=np.zeros(0), masked_counts=np.zeros(0), untrained=None
        )
        return replace(self, statistics=statistics)


def scan(job: Job, source: Source, options: PackOptions, *, keeps_rows: bool = True) -> Scan:
    """Cutting a file among tasks changes neither a result nor an error."""
    tasks = cut_into_tasks(source.parts())
    parts = [part for task in tasks for part in task]
    try:
        return _scan_tasks(job, source, options, tasks, keeps_rows=keeps_rows)
    except PartsDisagree as disagreement:
        suspect = disagreement.path
    except MlpackError as error:
        was_cut = any(part.is_cut and part.path == error.path for part in parts)
        if isinstance(error, Outage) or not was_cut:
            raise
        suspect = str(error.path)

    # Read whole, the file either shows where its fault is, or that the fault was in the cut.
    whole = uncut([part for part in parts if part.path == suspect])
    probe = _Scanner(options=options, ranged_columns=(), cache=RowCache())
    Job.in_memory(job.seed, job.resources).run(probe.stage([whole], source, key=""))
    return _scan_tasks(job, source, options, group_into_tasks(uncut(parts)), keeps_rows=keeps_rows)


def _scan_tasks(
    job: Job, source: Source, options: PackOptions, tasks: list[list[Part]], *, keeps_rows: bool
) -> Scan:
    parts = [part for task in tasks for part in task]
    extents = [[(part.start, part.stop, part.size) for part in task] for task in tasks]
    key = hashlib.sha256(repr(extents).encode()).hexdigest()[:12]
    cache = _new_cache(job, parts, key) if keeps_rows and source.has_tokens else RowCache()
    ranged_columns = tuple(format_named(options.format).value_limits)
    scanner = _Scanner(options=options, ranged_columns=ranged_columns, cache=cache)
    scanned = job.run(scanner.stage(tasks, source, key)) if source.has_tokens else []
    results = [
        ScanResult(
            facts=list(map(PartFacts.from_json, facts)),
            # Copied, since each mapped array keeps a file open.
            lengths=np.array(job.work.array(f"scan-{task}-lengths")),
            masked_counts=np.array(job.work.array(f"scan-{task}-masked")),
        )
        for task, facts in enumerate(scanned)
    ]
    statistics = statistics_of(source, options, parts, results)
    if not statistics.is_cache_usable:
        cache.clear()
    if options.drop_untrained:
        untrained = find_untrained(job, source, options, statistics, tasks=tasks, key=key)
        statistics = replace(statistics, untrained=untrained)
    return Scan(tasks, key, cache, statistics)


def _new_cache(job: Job, parts: list[Part], key: str) -> RowCache:
    if job.is_in_memory:
        return RowCache(bytes_left=math.inf)
    room = room_for_rows(job.resources.memory)
    may_fit = job.cluster is None and sum(part.size for part in parts) <= _MAX_PADDING * room
    return RowCache(folder=job.spill_folder("rows", key), bytes_left=room if may_fit else 0)


@dataclass(frozen=True, kw_only=True)
class _Scanner:
    options: PackOptions
    # The columns whose least and greatest values the output's format must know.
    ranged_columns: Collection[str]
    cache: RowCache

    def stage(self, tasks: list[list[Part]], source: Source, key: str) -> Stage:
        sizes = [sum(part.size for part in parts) for parts in tasks]
        return Stage(
            name="scan",
            run=self._run,
            items=tasks,
            weights=sizes,
            key=key,
            source_versions=list(map(source.version, tasks)),
            runs_on=runs_on(source),
        )

    def _run(self, parts: list[Part], task: Task) -> list[dict[str, Any]]:
        """Returns the facts of each part."""
        collectors = [FactCollector(part, self.ranged_columns) for part in parts]
        lengths = [np.zeros(0, np.int32)]
        masked_counts = [np.zeros(0, np.int32)]
        tokens, pad_token = self.options.tokens, self.options.pad_token
        is_keeping = True

        def scanned_rows() -> Iterator[tuple[int, StoredRows]]:
            for number, part in enumerate(parts):
                # Of rows that are not kept, the scatter reads the token ids anyway.
                outline = not is_keeping and not self.ranged_columns
                for _, rows in read_unpacked(part, tokens, pad_token, outline=outline):
                    collectors[number].add(rows)
                    lengths.append(rows.lengths.astype(np.int32))
                    if MASKED_POSITIONS in self.ranged_columns and has_masked_lm(rows.columns):
                        counts = ragged.sizes(rows.columns[MASKED_POSITIONS])
                        masked_counts.append(counts.astype(np.int32))
                    yield number, rows
                    task.tick(0)  # stops here if another task has failed
                task.tick(part.size)

        scanned = scanned_rows()
        # Narrower integers cost a copy, which pays only where the room is limited.
        narrows = self.cache.bytes_left < math.inf
        trimmed = ((part, collectors[part].trim(rows, narrows=narrows)) for part, rows in scanned)
        self.cache.keep(task, parts, trimmed)
        is_keeping = False
        for _ in scanned:  # those that the cache had no room for
            pass
        task.save_arrays(
            {
                f"scan-{task.number}-lengths": np.concatenate(lengths),
                f"scan-{task.number}-masked": np.concatenate(masked_counts),
            }
        )
        return [asdict(collector.finish()) for collector in collectors]
