"""`coverage.*`: each sample exactly once an epoch. These are exact, not statistical."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlpack.arrays import run_offsets
from mlpack.checks.rules.order import NO_TRACES
from mlpack.checks.rules.outcome import Outcome, Outcomes, broken, counted, or_else, passed, skipped
from mlpack.checks.rules.registry import check
from mlpack.evidence.runs.experiment import Experiment, Run
from mlpack.evidence.runs.population import Population
from mlpack.evidence.runs.tally import Tally, tally_run
from mlpack.traces.trace import Trace

_NEEDS_SIZE = "give --samples or --packed"
_EPOCHS_SHOWN = 3


def _each_run(experiment: Experiment, judge: Callable[[Run], Outcome]) -> Outcomes:
    return or_else(
        (judge(run)._replace(path=run.path) for run in experiment.runs), skipped(NO_TRACES)
    )


def _joined(faults: list[str]) -> Outcome:
    return broken(
        "; ".join(faults[:_EPOCHS_SHOWN])
        + "; and more in later epochs" * (len(faults) > _EPOCHS_SHOWN)
    )


@check("no_repeats")
def no_repeats(experiment: Experiment) -> Outcomes:
    def judge(run: Run) -> Outcome:
        if run.tally.repeats:
            return _joined(run.tally.repeats)
        if run.tally.padding_assumed:
            return skipped(
                f"the last steps repeat samples, which is allowed only at the end of an epoch: {_NEEDS_SIZE}"
            )
        return passed(
            f"no sample is repeated in {counted(run.rows, 'row')} over {counted(run.tally.epochs, 'epoch')}"
        )

    return _each_run(experiment, judge)


@check("none_missing")
def none_missing(experiment: Experiment, *, droppable_steps: float) -> Outcomes:
    def judge(run: Run) -> Outcome:
        if faults := [message for message, steps in run.tally.missing if steps >= droppable_steps]:
            return _joined(faults)
        if experiment.population.size is None:
            return skipped(f"the size of the data set is unknown: {_NEEDS_SIZE}")
        return passed(
            f"no finished epoch misses a sample; the run saw {run.tally.seen:,} of {experiment.population.size:,}"
        )

    return _each_run(experiment, judge)


@check("known_ids")
def known_ids(experiment: Experiment) -> Outcomes:
    def judge(run: Run) -> Outcome:
        if run.tally.unknown:
            return broken(run.tally.unknown)
        if run.tally.ids_checked:
            return passed("every id belongs to the data set")
        if experiment.population.size is None:
            return skipped(f"the data set is unknown: {_NEEDS_SIZE}")
        return skipped(
            "the ids are sparse or names, so a stranger would show only in a whole epoch: trace places in the data set"
        )

    return _each_run(experiment, judge)


@check("whole_packs")
def whole_packs(experiment: Experiment) -> Outcomes:
    if experiment.population.pack_of is not None:
        whole = passed("every traced pack is a real pack, whole")
        yield from _each_run(
            experiment, lambda run: broken(run.pack_fault) if run.pack_fault else whole
        )


@check("unbroken_steps")
def unbroken_steps(experiment: Experiment) -> Outcomes:
    def judge(run: Run) -> Outcome:
        if run.step_gap is None:
            return passed("the trace has every step")
        return broken(
            "the trace jumps from step {} to step {}, so part of the run is not in it".format(
                *run.step_gap
            )
        )

    return _each_run(experiment, judge)


@dataclass(frozen=True)
class Evaluation:
    """An evaluation trace. Each evaluation is an epoch, and none may stop early."""

    tally: Tally
    size: int | None
    last_seen: int
    first_descent: int | None  # the step at which the ids first go back
    numbered: bool

    @classmethod
    def of(cls, trace: Trace, size: int | None) -> Evaluation:
        population = Population(size)
        tally, trace, epochs = tally_run(trace, population, population.first_id(trace.sample))
        passes = [trace.take(rows) for rows in epochs]
        descents = [step for one in passes if (step := _first_descent(one)) is not None]
        last_seen = len(np.unique(passes[-1].sample)) if passes else 0
        if trace.epoch is None and len(passes) > 1 and passes[-1].step[-1] == passes[-2].step[-1]:
            last_seen = tally.seen  # those rows only pad the last batch
        return cls(
            tally, size, last_seen, min(descents, default=None), bool((trace.sample >= 0).all())
        )


def _first_descent(trace: Trace) -> int | None:
    """Ranks may split the data in any way, but each must read its share in stored order. Padding is left out."""
    first_rows = np.sort(np.unique(trace.sample, return_index=True)[1])
    trace = trace.take(first_rows)
    ranks = np.zeros(len(trace.step), np.int64) if trace.rank is None else trace.rank
    order = np.lexsort((trace.sample, trace.step, ranks))
    back = np.diff(trace.sample[order].astype(np.int64)) < 0
    back[run_offsets(ranks[order])[1:-1] - 1] = False
    return int(trace.step[order[1:]][back].min()) if back.any() else None


@check("whole_evaluation")
def whole_evaluation(evaluation: Evaluation) -> Outcomes:
    tally, size = evaluation.tally, evaluation.size or evaluation.tally.seen
    faults = [
        *tally.repeats,
        *(message for message, _ in tally.missing),
        *filter(None, [tally.unknown]),
    ]
    if evaluation.last_seen < size:
        faults.append(f"the last evaluation saw {evaluation.last_seen:,} of {size:,} samples")
    if faults:
        yield _joined(faults)
    elif evaluation.size is None:
        yield skipped("the size of the evaluation set is unknown: give --eval-samples")
    else:
        yield passed(f"each evaluation saw all {size:,} samples once")


@check("evaluation_order")
def evaluation_order(evaluation: Evaluation) -> Outcomes:
    if not evaluation.numbered:
        yield skipped(
            "the ids are names, so the stored order is unknown: trace places in the evaluation set"
        )
    elif evaluation.first_descent is not None:
        yield broken(
            f"the ids go back at step {evaluation.first_descent}; the reference evaluates in stored order"
        )
    else:
        yield passed("each rank reads its share in stored order")
