"""The declared batch size against the steps of the traces."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mlpack.checks.batch.committee import claim_of_two
from mlpack.checks.batch.step_sizes import StepSizes, measure_step_sizes
from mlpack.checks.engine.outcome import Outcome, Outcomes, broken, passed, skipped
from mlpack.checks.engine.registry import Aspect, check
from mlpack.checks.runs.experiment import Experiment
from mlpack.checks.runs.outcomes import NO_TRACES, each_run
from mlpack.checks.runs.run import TracedRun
from mlpack.common.wording import counted

_MIN_NOISE_SHOWN = 0.0005  # less would print as 0.0%
_MAX_DECIMALS = 6  # in the batch size that is advised


@check("declared_size", aspect=Aspect.STEPS)
def declared_size(
    experiment: Experiment, *, tolerance: float, standard_errors: float, most_noise: float
) -> Outcomes:
    if not experiment.runs:
        yield _without_traces(experiment.packing.ratio)
        return
    limits = _BatchLimits(tolerance, standard_errors, most_noise)
    outcomes = list(each_run(experiment, lambda run: limits.judge([run], experiment)))
    statuses = {outcome.status for outcome in outcomes}
    if len(outcomes) > 1 and "fail" not in statuses:
        # The runs together have less noise, so they may decide what each alone could not.
        together = limits.judge(experiment.runs, experiment)
        if statuses != {together.status}:
            outcomes = [together._replace(message=f"over all runs, {together.message}")]
    yield from outcomes


def _without_traces(ratio: float | None) -> Outcome:
    if not ratio:
        return skipped(NO_TRACES)
    supported = f"a batch size of {ratio:.3f} times the packs in a step"
    return skipped(f"{NO_TRACES}; the packed data supports {supported}")


@dataclass(frozen=True)
class _BatchLimits:
    tolerance: float
    standard_errors: float
    max_noise: float

    def judge(self, runs: Sequence[TracedRun], experiment: Experiment) -> Outcome:
        if any(run.tally.index_epochs for run in runs):
            return skipped("Megatron's index cache has no steps: give a trace of the run")
        if any(run.ranks.absent for run in runs):
            return skipped("some ranks are not in the trace, so its steps are not whole: trace all")
        measures = measure_step_sizes(runs, experiment.size)
        if not measures:
            return skipped("the trace has no step that is surely full: give a longer one")
        declared = experiment.batch_size
        if declared is None:
            return skipped(f"{_describe(measures[0])}; give --batch-size to check a declared one")

        outcomes = [self._compare(declared, sizes, runs[0].packs_per_step) for sizes in measures]
        outcome = min(outcomes, key=lambda one: one.status == "fail")
        if outcome.status != "pass" and all(run.tally.has_pieces for run in runs):
            return self._compare_with_rows(declared, runs[0].packs_per_step) or outcome
        return outcome

    def _compare(self, declared: float, sizes: StepSizes, packs: float | None) -> Outcome:
        error = abs(declared - sizes.mean) / sizes.mean
        noise = sizes.noise(self.standard_errors)
        figure = (
            f"{_describe(sizes)}; the declared {round(declared, 2):,.10g} is {error:.1%} off, "
            f"where the limit is {self.tolerance:.0%}"
        )
        if noise >= _MIN_NOISE_SHOWN:
            figure += f" plus {noise:.1%} for noise"
        is_off = error > self.tolerance + noise
        if is_off and not sizes.could_hide(declared, self.standard_errors):
            if packs and self._is_near(declared, packs):
                figure += ". It counts packs, not samples"
            return broken(f"{figure}. Report a batch size of {self._rounded(sizes.mean):.15g}")
        if is_off or noise > self.max_noise:
            return skipped(f"too few steps to tell: {figure}")
        return passed(figure)

    def _compare_with_rows(self, declared: float, rows: float | None) -> Outcome | None:
        """Where documents are joined and cut into rows, the trainer's sample is the row."""
        if rows is None:
            return skipped("the trace holds pieces of documents: give a pack column to count rows")
        if self._is_near(declared, rows):
            return passed(f"a full step holds {rows:,.1f} rows of cut documents, as declared")
        return None

    def _is_near(self, declared: float, measured: float) -> bool:
        return abs(declared / measured - 1) <= self.tolerance

    def _rounded(self, mean: float) -> float:
        """With the fewest decimals that still pass."""
        figures = (round(mean, decimals) for decimals in range(_MAX_DECIMALS + 1))
        return next((figure for figure in figures if self._is_near(figure, mean)), mean)


def _describe(sizes: StepSizes) -> str:
    return (
        f"a full step holds {sizes.mean:,.1f} samples on average "
        f"({sizes.smallest:,} to {sizes.largest:,}, deviation {sizes.deviation:,.1f}, "
        f"{counted(sizes.steps, 'step')})"
    )


@check("factor_of_two", aspect=Aspect.STEPS)
def factor_of_two(experiment: Experiment, *, tolerance: float) -> Outcomes:
    packs_per_step = [run.packs_per_step for run in experiment.runs if run.packs_per_step]
    if packs_per_step and experiment.batch_size:
        factor = experiment.batch_size / packs_per_step[0]
        yield from claim_of_two(factor, experiment.packing.algorithm, tolerance)
