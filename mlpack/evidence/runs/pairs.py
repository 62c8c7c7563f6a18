"""Compare two passes: what they share, and how well a sample's place in one predicts its place in the other."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array, scramble
from mlpack.evidence.runs.passes import Pass

GRID = 100
WHOLE = 0.9  # a pass that saw this share of the data counts as having seen all
FEWEST_STEPS = 4
_ALL_PAIRS_UP_TO, _NEIGHBOURS = 48, 12
_MOST_WAVES, _NOISE_WAVES, _NOISE_BINS = 8192, 3, 32
_FEWEST_SHARED = 16


class Agreement(NamedTuple):
    """Both are shares of the shorter pass: 1 for a copy."""

    correlation: float = 0.0  # of the ranks of the places
    wave: float = 0.0  # the best fit of `place = k * other place + shift`, modulo the run
    waves_tried: int = 1
    block_share: float = (
        0.0  # of the shared samples, in one block that travels together, as measured
    )


@dataclass(frozen=True)
class Pair:
    first: Pass
    second: Pass
    compared: int  # kept samples of the shorter pass
    overlap: float  # the share of those that the other pass saw too
    coverage: (
        tuple[float, float] | None
    )  # the shares of the data that the shorter and the longer pass saw
    agreement: Agreement
    grid: Array | None  # shares of the data, by hundredth of an epoch in each pass

    @property
    def unit(self) -> float:
        return max(self.first.unit, self.second.unit)

    @property
    def open_allowance(self) -> float:
        """Runs that both open a share of the files at once agree on about that share."""
        share = min(self.first.open_share, self.second.open_share)
        return 1.3 * share + 0.1 if share else 0.0

    @property
    def names(self) -> str:
        return f"{self.first.name} and {self.second.name}"


def choose_pairs(passes: list[Pass]) -> list[tuple[Pass, Pass]]:
    """All pairs or, for very many passes, each with its neighbours by epoch and by run, so that cost stays linear."""
    if len(passes) <= _ALL_PAIRS_UP_TO:
        return list(itertools.combinations(passes, 2))
    by_epoch = sorted(
        range(len(passes)), key=lambda index: (passes[index].epoch, passes[index].run)
    )
    chosen = {(index, index + 1) for index in range(len(passes) - 1)}
    for gap in range(1, 1 + max(1, min(_NEIGHBOURS, 2000 // len(passes)))):
        chosen |= {(min(pair), max(pair)) for pair in zip(by_epoch, by_epoch[gap:], strict=False)}
    return [(passes[first], passes[second]) for first, second in sorted(chosen)]


def shared_samples(first: Pass, second: Pass) -> tuple[Array, Array, int]:
    """Indices into each pass's keys, and the number of keys that the shorter pass could have shared."""
    limit = np.uint64(min(first.key_limit, second.key_limit))
    ours, theirs = (
        one.keys[: np.searchsorted(one.keys, limit, "right")] for one in (first, second)
    )
    found = np.searchsorted(theirs, ours).clip(max=max(len(theirs) - 1, 0))
    shared = np.flatnonzero(theirs[found] == ours) if len(theirs) else np.zeros(0, np.int64)
    return shared, found[shared], min(len(ours), len(theirs))


def compare(first: Pass, second: Pass, size: int | None) -> Pair:
    in_first, in_second, compared = shared_samples(first, second)
    overlap, (fewer, more) = len(in_first) / max(compared, 1), sorted((first.seen, second.seen))
    if size is None and overlap >= WHOLE and fewer >= WHOLE * more:
        size = more  # the same samples twice: for their order, they are the data set
    coverage = None if size is None else (min(fewer / size, 1), min(more / size, 1))
    agreement, grid = Agreement(), None
    if len(in_first) >= _FEWEST_SHARED and min(len(first.steps), len(second.steps)) > FEWEST_STEPS:
        same = overlap >= WHOLE and fewer >= 0.99 * more
        places = [
            _places(one, one.key_steps[found], same)
            for one, found in ((first, in_first), (second, in_second))
        ]
        agreement = _agreement(places[0], places[1], overlap)
    if size is not None and fewer >= size / 10:
        rows, columns = (
            np.minimum(spread_places(one, found, salt) * one.seen / size * GRID, GRID - 1).astype(
                np.int64
            )
            for salt, (one, found) in enumerate(((first, in_first), (second, in_second)))
        )
        counts = np.bincount(rows * GRID + columns, minlength=GRID**2).reshape(GRID, GRID)
        grid = (counts * (fewer / size / max(compared, 1))).astype(np.float32)
    return Pair(first, second, compared, overlap, coverage, agreement, grid)


def spread_places(one: Pass, found: Array, salt: int) -> Array:
    """Places from 0 to 1. Order inside a step means nothing, so samples are spread over theirs by a hash."""
    step = one.key_steps[found]
    within = scramble(one.keys[found] + np.uint64(salt)) / 2.0**64
    return (one.steps[step] + within * (one.steps[step + 1] - one.steps[step])) / one.rows


def _places(one: Pass, steps: Array, same_samples: bool) -> Array:
    """The middle of each sample's step, from 0 to 1, among the samples that both passes saw."""
    if same_samples:
        return (one.steps[steps] + one.steps[steps + 1]) / (2 * one.rows)
    steps = steps // (1 + len(one.steps) // (1 << 16))
    counts = np.bincount(steps)
    return ((np.cumsum(counts) - counts / 2) / len(steps))[steps]


def _agreement(first: Array, second: Array, overlap: float) -> Agreement:
    if not (np.ptp(first) and np.ptp(second)):
        return Agreement()
    ours, theirs = first - first.mean(), second - second.mean()
    correlation = abs(float((ours * theirs).sum())) / math.sqrt(
        (ours * ours).sum() * (theirs * theirs).sum()
    )
    bins = min(_MOST_WAVES, 1 << len(first).bit_length())
    wave = max(_strongest_wave(first, second, bins), _strongest_wave(second, first, bins))
    return Agreement(correlation * overlap, wave * overlap, 2 * bins, _block_share(first, second))


def _strongest_wave(first: Array, second: Array, bins: int) -> float:
    angle, cells = (2 * np.pi * second).astype(np.float32), (first * bins).astype(np.int64)
    cosine, sine = (
        np.bincount(cells, part - part.mean(), bins) for part in (np.cos(angle), np.sin(angle))
    )
    return float(np.abs(np.fft.fft(cosine + 1j * sine)).max()) / len(first)


def _block_share(first: Array, second: Array) -> float:
    """Blocks in random order put the same noise, one block's share, into every slow wave; a bias lifts only a few."""
    cells = (first * _NOISE_BINS).astype(np.int64) * _NOISE_BINS + (second * _NOISE_BINS).astype(
        np.int64
    )
    table = np.bincount(cells, minlength=_NOISE_BINS**2).reshape(_NOISE_BINS, -1) / len(first)
    power = np.abs(np.fft.fft2(table - np.outer(table.sum(axis=1), table.sum(axis=0)))) ** 2
    slow = power[1 : _NOISE_WAVES + 1]
    return float(
        np.median(np.hstack([slow[:, 1 : _NOISE_WAVES + 1], slow[:, -_NOISE_WAVES:]]))
    ) / math.log(2)


def common_prefixes(first: Pass, second: Pass) -> tuple[Array, Array]:
    """The counts of samples at which both passes end a step, and whether they had seen the same ones by then."""
    counts, ours, theirs = np.intersect1d(
        first.steps[1:], second.steps[1:], assume_unique=True, return_indices=True
    )
    return counts, first.fingerprints[ours] == second.fingerprints[theirs]
