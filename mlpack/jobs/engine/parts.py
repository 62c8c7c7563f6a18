"""Share a source among tasks. They depend on the data alone, so a job resumes on any workers."""

from __future__ import annotations

from mlpack.formats import reading
from mlpack.formats.part import PART_BYTES, Part
from mlpack.jobs.engine.stage import RunsOn
from mlpack.sources.source import Source

_MIN_TASKS = 8  # so that small data still keeps a few workers busy
_MAX_TASKS = 256  # each task leaves one spill file, which every bucket then opens
_MIN_CUT_BYTES = 4 << 20  # a reader takes as much at once


def group_into_tasks(parts: list[Part]) -> list[list[Part]]:
    target = _bytes_per_task(parts)
    tasks: list[list[Part]] = []
    filled = 0
    for part in parts:
        if not tasks or filled >= target:
            tasks.append([])
            filled = 0
        tasks[-1].append(part)
        filled += part.size
    return tasks


def cut_into_tasks(parts: list[Part]) -> list[list[Part]]:
    """Like `group_into_tasks`, but a file that is too much for one task is cut, if it can be."""
    target = max(_bytes_per_task(parts), _MIN_CUT_BYTES)
    tasks: list[list[Part]] = []
    for group in group_into_tasks(parts):
        *smaller, last = group  # a large part always ends its group
        count = last.size // target
        if count > 1:
            count += count % 2  # so that two workers end together
        first, *others = reading.cut(last, count)
        tasks += [[*smaller, first], *([part] for part in others)]
    return tasks


def runs_on(source: Source) -> RunsOn:
    """For a stage that reads it."""
    return RunsOn.THREADS if source.is_in_memory else RunsOn.WORKERS


def _bytes_per_task(parts: list[Part]) -> int:
    total = sum(part.size for part in parts)
    return max(min(PART_BYTES, total // _MIN_TASKS), total // _MAX_TASKS)
