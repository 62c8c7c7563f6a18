"""What chance, and a loader that shuffles only files, can produce."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.pairs import GRID, WHOLE, Pair

_NOISE_MARGIN = 1.5  # the measured block size is a median of only 18 values
_ALIGNED_CHANCE = (
    0.016,
    0.04,
)  # that a given file is in the other run too, and at about the same place


@dataclass(frozen=True)
class Baseline:
    blocks: float  # that the data is shuffled in, at the least
    open_files: float
    largest_block: float  # a measured block larger than this share is a fault, not an excuse

    def agreement(self, pair: Pair, level: float) -> list[tuple[float, float]]:
        """Each measure of agreement with the value that random blocks exceed with probability `level`."""
        from scipy.special import ndtri

        found = pair.agreement
        measured = min(self.largest_block, _NOISE_MARGIN * found.block_share * pair.overlap**2)
        few_steps = 2 if min(len(pair.first.steps), len(pair.second.steps)) < 10 else 1
        variance = max(
            1 / max(self.blocks, 1), measured, few_steps * pair.unit / max(pair.compared, 1)
        )
        return [
            (found.correlation, -float(ndtri(level / 4)) * math.sqrt(variance)),
            (found.wave, math.sqrt(variance * math.log(2 * found.waves_tried / level))),
        ]

    def aligned_files(self, pair: Pair, level: float) -> float:
        """A short run spans few files, and each one that both runs open agrees whole."""
        if pair.coverage and pair.coverage[0] >= WHOLE:
            return 0.0
        files = self._files(pair)
        chance = float(np.clip(pair.coverage[1] if pair.coverage else 1, *_ALIGNED_CHANCE))
        return (binomial_limit(files, chance, level) + 0.5) / files

    def shared_files(self, pair: Pair, level: float) -> float:
        files = min(self._files(pair), max(1, round(pair.compared / pair.unit)))
        if pair.agreement.block_share:
            measured = 1 / (_NOISE_MARGIN * pair.agreement.block_share * pair.overlap)
            files = min(files, round(max(self.open_files, measured, 1)))
        chance = max(pair.coverage[1] if pair.coverage else 1, _ALIGNED_CHANCE[0])
        return (
            min(0.97, (binomial_limit(files, chance, level) + 0.5) / files)
            if files >= self.open_files
            else 1
        )

    def _files(self, pair: Pair) -> int:
        return round(
            max(1, self.open_files, self.blocks * pair.coverage[0] if pair.coverage else 0)
        )


@lru_cache(maxsize=4096)
def binomial_limit(trials: int, chance: float, level: float) -> int:
    """The count that is exceeded with probability at most `level`."""
    from scipy.special import bdtrc

    return int(np.argmax(bdtrc(np.arange(trials + 1), trials, chance) <= level))


def chi_squared_limit(degrees: int, level: float) -> float:
    from scipy.special import chdtri

    return float(chdtri(degrees, level))


def log_chance_of_same_steps(counts: Array, size: int, unit: float) -> float:
    """That two random orders put the same packs in each step, given the samples seen by the end of each."""
    from scipy.special import gammaln

    groups = np.diff(counts, prepend=0, append=max(size, counts[-1])) / unit
    return float(gammaln(np.maximum(groups, 0) + 1).sum() - gammaln(groups.sum() + 1))


def densest_square(grid: Array | None, side: int) -> float:
    assert grid is not None
    sums = np.pad(grid, (1, 0)).cumsum(axis=0).cumsum(axis=1)
    return float(
        (
            sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]
        ).max()
    )


def lumpiness(grid: Array | None, parts: int) -> float:
    """The mean square contingency. For random blocks it is about the block's share for each degree of freedom."""
    assert grid is not None
    table = grid.reshape(parts, GRID // parts, parts, -1).sum(axis=(1, 3), dtype=np.float64)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0))
    return float((table[expected > 0] ** 2 / expected[expected > 0]).sum() - 1)
