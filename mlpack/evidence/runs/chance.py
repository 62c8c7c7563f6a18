"""What chance, and a loader that shuffles only files, can produce.

A `level` is a probability. Each limit is the value that such a loader exceeds with at most that
probability.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.pairs import Pair

_BLOCK_SIZE_MARGIN = 1.5  # the measured block size is a median of only 18 values
# With fewer steps than this, places are so coarse that their variance is taken as doubled.
_MIN_STEPS_FOR_FINE_PLACES = 9
_COARSE_PLACES_FACTOR = 2
# The chance that a given file is in the other run too. The reference has 8 of its 500 files open
# from the start, so it is never less than this...
_MIN_SHARED_FILE_CHANCE = 8 / 500
# ...and in a longer run a shared file is seldom at about the same place, so for that it is at most:
_MAX_ALIGNED_FILE_CHANCE = 0.04


class AgreementLimits(NamedTuple):
    correlation: float
    wave: float


@dataclass(frozen=True)
class Baseline:
    """A loader that shuffles files, and reads several of them side by side."""

    blocks: float  # that the data is shuffled in, at the least
    open_files: float
    largest_block: float = 1.0  # a measured block larger than this share widens no limit

    def agreement_limits(self, pair: Pair, level: float) -> AgreementLimits:
        from scipy.special import ndtri

        variance = self._variance(pair)
        # Half of the level goes to each measure, and the correlation may have either sign.
        deviations = -float(ndtri(level / 4))
        return AgreementLimits(
            correlation=deviations * math.sqrt(variance),
            wave=math.sqrt(variance * math.log(2 * pair.agreement.waves_tried / level)),
        )

    def aligned_files_limit(self, pair: Pair, level: float) -> float:
        """A short run spans few files, and each one that both runs open together agrees whole."""
        if pair.both_saw_all:
            return 0.0
        chance = max(pair.expected_overlap, _MIN_SHARED_FILE_CHANCE)
        chance = min(chance, _MAX_ALIGNED_FILE_CHANCE)
        return _share_limit(self._files_read(pair), chance, level)

    def overlap_limit(self, pair: Pair, level: float) -> float | None:
        """None for runs so short that they could share all of their files."""
        packs = max(1, round(pair.compared / pair.pack_size))
        files = min(self._files_read(pair), packs)
        if pair.agreement.block_share:
            measured = 1 / (_BLOCK_SIZE_MARGIN * pair.agreement.block_share * pair.overlap)
            files = min(files, round(max(self.open_files, measured, 1)))
        if files < self.open_files:
            return None
        return _share_limit(files, max(pair.expected_overlap, _MIN_SHARED_FILE_CHANCE), level)

    def _variance(self, pair: Pair) -> float:
        """Of either measure of agreement: the share of the largest unit that moves as one."""
        file = 1 / max(self.blocks, 1)
        block = _BLOCK_SIZE_MARGIN * pair.agreement.block_share * pair.overlap**2
        pack = pair.pack_size / max(pair.compared, 1)
        if pair.step_count < _MIN_STEPS_FOR_FINE_PLACES:
            pack *= _COARSE_PLACES_FACTOR
        return max(file, min(self.largest_block, block), pack)

    def _files_read(self, pair: Pair) -> int:
        """By the shorter pass."""
        share_read = 0 if pair.coverage is None else pair.coverage.shorter
        return round(max(1, self.open_files, self.blocks * share_read))


def chi_squared_limit(degrees: int, level: float) -> float:
    from scipy.special import chdtri

    return float(chdtri(degrees, level))


def log_chance_of_same_steps(samples_seen: Array, size: int, pack_size: float) -> float:
    """That two random orders put the same packs in each step, given where the steps end."""
    from scipy.special import gammaln

    # The samples that were never seen are one more group.
    groups = np.diff(samples_seen, prepend=0, append=max(size, samples_seen[-1])) / pack_size
    return float(gammaln(np.maximum(groups, 0) + 1).sum() - gammaln(groups.sum() + 1))


@lru_cache(maxsize=4096)
def _share_limit(files: int, chance: float, level: float) -> float:
    """The limit on the share of `files` that have some property, each with this `chance`."""
    from scipy.special import bdtrc

    chance_of_more = bdtrc(np.arange(files + 1), files, chance)
    count = int(np.argmax(chance_of_more <= level))
    return (count + 0.5) / files  # halfway to the first count that is too many
