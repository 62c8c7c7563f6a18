"""Reads each kind of input into evidence, runs the rules on it, and collects the results."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mlpack.checks.batch.rules.logged import LoggedBatch
from mlpack.checks.coverage.evaluation import measure_evaluation
from mlpack.checks.engine.catalogue import Evidence
from mlpack.checks.engine.judge import Judgement, Subject, apply_rules
from mlpack.checks.engine.registry import Aspect
from mlpack.checks.engine.rule_files import RuleSet, Scope, load_rules, with_official_rules
from mlpack.checks.inputs.packed import PackedInputs
from mlpack.checks.inputs.set_traces import traces_in, with_their_logs
from mlpack.checks.inputs.source import SourceInput
from mlpack.checks.options import CheckOptions
from mlpack.checks.packs.charts import charts_of_packed
from mlpack.checks.runs.blend import BlendedSet, measure_blend
from mlpack.checks.runs.charts import charts_of_experiment
from mlpack.checks.runs.experiment import Experiment, measure_experiment
from mlpack.checks.runs.logged import LoggedSize, Pairing
from mlpack.checks.runs.population import Population
from mlpack.checks.submission.charts import charts_of_result_set
from mlpack.checks.submission.logged_runs import data_size, logged_runs
from mlpack.checks.submission.official.custom_points import CustomPoints
from mlpack.checks.submission.package import read_package
from mlpack.checks.submission.result_set import read_result_set
from mlpack.checks.submission.reuse import RunIndex
from mlpack.checks.submission.system import read_system
from mlpack.checks.submission.tree import Location
from mlpack.common.errors import MlpackError
from mlpack.common.results import Chart, LogVerdict, ResultSetVerdict
from mlpack.common.wording import counted
from mlpack.order.traces.megatron_cache import RunFile, by_data_set, is_index_cache
from mlpack.order.traces.megatron_order import read_index_cache
from mlpack.order.traces.piece_numbers import with_piece_numbers
from mlpack.order.traces.reading import read_trace
from mlpack.order.traces.trace import Trace
from mlpack.storage import PathLike

_MAX_CHARTED_EXPERIMENTS = 3  # so that a report on a whole round stays small


class Checker:
    def __init__(
        self,
        options: CheckOptions,
        packed: PackedInputs,
        source: SourceInput | None,
        custom_points: CustomPoints | None,
    ) -> None:
        self.judgements: list[Judgement] = []
        self.logs: list[LogVerdict] = []
        self.results: list[ResultSetVerdict] = []
        self.charts: list[Chart] = []
        self.result_charts: dict[str, list[Chart]] = {}
        self._options = options
        self._custom_points = custom_points
        self._run_index = RunIndex()
        self._packed = packed
        self._source = source
        self._packing = packed.packing
        self._rule_sets: dict[PathLike, RuleSet] = {}
        self._systems_checked: set[str] = set()
        self._traced_experiments = 0
        self._untraced_experiments = 0
        self._untraced_runs: set[Path] = set()  # of sets that have some traces

    @property
    def rule_files(self) -> list[str]:
        return [rule_set.name for rule_set in self._rule_sets.values()]

    @property
    def notes(self) -> list[str]:
        return [note for rule_set in self._rule_sets.values() for note in rule_set.notes]

    @property
    def files_read(self) -> list[PathLike]:
        """Those that the caller did not name: system descriptions, and extended rule files."""
        extended = [path for rule_set in self._rule_sets.values() for path in rule_set.files]
        return [*self._systems_checked, *extended]

    @property
    def unchecked(self) -> list[str]:
        """What a reader of the verdict might wrongly take for checked."""
        lacking = [counted(len(self._untraced_runs), "run")] if self._untraced_runs else []
        if self._untraced_experiments:
            lacking.insert(0, f"{self._untraced_experiments} of {len(self.results)} result sets")
        extent = f" for {' and '.join(lacking)}" if self._traced_experiments else ""
        return [f"order and coverage not checked: no traces{extent}"] if lacking else []

    def remember_result_set(self, location: Location, ruleset: str) -> None:
        """Its runs are compared with those that are checked later. It is not judged itself."""
        self._run_index.add(read_result_set(location, ruleset, (), None))

    def check_packed(self, scope: Scope) -> None:
        for each in self._packed.sets:
            self._apply(scope, each.inspection, Subject(str(each.path)))
        if len(self._packed.sets) == 1:  # a chart does not say which set it shows
            self.charts += charts_of_packed(self._packed.sets[0].inspection)

    def check_result_set(self, location: Location, ruleset: str, traces: list[Path]) -> None:
        """`traces` were named beside the set. Those that lie inside it are added."""
        results = read_result_set(location, ruleset, self._options.switches, self._custom_points)
        scope = self._options.scope_of(results)
        if results.system.path is not None:
            self.check_system(results.system.path, ruleset)
        verdict = results.official_verdict()
        subject = Subject(str(location.path), result_set=verdict.path)
        self._apply(scope, results, subject)
        self._apply(scope, LoggedBatch(results, self._packing), subject)
        if results.system.path is None:
            self._apply(scope, results.system, subject)
        if reuse := self._run_index.add(results):
            self._apply(scope, reuse, subject)
        self.logs += results.log_verdicts()
        self.results.append(verdict)
        self.result_charts[verdict.path] = charts_of_result_set(results)
        batch_size = results.batch_size or self._options.batch_size
        logs = logged_runs(results)
        size = data_size(results, self._rules(scope).figures(scope))
        del results  # a large set's events need not stay in memory while its traces are read
        for files, pairing in with_their_logs(traces + traces_in(location), logs):
            self._check_runs(files, scope, batch_size, subject, pairing, size)

    def check_package(self, folder: Path, ruleset: str, *, is_organisation: bool) -> None:
        """Call this after the result sets, so that a file inside one counts against it."""
        package = read_package(folder, is_organisation=is_organisation)
        sets = {os.path.abspath(result.path): result.path for result in self.results}
        self._apply(Scope(round=ruleset), package, Subject(str(folder), result_sets=sets))

    def check_system(self, path: Path, ruleset: str) -> None:
        """Several result sets may share a description, which is checked once."""
        if os.path.abspath(path) not in self._systems_checked:
            self._systems_checked.add(os.path.abspath(path))
            self._apply(Scope(round=ruleset), read_system(path, ruleset), Subject(str(path)))

    def check_traces(
        self, traces: list[Path], scope: Scope, batch_size: float | None, where: PathLike
    ) -> None:
        """With no traces the rules still run, and say what they lack."""
        groups = by_data_set(traces)
        has_size = self._options.samples or self._source or self._packed.sets
        if len(groups) > 1 and has_size:
            cause = f"it blends {len(groups)} data sets, which are judged one by one"
            remedy = "Leave out `samples`, `source` and `packed`, or name one data set's caches."
            raise MlpackError(cause, remedy, traces[0])
        for paths in groups:
            self._check_runs(paths, scope, batch_size, Subject(str(where)))

    def check_evaluation(self, path: Path, scope: Scope) -> None:
        self._apply(
            scope,
            measure_evaluation(read_trace(path), self._options.eval_samples),
            Subject(str(path)),
        )

    def _check_runs(
        self,
        paths: list[RunFile],
        scope: Scope,
        batch_size: float | None,
        where: Subject,
        pairing: Pairing | None = None,
        logged_size: LoggedSize | None = None,
    ) -> None:
        """Beside logs, a plan is set aside unless it is Megatron's, which the run itself wrote."""
        plans = []

        def traces() -> Iterator[Trace]:
            for path, served in paths:
                trace = self._read(path, served)
                if pairing is not None and trace.planned and trace.index_epochs is None:
                    plans.append(str(path))
                else:
                    yield trace
                del trace  # before the next one is read

        if self._packed.is_blend and paths:
            experiment = self._check_blended_sets(traces(), scope, batch_size, where)
            aspect = Aspect.STEPS
        else:
            experiment = measure_experiment(
                traces(),
                self._population() if paths else Population(),
                batch_size=batch_size,
                packing=self._packing,
                finished_epochs=self._options.epochs,
                logged_size=logged_size,
            )
            aspect = Aspect.BOTH
        experiment = replace(experiment, plans_set_aside=tuple(plans), pairing=pairing)
        self._apply(scope, experiment, where, aspect=aspect)
        if not experiment.runs:
            self._untraced_experiments += 1
            return
        self._traced_experiments += 1
        if pairing is not None:
            self._untraced_runs.update(pairing.untraced(run.path for run in experiment.runs))
        if self._traced_experiments <= _MAX_CHARTED_EXPERIMENTS and not self._packed.is_blend:
            self.charts += charts_of_experiment(experiment)

    def _check_blended_sets(
        self, traces: Iterator[Trace], scope: Scope, batch_size: float | None, where: Subject
    ) -> Experiment:
        """Returns what is left to judge: the runs' steps."""
        sets = [BlendedSet(each.data, each.population) for each in self._packed.sets if each.data]
        measured = measure_blend(
            # Without one of its sets no run can be judged, and the rules on packs say why.
            traces if len(sets) == len(self._packed.sets) else (),
            sets,
            shares=self._packed.shares,
            batch_size=batch_size,
            packing=self._packing,
            finished_epochs=self._options.epochs,
        )
        self._apply(scope, measured.blend, where)
        for name, experiment in zip(measured.blend.names, measured.sets, strict=True):
            self._apply(scope, experiment, where._replace(name=name), aspect=Aspect.SAMPLES)
        return measured.steps

    def _read(self, path: Path, served: int | None) -> Trace:
        covariates = self._options.covariates
        if self._packed.is_blend:
            return read_trace(path, covariates=covariates, is_blend=True)
        if not is_index_cache(path):
            data = next(iter(self._packed.readable), None)
            trace = read_trace(path, data, covariates)
            return trace if data is None else with_piece_numbers(trace, data)
        if covariates:
            cause = "Megatron's index cache has no columns"
            raise MlpackError(cause, "Leave out `covariates`, or give a trace of the run.", path)
        return read_index_cache(path, served)

    def _population(self) -> Population:
        """Packed data is what the runs read, so it comes before its source."""
        if self._packed.sets:
            return self._packed.sets[0].population
        if self._source is not None:
            return self._source.population
        return Population(self._options.samples)

    def _apply(
        self, scope: Scope, evidence: Evidence, subject: Subject, *, aspect: Aspect = Aspect.BOTH
    ) -> None:
        rules = self._rules(scope)
        self.judgements.append(apply_rules(rules, scope, evidence, subject, aspect=aspect))

    def _rules(self, scope: Scope) -> RuleSet:
        rule_file = self._options.rule_file(scope)
        if rule_file not in self._rule_sets:
            rule_set = load_rules(rule_file)
            if self._options.official and self._options.rules:
                rule_set = with_official_rules(rule_set)
            self._rule_sets[rule_file] = rule_set
        return self._rule_sets[rule_file]
