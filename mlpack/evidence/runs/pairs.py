"""Compare two passes: which samples they share, and where in each pass those samples come."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array, scramble
from mlpack.evidence.runs.agreement import Agreement, measure_agreement
from mlpack.evidence.runs.file_list import FileList
from mlpack.evidence.runs.grid import Grid
from mlpack.evidence.runs.openings import Opening, compare_openings
from mlpack.evidence.runs.passes import Pass
from mlpack.evidence.runs.units import Sharing, Unit, find_unit

WHOLE = 0.9  # a pass that saw this share of the data counts as having seen all of it

# With less than these, places say nothing and agreement is not measured.
MIN_STEPS = 4
_MIN_SHARED_SAMPLES = 16
_MIN_COVERAGE_FOR_GRID = 0.1
# Two passes whose sizes are this close are placed by their own steps, with no need to rank.
_SAME_SIZE = 0.99
_MAX_RANKED_STEPS = 1 << 16
_MIN_KEPT_ORDER = 0.5  # the correlation of places at which shared samples keep their order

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
    first_is_shorter: bool

    @property
    def overlap(self) -> float:
        return len(self.in_first) / max(self.compared, 1)

    def as_mask(self) -> Array:
        """Over the shorter pass's keys."""
        mask = np.zeros(self.compared, bool)
        mask[self.in_first if self.first_is_shorter else self.in_second] = True
        return mask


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
    unit: Unit
    keep_their_order: bool  # of the shared samples
    openings: tuple[Opening, ...]
    changed_lengths: int  # shared samples that were traced with two lengths

    @property
    def pack_size(self) -> float:
        return max(self.first.pack_size, self.second.pack_size)

    @property
    def step_count(self) -> int:
        return min(self.first.step_count, self.second.step_count)

    @property
    def many_files_at_once(self) -> bool:
        return self.first.reading.many_files_at_once and self.second.reading.many_files_at_once

    @property
    def shows_files(self) -> bool:
        """Whether the traces would show many files being open at once."""
        readings = (self.first.reading, self.second.reading)
        return all(reading.in_stored_order or reading.by_file for reading in readings)

    @property
    def opening_excess(self) -> float:
        """Passes that read a share of all files side by side, from their heads, start with that."""
        return max((opening.excess for opening in self.openings), default=0.0)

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


def compare(first: Pass, second: Pass, size: int | None, file_list: FileList) -> Pair:
    """`size` is the data set's."""
    shared = shared_samples(first, second)
    fewer = min(first.seen, second.seen)
    more = max(first.seen, second.seen)
    if size is None and shared.overlap >= WHOLE and fewer >= WHOLE * more:
        size = more  # the same samples twice: for their order, they are the data set
    coverage = None
    if size is not None:
        coverage = Coverage(shorter=min(fewer / size, 1), longer=min(more / size, 1))

    agreement = _agreement(first, second, shared)
    shorter, longer = (first, second) if shared.first_is_shorter else (second, first)
    sharing = Sharing(
        is_shared=shared.as_mask(),
        keep_their_order=agreement.correlation > _MIN_KEPT_ORDER * shared.overlap,
        graininess=agreement.graininess,
    )
    seen_by_both = np.maximum(
        first.steps[first.key_steps[shared.in_first]],
        second.steps[second.key_steps[shared.in_second]],
    )
    return Pair(
        first=first,
        second=second,
        compared=shared.compared,
        overlap=shared.overlap,
        coverage=coverage,
        agreement=agreement,
        grid=None if size is None else _grid(first, second, shared, size),
        unit=find_unit(
            shorter,
            longer,
            file_list,
            sharing,
            coverage=None if coverage is None else coverage.longer,
        ),
        keep_their_order=sharing.keep_their_order,
        openings=compare_openings(shorter, longer, seen_by_both, shared.compared, size),
        changed_lengths=_changed_lengths(first, second, shared),
    )


def _agreement(first: Pass, second: Pass, shared: SharedSamples) -> Agreement:
    has_steps = min(first.step_count, second.step_count) >= MIN_STEPS
    if not has_steps or len(shared.in_first) < _MIN_SHARED_SAMPLES:
        return Agreement()
    same_size = min(first.seen, second.seen) >= _SAME_SIZE * max(first.seen, second.seen)
    places = _places_in_pass if same_size and shared.overlap >= WHOLE else _places_among_shared
    return measure_agreement(
        places(first, shared.in_first), places(second, shared.in_second), shared.overlap
    )


def _grid(first: Pass, second: Pass, shared: SharedSamples, size: int) -> Grid | None:
    coverage = min(first.seen, second.seen) / size
    if coverage < _MIN_COVERAGE_FOR_GRID:
        return None
    in_first, in_second = spread_places(first, second, shared)
    return Grid.of(
        in_first * first.seen / size,
        in_second * second.seen / size,
        share_per_sample=coverage / max(shared.compared, 1),
    )


def _changed_lengths(first: Pass, second: Pass, shared: SharedSamples) -> int:
    if first.key_lengths is None or second.key_lengths is None:
        return 0
    differs = first.key_lengths[shared.in_first] != second.key_lengths[shared.in_second]
    return int(np.count_nonzero(differs))


def shared_samples(first: Pass, second: Pass) -> SharedSamples:
    limit = np.uint64(min(first.key_limit, second.key_limit))
    first_keys = first.keys[: np.searchsorted(first.keys, limit, "right")]
    second_keys = second.keys[: np.searchsorted(second.keys, limit, "right")]
    first_is_shorter = len(first_keys) <= len(second_keys)
    compared = min(len(first_keys), len(second_keys))
    if compared == 0:
        return SharedSamples(
            np.zeros(0, np.int64), np.zeros(0, np.int64), compared, first_is_shorter
        )
    nearest = np.searchsorted(second_keys, first_keys).clip(max=len(second_keys) - 1)
    in_first = np.flatnonzero(second_keys[nearest] == first_keys)
    return SharedSamples(in_first, nearest[in_first], compared, first_is_shorter)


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
