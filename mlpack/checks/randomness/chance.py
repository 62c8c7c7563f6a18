"""What chance can produce. A `level` is the probability with which a limit is exceeded."""

from __future__ import annotations

import math
from bisect import bisect
from functools import lru_cache

import numpy as np

from mlpack.common.arrays import Array

# On a variance. Packs differ in size, and sums over them are only close to their limit law.
MARGIN = 1.3
_MIN_LEVEL = 1e-14  # a rule file may ask for 0


def share_limit(draws: float, chance: float, level: float) -> float:
    """On the share of so many draws that hit, each with this chance. It is 1 if all could."""
    from scipy.special import bdtrik

    draws = max(draws, 1)
    level = max(level, _MIN_LEVEL)
    if chance >= 1 or chance**draws > level:
        return 1.0
    return min(1.0, (float(bdtrik(1 - level, draws, chance)) + 0.5) / draws)


@lru_cache(maxsize=4096)
def chi_squared_limit(degrees: float, level: float) -> float:
    from scipy.special import chdtri

    return float(chdtri(degrees, max(level, _MIN_LEVEL)))


def median_power(waves: Array) -> float:
    """Units in random order put the same noise into every slow wave. A bias lifts only a few."""
    return float(np.sort(np.abs(waves.ravel()) ** 2)[waves.size // 2])


@lru_cache(maxsize=4096)
def power_limit(waves: int, level: float) -> float:
    """On one more wave's power, as a multiple of the `median_power` of so many.

    Each power is exponential, so this is exact whatever the noise, as in radar's OS-CFAR test.
    """
    above = np.arange(waves, waves - waves // 2 - 1, -1)

    def surprise(millionths: int) -> float:
        return float(np.log1p(millionths / 1e6 / above).sum())

    # Importing SciPy's root finders would take 23 MB.
    return bisect(range(10**15), -math.log(max(level, _MIN_LEVEL**2)), key=surprise) / 1e6


def dispersion(rows: Array, columns: Array) -> float:
    """Pearson's chi-squared per degree of freedom, given each item's row and column in a table.

    It is about the number of items that come together: 1 if each falls on its own.
    """
    width = int(columns.max()) + 1
    cells, counts = np.unique(rows.astype(np.int64) * width + columns, return_counts=True)
    by_row, by_column = np.bincount(rows), np.bincount(columns)
    expected = by_row[cells // width] * by_column[cells % width] / len(rows)
    degrees = (np.count_nonzero(by_row) - 1) * (np.count_nonzero(by_column) - 1)
    return float((counts**2 / expected).sum() - len(rows)) / max(int(degrees), 1)


def effective_count(sizes: Array) -> float:
    """So many units of one size would vary as much as these do."""
    return float(sizes.sum()) ** 2 / max(float((sizes.astype(float) ** 2).sum()), 1e-300)


def log_chance_of_same_steps(samples_seen: Array, size: int, pack_size: float) -> float:
    """That two random orders put the same packs in each step, given where the steps end."""
    from scipy.special import gammaln

    # The samples that were never seen are one more group.
    groups = np.diff(samples_seen, prepend=0, append=max(size, samples_seen[-1])) / pack_size
    return float(gammaln(np.maximum(groups, 0) + 1).sum() - gammaln(groups.sum() + 1))


def log_chance_of_same_lengths(fingerprints: Array) -> float:
    """That another pass matches all these steps, if two steps are alike as often as these are."""
    _, counts = np.unique(fingerprints, return_counts=True)
    alike = float(((counts / len(fingerprints)) ** 2).sum())
    return len(fingerprints) * math.log(alike)
