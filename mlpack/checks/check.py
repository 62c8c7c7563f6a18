"""`check`: traces, packed data and submissions, against the rules that apply to them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mlpack.checks.catalogue import Evidence
from mlpack.checks.inputs import expand, sort_inputs, traces_in
from mlpack.checks.judge import Policy, apply_rules
from mlpack.checks.rule_files import RuleSet, Scope, load_rules, shipped_name
from mlpack.checks.rules.coverage import Evaluation
from mlpack.checks.rules.packing_signs import Declared
from mlpack.checks.rules.result_sets import SystemInRound
from mlpack.errors import MlpackError, require_choice, require_range
from mlpack.evidence.packed.charts import charts_of_packed
from mlpack.evidence.packed.inspection import Inspection
from mlpack.evidence.runs.charts import charts_of_experiment
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.population import Population
from mlpack.files import PathLike, explaining_os_errors
from mlpack.results import Chart, Finding, LogVerdict, Report, ResultSetVerdict
from mlpack.submission import official
from mlpack.submission.result_set import ResultSet
from mlpack.submission.system import read_system
from mlpack.submission.tree import Location, ruleset_for
from mlpack.traces.reading import read_trace

_ALIASES = {"dlrmv2": "dlrm_dcnv2", "dlrm_v2": "dlrm_dcnv2"}
_CHARTED_SETS = 4


def check(
    paths: PathLike | Iterable[PathLike] = (),
    *,
    packed: PathLike | None = None,
    samples: int | None = None,
    batch_size: float | None = None,
    eval_traces: Iterable[PathLike] = (),
    eval_samples: int | None = None,
    ruleset: str | None = None,
    rules: PathLike | None = None,
    benchmark: str | None = None,
    division: str | None = None,
    bert_train_samples: bool = False,
    require: Iterable[str] = (),
    waivers: PathLike | None = None,
    strict: bool = False,
) -> Report:
    """Check traces, logs and submissions, as `mlpack check` does. Each trace is one run of one experiment."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    _require_arguments(samples, eval_samples, batch_size, division)
    where = str(given[0] if given else packed or ".")
    with explaining_os_errors(where):
        policy, inputs, evaluations = (
            Policy(waivers, strict, require),
            sort_inputs(given),
            expand(eval_traces),
        )
        if not (given or packed or evaluations):
            raise MlpackError("there is nothing to check", "Give traces, logs or --packed.")
        rounds = [ruleset_for(found.folder, ruleset) for found in inputs.sets]
        job = _Job(
            rules,
            _benchmark(benchmark, rules),
            division,
            samples,
            batch_size,
            packed,
            bert_train_samples,
        )
        scope = Scope(
            job.benchmark, division or "closed", ruleset and ruleset_for(Path(where), ruleset)
        )
        if job.inspection is not None:
            job.apply(scope, job.inspection, str(packed))
            job.charts += charts_of_packed(job.inspection)
        for location, this_round in zip(inputs.sets, rounds, strict=True):
            job.check_set(location, this_round, inputs.traces + traces_in(location))
        for path in inputs.systems:
            job.check_system(path, ruleset_for(path, ruleset))
        if not inputs.sets and (inputs.traces or packed):
            job.check_traces(inputs.traces, scope, batch_size, where)
        for path in evaluations:
            job.apply(scope, Evaluation.of(read_trace(path), eval_samples), str(path))
    findings, notes = policy.decide(job.findings, where)
    names = [rule_set.name for rule_set in job.rule_sets.values()]
    return Report(
        findings,
        names,
        {},
        job.logs,
        job.results,
        job.charts,
        job.unchecked(len(inputs.sets)),
        notes,
    )


def _require_arguments(
    samples: int | None, eval_samples: int | None, batch_size: float | None, division: str | None
) -> None:
    require_choice("the division", division or "closed", ("closed", "open"))
    for name, value in (("--samples", samples), ("--eval-samples", eval_samples)):
        require_range(name, 1 if value is None else value, 1, 2**40)
    if batch_size is not None and not 0 < batch_size < math.inf:
        raise MlpackError(f"--batch-size is {batch_size}", "Give the samples in a step, above 0.")


def _benchmark(name: str | None, rules: PathLike | None) -> str | None:
    """A misspelt name would silently choose other rules; a user's own rule file may know more names."""
    name = name and _ALIASES.get(name.lower(), name.lower())
    if name and rules is None:
        require_choice("the benchmark", name, official.benchmarks())
    return name


