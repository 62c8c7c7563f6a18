"""What the algorithms take and give."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, offsets_from, ranges, round_up

MAX_LENGTH = 2**24  # the algorithms keep tables with an entry for each length
MAX_SEQUENCES = 2**31 - 1  # so that an id takes four bytes
_COUNTING_CHUNK = 1 << 16  # bincount copies its input to int64, so it gets a piece at a time


@dataclass(frozen=True)
class Histogram:
    """How many sequences have each length."""

    lengths: Array  # distinct and ascending, int64
    counts: Array

    @classmethod
    def of(cls, lengths: Array) -> Histogram:
        """Count lengths. A length of 0 marks a dropped sequence and is left out."""
        counts = np.zeros(int(lengths.max(initial=0)) + 1, np.int64)
        chunk_size = max(_COUNTING_CHUNK, len(counts))
        for start in range(0, len(lengths), chunk_size):
            chunk = lengths[start : start + chunk_size].astype(np.int64)
            counts += np.bincount(chunk, minlength=len(counts))
        return cls.from_counts(counts)

    @classmethod
    def from_counts(cls, count_by_length: Array) -> Histogram:
        """From an array whose item `n` counts the sequences of length `n`."""
        lengths = np.flatnonzero(count_by_length[1:]) + 1
        return cls(lengths, count_by_length[lengths].astype(np.int64))

    def padded_to(self, multiple: int) -> Histogram:
        lengths, codes = np.unique(round_up(self.lengths, multiple), return_inverse=True)
        counts = np.zeros(len(lengths), np.int64)
        np.add.at(counts, codes, self.counts)
        return Histogram(lengths, counts)

    @property
    def sequences(self) -> int:
        return int(self.counts.sum())

    @property
    def tokens(self) -> int:
        return int(self.counts @ self.lengths)


@dataclass(frozen=True)
class Problem:
    """The sequences to pack, and the limits on a pack."""

    histogram: Histogram
    max_length: int
    max_per_pack: int  # 0 for no limit
    effort: int = 1  # multiplies the work that a search may do

    @property
    def cap(self) -> int:
        """The most sequences that a pack can hold, by the limit or by their size."""
        by_size = self.max_length // int(self.histogram.lengths[0])
        return min(self.max_per_pack or by_size, by_size)


@dataclass(frozen=True)
class Recipes:
    """Recipe `i` is `lengths[offsets[i]:offsets[i + 1]]`, and `counts[i]` packs follow it."""

    lengths: Array
    offsets: Array
    counts: Array

    @classmethod
    def none(cls) -> Recipes:
        return cls(
            lengths=np.zeros(0, np.int64),
            offsets=np.zeros(1, np.int64),
            counts=np.zeros(0, np.int64),
        )

    @property
    def packs(self) -> int:
        return int(self.counts.sum())

    @property
    def sizes(self) -> Array:
        """The number of sequences in each recipe."""
        return np.diff(self.offsets)

    def with_counts(self, counts: Array) -> Recipes:
        """The same recipes with other counts, leaving out those whose count is 0."""
        used = np.flatnonzero(counts)
        sizes = self.sizes[used]
        lengths = self.lengths[ranges(self.offsets[used], sizes)]
        return Recipes(lengths, offsets_from(sizes), counts[used])

    def __add__(self, other: Recipes) -> Recipes:
        return Recipes(
            lengths=np.concatenate([self.lengths, other.lengths]),
            offsets=offsets_from(np.concatenate([self.sizes, other.sizes])),
            counts=np.concatenate([self.counts, other.counts]),
        )


class Solution(NamedTuple):
    recipes: Recipes
    lower_bound: int = 0  # what the algorithm proved on its way, if anything


class Packs(NamedTuple):
    """Pack `i` holds the sequences `ids[offsets[i]:offsets[i + 1]]`."""

    ids: Array
    offsets: Array
