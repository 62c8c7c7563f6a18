"""What a submission's logs say of the runs that its traces should show."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mlpack.order.traces.trace import Trace
from mlpack.storage import natural_key

_NUMBER = re.compile(r"[0-9]{1,20}")


class LoggedRun(NamedTuple):
    path: Path
    seed: float | None
    counts: bool  # a run that is dropped from the score needs no trace
    samples: float | None
    steps: float | None
    epochs: tuple[float, ...]  # for logs that count nothing else: each way to read their count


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
    other_seeds: dict[str, object] = field(default_factory=dict)  # of plans, against their logs'

    def untraced(self, traces: Iterable[str]) -> list[Path]:
        traced = {self.log_of[trace].path for trace in traces if trace in self.log_of}
        return [log.path for log in self.logs if log.counts and log.path not in traced]


def pair(logs: tuple[LoggedRun, ...], traces: list[Path], seeds: dict[Path, object]) -> Pairing:
    """`seeds` are those that Megatron's plans state."""
    own_logs = _own_logs(logs, traces, seeds)
    log_of = dict(zip(map(str, traces), own_logs, strict=False))
    other_seeds = {
        str(trace): seeds[trace]
        for trace, log in zip(traces, own_logs, strict=False)
        if trace in seeds and seeds[trace] != log.seed
    }
    return Pairing(logs, log_of, other_seeds)


def _own_logs(
    logs: tuple[LoggedRun, ...], traces: list[Path], seeds: dict[Path, object]
) -> list[LoggedRun]:
    """By seed, else by the last number in the names, else in order. Empty if none of those fits."""
    by_seed = {log.seed: log for log in logs}
    by_number = {number: log for log in logs for number in _numbers(log.path)[:1]}
    for known, keys in (
        (by_seed, [[seeds.get(trace)] for trace in traces]),
        (by_number, [_numbers(trace)[:1] for trace in traces]),
        (by_seed, [sorted(_numbers(trace), reverse=True) for trace in traces]),
    ):
        found = [_first_known(own, known) for own in keys]
        distinct = [log for log in dict.fromkeys(found) if log is not None]
        if len(distinct) == len(traces):
            return distinct
    for wanted in (logs, [log for log in logs if log.counts]):
        if len(wanted) == len(traces):
            in_order = sorted(wanted, key=lambda log: natural_key(log.path.name))
            log_of = dict(zip(sorted(traces, key=natural_key), in_order, strict=True))
            return [log_of[trace] for trace in traces]
    return []


def _first_known(keys: Iterable[object], known: Mapping[Any, LoggedRun]) -> LoggedRun | None:
    return next((known[key] for key in keys if isinstance(key, int) and key in known), None)


def _numbers(path: Path) -> list[int]:
    """Those in its name, from the last."""
    return [int(digits) for digits in reversed(_NUMBER.findall(path.name))]
