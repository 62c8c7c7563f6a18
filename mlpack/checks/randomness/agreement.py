"""How well a sample's place in one pass predicts its place in another."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mlpack.checks.randomness import honest
from mlpack.checks.randomness.chance import median_power, power_limit
from mlpack.checks.randomness.passes import WHOLE, Pass
from mlpack.checks.randomness.units import Unit, Units
from mlpack.checks.randomness.verdict import GIVE_FILES, Effect
from mlpack.common.arrays import Array

STRETCH = 0.1  # of an epoch, in which `together` is measured

_MIN_STEPS = 4  # with fewer, places say nothing
_MIN_SHARED = 64
_MIN_COVERAGE = 0.4  # shorter passes share too few files for their order to count
_MAX_WAVES = 8192  # and so the largest stride that can be found
_SLOW_WAVES = 4  # along each pass; they measure the noise
_CELLS = 100  # along each pass
# Beyond this many passes, each is compared only with its neighbours, so that cost stays linear.
_MAX_PASSES_FOR_ALL_PAIRS = 48
_PAIRS_WANTED = 2000


class Agreement(NamedTuple):
    # The correlation of places, or the best fit of `place = k * other place + shift`, modulo the
    # pass. It is 1 for a copy.
    wave: float
    waves_tried: int
    noise: float  # the median power of the slow waves
    together: (
        float  # the most data that a stretch of one shares with one of the other, beyond chance
    )


@dataclass(frozen=True)
class Pair:
    first: Pass
    second: Pass
    shared: int  # kept samples
    overlap: float  # as a share of the shorter pass
    changed_lengths: int  # shared samples that were traced with two lengths
    coverage: float  # of the data, by the shorter pass; 0 if that is unknown
    agreement: Agreement | None  # among the shared samples, if there are enough


def compare_passes(passes: Sequence[Pass], size: int | None) -> tuple[Pair, ...]:
    """`size` is the data set's."""
    return tuple(_compare(first, second, size) for first, second in _pairs_of(passes))


def shared_times(first: Pass, second: Pass) -> tuple[Array, Array]:
    found = first.find_in(second)
    shared = np.flatnonzero(found >= 0)
    return first.times(shared, salt=0), second.times(found[shared], salt=1)


def agreement_effects(pairs: Iterable[Pair], units: Units, least: float) -> Iterator[Effect]:
    for pair in pairs:
        if pair.agreement is None:
            continue
        seen = (
            f"a sample's place in {pair.first.name} predicts its place in {pair.second.name}: "
            "{} of the samples that they share agree"
        )
        packs = units.together if units.unit is Unit.SAMPLES else pair.first.pack_size
        limit = partial(_limit, pair.agreement, pair.shared / packs, least)
        effect = Effect(seen, pair.agreement.wave, partial(limit, 0), path=pair.second.path)
        if units.unit is Unit.SAMPLES:
            yield effect
        elif pair.coverage >= _MIN_COVERAGE:
            # The order inside a file may be the same each time. That counts for more in less data.
            lengths = sorted((pair.first.seen, pair.second.seen))
            scale = lengths[1] / lengths[0] / (pair.coverage * pair.overlap)
            usual, most = honest.USUAL_UNSEEN_AGREEMENT, honest.UNSEEN_AGREEMENT
            if units.unit is Unit.FILES and (files := pair.first.reading.files) is not None:
                inside = min(1 - files.share_of_time_explained, honest.MOST_FILES_OPEN**2)
                usual = most = inside + honest.UNSEEN_AGREEMENT
            yield effect._replace(
                limit=partial(limit, scale * most),
                usual_limit=partial(limit, scale * usual),
                missing=GIVE_FILES if units.unit is Unit.UNSEEN else "",
            )


def _limit(
    agreement: Agreement, samples: float, least: float, by_files: float, level: float
) -> float:
    level /= agreement.waves_tried
    by_units = agreement.noise * power_limit(2 * _SLOW_WAVES**2, level)
    by_samples = -math.log(max(level, 1e-300)) / samples
    return max(least + by_files, math.sqrt(max(by_units, by_samples)))


