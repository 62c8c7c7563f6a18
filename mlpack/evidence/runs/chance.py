"""What chance can produce. A `level` is the probability with which a limit is exceeded."""

from __future__ import annotations

import bisect
import math
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array


class Draw(NamedTuple):
    """One pass as a draw of units: samples, packs or files."""

    units: float
    chance: float  # that the other pass has a given one too

    def share_limit(self, level: float) -> float:
        """On the share of the units that both passes have. It is 1 or more if all could be."""
        from scipy.special import bdtrc

        units = max(1, round(self.units))
        chance = min(self.chance, 1)
        most = bisect.bisect_left(
            range(units), True, key=lambda count: bdtrc(count, units, chance) <= level
        )
        return (most + 0.5) / units  # halfway to the first count that is too many

    def correlation_limit(self, level: float) -> float:
        """On the correlation of the shared units' places, times the share that they are."""
        from scipy.special import ndtri

        deviations = -float(ndtri(level / 2))  # it may have either sign
        return deviations * math.sqrt(self.chance / self.units) + self._skew(level)

    def wave_limit(self, level: float, waves: int) -> float:
        """The same for the strongest of so many waves."""
        return math.sqrt(self.chance / self.units * math.log(waves / level)) + self._skew(level)

    def _skew(self, level: float) -> float:
        """Bernstein's term: where few units are shared, each one that is agrees whole."""
        return 2 / 3 * math.log(1 / level) * max(1 - self.chance, 0) / self.units


def chi_squared_limit(degrees: float, level: float) -> float:
    from scipy.special import chdtri

    return float(chdtri(degrees, level))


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


def log_chance_of_lean(mean: float, farthest: float, files: float) -> float:
    """At most, that so many files from a shuffled list lie so near one end, from 0 to 1."""
    bounds = [0.0, files * math.log(farthest)]
    if mean < 0.5:
        bounds.append(-6 * files * (0.5 - mean) ** 2)  # a uniform place has variance 1/12
        bounds.append(files * math.log(files * mean) - math.lgamma(files + 1))  # a simplex's volume
    return min(bounds)
