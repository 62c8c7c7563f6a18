"""Orders that are exactly the same, or exactly as stored."""

from __future__ import annotations

import math
from collections import defaultdict

from mlpack.checks.rules.for_runs import across_runs
from mlpack.checks.rules.outcome import Outcome, Outcomes, broken, counted, passed, skipped, warned
from mlpack.checks.rules.registry import check
from mlpack.evidence.runs.chance import log_chance_of_same_steps
from mlpack.evidence.runs.evaluation import Evaluation
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.pairs import common_steps
from mlpack.evidence.runs.passes import Pass

# Of the earlier passes that start with the same step. The cap keeps the cost linear.
_MAX_TWINS_TRIED = 8


@check("consumed")
def trace_is_no_plan(experiment: Experiment) -> Outcomes:
    for run in experiment.runs:
        if run.planned:
            message = "this is a planned order, and a plan does not show what a run consumed"
            yield warned(message, run.path)
    for path in experiment.plans_set_aside:
        message = "a planned order cannot stand in for a submission's trace, so it was not judged"
        yield warned(message, path)


@check("distinct_orders")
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
    return across_runs(experiment, outcomes.values(), "no two runs or epochs have the same order")


def _find_twin(one: Pass, candidates: list[Pass]) -> Pass | None:
    for other in candidates:
        if common_steps(other, one).same.all():
            return other
    return None


def _judge_twins(first: Pass, second: Pass, size: int | None, chance: float) -> Outcome | None:
    samples_seen = common_steps(first, second).samples_seen
    log_chance = log_chance_of_same_steps(
        samples_seen,
        size=max(size or 0, first.seen, second.seen),
        pack_size=max(first.pack_size, second.pack_size),
    )
    names = f"{first.name} and {second.name}"
    if log_chance < math.log(chance):
        steps = counted(len(samples_seen), "step")
        return broken(f"{names} have the same order in all {steps} that both ran", second.path)
    if first.run == second.run:
        return None  # a last epoch of a step or two is no reason to doubt the run
    return skipped(f"{names} agree, but are too short to rule out chance", second.path)


@check("same_order")
def same_order(experiment: Experiment) -> Outcomes:
    return across_runs(experiment, _departures(experiment), "all runs share one order")


def _departures(experiment: Experiment) -> Outcomes:
    """Where each pass leaves the order of the longest."""
    if not experiment.passes:
        return
    longest = max(experiment.passes, key=lambda one: one.rows)
    for one in experiment.passes:
        if one is longest:
            continue
        samples_seen, same = common_steps(longest, one)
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
