"""What the checks on traces share."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from mlpack.checks.rules.outcome import Outcome, Outcomes, passed, skipped
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.run import Run

NO_TRACES = "no traces: give one trace per run"


def each_run(experiment: Experiment, judge: Callable[[Run], Outcome]) -> Outcomes:
    """One outcome per run, at its trace."""
    if not experiment.runs:
        yield skipped(NO_TRACES)
    for run in experiment.runs:
        yield judge(run)._replace(path=run.path)


def across_runs(experiment: Experiment, faults: Iterable[Outcome], success: str) -> Outcomes:
    """The epochs of one run can show a fault, but it takes two runs to pass."""
    if faults := list(faults):
        yield from faults
    elif len(experiment.runs) > 1:
        yield passed(success)
    else:
        yield too_few_runs(experiment)


def too_few_runs(experiment: Experiment) -> Outcome:
    if not experiment.runs:
        return skipped(NO_TRACES)
    return skipped("it takes two runs to tell: give the trace of another")
