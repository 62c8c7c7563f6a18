"""What the checks on traces share."""

from __future__ import annotations

from collections.abc import Callable

from mlpack.checks.engine.outcome import Outcome, Outcomes, skipped
from mlpack.checks.runs.experiment import Experiment
from mlpack.checks.runs.run import TracedRun

NO_TRACES = "no traces: give one trace per run"
GIVE_SIZE = "the size of the data set is unknown: give --samples, --source or --packed"


def each_run(experiment: Experiment, judge: Callable[[TracedRun], Outcome]) -> Outcomes:
    """One outcome per run, at its trace."""
    if not experiment.runs:
        yield skipped(NO_TRACES)
    for run in experiment.runs:
        yield judge(run)._replace(path=run.path)


def across_runs(experiment: Experiment, outcomes: list[Outcome]) -> Outcomes:
    """The epochs of one run can show a fault, but it takes two runs to pass."""
    if len(experiment.runs) > 1 or outcomes[0].status in ("fail", "warn"):
        yield from outcomes
    else:
        yield too_few_runs(experiment)


def too_few_runs(experiment: Experiment) -> Outcome:
    if not experiment.runs:
        return skipped(NO_TRACES)
    return skipped("it takes two runs to tell: give the trace of another")
