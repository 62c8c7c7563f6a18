"""What packed data says of each sample id, in about 7 bytes per id."""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.errors import MlpackError
from mlpack.sources.packed.data import REPACK, PackedData
from mlpack.sources.packed.pack_index import IndexBlock

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
_ONES_UP_TO = _BITS.cumsum(axis=1, dtype=np.uint8)  # by a byte, and a bit of it


class RealPacks:
    """In data that was split, the ids are the numbers of the pieces.

    An id leads to a place in stored order, and a bit for each place says whether a pack starts
    there. An id that the data lacks gets the answer for some other.
    """

    def __init__(self, data: PackedData) -> None:
        # These two have the narrowest type, which may be too narrow to compute in.
        self.sizes = np.zeros(0, np.uint8)
        self.stored_lengths = np.zeros(0, np.uint8)
        self.file_packs = np.zeros(len(data.files), np.int64)
        self._place_after = np.zeros(1, np.int32)  # by id; 0 if packing dropped it
        self._starts = np.zeros(1, np.uint8)
        self._data = data

    @classmethod
    def read(cls, data: PackedData) -> RealPacks:
        """In a pass of its own. A caller that reads the packs anyway can `add` and `finish`."""
        packs = cls(data)
        pieces = data.index.pieces if data.has_pieces else None
        numbers = None if pieces is None else pieces.stored_numbers()
        for block in data.index_blocks():
            first = len(packs.stored_lengths)
            packs.add(block, block.ids if numbers is None else numbers[first:][: len(block.ids)])
        return packs.finish()

    def add(self, block: IndexBlock, ids: Array) -> None:
        first = len(self.stored_lengths)
        _grow(self._place_after, int(ids.max(initial=0)) + 1)
        places_after = np.arange(first + 1, first + 1 + len(ids), dtype=np.int32)
        self._place_after[ids.astype(np.intp)] = places_after
        self.stored_lengths = _extended(self.stored_lengths, block.lengths)
        self.sizes = _extended(self.sizes, block.sizes)
        self.file_packs[block.file] += len(block.sizes)

        first_byte, first_bit = divmod(first, 8)
        is_start = np.zeros(first_bit + len(ids) + 1, bool)
        is_start[first_bit + offsets_from(block.sizes)] = True
        bits = np.packbits(is_start[:-1])
        _grow(self._starts, first_byte + len(bits))
        self._starts[first_byte : first_byte + len(bits)] |= bits

    def finish(self) -> RealPacks:
        if not len(self.stored_lengths):
            raise MlpackError("its packs are all empty", REPACK, self._data.name)
        self._starts_before = np.zeros(len(self._starts), np.int32)  # each byte
        self._starts_before[1:] = _ONES_UP_TO[:, -1][self._starts[:-1]]
        np.cumsum(self._starts_before, out=self._starts_before)
        self._filled_packs = np.flatnonzero(self.sizes) if not self.sizes.all() else None
        return self

    def ids(self) -> Array:
        return np.flatnonzero(self._place_after)

    def has(self, ids: Array) -> Array:
        is_inside = (ids >= 0) & (ids < len(self._place_after))
        return is_inside & (self._place_after.take(ids, mode="clip") > 0)

    def length_of(self, ids: Array) -> Array:
        return self.stored_lengths[self._places(ids)].astype(np.int32)

    def pack_of(self, ids: Array) -> Array:
        places = self._places(ids)
        byte = places >> 3
        packs = self._starts_before[byte] + _ONES_UP_TO[self._starts[byte], places & 7] - 1
        if self._filled_packs is None:
            return packs
        return self._filled_packs[packs]

    def _places(self, ids: Array) -> Array:
        return np.maximum(self._place_after.take(ids, mode="clip") - 1, 0)


def _extended(array: Array, values: Array) -> Array:
    needed = np.promote_types(array.dtype, np.min_scalar_type(values.max(initial=0)))
    array = array.astype(needed, copy=False)
    start = len(array)
    _grow(array, start + len(values))
    array[start:] = values
    return array


def _grow(array: Array, size: int) -> None:
    """In place, with zeros. The system moves a large block without copying it."""
    if size > len(array):
        array.resize(size, refcheck=False)