@dataclass
class _Job:
    rules: PathLike | None
    benchmark: str | None
    division: str | None
    samples: int | None
    batch_size: float | None
    packed: PathLike | None
    bert_train_samples: bool
    rule_sets: dict[PathLike, RuleSet] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    logs: list[LogVerdict] = field(default_factory=list)
    results: list[ResultSetVerdict] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    systems: set[str] = field(default_factory=set)
    untraced: int = 0

    @cached_property
    def inspection(self) -> Inspection | None:
        if self.packed is None:
            return None
        inspection = Inspection(self.packed)
        if inspection.data is not None and inspection.manifest is None:
            inspection.data.require_whole()
        return inspection.run()

    @cached_property
    def population(self) -> Population:
        if self.inspection is None or self.inspection.data is None:
            return Population(self.samples)
        population = Population.of_packs(self.inspection.data.index)
        if self.samples not in (None, population.size) and not self.inspection.file_faults:
            cause = f"it holds {population.size:,} sequences, but --samples is {self.samples:,}"
            raise MlpackError(
                cause,
                "Leave --samples out, or give the packed data that the runs read.",
                self.packed,
            )
        return population

    def apply(self, scope: Scope, evidence: Evidence, path: str) -> None:
        mlperf = scope.benchmark or scope.round or self.division
        name = self.rules or shipped_name(scope.benchmark, scope.division if mlperf else None)
        if name not in self.rule_sets:
            self.rule_sets[name] = load_rules(name)
        self.findings += apply_rules(self.rule_sets[name], scope, evidence, path)

    def check_traces(
        self, traces: list[Path], scope: Scope, batch_size: float | None, where: str
    ) -> None:
        data = self.inspection.data if self.inspection else None
        population = self.population if traces else Population()
        experiment = Experiment.of(
            (read_trace(path, data) for path in traces), population, batch_size
        )
        if self.inspection is not None:
            experiment.ratio, experiment.algorithm = (
                self.inspection.ratio,
                self.inspection.algorithm,
            )
        self.apply(scope, experiment, where)
        self.untraced += not traces
        if len(self.results) - self.untraced < _CHARTED_SETS:
            self.charts += charts_of_experiment(experiment)

    def check_set(self, location: Location, ruleset: str, traces: list[Path]) -> None:
        results, path = ResultSet(location, ruleset, self.bert_train_samples), str(location.folder)
        if len(location.logs) == 1 and not location.whole:
            path = str(location.logs[0])
        self._require_agreement(results, path)
        division = (
            results.division
            if results.division in ("closed", "open")
            else self.division or "closed"
        )
        scope = Scope(results.benchmark or self.benchmark, division, ruleset)
        self.apply(scope, results, path)
        declared = Declared(results)
        if self.inspection is not None:
            declared = Declared(
                results,
                self.inspection.ratio,
                self.inspection.algorithm,
                self.inspection.limits[1].value,
            )
        self.apply(scope, declared, path)
        if location.system_path is None:
            self.apply(scope, SystemInRound(None, ruleset), path)
        else:
            self.check_system(location.system_path, ruleset)
        self.logs += results.log_verdicts()
        self.results.append(results.verdict())
        batch_size = results.batch_size or self.batch_size
        del results, declared  # a large set's events need not wait while its traces are read
        self.check_traces(traces, scope, batch_size, path)

    def check_system(self, path: Path, ruleset: str) -> None:
        if os.path.abspath(path) not in self.systems:
            self.systems.add(os.path.abspath(path))
            self.apply(Scope(round=ruleset), SystemInRound(read_system(path), ruleset), str(path))

    def unchecked(self, sets: int) -> list[str]:
        some = f" for {self.untraced} of {sets} result sets" * (0 < self.untraced < sets)
        return [f"order and coverage not checked: no traces{some}"] * bool(self.untraced)

    def _require_agreement(self, results: ResultSet, path: str) -> None:
        """Logs decide these. A flag that says otherwise is a mistake, and must not pick easier rules."""
        stated = {
            "--benchmark": (self.benchmark, results.benchmark),
            "--division": (self.division, results.division),
            "--batch-size": (self.batch_size, results.batch_size),
        }
        for flag, (given, logged) in stated.items():
            if given is not None and logged is not None and given != logged:
                raise MlpackError(
                    f"{flag} is {given}, but this result set says {logged!r}",
                    f"Leave {flag} out.",
                    path,
                )
