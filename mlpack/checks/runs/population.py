"""The data set that the runs drew from, as far as it is known."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.checks.runs.real_packs import RealPacks
from mlpack.common.arrays import Array, offsets_from
from mlpack.formats.containers.lengths import LengthTable
from mlpack.packing.problem import Histogram
from mlpack.sources.lengths import StoredLengths

# With this share of a run's ids in 0 to N - 1, the ids are places and the rest are strangers.
_MIN_SHARE_IN_RANGE = 0.99


@dataclass(frozen=True)
class Population:
    size: int | None = None
    packs: RealPacks | None = None
    histogram: Histogram | None = None
    stored_lengths: Array | None = None  # in the order of the files
    file_offsets: Array | None = None  # the first pack of each file or, unpacked, its first sample
    # A run may throw out every sequence that is longer than some length. `size` leaves those out.
    dropped: int = 0
    max_length: int | None = None

    @classmethod
    def of_packs(cls, packs: RealPacks, length_counts: Array) -> Population:
        return cls(
            size=len(packs.stored_lengths),
            packs=packs,
            histogram=Histogram.from_counts(length_counts),
            stored_lengths=packs.stored_lengths,
            file_offsets=offsets_from(packs.file_packs),
        )

    @classmethod
    def of_source(cls, stored: StoredLengths | LengthTable) -> Population:
        if isinstance(stored, LengthTable):
            lengths, codes = np.unique(stored.lengths, return_inverse=True)
            counts = np.bincount(codes, stored.counts).astype(np.int64)
            return cls(size=int(counts.sum()), histogram=Histogram(lengths, counts))
        return cls(
            size=len(stored.lengths),
            histogram=Histogram.of(stored.lengths),
            stored_lengths=stored.lengths,
            file_offsets=stored.file_offsets,
        )

    @property
    def id_count(self) -> int | None:
        """How many ids there are, if they are places. Dropped sequences keep theirs."""
        return None if self.size is None else self.size + self.dropped

    @property
    def share_kept(self) -> float:
        return 1 - self.dropped / (self.id_count or 1)

    def first_id(self, samples: Array) -> int | None:
        """The id of the first sample, if ids are places. None if they are sparse, or names."""
        if self.id_count is None:
            return None
        lowest = int(samples.min())
        spans_the_data = int(samples.max()) - lowest + 1 == self.id_count
        # In a run of less than half the data, such a span could be a coincidence.
        if lowest >= 0 and spans_the_data and 2 * len(samples) >= self.id_count:
            return lowest  # such as ids from 1
        in_range = np.count_nonzero((samples >= 0) & (samples < self.id_count))
        # One stranger is allowed for, however short the run.
        if in_range and in_range >= _MIN_SHARE_IN_RANGE * len(samples) - 1:
            return 0
        return None

    def strangers(self, samples: Array, first_id: int | None) -> Array | None:
        """Which rows hold an id that is not in the data set. None if that cannot be told."""
        if self.packs is not None:
            return ~self.packs.has(samples)
        if first_id is None or self.id_count is None:
            return None
        return (samples < first_id) | (samples >= first_id + self.id_count)

    def ids(self, first_id: int | None) -> Array | None:
        """Every id of the data set. None if they are unknown."""
        if self.packs is not None:
            ids = self.packs.ids()
        elif first_id is not None and self.id_count is not None:
            ids = np.arange(first_id, first_id + self.id_count)
        else:
            return None
        if not self.dropped:
            return ids
        lengths = self.lengths_of(ids, first_id)
        return None if lengths is None else ids[lengths <= self.max_length]

    def lengths_of(self, samples: Array, first_id: int | None) -> Array | None:
        """As stored. A stranger gets another sample's length."""
        if self.packs is not None:
            return self.packs.length_of(samples)
        if self.stored_lengths is None or first_id is None:
            return None
        return self.stored_lengths.take(samples - first_id, mode="clip")