def _pairs_of(passes: Sequence[Pass]) -> list[tuple[Pass, Pass]]:
    """All pairs or, among very many passes, each with its neighbours by run and by epoch."""
    count = len(passes)
    if count <= _MAX_PASSES_FOR_ALL_PAIRS:
        return list(itertools.combinations(passes, 2))
    chosen = set(itertools.pairwise(range(count)))
    by_epoch = sorted(range(count), key=lambda index: (passes[index].epoch, passes[index].run))
    for distance in range(1, max(1, min(12, _PAIRS_WANTED // count)) + 1):
        for one, other in zip(by_epoch, by_epoch[distance:], strict=False):
            chosen.add((min(one, other), max(one, other)))
    return [(passes[first], passes[second]) for first, second in sorted(chosen)]


def _compare(first: Pass, second: Pass, size: int | None) -> Pair:
    found = first.find_in(second)
    shared = np.flatnonzero(found >= 0)
    of_second = np.searchsorted(second.keys, np.uint64(first.key_limit), "right")
    overlap = len(shared) / max(min(len(found), int(of_second)), 1)
    changed = 0
    if first.key_lengths is not None and second.key_lengths is not None:
        changed = int((first.key_lengths[shared] != second.key_lengths[found[shared]]).sum())

    if size is None and overlap > honest.MOST_FILES_OPEN:  # then these samples are the data set
        size = max(first.seen, second.seen)
    agreement = None
    if len(shared) >= _MIN_SHARED and min(first.step_count, second.step_count) >= _MIN_STEPS:
        times = [first.times(shared, salt=0), second.times(found[shared], salt=1)]
        if len(shared) < WHOLE * max(len(found), int(of_second)):
            times = [np.argsort(np.argsort(each)) / len(each) for each in times]
        agreement = _measure(*times)
    coverage = min(first.seen, second.seen) / size if size else 0.0
    return Pair(first, second, len(shared), overlap, changed, coverage, agreement)


def _measure(first: Array, second: Array) -> Agreement:
    """Takes the shared samples' places in each pass, from 0 to 1."""
    waves = min(_MAX_WAVES, 1 << len(first).bit_length())
    cells = (first * _CELLS).astype(np.int64) * _CELLS + (second * _CELLS).astype(np.int64)
    table = np.bincount(cells, minlength=_CELLS**2)[: _CELLS**2].reshape(_CELLS, -1) / len(first)
    table -= np.outer(table.sum(axis=1), table.sum(axis=0))

    correlation = 12 * float(((first - first.mean()) * (second - second.mean())).mean())
    slow = np.arange(1, _SLOW_WAVES + 1)
    side = round(STRETCH * _CELLS)
    sums = np.pad(table, (1, 0)).cumsum(axis=0).cumsum(axis=1)
    squares = sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]
    return Agreement(
        wave=max(
            _strongest_wave(first, second, waves),
            _strongest_wave(second, first, waves),
            abs(correlation),
        ),
        waves_tried=2 * waves,
        noise=median_power(np.fft.fft2(table)[np.ix_(slow, np.append(slow, -slow))]),
        together=float(squares.max()),
    )


def _strongest_wave(first: Array, second: Array, waves: int) -> float:
    """Put `second` on a circle. If it turns k times as `first` goes from 0 to 1, wave k is 1."""
    angle = (2 * np.pi * second).astype(np.float32)
    cells = (first * waves).astype(np.int64)

    def sum_by_cell(values: Array) -> Array:
        return np.bincount(cells, weights=values - values.mean(), minlength=waves)

    spectrum = np.fft.fft(sum_by_cell(np.cos(angle)) + 1j * sum_by_cell(np.sin(angle)))
    return float(np.abs(spectrum).max()) / len(first)
