"""The official seed verdict: each run logs a seed, and no source line logs one seed twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mlpack.checks.submission.logs.events import Event, Log
from mlpack.common.errors import brief

# The written rules ask for logged seeds from this round. The official checker holds all to it.
FIRST_ROUND_WITH_SEEDS = (4, 1)


class SeedFault(NamedTuple):
    kind: Literal["unreadable", "missing", "invalid", "logged_twice", "shared"]
    message: str
    path: Path
    line: int | None = None


class SharedSeed(NamedTuple):
    """A value that several runs log, each from a source line of its own."""

    value: int
    paths: list[Path]
    line: int  # in the second of them


@dataclass(frozen=True)
class Seeds:
    unusable: tuple[SeedFault, ...]
    repeated: tuple[SeedFault, ...]  # one for each log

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
            unusable.append(SeedFault("unreadable", message, log.path, log.broken[0].line))
        elif not log.all("seed"):
            unusable.append(SeedFault("missing", "no seed is logged", log.path))
        for event in log.all("seed"):
            seed = _seed_of(event)
            if seed is None:
                shown = brief(event.logged, 40)
                message = f"the seed {shown!r} is no integer, or has no source line"
                unusable.append(SeedFault("invalid", message, log.path, event.lineno))
                break
            if seed not in first_logged_by:
                first_logged_by[seed] = log
            elif log.path not in repeated or repeated[log.path].kind == "logged_twice":
                repeated[log.path] = _repeat(seed, event, log, first_logged_by[seed])
    return Seeds(tuple(unusable), tuple(repeated.values()))


def shared_seeds(logs: Sequence[Log]) -> list[SharedSeed]:
    """What the official check misses, because it also compares the file and line."""
    lines: dict[int, dict[Path, int]] = defaultdict(dict)
    for log in logs:
        for event in log.all("seed"):
            value = _integer(event.logged)
            if value is not None:
                lines[value].setdefault(log.path, event.lineno)
    return [
        SharedSeed(value, list(by_path), line=list(by_path.values())[1])
        for value, by_path in lines.items()
        if len(by_path) > 1
    ]


def _seed_of(event: Event) -> _Seed | None:
    value = _integer(event.logged)
    if value is None or not {"file", "lineno"} <= event.metadata.keys():
        return None
    return _Seed(value, f"{event.metadata['file']}:{event.metadata['lineno']}")


def _integer(logged: Any) -> int | None:
    try:
        return int(logged)
    except (TypeError, ValueError, OverflowError):
        return None


def _repeat(seed: _Seed, event: Event, log: Log, first_log: Log) -> SeedFault:
    logged = f"the seed {brief(seed.value, 40)} from {brief(seed.source_line, 80)}"
    if first_log is log:
        message = f"{logged} was already logged by this log"
        return SeedFault("logged_twice", message, log.path, event.lineno)
    message = f"{logged} was already logged by {first_log.path.name}"
    return SeedFault("shared", message, log.path, event.lineno)
