"""The data set that the runs drew from, as far as it is known."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array
from mlpack.sources.packed import PackIndex

_DENSE_SHARE = (
    0.99  # with this share of a run's ids in 0 to N, the ids are places and the rest are strays
)


@dataclass(frozen=True)
class Population:
    size: int | None = None
    pack_of: Array | None = None  # by sample id; -1 for a sequence that packing dropped
    length_of: Array | None = None
    pack_sizes: Array | None = None

    @classmethod
    def of_packs(cls, index: PackIndex) -> Population:
        sizes = np.diff(index.offsets).astype(np.int32)
        pack_of = np.full(int(index.ids.max(initial=0)) + 1, -1, np.int32)
        length_of = np.zeros(len(pack_of), np.int32)
        pack_of[index.ids] = np.repeat(np.arange(index.packs, dtype=np.int32), sizes)
        length_of[index.ids] = index.lengths
        return cls(len(index.ids), pack_of, length_of, sizes)

    def first_id(self, samples: Array) -> int | None:
        """The id of the data set's first sample, if ids are places in it; None if they are sparse or names."""
        if self.size is None:
            return None
        least, most = int(samples.min()), int(samples.max())
        if least >= 0 and most - least + 1 == self.size and 2 * len(samples) >= self.size:
            return least  # such as ids from 1
        inside = np.count_nonzero((samples >= 0) & (samples < self.size))
        return 0 if inside and inside >= _DENSE_SHARE * len(samples) - 1 else None

    def strangers(self, samples: Array, first_id: int | None) -> Array | None:
        """Which rows hold an id that is not in the data set; None if that cannot be told."""
        if self.pack_of is not None:
            outside = (samples < 0) | (samples >= len(self.pack_of))
            return outside | (self.pack_of[np.where(outside, 0, samples)] < 0)
        if first_id is None or self.size is None:
            return None
        return (samples < first_id) | (samples >= first_id + self.size)

    def ids(self, first_id: int | None) -> Array | None:
        if self.pack_of is not None:
            return np.flatnonzero(self.pack_of >= 0)
        return (
            None
            if first_id is None or self.size is None
            else np.arange(first_id, first_id + self.size)
        )
