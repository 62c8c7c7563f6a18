"""How well a sample's place in one pass predicts its place in another."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array

_MAX_WAVES = 8192  # and so the largest stride that can be found
# Block size is read from the slowest waves, in a table that is fine enough to hold them.
_SLOW_WAVES = 3
_TABLE_SIDE = 32
# A sampler that favours some samples shows in a pattern or two of the table, and blocks in all.
_SMOOTH_PATTERNS = 2


class Agreement(NamedTuple):
    """`correlation` and `wave` are shares of the shorter pass: 1 for a copy."""

    correlation: float = 0.0  # of the ranks of the places
    wave: float = 0.0  # the best fit of `place = k * other place + shift`, modulo the run
    waves_tried: int = 1
    block_share: float = 0.0  # of the shared samples, in one block that travels together
    graininess: float = 1.0  # about 1 if single samples move on their own, and more for blocks

    @property
    def strongest(self) -> float:
        return max(self.correlation, self.wave)


def measure_agreement(first: Array, second: Array, overlap: float) -> Agreement:
    """Takes the shared samples' places in each pass, from 0 to 1, and the share that they are."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return Agreement()
    waves = min(_MAX_WAVES, 1 << len(first).bit_length())
    wave = max(_strongest_wave(first, second, waves), _strongest_wave(second, first, waves))
    table = _table(first, second)
    return Agreement(
        correlation=abs(_correlation(first, second)) * overlap,
        wave=wave * overlap,
        waves_tried=2 * waves,
        block_share=_block_share(table / len(first)),
        graininess=_graininess(table),
    )


def _correlation(first: Array, second: Array) -> float:
    first = first - first.mean()
    second = second - second.mean()
    scale = math.sqrt((first * first).sum() * (second * second).sum())
    return float((first * second).sum()) / scale


def _strongest_wave(first: Array, second: Array, waves: int) -> float:
    """Put `second` on a circle. If it turns k times as `first` goes from 0 to 1, wave k is 1."""
    angle = (2 * np.pi * second).astype(np.float32)
    cells = (first * waves).astype(np.int64)

    def sum_by_cell(values: Array) -> Array:
        return np.bincount(cells, weights=values - values.mean(), minlength=waves)

    spectrum = np.fft.fft(sum_by_cell(np.cos(angle)) + 1j * sum_by_cell(np.sin(angle)))
    return float(np.abs(spectrum).max()) / len(first)


def _table(first: Array, second: Array) -> Array:
    """Counts the samples by their place in each pass."""
    rows = (first * _TABLE_SIDE).astype(np.int64)
    columns = (second * _TABLE_SIDE).astype(np.int64)
    counts = np.bincount(rows * _TABLE_SIDE + columns, minlength=_TABLE_SIDE**2)
    return counts.reshape(_TABLE_SIDE, _TABLE_SIDE)


def _graininess(counts: Array) -> float:
    """Pearson's chi-squared per degree of freedom, without the strongest patterns."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    strengths = np.linalg.svd((counts - expected) / np.sqrt(expected), compute_uv=False)
    degrees = math.prod(max(side - 1 - _SMOOTH_PATTERNS, 1) for side in counts.shape)
    return float((strengths[_SMOOTH_PATTERNS:] ** 2).sum()) / degrees


def _block_share(table: Array) -> float:
    """Blocks in random order put the same noise, one block's share, into every slow wave.

    A bias lifts only a few waves, so the median is taken.
    """
    if_independent = np.outer(table.sum(axis=1), table.sum(axis=0))
    power = np.abs(np.fft.fft2(table - if_independent)) ** 2
    slow_in_first = power[1 : _SLOW_WAVES + 1]
    rising = slow_in_first[:, 1 : _SLOW_WAVES + 1]
    falling = slow_in_first[:, -_SLOW_WAVES:]
    # Each power is exponential, so its median is ln 2 times its mean.
    return float(np.median(np.hstack([rising, falling]))) / math.log(2)
