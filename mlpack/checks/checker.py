"""Reads each kind of input into evidence, runs the rules on it, and collects the results."""

from __future__ import annotations

import os
from pathlib import Path

from mlpack.checks.catalogue import Evidence
from mlpack.checks.inputs import traces_in
from mlpack.checks.judge import apply_rules
from mlpack.checks.options import CheckOptions
from mlpack.checks.packed_input import PackedInput
from mlpack.checks.rule_files import RuleSet, Scope, load_rules
from mlpack.checks.rules.batch.logged import LoggedBatch
from mlpack.checks.source_input import SourceInput
from mlpack.evidence.packed.charts import charts_of_packed
from mlpack.evidence.runs.charts import charts_of_experiment
from mlpack.evidence.runs.evaluation import measure_evaluation
from mlpack.evidence.runs.experiment import PackedFacts, measure_experiment
from mlpack.evidence.runs.population import Population
from mlpack.files import PathLike
from mlpack.results import Chart, Finding, LogVerdict, ResultSetVerdict
from mlpack.submission.result_set import read_result_set
from mlpack.submission.system import read_system
from mlpack.submission.tree import Location
from mlpack.traces.reading import read_trace

_MAX_CHARTED_EXPERIMENTS = 3  # so that a report on a whole round stays small


class Checker:
    def __init__(
        self, options: CheckOptions, packed: PackedInput | None, source: SourceInput | None
    ) -> None:
        self.findings: list[Finding] = []
        self.logs: list[LogVerdict] = []
        self.results: list[ResultSetVerdict] = []
        self.charts: list[Chart] = []
        self._options = options
        self._packed = packed
        self._source = source
        self._packing = PackedFacts() if packed is None else packed.packing
        self._rule_sets: dict[PathLike, RuleSet] = {}
        self._systems_checked: set[str] = set()
        self._traced_experiments = 0
        self._untraced_experiments = 0

    @property
    def rule_files(self) -> list[str]:
        return [rule_set.name for rule_set in self._rule_sets.values()]

    @property
    def files_read(self) -> list[PathLike]:
        """Those that the caller did not name: system descriptions, and extended rule files."""
        extended = [path for rule_set in self._rule_sets.values() for path in rule_set.files]
        return [*self._systems_checked, *extended]

    @property
    def unchecked(self) -> list[str]:
        """What a reader of the verdict might wrongly take for checked."""
        if not self._untraced_experiments:
            return []
        note = "order and coverage not checked: no traces"
        if self._traced_experiments:
            note += f" for {self._untraced_experiments} of {len(self.results)} result sets"
        return [note]

    def check_packed(self, scope: Scope) -> None:
        if self._packed is not None:
            self._apply(scope, self._packed.inspection, self._packed.path)
            self.charts += charts_of_packed(self._packed.inspection)

    def check_result_set(self, location: Location, ruleset: str, traces: list[Path]) -> None:
        """`traces` were named beside the set. Those that lie inside it are added."""
        results = read_result_set(
            location, ruleset, bert_train_samples=self._options.bert_train_samples
        )
        scope = self._options.scope_of(results)
        self._apply(scope, results, location.path)
        self._apply(scope, LoggedBatch(results, self._packing), location.path)
        if results.system.path is None:
            self._apply(scope, results.system, location.path)
        else:
            self.check_system(results.system.path, ruleset)
        self.logs += results.log_verdicts()
        self.results.append(results.verdict())
        batch_size = results.batch_size or self._options.batch_size
        del results  # a large set's events need not stay in memory while its traces are read
        self.check_traces(traces + traces_in(location), scope, batch_size, location.path)

    def check_system(self, path: Path, ruleset: str) -> None:
        """Several result sets may share a description, which is checked once."""
        if os.path.abspath(path) not in self._systems_checked:
            self._systems_checked.add(os.path.abspath(path))
            self._apply(Scope(round=ruleset), read_system(path, ruleset), path)

    def check_traces(
        self, traces: list[Path], scope: Scope, batch_size: float | None, where: PathLike
    ) -> None:
        """With no traces the rules still run, and say what they lack."""
        data = None if self._packed is None else self._packed.data
        experiment = measure_experiment(
            (read_trace(path, data, self._options.covariates) for path in traces),
            self._population() if traces else Population(),
            batch_size=batch_size,
            packing=self._packing,
            finished_epochs=self._options.epochs,
        )
        self._apply(scope, experiment, where)
        if not traces:
            self._untraced_experiments += 1
            return
        self._traced_experiments += 1
        if self._traced_experiments <= _MAX_CHARTED_EXPERIMENTS:
            self.charts += charts_of_experiment(experiment)

    def check_evaluation(self, path: Path, scope: Scope) -> None:
        self._apply(scope, measure_evaluation(read_trace(path), self._options.eval_samples), path)

    def _population(self) -> Population:
        """Packed data is what the runs read, so it comes before its source."""
        if self._packed is not None:
            return self._packed.population
        if self._source is not None:
            return self._source.population
        return Population(self._options.samples)

    def _apply(self, scope: Scope, evidence: Evidence, path: PathLike) -> None:
        rule_file = self._options.rule_file(scope)
        if rule_file not in self._rule_sets:
            self._rule_sets[rule_file] = load_rules(rule_file)
        self.findings += apply_rules(self._rule_sets[rule_file], scope, evidence, str(path))
