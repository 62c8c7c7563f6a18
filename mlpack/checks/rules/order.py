"""`order.*` across runs: does one run's order give away another's? `docs/order-method.md` has the reasoning."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from mlpack.checks.rules.outcome import (
    Outcome,
    Outcomes,
    broken,
    counted,
    or_else,
    passed,
    skipped,
    warned,
)
from mlpack.checks.rules.registry import check
from mlpack.evidence.runs import chance as odds
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.pairs import FEWEST_STEPS, WHOLE, Pair, common_prefixes
from mlpack.evidence.runs.passes import Pass

NO_TRACES = "no traces: give one trace a run"
_ONE_RUN = "it takes two runs to tell: give the trace of another"
_TWINS_TRIED = 8  # of the passes that start with the same step
_BLIND = 0.95  # a limit above this would let a plain copy through


@check("consumed")
def consumed(experiment: Experiment) -> Outcomes:
    for run in experiment.runs:
        if run.planned:
            yield warned(
                "this is a planned order, and a plan does not show what a run consumed", run.path
            )


@check("distinct_orders")
def distinct_orders(experiment: Experiment, *, chance: float) -> Outcomes:
    by_first_step: dict[int, list[Pass]] = defaultdict(list)
    found: dict[tuple[int, str], Outcome] = {}
    for one in experiment.passes:
        alike = by_first_step[int(one.fingerprints[0])]
        twin = next(
            (other for other in alike[:_TWINS_TRIED] if common_prefixes(other, one)[1].all()), None
        )
        if twin is not None and (outcome := _judge_twins(twin, one, experiment.size, chance)):
            found.setdefault((one.run, outcome.status), outcome)
        alike.append(one)
    yield from or_passed(found.values(), experiment, "no two runs or epochs have the same order")


def _judge_twins(first: Pass, second: Pass, size: int | None, chance: float) -> Outcome | None:
    counts, names = common_prefixes(first, second)[0], f"{first.name} and {second.name}"
    size = max(size or 0, first.seen, second.seen)
    if odds.log_chance_of_same_steps(counts, size, max(first.unit, second.unit)) < math.log(chance):
        return broken(
            f"{names} have the same order in all {counted(len(counts), 'step')} that both ran",
            second.path,
        )
    too_short = skipped(f"{names} agree, but are too short to rule out chance", second.path)
    return too_short if first.run != second.run else None


@check("unpredictable")
def unpredictable(
    experiment: Experiment,
    *,
    chance: float,
    share: float,
    blocks: float,
    largest_block: float,
    open_files: float,
    many_files_share: float,
) -> Outcomes:
    baseline = odds.Baseline(blocks, open_files, largest_block)
    pairs = [
        pair
        for pair in experiment.pairs
        if min(len(pair.first.steps), len(pair.second.steps)) > FEWEST_STEPS
    ]

    def measure(pair: Pair, level: float) -> tuple[float, float]:
        floor = max(
            share, min(many_files_share, pair.open_allowance), baseline.aligned_files(pair, level)
        )
        both = [(found, max(floor, limit)) for found, limit in baseline.agreement(pair, level)]
        return max(both, key=lambda item: item[0] / max(item[1], 1e-9))

    template = "a sample's place in {0} predicts its place in {1}: {2:.0%} of the run agrees, where the limit is {3:.0%}"
    failures = _beyond_chance(pairs, measure, chance, template)
    across = [pair for pair in pairs if pair.first.run != pair.second.run]
    if (
        not failures
        and len(experiment.runs) > 1
        and all(baseline.agreement(pair, chance)[1][1] > _BLIND for pair in across)
    ):
        yield skipped("too few steps or packs to tell: give longer traces")
        return
    most = max((max(pair.agreement[:2]) for pair in pairs), default=0)
    yield from or_passed(
        failures,
        experiment,
        f"at most {most:.1%} of a run agrees with another, within what chance and the reference give",
    )


@check("different_samples")
def different_samples(
    experiment: Experiment,
    *,
    chance: float,
    excess: float,
    blocks: float,
    open_files: float,
    many_files_share: float,
) -> Outcomes:
    if len(experiment.runs) > 1 and experiment.size is None:
        yield skipped("the size of the data set is unknown: give --samples or --packed")
        return
    baseline = odds.Baseline(blocks, open_files, 1)
    pairs = [
        p
        for p in experiment.pairs
        if p.coverage and p.coverage[1] < WHOLE and not (p.first.epoch or p.second.epoch)
    ]

    def measure(pair: Pair, level: float) -> tuple[float, float]:
        expected = pair.coverage[1] if pair.coverage else 1
        floor = max(expected + excess, min(many_files_share, pair.open_allowance))
        return pair.overlap, max(floor, baseline.shared_files(pair, level))

    template = (
        "{0} and {1} stop early on the same part of the data: "
        "they share {2:.0%} of their samples, where the limit is {3:.0%}"
    )
    failures = _beyond_chance(pairs, measure, chance, template)
    if not failures and pairs and all(pair.compared < open_files * pair.unit for pair in pairs):
        yield skipped("too few packs to tell: give longer traces")
        return
    most = max((pair.overlap for pair in pairs), default=None)
    message = (
        "no two runs stop early"
        if most is None
        else (
            f"runs that stop early share at most {most:.1%} of their samples, within what chance and the reference give"
        )
    )
    yield from or_passed(failures, experiment, message)


@check("same_order")
def same_order(experiment: Experiment) -> Outcomes:
    found, longest = [], max(experiment.passes, key=lambda one: one.rows, default=None)
    for one in experiment.passes:
        if longest is None or one is longest:
            continue
        counts, same = common_prefixes(longest, one)
        if not same.all():
            where = f"within the first {counts[np.argmin(same)]:,} samples"
            found.append(broken(f"{one.name} leaves the order of {longest.name} {where}", one.path))
        elif not len(counts) or counts[0] == longest.rows:
            found.append(
                skipped(f"the steps of {one.name} and {longest.name} never end together", one.path)
            )
    yield from or_passed(found, experiment, "all runs share one order")


def _beyond_chance(
    pairs: list[Pair],
    measure: Callable[[Pair, float], tuple[float, float]],
    chance: float,
    template: str,
) -> list[Outcome]:
    """Given one pass, its pairs are independent. So one pair needs a large effect, and many pairs a smaller one."""
    partners: dict[tuple[int, int], list[Pair]] = defaultdict(list)
    for pair in pairs:
        for one in (pair.first, pair.second):
            partners[one.run, one.epoch].append(pair)
    found: dict[str, Outcome] = {}
    for own in partners.values():
        counts = sorted({len(own), *(2**power for power in range(len(own).bit_length()))})
        for count in counts:
            level = (chance / (len(partners) * len(counts) * math.comb(len(own), count))) ** (
                1 / count
            )
            beyond = [
                (share, limit, pair)
                for pair in own
                for share, limit in [measure(pair, level)]
                if share > limit
            ]
            if len(beyond) >= count:
                share, limit, pair = max(beyond, key=lambda item: item[0])
                message = template.format(pair.first.name, pair.second.name, share, limit)
                found.setdefault(
                    pair.second.path,
                    broken(message + f" for {count} pairs at once" * (count > 1), pair.second.path),
                )
                break
    return list(found.values())


def or_passed(found: Iterable[Outcome], experiment: Experiment, message: str) -> Outcomes:
    runs = len(experiment.runs)
    return or_else(found, passed(message) if runs > 1 else skipped(_ONE_RUN if runs else NO_TRACES))
