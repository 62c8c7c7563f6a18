"""Does each log of a submission have a trace, and is that the trace of the whole run?"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mlpack.checks.engine.outcome import Outcome, Outcomes, broken, counted, few, passed, skipped
from mlpack.checks.engine.registry import check
from mlpack.checks.runs.experiment import Experiment
from mlpack.checks.runs.logged import LoggedRun
from mlpack.checks.runs.run import Run

_MAX_NAMED = 4


class _Count(NamedTuple):
    unit: str
    traced: float
    logged: float
    slack: float = 0  # beyond the rule's own

    def __str__(self) -> str:
        traced = f"{round(self.traced, 2):,.10g}"
        return f"{traced} {self.unit} against {round(self.logged, 2):,.10g}"


@check("every_run_traced", of_steps=True)
def every_run_traced(experiment: Experiment) -> Outcomes:
    pairing = experiment.pairing
    if pairing is None or not experiment.runs:
        return
    if not pairing.log_of:
        traces = counted(len(experiment.runs), "trace")
        yield skipped(
            f"{traces} cannot be paired with {counted(len(pairing.logs), 'log')}: "
            "give each the number of its log, as run_3 for result_3.txt"
        )
    elif untraced := pairing.untraced(run.path for run in experiment.runs):
        names = few((path.name for path in untraced[:_MAX_NAMED]), len(untraced))
        yield skipped(f"{len(untraced)} of {len(pairing.logs)} runs have no trace: {names}")
    else:
        yield passed("every run that counts has a trace")


@check("traces_as_logged", of_steps=True, rests_on=("all_ranks", "unbroken_steps"))
def traces_as_logged(experiment: Experiment, *, tolerance: float, slack_steps: float) -> Outcomes:
    pairing = experiment.pairing
    if pairing is None:
        return
    outcomes = []
    for run in experiment.runs:
        log = pairing.log_of.get(run.path)
        if log is not None and log.counts:
            share = tolerance + slack_steps / run.steps
            outcomes.append(_compare(run, log, experiment, share)._replace(path=run.path))
    faults = [outcome for outcome in outcomes if outcome.status == "fail"]
    if not faults:
        yield from sorted(outcomes, key=lambda outcome: outcome.status == "pass")[:1]
        return
    message = f"{faults[0].message} ({len(faults)} of {counted(len(outcomes), 'trace')})"
    if pairing.is_by_order:
        message += ". Their numbers differ, so traces and logs were paired in order"
    yield faults[0]._replace(message=message)


def _compare(run: Run, log: LoggedRun, experiment: Experiment, share: float) -> Outcome:
    counts = list(_counts(run, log, experiment))
    if not counts:
        remedy = "give --samples" if log.epochs else "log samples_count with each evaluation"
        return skipped(f"{log.path.name} does not show how many samples its run saw: {remedy}")
    figures = "; ".join(map(str, counts))
    if any(abs(each.traced - each.logged) > share * each.traced + each.slack for each in counts):
        return broken(f"this is not the trace of the run in {log.path.name}: it has {figures}")
    return passed(f"it agrees with {log.path.name}: {figures}")


def _counts(run: Run, log: LoggedRun, experiment: Experiment) -> Iterator[_Count]:
    if run.tally.index_epochs is not None:  # each of Megatron's samples is a step of its plan
        if log.samples:
            yield _Count("samples", run.steps, log.samples)
        return
    samples = run.rows
    if run.tally.has_pieces and log.samples:
        # The trainer may count the pieces, or the rows that they fill.
        rows = run.steps * (run.packs_per_step or experiment.batch_size or 0)
        samples = min(samples, round(rows), key=lambda count: abs(count - (log.samples or 0)))
    if log.steps:
        yield _Count("steps", run.steps, round(log.steps))
    if log.samples:
        yield _Count("samples", samples, log.samples)
    elif log.epochs and experiment.size:
        # Whole epochs are counted from 0 or from 1.
        slack = 1 if float(log.epochs).is_integer() else 0
        yield _Count("epochs", samples / experiment.size, log.epochs, slack)
