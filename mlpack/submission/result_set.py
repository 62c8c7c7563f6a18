"""One result set, read and given its official verdicts."""

from __future__ import annotations

import json
import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from mlpack.errors import brief
from mlpack.files import read_small
from mlpack.results import LogVerdict, ResultSetVerdict
from mlpack.submission import official
from mlpack.submission.compliance import Violation, violations_of
from mlpack.submission.convergence import Verdict, judge_convergence
from mlpack.submission.events import Log, as_number, read_log
from mlpack.submission.system import System, read_system
from mlpack.submission.tree import PARAMS, SCALING, Location

RCP_BYPASS, SEED_BYPASS = "rcp-bypass", "seed-checker-bypass"
Fault = tuple[str, Path, int | None]


@dataclass
class ResultSet:
    location: Location
    ruleset: str
    bert_train_samples: bool = False

    @cached_property
    def logs(self) -> list[Log]:
        return [read_log(path, self.ruleset) for path in self.location.logs]

    @cached_property
    def violations(self) -> dict[Path, list[Violation]]:
        return {
            log.path: violations_of(log, self.ruleset) if log.events else [] for log in self.logs
        }

    def is_compliant(self, log: Log) -> bool:
        return not log.broken and not self.violations[log.path]

    @cached_property
    def benchmark(self) -> str | None:
        return _most_common([log.text("submission_benchmark") for log in self.logs])

    @cached_property
    def logged_division(self) -> str | None:
        return _most_common([log.text("submission_division") for log in self.logs])

    @property
    def division(self) -> str | None:
        """The system description decides, as it does for the official checker and the published table."""
        return (self.system and self.system.division) or self.logged_division

    @cached_property
    def batch_size(self) -> float | None:
        return _most_common(
            [size for log in self.logs if (size := log.number("global_batch_size")) and size > 0]
        )

    @cached_property
    def system(self) -> System | None:
        path = self.location.system_path
        return None if path is None else read_system(path)

    @cached_property
    def bypasses(self) -> dict[str, Path]:
        folders = [
            self.location.folder,
            *([self.location.folder / ".."] if self.location.system_path else []),
        ]
        paths = [Path(os.path.normpath(folder / PARAMS)) for folder in folders]
        found: dict[str, Path] = {}
        for path in filter(os.path.isfile, paths):
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                lines = {line.strip() for line in file.read(1 << 16).split("\n")}
            found |= {bypass: path for bypass in (RCP_BYPASS, SEED_BYPASS) if bypass in lines}
        return found

    @property
    def has_set_checks(self) -> bool:
        """Seeds and convergence are checked from round 1.0, and need every run."""
        return self.location.whole and bool(self.logs) and official.version(self.ruleset) >= (1,)

    @cached_property
    def seed_faults(self) -> tuple[list[Fault], list[Fault]]:
        """Runs with no usable seed, and seeds that were logged before from the same source line."""
        unusable: list[Fault] = []
        repeated: dict[Path, Fault] = {}
        first_logged: dict[tuple[str, int], Log] = {}
        for log in self.logs:
            if log.broken:
                unusable.append(
                    (
                        "its seeds cannot be trusted, since part of the log cannot be read",
                        log.path,
                        log.broken[0].line,
                    )
                )
            elif not log.all("seed"):
                unusable.append(("no seed is logged", log.path, None))
            for event in log.all("seed"):
                try:
                    key = f"{event.metadata['file']}:{event.metadata['lineno']}", int(event.logged)
                except (KeyError, TypeError, ValueError, OverflowError):
                    unusable.append(
                        (
                            f"the seed {brief(event.logged, 40)!r} is no integer, or has no source line",
                            log.path,
                            event.lineno,
                        )
                    )
                    break
                if key in first_logged:
                    other = "this log" if first_logged[key] is log else first_logged[key].path.name
                    message = f"the seed {brief(key[1], 40)} from {brief(key[0], 80)} was already logged by {other}"
                    repeated.setdefault(log.path, (message, log.path, event.lineno))
                first_logged.setdefault(key, log)
        return unusable, list(repeated.values())

    @cached_property
    def convergence(self) -> Verdict:
        return judge_convergence(self.logs, self.ruleset, self.bert_train_samples)

    @cached_property
    def stored_scaling(self) -> float | None:
        """The factor in `scaling.json`; 1 without that file, and None if it is unusable."""
        path = self.location.folder / SCALING
        try:
            factor = (
                as_number(json.loads(read_small(path, 1 << 16))["scaling_factor"])
                if path.exists()
                else 1.0
            )
        except (ValueError, KeyError, TypeError, RecursionError, OSError):
            return None
        return factor if factor and factor > 0 else None

    @cached_property
    def run_minutes(self) -> list[float]:
        """Of the runs that count, ascending."""
        per_minute = 60 if self.ruleset.startswith("0.6") else 60_000
        spans = [_span(log) for log in self.logs if self.is_compliant(log)]
        return sorted(span / per_minute for span in spans if span is not None)

    @cached_property
    def minutes(self) -> float | None:
        """The olympic mean. A run that failed stands for one of the slowest."""
        dropped, runs = official.tolerated_runs(self.benchmark), len(self.logs)
        counted = self.run_minutes[dropped : runs - dropped]
        if (
            not self.location.whole
            or not counted
            or runs - len(self.run_minutes) > dropped
            or self.stored_scaling is None
        ):
            return None
        return fmean(counted) * self.stored_scaling

    def log_verdicts(self) -> list[LogVerdict]:
        return [LogVerdict(str(log.path), self.is_compliant(log)) for log in self.logs]

    def verdict(self) -> ResultSetVerdict:
        checked = self.has_set_checks
        return ResultSetVerdict(
            str(self.location.folder),
            self.benchmark and brief(self.benchmark, 80),
            self.division and brief(self.division, 80),
            self.ruleset,
            len(self.logs),
            seeds_ok=not any(self.seed_faults) if checked else None,
            rcp_ok=self.convergence.ok if checked else None,
            scaling_factor=self.convergence.scaling_factor if checked else None,
            minutes=self.minutes,
        )


def _span(log: Log) -> float | None:
    """From the last start to the first stop that follows one, as the official summariser reads them."""
    times = {}
    for event in sorted(log.all("run_start") + log.all("run_stop"), key=lambda event: event.lineno):
        times[event.key] = event.timestamp
        if len(times) == 2:
            return as_number(times["run_stop"] - times["run_start"])
    return None


def _most_common(values: list[Any]) -> Any:
    counts = Counter(value for value in values if value is not None)
    return counts.most_common(1)[0][0] if counts else None
