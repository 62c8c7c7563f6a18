"""What a submission's logs say of the runs that its traces should show."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mlpack.storage import natural_key
from mlpack.traces.trace import Trace

_NUMBER = re.compile(r"[0-9]{1,20}")


class LoggedRun(NamedTuple):
    path: Path
    seed: float | None
    counts: bool  # a run that is dropped from the score needs no trace
    samples: float | None
    steps: float | None
    epochs: float | None  # for logs that count nothing else


class LoggedSize(NamedTuple):
    samples: int | None = None
    is_sure: bool = False  # all accepted logs mean the size of the data by it

    def size_for(self, trace: Trace) -> int | None:
        """A log counts rows, so it says nothing of documents, or of ids that are of a part."""
        if trace.offset is not None:
            return trace.index_documents
        spans_it = 2 * int(trace.sample.max()) >= (self.samples or 0)
        return self.samples if self.is_sure or spans_it else None


@dataclass(frozen=True)
class Pairing:
    logs: tuple[LoggedRun, ...]
    log_of: dict[str, LoggedRun] = field(default_factory=dict)  # by the path of its trace
    is_by_order: bool = False  # of the names, which have no number in common

    def untraced(self, traces: Iterable[str]) -> list[Path]:
        traced = {self.log_of[trace].path for trace in traces if trace in self.log_of}
        return [log.path for log in self.logs if log.counts and log.path not in traced]


def pair(logs: tuple[LoggedRun, ...], traces: list[Path], seeds: dict[Path, object]) -> Pairing:
    """By seed, or else by the last number in the names. `seeds` are those that traces state."""
    by_seed = {log.seed: log for log in logs}
    by_number = {_number(log.path): log for log in logs}
    numbers = [_number(trace) for trace in traces]
    for known, keys in (
        (by_seed, map(seeds.get, traces)),
        (by_number, numbers),
        (by_seed, numbers),
    ):
        found = [known.get(key) for key in keys if isinstance(key, int)]
        own = [log for log in dict.fromkeys(found) if log is not None]
        if len(own) == len(traces):
            return Pairing(logs, dict(zip(map(str, traces), own, strict=True)))
    if len(traces) != len(logs):
        return Pairing(logs)
    names = sorted(map(str, traces), key=natural_key)
    in_order = sorted(logs, key=lambda log: natural_key(log.path.name))
    return Pairing(logs, dict(zip(names, in_order, strict=True)), is_by_order=True)


def _number(path: Path) -> float | None:
    numbers = _NUMBER.findall(path.name)
    return int(numbers[-1]) if numbers else None
