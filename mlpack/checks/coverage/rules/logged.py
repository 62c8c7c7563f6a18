"""Does each log of a submission have a trace, and is that the trace of the whole run?"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mlpack.checks.engine.outcome import Outcome, Outcomes, broken, few, passed, skipped, warned
from mlpack.checks.engine.registry import Aspect, check
from mlpack.checks.runs.experiment import Experiment
from mlpack.checks.runs.logged import LoggedRun
from mlpack.checks.runs.run import TracedRun
from mlpack.common.errors import brief
from mlpack.common.wording import counted

_MAX_NAMED = 4


class _Count(NamedTuple):
    unit: str
    traced: float
    logged: float

    def __str__(self) -> str:
        digits = 3 if self.unit == "epochs" else 12
        return f"{self.traced:,.{digits}g} {self.unit} against {self.logged:,.{digits}g}"


@check("every_run_traced", aspect=Aspect.STEPS)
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


@check("traces_as_logged", aspect=Aspect.STEPS, rests_on=("all_ranks", "unbroken_steps"))
def traces_as_logged(experiment: Experiment, *, tolerance: float, slack_steps: float) -> Outcomes:
    pairing = experiment.pairing
    if pairing is None:
        return

    def compare(run: TracedRun, log: LoggedRun) -> Outcome:
        share = tolerance + slack_steps / run.steps
        return _compare(run, log, experiment, share)._replace(path=run.path)

    pairs = [
        (run, pairing.log_of[run.path]) for run in experiment.runs if run.path in pairing.log_of
    ]
    outcomes = {run.path: compare(run, log) for run, log in pairs if log.counts}
    for run, log in pairs:
        if log.counts and run.path in pairing.other_seeds:
            seed = brief(pairing.other_seeds[run.path])
            doubt = f"this plan has the seed {seed}, which {log.path.name} does not log"
            outcomes[run.path] = skipped(f"{doubt}: give the cache of that run", run.path)
    failing = {path for path, outcome in outcomes.items() if outcome.status == "fail"}
    misfits = [run for run, _ in pairs if run.path in failing]
    if not misfits:
        yield from sorted(outcomes.values(), key=lambda outcome: outcome.status == "pass")[:1]
        return

    first = outcomes[misfits[0].path]
    message = f"{first.message} ({len(misfits)} of {counted(len(outcomes), 'trace')})"
    taken = [log for run, log in pairs if log.counts and run.path not in failing]
    free = [log for log in pairing.logs if log.counts and log not in taken]
    for run in misfits:
        fitting = [log for log in free if compare(run, log).status == "pass"]
        if not fitting:
            yield broken(message, first.path)
            return
        free.remove(fitting[0])
    remedy = "Each fits another log, so give each trace the number of its own"
    yield warned(f"{message}. {remedy}", first.path)


def _compare(run: TracedRun, log: LoggedRun, experiment: Experiment, share: float) -> Outcome:
    counts = list(_counts(run, log, experiment))
    if not counts:
        remedy = "give --samples" if log.epochs else "log samples_count with each evaluation"
        return skipped(f"{log.path.name} does not show how many samples its run saw: {remedy}")
    figures = "; ".join(map(str, counts))
    if any(abs(each.traced - each.logged) > share * each.traced for each in counts):
        return broken(f"this is not the trace of the run in {log.path.name}: it has {figures}")
    return passed(f"it agrees with {log.path.name}: {figures}")


def _counts(run: TracedRun, log: LoggedRun, experiment: Experiment) -> Iterator[_Count]:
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
        epochs = samples / experiment.size
        yield _Count("epochs", epochs, min(log.epochs, key=lambda count: abs(count - epochs)))
