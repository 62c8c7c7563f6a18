"""The arguments of `check` that say what the runs were, and which rules judge them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mlpack.checks.engine.rule_files import BERT_CLOSED, GENERAL, MLPERF, Scope
from mlpack.checks.submission.official import mlperf as official
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.side_files import BERT_TRAIN_SAMPLES, RCP_BYPASS, SEED_BYPASS, Switch
from mlpack.common.choices import Division
from mlpack.common.errors import MlpackError, require_choice, require_range
from mlpack.storage import PathLike

_MAX_SAMPLES = 2**40  # as for the numbers in a trace


@dataclass(frozen=True)
class CheckOptions:
    samples: int | None
    batch_size: float | None
    eval_samples: int | None
    rules: PathLike | None
    benchmark: str | None
    division: str | None
    bert_train_samples: bool
    epochs: int | None = None
    covariates: tuple[str, ...] = ()
    official: bool = False
    rcp_bypass: bool = False
    seed_checker_bypass: bool = False

    def __post_init__(self) -> None:
        if self.division:
            require_choice("`division`", self.division, Division)
        if self.samples is not None:
            require_range("`samples`", self.samples, 1, _MAX_SAMPLES)
        if self.eval_samples is not None:
            require_range("`eval_samples`", self.eval_samples, 1, _MAX_SAMPLES)
        if self.epochs is not None:
            require_range("`epochs`", self.epochs, 1, _MAX_SAMPLES)
        if self.batch_size is not None and not 0 < self.batch_size < math.inf:
            remedy = "Give the samples in a step, above 0."
            raise MlpackError(f"`batch_size` is {self.batch_size}", remedy)
        # A misspelt name would silently choose other rules. A user's own file may know more names.
        if self.benchmark and self.rules is None:
            require_choice("`benchmark`", self.benchmark, official.benchmarks())

    @property
    def switches(self) -> list[Switch]:
        """The arguments that stand for flags of the official package checker."""
        given = {
            RCP_BYPASS: self.rcp_bypass,
            SEED_BYPASS: self.seed_checker_bypass,
            BERT_TRAIN_SAMPLES: self.bert_train_samples,
        }
        return [Switch(name) for name, is_set in given.items() if is_set]

    def scope(self, ruleset: str | None) -> Scope:
        """For evidence that comes without logs."""
        return Scope(self.benchmark, self.division or Division.CLOSED, ruleset)

    def scope_of(self, results: ResultSet) -> Scope:
        """The logs decide. An argument that says otherwise must not pick easier rules."""
        path = results.location.path
        _require_same("benchmark", self.benchmark, results.benchmark, path)
        _require_same("division", self.division, results.division, path)
        _require_same("batch_size", self.batch_size, results.batch_size, path)
        division = self.division or Division.CLOSED
        if results.division == Division.OPEN:
            division = Division.OPEN
        return Scope(results.benchmark or self.benchmark, division, results.ruleset)

    def rule_file(self, scope: Scope) -> PathLike:
        """The user's own file, or the name of the shipped one that fits."""
        if self.rules:
            return self.rules
        if scope.benchmark == "bert" and scope.division == Division.CLOSED:
            return BERT_CLOSED
        if scope.benchmark or scope.round or self.division:
            return MLPERF
        return GENERAL


def _require_same(
    name: str, given: str | float | None, logged: str | float | None, path: PathLike
) -> None:
    if given is not None and logged is not None and given != logged:
        cause = f"`{name}` is {given}, but this result set says {logged!r}"
        raise MlpackError(cause, f"Leave `{name}` out.", path)
