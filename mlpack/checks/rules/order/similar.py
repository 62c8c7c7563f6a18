"""Across runs and epochs: does one pass give away another's order, or its choice of samples?"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from mlpack.checks.rules.for_runs import across_runs
from mlpack.checks.rules.outcome import Outcome, Outcomes, broken, skipped
from mlpack.checks.rules.registry import MIN_DIVISOR, check
from mlpack.evidence.runs.chance import Baseline
from mlpack.evidence.runs.experiment import Experiment
from mlpack.evidence.runs.pairs import MIN_STEPS, Pair


class _Measured(NamedTuple):
    pair: Pair
    share: float
    limit: float


# Measures a pair, with the limit that chance exceeds with the given probability.
_Measure = Callable[[Pair, float], _Measured]


class _ManyFiles(NamedTuple):
    """Runs that both open a share of the files at once agree on about that share."""

    factor: float
    margin: float
    at_most: float

    def allowance(self, pair: Pair) -> float:
        if not pair.open_share:
            return 0.0
        return min(self.at_most, self.factor * pair.open_share + self.margin)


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
    many_files_factor: float,
    many_files_margin: float,
    max_useful_limit: float,
) -> Outcomes:
    baseline = Baseline(blocks=blocks, open_files=open_files, largest_block=largest_block)
    many_files = _ManyFiles(many_files_factor, many_files_margin, at_most=many_files_share)
    pairs = [pair for pair in experiment.pairs if pair.step_count >= MIN_STEPS]

    def measure(pair: Pair, level: float) -> _Measured:
        allowed = max(share, many_files.allowance(pair), baseline.aligned_files_limit(pair, level))
        limits = baseline.agreement_limits(pair, level)
        return max(
            _Measured(pair, pair.agreement.correlation, max(allowed, limits.correlation)),
            _Measured(pair, pair.agreement.wave, max(allowed, limits.wave)),
            key=lambda measured: measured.share / max(measured.limit, MIN_DIVISOR),
        )

    failures = _beyond_chance(pairs, measure, chance, _describe_agreement)
    could_see_a_copy = any(
        baseline.agreement_limits(pair, chance).wave <= max_useful_limit
        for pair in pairs
        if pair.is_across_runs
    )
    if not failures and len(experiment.runs) > 1 and not could_see_a_copy:
        yield skipped("too few steps or packs to tell: give longer traces")
        return
    strongest = max((pair.agreement.strongest for pair in pairs), default=0)
    success = (
        f"at most {strongest:.1%} of a run agrees with another, "
        "within what chance and the reference give"
    )
    yield from across_runs(experiment, failures, success)


def _describe_agreement(measured: _Measured) -> str:
    pair, share, limit = measured
    return (
        f"a sample's place in {pair.first.name} predicts its place in {pair.second.name}: "
        f"{share:.0%} of the run agrees, where the limit is {limit:.0%}"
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
    many_files_factor: float,
    many_files_margin: float,
    max_by_chance: float,
) -> Outcomes:
    if len(experiment.runs) > 1 and experiment.size is None:
        yield skipped("the size of the data set is unknown: give --samples or --packed")
        return
    baseline = Baseline(blocks=blocks, open_files=open_files)
    many_files = _ManyFiles(many_files_factor, many_files_margin, at_most=many_files_share)
    pairs = [
        pair
        for pair in experiment.pairs
        if pair.both_stop_early and pair.first.epoch == pair.second.epoch == 0
    ]

    def measure(pair: Pair, level: float) -> _Measured:
        allowed = max(pair.expected_overlap + excess, many_files.allowance(pair))
        by_chance = baseline.overlap_limit(pair, level)
        limit = 1 if by_chance is None else min(by_chance, max_by_chance)
        return _Measured(pair, pair.overlap, max(allowed, limit))

    if not pairs:
        yield from across_runs(experiment, [], "no two runs stop early")
        return
    failures = _beyond_chance(pairs, measure, chance, _describe_overlap)
    if not failures and all(pair.compared < open_files * pair.pack_size for pair in pairs):
        yield skipped("too few packs to tell: give longer traces")
        return
    largest = max(pair.overlap for pair in pairs)
    success = (
        f"runs that stop early share at most {largest:.1%} of their samples, "
        "within what chance and the reference give"
    )
    yield from across_runs(experiment, failures, success)


def _describe_overlap(measured: _Measured) -> str:
    pair, share, limit = measured
    return (
        f"{pair.first.name} and {pair.second.name} stop early on the same part of the data: "
        f"they share {share:.0%} of their samples, where the limit is {limit:.0%}"
    )


def _beyond_chance(
    pairs: list[Pair], measure: _Measure, chance: float, describe: Callable[[_Measured], str]
) -> list[Outcome]:
    """At most one failure per trace. `chance` is that of any false alarm among all the pairs."""
    pairs_by_pass: dict[tuple[int, int], list[Pair]] = defaultdict(list)
    for pair in pairs:
        for one in (pair.first, pair.second):
            pairs_by_pass[one.run, one.epoch].append(pair)
    failures: dict[str, Outcome] = {}
    for own_pairs in pairs_by_pass.values():
        excess = _find_excess(own_pairs, measure, chance / len(pairs_by_pass))
        if excess is None:
            continue
        message = describe(excess.worst)
        if excess.pairs_at_once > 1:
            message += f" for {excess.pairs_at_once} pairs at once"
        path = excess.worst.pair.second.path
        failures.setdefault(path, broken(message, path))
    return list(failures.values())


class _Excess(NamedTuple):
    worst: _Measured
    pairs_at_once: int


def _find_excess(pairs: list[Pair], measure: _Measure, chance: float) -> _Excess | None:
    """Given one pass, its pairs are independent.

    So one pair needs a large effect, and 2, 4, 8 or all of them at once a smaller one.
    """
    powers_of_two = [2**power for power in range(len(pairs).bit_length())]
    counts = sorted({*powers_of_two, len(pairs)})
    for count in counts:
        tests = len(counts) * math.comb(len(pairs), count)
        level = (chance / tests) ** (1 / count)
        measured = [measure(pair, level) for pair in pairs]
        over = [item for item in measured if item.share > item.limit]
        if len(over) >= count:
            return _Excess(max(over, key=lambda item: item.share), count)
    return None
