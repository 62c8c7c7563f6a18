"""The pieces of packed data that was split, numbered in the order of the source."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.common.arrays import Array, run_offsets
from mlpack.sequences.pieces import Pieces

_OFFSET_BITS = 32


@dataclass(frozen=True)
class PieceIndex:
    """Each array is by the pieces' numbers. A sequence that was not split is one piece."""

    keys: Array  # the sample id and the offset in one integer, ascending
    stored_places: Array
    pieces: Pieces

    @classmethod
    def of(cls, ids: Array, offsets: Array, lengths: Array) -> PieceIndex:
        """The arguments are in stored order."""
        keys = _keys(ids, offsets)
        order = np.argsort(keys)
        return cls(keys[order], order, Pieces(lengths[order], run_offsets(ids[order])))

    @property
    def ids(self) -> Array:
        return self.keys >> _OFFSET_BITS

    @property
    def offsets(self) -> Array:
        return self.keys % 2**_OFFSET_BITS

    def pair(self, number: int) -> tuple[int, int]:
        """One piece's id and offset."""
        return divmod(int(self.keys[number]), 2**_OFFSET_BITS)

    def stored_numbers(self) -> Array:
        """The number of each piece, in stored order."""
        numbers = np.empty(len(self.keys), np.int32)
        numbers[self.stored_places] = np.arange(len(numbers))
        return numbers

    def numbers(self, ids: Array, offsets: Array) -> Array:
        """-1 where there is no such piece."""
        keys = _keys(ids, offsets)
        nearest = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        fits_a_key = (keys >> _OFFSET_BITS == ids) & (offsets < 2**_OFFSET_BITS)
        return np.where(fits_a_key & (self.keys[nearest] == keys), nearest, -1)

    def misfits(self) -> Array:
        """The ids whose pieces leave a gap, or overlap."""
        return np.unique(self.ids[self.offsets != self.pieces.offsets])


def _keys(ids: Array, offsets: Array) -> Array:
    return (ids.astype(np.int64) << _OFFSET_BITS) + offsets
