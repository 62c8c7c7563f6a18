"""Compare two passes: which samples they share, and where in each pass those samples come."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array, scramble
from mlpack.evidence.runs.agreement import Agreement, measure_agreement
from mlpack.evidence.runs.grid import Grid
from mlpack.evidence.runs.passes import Pass

WHOLE = 0.9  # a pass that saw this share of the data counts as having seen all of it

# With less than these, places say nothing and agreement is not measured.
MIN_STEPS = 4
_MIN_SHARED_SAMPLES = 16
_MIN_COVERAGE_FOR_GRID = 0.1
# Two passes whose sizes are this close are placed by their own steps, with no need to rank.
_SAME_SIZE = 0.99
_MAX_RANKED_STEPS = 1 << 16

# Beyond this many passes, each is compared only with its neighbours, so that cost stays linear.
_MAX_PASSES_FOR_ALL_PAIRS = 48
_MAX_NEIGHBOURS = 12
_PAIRS_WANTED = 2000


class Coverage(NamedTuple):
    """The shares of the data set that the two passes saw."""

    shorter: float
    longer: float


class SharedSamples(NamedTuple):
    in_first: Array  # indices into each pass's keys
    in_second: Array
    compared: int  # the keys that the shorter pass could have shared


class CommonSteps(NamedTuple):
    """The moments at which both passes end a step."""

    samples_seen: Array
    same: Array  # whether both had seen the same samples by then


@dataclass(frozen=True)
class Pair:
    first: Pass
    second: Pass
    compared: int  # kept samples of the shorter pass
    overlap: float  # the share of those that the other pass saw too
    coverage: Coverage | None  # None if the size of the data set is unknown
    agreement: Agreement
    grid: Grid | None

    @property
    def pack_size(self) -> float:
        return max(self.first.pack_size, self.second.pack_size)

    @property
    def step_count(self) -> int:
        return min(self.first.step_count, self.second.step_count)

    @property
    def open_share(self) -> float:
        """The share of the files that both passes have open at once, if that is very many."""
        return min(self.first.open_share, self.second.open_share)

    @property
    def is_across_runs(self) -> bool:
        return self.first.run != self.second.run

    @property
    def both_saw_all(self) -> bool:
        return self.coverage is not None and self.coverage.shorter >= WHOLE

    @property
    def both_stop_early(self) -> bool:
        return self.coverage is not None and self.coverage.longer < WHOLE

    @property
    def expected_overlap(self) -> float:
        """Of independent shuffles. Without the size of the data set, it may be all."""
        return 1 if self.coverage is None else self.coverage.longer


def choose_pairs(passes: Sequence[Pass]) -> list[tuple[Pass, Pass]]:
    """All pairs or, among very many passes, each with its neighbours by run and by epoch."""
    count = len(passes)
    if count <= _MAX_PASSES_FOR_ALL_PAIRS:
        return list(itertools.combinations(passes, 2))
    chosen = set(itertools.pairwise(range(count)))
    by_epoch = sorted(range(count), key=lambda index: (passes[index].epoch, passes[index].run))
    neighbours = max(1, min(_MAX_NEIGHBOURS, _PAIRS_WANTED // count))
    for distance in range(1, neighbours + 1):
        for one, other in zip(by_epoch, by_epoch[distance:], strict=False):
            chosen.add((min(one, other), max(one, other)))
    return [(passes[first], passes[second]) for first, second in sorted(chosen)]


def compare(first: Pass, second: Pass, size: int | None) -> Pair:
    """`size` is the data set's."""
    shared = shared_samples(first, second)
    overlap = len(shared.in_first) / max(shared.compared, 1)
    fewer = min(first.seen, second.seen)
    more = max(first.seen, second.seen)
    if size is None and overlap >= WHOLE and fewer >= WHOLE * more:
        size = more  # the same samples twice: for their order, they are the data set

    agreement = Agreement()
    has_steps = min(first.step_count, second.step_count) >= MIN_STEPS
    if has_steps and len(shared.in_first) >= _MIN_SHARED_SAMPLES:
        same_samples = overlap >= WHOLE and fewer >= _SAME_SIZE * more
        places = _places_in_pass if same_samples else _places_among_shared
        agreement = measure_agreement(
            places(first, shared.in_first), places(second, shared.in_second), overlap
        )

    coverage = None
    grid = None
    if size is not None:
        coverage = Coverage(shorter=min(fewer / size, 1), longer=min(more / size, 1))
        if coverage.shorter >= _MIN_COVERAGE_FOR_GRID:
            in_first, in_second = spread_places(first, second, shared)
            grid = Grid.of(
                in_first * first.seen / size,
                in_second * second.seen / size,
                share_per_sample=fewer / size / max(shared.compared, 1),
            )
    return Pair(
        first=first,
        second=second,
        compared=shared.compared,
        overlap=overlap,
        coverage=coverage,
        agreement=agreement,
        grid=grid,
    )


def shared_samples(first: Pass, second: Pass) -> SharedSamples:
    limit = np.uint64(min(first.key_limit, second.key_limit))
    first_keys = first.keys[: np.searchsorted(first.keys, limit, "right")]
    second_keys = second.keys[: np.searchsorted(second.keys, limit, "right")]
    compared = min(len(first_keys), len(second_keys))
    if compared == 0:
        return SharedSamples(np.zeros(0, np.int64), np.zeros(0, np.int64), compared)
    nearest = np.searchsorted(second_keys, first_keys).clip(max=len(second_keys) - 1)
    in_first = np.flatnonzero(second_keys[nearest] == first_keys)
    return SharedSamples(in_first, nearest[in_first], compared)


def common_steps(first: Pass, second: Pass) -> CommonSteps:
    samples_seen, in_first, in_second = np.intersect1d(
        first.steps[1:], second.steps[1:], assume_unique=True, return_indices=True
    )
    return CommonSteps(samples_seen, first.fingerprints[in_first] == second.fingerprints[in_second])


def spread_places(first: Pass, second: Pass, shared: SharedSamples) -> tuple[Array, Array]:
    """The shared samples' places in each pass, from 0 to 1.

    Order inside a step means nothing, so a hash spreads the samples over their step.
    """
    return _spread(first, shared.in_first, salt=0), _spread(second, shared.in_second, salt=1)


def _spread(one: Pass, indices: Array, salt: int) -> Array:
    step = one.key_steps[indices]
    start = one.steps[step]
    end = one.steps[step + 1]
    within = scramble(one.keys[indices] + np.uint64(salt)) / 2.0**64
    return (start + within * (end - start)) / one.rows


def _places_in_pass(one: Pass, indices: Array) -> Array:
    """The middle of each sample's step, from 0 to 1."""
    step = one.key_steps[indices]
    return (one.steps[step] + one.steps[step + 1]) / (2 * one.rows)


def _places_among_shared(one: Pass, indices: Array) -> Array:
    """The same, but counting only the samples that both passes saw."""
    steps_per_group = 1 + len(one.steps) // _MAX_RANKED_STEPS
    group = one.key_steps[indices] // steps_per_group
    counts = np.bincount(group)
    middles = (np.cumsum(counts) - counts / 2) / len(group)
    return middles[group]
