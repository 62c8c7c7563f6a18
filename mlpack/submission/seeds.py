"""The official seed verdict: each run logs a seed, and no source line logs one seed twice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mlpack.errors import brief
from mlpack.submission.events import Event, Log


class SeedFault(NamedTuple):
    message: str
    path: Path
    line: int | None = None


@dataclass(frozen=True)
class Seeds:
    unusable: tuple[SeedFault, ...]
    repeated: tuple[SeedFault, ...]  # the first of each log

    @property
    def ok(self) -> bool:
        return not self.unusable and not self.repeated


class _Seed(NamedTuple):
    value: int
    source_line: str


def judge_seeds(logs: Sequence[Log]) -> Seeds:
    unusable = []
    repeated: dict[Path, SeedFault] = {}
    first_logged_by: dict[_Seed, Log] = {}
    for log in logs:
        if log.broken:
            message = "its seeds cannot be trusted, since part of the log cannot be read"
            unusable.append(SeedFault(message, log.path, log.broken[0].line))
        elif not log.all("seed"):
            unusable.append(SeedFault("no seed is logged", log.path))
        for event in log.all("seed"):
            seed = _seed_of(event)
            if seed is None:
                shown = brief(event.logged, 40)
                message = f"the seed {shown!r} is no integer, or has no source line"
                unusable.append(SeedFault(message, log.path, event.lineno))
                break
            if seed in first_logged_by:
                message = _describe_repeat(seed, log, first_logged_by[seed])
                repeated.setdefault(log.path, SeedFault(message, log.path, event.lineno))
            else:
                first_logged_by[seed] = log
    return Seeds(tuple(unusable), tuple(repeated.values()))


def _seed_of(event: Event) -> _Seed | None:
    try:
        return _Seed(int(event.logged), f"{event.metadata['file']}:{event.metadata['lineno']}")
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def _describe_repeat(seed: _Seed, log: Log, first_log: Log) -> str:
    other = "this log" if first_log is log else first_log.path.name
    source = brief(seed.source_line, 80)
    return f"the seed {brief(seed.value, 40)} from {source} was already logged by {other}"
