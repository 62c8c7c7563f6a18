"""One result set, read whole and given its official verdicts."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from mlpack.errors import brief
from mlpack.results import LogVerdict, ResultSetVerdict
from mlpack.submission import official, side_files
from mlpack.submission.compliance import Violation, violations_of
from mlpack.submission.convergence import Convergence, judge_convergence
from mlpack.submission.events import Log, as_number
from mlpack.submission.log_files import looks_like_log, read_log
from mlpack.submission.seeds import Seeds, judge_seeds
from mlpack.submission.system import System, read_system
from mlpack.submission.tree import Location, is_result_name

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class ResultSet:
    """The runs of one benchmark on one system. Nothing here opens a file."""

    location: Location
    folder_name: str  # also where the folder was given as "."
    ruleset: str
    logs: tuple[Log, ...]
    misnamed_logs: tuple[Path, ...]
    system: System  # see `System.path` for a set that lies in no organisation's folder
    violations: Mapping[Path, list[Violation]]
    seeds: Seeds
    convergence: Convergence | None  # None unless the set is whole and has logs
    bypasses: Mapping[str, Path]
    stored_scaling: float | None  # None if `scaling.json` is unusable
    power_files: Mapping[str, side_files.PowerFiles] | None

    def is_compliant(self, log: Log) -> bool:
        return not log.broken and not self.violations[log.path]

    @cached_property
    def benchmark(self) -> str | None:
        return _most_common(log.text("submission_benchmark") for log in self.logs)

    @cached_property
    def logged_division(self) -> str | None:
        return _most_common(log.text("submission_division") for log in self.logs)

    @property
    def division(self) -> str | None:
        """The system description decides, as it does for the official checker."""
        return self.system.division or self.logged_division

    @cached_property
    def batch_size(self) -> float | None:
        sizes = (log.number("global_batch_size") for log in self.logs)
        return _most_common(size for size in sizes if size is not None and size > 0)

    @property
    def dropped_runs(self) -> int:
        """How many runs the olympic mean leaves out at each end, and so how many may fail."""
        return official.dropped_runs(self.benchmark)

    @property
    def has_set_checks(self) -> bool:
        """Seeds and convergence are checked from round 1.0, and need every run."""
        return self.convergence is not None and official.version(self.ruleset) >= (1,)

    @property
    def required_scaling(self) -> float | None:
        """The factor by which the RCP check scales the score, where that check runs and passes."""
        if self.convergence is None or not self.has_set_checks:
            return None
        return self.convergence.scaling_factor

    @cached_property
    def run_minutes(self) -> list[float]:
        """The times of the runs that count, ascending."""
        ticks_per_minute = 60 if official.has_old_log_format(self.ruleset) else 60_000
        durations = [_duration(log) for log in self.logs if self.is_compliant(log)]
        return sorted(ticks / ticks_per_minute for ticks in durations if ticks is not None)

    @property
    def failed_runs(self) -> int:
        return len(self.logs) - len(self.run_minutes)

    @property
    def minutes(self) -> float | None:
        """The score: the olympic mean, scaled. A run that failed stands for one of the slowest."""
        if not self.location.whole or self.stored_scaling is None:
            return None
        counted = self.run_minutes[self.dropped_runs : len(self.logs) - self.dropped_runs]
        if not counted or self.failed_runs > self.dropped_runs:
            return None
        return fmean(counted) * self.stored_scaling

    def log_verdicts(self) -> list[LogVerdict]:
        return [LogVerdict(str(log.path), self.is_compliant(log)) for log in self.logs]

    def verdict(self) -> ResultSetVerdict:
        seeds_ok = None
        rcp_ok = None
        if self.convergence is not None and self.has_set_checks:
            seeds_ok = self.seeds.ok
            rcp_ok = self.convergence.ok
        return ResultSetVerdict(
            path=str(self.location.folder),
            benchmark=self.benchmark and brief(self.benchmark, 80),
            division=self.division and brief(self.division, 80),
            ruleset=self.ruleset,
            runs=len(self.logs),
            seeds_ok=seeds_ok,
            rcp_ok=rcp_ok,
            scaling_factor=self.required_scaling,
            minutes=self.minutes,
        )


def read_result_set(location: Location, ruleset: str, *, bert_train_samples: bool) -> ResultSet:
    logs = tuple(read_log(path, ruleset) for path in location.logs)
    convergence = None
    if location.whole and logs:
        convergence = judge_convergence(logs, ruleset, bert_train_samples=bert_train_samples)
    misnamed = [path for path in location.logs if not is_result_name(path)]
    misnamed += [path for path in location.other_files if looks_like_log(path)]
    return ResultSet(
        location=location,
        folder_name=Path(os.path.abspath(location.folder)).name,
        ruleset=ruleset,
        logs=logs,
        misnamed_logs=tuple(misnamed),
        system=read_system(location.system_path, ruleset),
        violations={log.path: violations_of(log, ruleset) if log.events else [] for log in logs},
        seeds=judge_seeds(logs),
        convergence=convergence,
        bypasses=side_files.read_bypasses(location),
        stored_scaling=side_files.read_scaling(location),
        power_files=side_files.count_power_files(location),
    )


def _duration(log: Log) -> float | None:
    """From the last start to the first stop that follows one, as the official summariser reads."""
    events = log.all("run_start") + log.all("run_stop")
    times = {}
    for event in sorted(events, key=lambda event: event.lineno):
        times[event.key] = event.timestamp
        if "run_start" in times and "run_stop" in times:
            return as_number(times["run_stop"] - times["run_start"])
    return None


def _most_common(values: Iterable[_Value | None]) -> _Value | None:
    counts = Counter(value for value in values if value is not None)
    return max(counts, key=counts.__getitem__, default=None)
