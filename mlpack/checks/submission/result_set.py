"""One result set, read whole and given its official verdicts."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from mlpack.checks.submission import side_files
from mlpack.checks.submission.logs.events import Log
from mlpack.checks.submission.logs.reading import looks_like_log
from mlpack.checks.submission.logs.run import LogRun, read_run
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.official.convergence import Convergence, judge_convergence
from mlpack.checks.submission.official.custom_points import CustomPoints
from mlpack.checks.submission.official.reference_points import Reference, official_reference
from mlpack.checks.submission.official.seeds import Seeds, judge_seeds
from mlpack.checks.submission.power import Power, read_power
from mlpack.checks.submission.side_files import Scaling, Switch
from mlpack.checks.submission.system import System, read_system
from mlpack.checks.submission.tree import WEAK_SCALING, Location, is_result_name
from mlpack.common.choices import Division
from mlpack.common.errors import brief
from mlpack.common.results import LogVerdict, ResultSetVerdict

_Value = TypeVar("_Value")

_SCALING_ROUNDING = 1e-6  # `scaling.json` may hold fewer digits than the RCP check gives


@dataclass(frozen=True)
class ResultSet:
    """The runs of one benchmark on one system. Nothing here opens a file of the submission."""

    location: Location
    folder_name: str  # also where the folder was given as "."
    ruleset: str
    runs: tuple[LogRun, ...]
    misnamed_logs: tuple[Path, ...]
    system: System  # see `System.path` for a set that lies in no organisation's folder
    switches: tuple[Switch, ...]
    custom_points: CustomPoints | None
    stored_scaling: Scaling
    power: Power | None

    @cached_property
    def logs(self) -> tuple[Log, ...]:
        return tuple(run.log for run in self.runs)

    @property
    def measured_runs(self) -> list[LogRun]:
        return [run for run in self.runs if run.is_measured]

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
    def is_weak_scaling(self) -> bool:
        return self.location.scaling == WEAK_SCALING

    def has_switch(self, name: str) -> bool:
        return any(switch.name == name for switch in self.switches)

    @property
    def allowance(self) -> int:
        """How many runs the olympic mean leaves out at each end, and so how many may fail."""
        return mlperf.dropped_runs(self.benchmark)

    @property
    def failed_runs(self) -> int:
        return sum(not run.is_compliant for run in self.runs)

    @property
    def lost_runs(self) -> int:
        """Those that did not count in their own round."""
        return sum(not run.met_its_round for run in self.runs)

    @property
    def can_drop_failed_runs(self) -> bool:
        has_olympic_mean = self.location.whole and len(self.runs) > 2 * self.allowance
        return has_olympic_mean and self.lost_runs <= self.allowance

    @cached_property
    def seeds(self) -> Seeds:
        return judge_seeds(self.logs)

    @property
    def uses_custom_points(self) -> bool:
        return self.custom_points is not None and self.benchmark in self.custom_points.references

    @cached_property
    def reference(self) -> Reference:
        benchmark = self.benchmark or ""
        if self.custom_points is not None and self.uses_custom_points:
            return self.custom_points.references[benchmark]
        return official_reference(self.ruleset, benchmark)

    @cached_property
    def official_convergence(self) -> Convergence | None:
        """None unless the set is whole and has logs."""
        return self._judge_convergence(damaged=[]) if self.location.whole and self.runs else None

    @cached_property
    def convergence(self) -> Convergence | None:
        """The official verdict or, where a damaged log stops that check, the verdict despite it."""
        damaged = [run.path for run in self.runs if run.is_damaged]
        if self.stops_rcp_check and damaged:
            return self._judge_convergence(damaged)
        return self.official_convergence

    @property
    def stops_rcp_check(self) -> bool:
        """Whether the official RCP checker raises an exception."""
        return self.official_convergence is not None and self.official_convergence.ok is None

    def _judge_convergence(self, damaged: list[Path]) -> Convergence:
        return judge_convergence(
            self.logs,
            self.ruleset,
            self.reference,
            bert_train_samples=self.has_switch(side_files.BERT_TRAIN_SAMPLES),
            damaged=damaged,
        )

    @property
    def has_set_checks(self) -> bool:
        """Seeds and convergence are checked from round 1.0, and need every run."""
        return self.official_convergence is not None and mlperf.version(self.ruleset) >= (1,)

    @property
    def rcp_scaling(self) -> float | None:
        """The factor that the RCP check gives, where that check runs and passes."""
        if self.official_convergence is None or not self.has_set_checks:
            return None
        return self.official_convergence.scaling_factor

    @property
    def required_scaling(self) -> float | None:
        is_scaled = self.division != Division.OPEN and not self.is_weak_scaling
        has_all_runs = len(self.runs) == mlperf.required_runs(self.benchmark)
        return self.rcp_scaling if is_scaled and has_all_runs else None

    @property
    def scaling_differs(self) -> bool:
        """Whether `scaling.json`, or the lack of one, says other than the RCP check."""
        stored = self.stored_scaling.factor
        if stored is None or self.required_scaling is None:
            return False
        return not math.isclose(stored, self.required_scaling, rel_tol=_SCALING_ROUNDING)

    @property
    def scaling(self) -> float | None:
        """The official checker replaces a stale `scaling.json`, so that one is ignored."""
        is_stale = self.stored_scaling.is_stored and self.scaling_differs
        return self.required_scaling if is_stale else self.stored_scaling.factor

    @cached_property
    def scored_runs(self) -> list[LogRun]:
        """Those that the score is made of. A run that failed stands for one of the slowest."""
        timed = [run for run in self.runs if run.ticks is not None]
        if not self.location.whole:
            return []
        if self.is_weak_scaling:
            return timed if len(timed) >= (mlperf.required_runs(self.benchmark) or 1) else []
        if len(self.runs) - len(timed) > self.allowance:
            return []
        timed.sort(key=lambda run: run.ticks or 0)
        return timed[self.allowance : len(self.runs) - self.allowance]

    @property
    def minutes(self) -> float | None:
        """The score: the olympic mean, scaled. Under weak scaling, the time to train all models."""
        spans = [run.span for run in self.scored_runs if run.span is not None]
        if not spans or self.scaling is None:
            return None
        ticks_per_minute = 60 * mlperf.ticks_per_second(self.ruleset)
        if self.is_weak_scaling:
            starts, stops = zip(*spans, strict=True)
            return (max(stops) - min(starts)) / ticks_per_minute
        return fmean((stop - start) / ticks_per_minute for start, stop in spans) * self.scaling

    @property
    def energy_joules(self) -> float | None:
        """The energy score: the mean over the runs that make the score, scaled as that is."""
        if self.power is None or self.minutes is None or self.is_weak_scaling:
            return None
        energies = []
        for run in self.scored_runs:
            readings = self.power.runs[run.path.stem]
            if readings is None or readings.watts is None:
                return None
            seconds = (run.ticks or 0) / mlperf.ticks_per_second(self.ruleset)
            energies.append(readings.watts * seconds)
        return fmean(energies) * (self.scaling or 1)

    def log_verdicts(self) -> list[LogVerdict]:
        return [LogVerdict(str(run.path), run.is_compliant) for run in self.runs]

    def official_verdict(self) -> ResultSetVerdict:
        """Its `verdict` is left for the findings to decide."""
        seeds_ok = None
        rcp_ok = None
        if self.official_convergence is not None and self.has_set_checks:
            seeds_ok = self.seeds.ok
            rcp_ok = self.official_convergence.ok
        return ResultSetVerdict(
            path=str(self.location.folder),
            benchmark=self.benchmark and brief(self.benchmark, 80),
            division=self.division and brief(self.division, 80),
            ruleset=self.ruleset,
            runs=len(self.runs),
            seeds_ok=seeds_ok,
            rcp_ok=rcp_ok,
            scaling_factor=self.rcp_scaling,
            minutes=self.minutes,
            energy_joules=self.energy_joules,
            system=None if self.system.path is None else str(self.system.path),
            compliant_logs=len(self.runs) - self.failed_runs,
        )


def read_result_set(
    location: Location, ruleset: str, switches: Iterable[Switch], custom_points: CustomPoints | None
) -> ResultSet:
    """`switches` are those that the caller sets, beside any that the submission's files do."""
    misnamed = [path for path in location.logs if not is_result_name(path)]
    misnamed += [path for path in location.other_files if looks_like_log(path)]
    return ResultSet(
        location=location,
        folder_name=Path(os.path.abspath(location.folder)).name,
        ruleset=ruleset,
        runs=tuple(read_run(path, ruleset) for path in location.logs),
        misnamed_logs=tuple(misnamed),
        system=read_system(location.system_path, ruleset),
        switches=(*switches, *side_files.read_switches(location)),
        custom_points=custom_points,
        stored_scaling=side_files.read_scaling(location),
        power=read_power(location, ruleset),
    )


def _most_common(values: Iterable[_Value | None]) -> _Value | None:
    counts = Counter(value for value in values if value is not None)
    return max(counts, key=counts.__getitem__, default=None)
