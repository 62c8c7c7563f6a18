"""Orders that are exactly the same, or exactly as stored."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from mlpack.checks.coverage.evaluation import Evaluation
from mlpack.checks.engine.outcome import Outcome, Outcomes, broken, passed, skipped, warned
from mlpack.checks.engine.registry import Aspect, check
from mlpack.checks.randomness.chance import log_chance_of_same_lengths, log_chance_of_same_steps
from mlpack.checks.randomness.passes import Pass
from mlpack.checks.runs.experiment import Experiment
from mlpack.checks.runs.outcomes import across_runs
from mlpack.common.arrays import Array
from mlpack.common.wording import counted

# Of the earlier passes that start with the same step. The cap keeps the cost linear.
_MAX_TWINS_TRIED = 8


@check("consumed", aspect=Aspect.STEPS)
def trace_is_no_plan(experiment: Experiment) -> Outcomes:
    for run in experiment.runs:
        if run.planned:
            message = "this is a planned order, and a plan does not show what a run consumed"
            if run.tally.index_epochs is not None:
                message += (
                    ". It is the order of Megatron's default loader. With --dataloader-type "
                    "cyclic, the run permutes that once more, and only its trace shows the order"
                )
            yield warned(message, run.path)
    for path in experiment.plans_set_aside:
        message = "a planned order cannot stand in for a submission's trace, so it was not judged"
        yield warned(message, path)


@check("distinct_orders", rests_on=("length_over_time",))
def distinct_orders(experiment: Experiment, *, chance: float) -> Outcomes:
    by_first_step: dict[int, list[Pass]] = defaultdict(list)
    outcomes: dict[tuple[int, str], Outcome] = {}  # the first of each status, for each run
    for one in experiment.passes:
        alike = by_first_step[int(one.fingerprints[0])]
        twin = _find_twin(one, alike[:_MAX_TWINS_TRIED])
        alike.append(one)
        if twin is None:
            continue
        outcome = _judge_twins(twin, one, experiment.size, chance)
        if outcome is not None:
            outcomes.setdefault((one.run, outcome.status), outcome)
    for one, outcome in _same_lengths(experiment.passes, chance):
        outcomes.setdefault((one.run, outcome.status), outcome)
    success = "no two runs or epochs have the same order; this is exact, and sees no near copy"
    return across_runs(experiment, list(outcomes.values()) or [passed(success)])


def _same_lengths(passes: Sequence[Pass], chance: float) -> Iterator[tuple[Pass, Outcome]]:
    """The same lengths in the same steps are one order, whatever the ids."""
    by_first_step: dict[int, list[tuple[Pass, Array]]] = defaultdict(list)
    for one in passes:
        ours = one.length_fingerprints
        if ours is None:
            continue
        alike = by_first_step[int(ours[0])]
        for other, theirs in alike[:_MAX_TWINS_TRIED]:
            # A pass may stop within its last step.
            steps = min(len(ours), len(theirs)) - 1
            is_twin = steps > 0 and (ours[:steps] == theirs[:steps]).all()
            if is_twin and math.exp(log_chance_of_same_lengths(ours[:steps])) < chance:
                message = (
                    f"{other.name} and {one.name} have the same lengths in each of "
                    f"{counted(steps, 'step')}, so they have one order, whatever their ids"
                )
                yield one, broken(message, one.path)
                break
        alike.append((one, ours))


def _cause_of_twins(first: Pass, second: Pass) -> str:
    if first.run == second.run:
        return (
            "The loader does not reshuffle: call set_epoch(epoch) on the sampler or the data set "
            "before each epoch"
        )
    if first.epoch != second.epoch:
        return (
            "Seeds that are close collide where a loader shuffles by seed + epoch, as "
            "DistributedSampler does: draw each run's seed at random from a wide range"
        )
    return (
        "Either the runs have one seed, which may be the loader's default, or they do not shuffle"
    )


def _common_steps(first: Pass, second: Pass) -> tuple[Array, Array]:
    """The samples seen whenever both end a step, and whether they were the same by then."""
    samples_seen, in_first, in_second = np.intersect1d(
        first.steps[1:], second.steps[1:], assume_unique=True, return_indices=True
    )
    return samples_seen, first.fingerprints[in_first] == second.fingerprints[in_second]


def _find_twin(one: Pass, candidates: list[Pass]) -> Pass | None:
    for other in candidates:
        if _common_steps(other, one)[1].all():
            return other
    return None


def _judge_twins(first: Pass, second: Pass, size: int | None, chance: float) -> Outcome | None:
    samples_seen, _ = _common_steps(first, second)
    log_chance = log_chance_of_same_steps(
        samples_seen,
        size=max(size or 0, first.seen, second.seen),
        pack_size=max(first.pack_size, second.pack_size),
    )
    names = f"{first.name} and {second.name}"
    if log_chance < math.log(chance):
        steps = counted(len(samples_seen), "step")
        message = f"{names} have the same order in all {steps} that both ran"
        return broken(f"{message}. {_cause_of_twins(first, second)}", second.path)
    if first.epoch or second.epoch:
        return None  # among many epochs, two of a step or two are no reason to doubt the runs
    return skipped(f"{names} agree, but are too short to rule out chance", second.path)


@check("same_order")
def same_order(experiment: Experiment) -> Outcomes:
    departures = list(_departures(experiment))
    return across_runs(experiment, departures or [passed("all runs share one order")])


def _departures(experiment: Experiment) -> Outcomes:
    """Where each pass leaves the order of the longest."""
    if not experiment.passes:
        return
    longest = max(experiment.passes, key=lambda one: one.rows)
    for one in experiment.passes:
        if one is longest:
            continue
        samples_seen, same = _common_steps(longest, one)
        if not same.all():
            where = f"within the first {samples_seen[~same][0]:,} samples"
            yield broken(f"{one.name} leaves the order of {longest.name} {where}", one.path)
        elif not len(samples_seen) or samples_seen[0] == longest.rows:
            message = f"the steps of {one.name} and {longest.name} never end together"
            yield skipped(message, one.path)


@check("evaluation_order")
def evaluation_order(evaluation: Evaluation) -> Outcomes:
    if not evaluation.ids_are_numbers:
        remedy = "trace places in the evaluation set"
        yield skipped(f"the ids are names, so the stored order is unknown: {remedy}")
    elif evaluation.first_descent is not None:
        step = evaluation.first_descent
        yield broken(f"the ids go back at step {step}; the reference evaluates in stored order")
    else:
        yield passed("each rank reads its share in stored order")
