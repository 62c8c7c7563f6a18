"""Where the data goes between two passes: its shares, by hundredth of an epoch in each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array

_SIDE = 100


@dataclass(frozen=True)
class Grid:
    shares: Array

    @classmethod
    def of(cls, first: Array, second: Array, share_per_sample: float) -> Grid:
        """Takes the shared samples' places in each pass, in epochs."""
        rows = np.minimum(first * _SIDE, _SIDE - 1).astype(np.int64)
        columns = np.minimum(second * _SIDE, _SIDE - 1).astype(np.int64)
        counts = np.bincount(rows * _SIDE + columns, minlength=_SIDE**2).reshape(_SIDE, _SIDE)
        return cls((counts * share_per_sample).astype(np.float32))

    def kept_together(self, stretch: float) -> float:
        """The most data that a stretch of one pass shares with one of the other, beyond chance."""
        side = max(1, min(_SIDE, round(stretch * _SIDE)))
        sums = np.pad(self.shares, (1, 0)).cumsum(axis=0).cumsum(axis=1)
        squares = (
            sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]
        )
        return float(squares.max()) - (side / _SIDE) ** 2

    def lumpiness(self, parts: int) -> float:
        """The mean square contingency, with each pass cut into `parts`, which must divide 100.

        For blocks in random order, it is about one block's share for each degree of freedom.
        """
        cells_per_part = _SIDE // parts
        # The axes: the part of the first pass, the cell in it, and the same for the second pass.
        by_part = self.shares.reshape(parts, cells_per_part, parts, cells_per_part)
        table = by_part.sum(axis=(1, 3), dtype=np.float64)
        expected = np.outer(table.sum(axis=1), table.sum(axis=0))
        reached = expected > 0
        return float((table[reached] ** 2 / expected[reached]).sum() - 1)
