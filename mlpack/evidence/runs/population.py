"""The data set that the runs drew from, as far as it is known."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array
from mlpack.formats.containers.lengths import LengthTable
from mlpack.sources.lengths import StoredLengths
from mlpack.sources.packed import PackIndex

# With this share of a run's ids in 0 to N - 1, the ids are places and the rest are strangers.
_MIN_SHARE_IN_RANGE = 0.99
_NO_PACK = -1


@dataclass(frozen=True)
class RealPacks:
    """What the packed data says of each sample id."""

    pack_of: Array  # negative for a sequence that packing dropped
    length_of: Array
    sizes: Array  # the sequences in each pack


@dataclass(frozen=True)
class Population:
    size: int | None = None
    packs: RealPacks | None = None

    @classmethod
    def of_packs(cls, index: PackIndex) -> Population:
        sizes = np.diff(index.offsets).astype(np.int32)
        id_count = int(index.ids.max(initial=0)) + 1
        pack_of = np.full(id_count, _NO_PACK, np.int32)
        pack_of[index.ids] = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        length_of = np.zeros(id_count, np.int32)
        length_of[index.ids] = index.lengths
        return cls(len(index.ids), RealPacks(pack_of, length_of, sizes))

    @classmethod
    def of_source(cls, stored: StoredLengths | LengthTable) -> Population:
        if isinstance(stored, LengthTable):
            return cls(int(stored.counts.sum()))
        return cls(len(stored.lengths))

    def first_id(self, samples: Array) -> int | None:
        """The id of the first sample, if ids are places. None if they are sparse, or names."""
        if self.size is None:
            return None
        lowest = int(samples.min())
        spans_the_data = int(samples.max()) - lowest + 1 == self.size
        # In a run of less than half the data, such a span could be a coincidence.
        if lowest >= 0 and spans_the_data and 2 * len(samples) >= self.size:
            return lowest  # such as ids from 1
        in_range = np.count_nonzero((samples >= 0) & (samples < self.size))
        # One stranger is allowed for, however short the run.
        if in_range and in_range >= _MIN_SHARE_IN_RANGE * len(samples) - 1:
            return 0
        return None

    def strangers(self, samples: Array, first_id: int | None) -> Array | None:
        """Which rows hold an id that is not in the data set. None if that cannot be told."""
        if self.packs is not None:
            pack_of = self.packs.pack_of
            outside = (samples < 0) | (samples >= len(pack_of))
            return outside | (pack_of[np.where(outside, 0, samples)] == _NO_PACK)
        if first_id is None or self.size is None:
            return None
        return (samples < first_id) | (samples >= first_id + self.size)

    def ids(self, first_id: int | None) -> Array | None:
        """Every id of the data set. None if they are unknown."""
        if self.packs is not None:
            return np.flatnonzero(self.packs.pack_of != _NO_PACK)
        if first_id is None or self.size is None:
            return None
        return np.arange(first_id, first_id + self.size)
