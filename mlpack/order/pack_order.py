"""The order in which a run takes stored packs, from one set or from a blend of several.

A blend is one endless stream, and epochs only cut it. Each set's packs are evenly spaced in it, so
its share holds over any stretch. A pass through a set may therefore span two epochs.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, offsets_from, ranges, run_offsets
from mlpack.common.seeds import pass_generator, shuffle
from mlpack.order.steps import permutation
from mlpack.sources.packed.blend import shares_of

_PARTS = 10**9  # weights become whole numbers of these, so that ties are exact on every platform


class _SetPass(NamedTuple):
    seed: int
    source: int
    number: int


class Start(NamedTuple):
    """Where a blend takes over from the order that a run had before."""

    epoch: int = 0
    taken: tuple[int, ...] = ()  # the packs that each of the earlier sets has given
    was_alone: bool = False  # the first set began as the only one, and keeps those permutations


class PackOrder:
    """Packs are numbered through all the sets. Without `weights`, each counts by its packs."""

    def __init__(
        self,
        sizes: Sequence[int],
        weights: Iterable[float] | None,
        *,
        parts: list[int] | None = None,
        start: Start | None = None,
    ) -> None:
        """`parts` are those of another order, in place of `weights`."""
        self.sizes = list(sizes)
        self.first_packs = offsets_from(np.array(sizes))
        self.start = start or Start()
        self._taken = [*self.start.taken, *[0] * (len(sizes) - len(self.start.taken))]
        self.parts = parts or self.sizes
        if weights is not None:
            self.parts = [
                round(share * _PARTS) for share in shares_of(weights, len(sizes), may_rest=True)
            ]
        self.shares = np.array(self.parts) / sum(self.parts)
        # A set's pack `k` is due at the time (k + 1) / part. These are when each set is through.
        self._pass_times = [
            Fraction(size, part) if part else Fraction(0)
            for size, part in zip(self.sizes, self.parts, strict=True)
        ]
        self._permutations: dict[int, tuple[_SetPass, Array]] = {}  # each set's latest

    @property
    def is_blend(self) -> bool:
        return len(self.sizes) > 1

    @property
    def weights_checksum(self) -> int:
        """0 for a single set."""
        return zlib.crc32(repr([self.sizes, self.parts]).encode()) if self.is_blend else 0

    @property
    def most_packs(self) -> int:
        """In any epoch. A blend's differ by up to a pack for each set."""
        return sum(math.ceil(max(self._pass_times) * part) for part in self.parts)

    def packs_in(self, epoch: int) -> int:
        return self._start_of(epoch + 1) - self._start_of(epoch)

    def packs(self, seed: int, epoch: int, start: int, stop: int) -> Array:
        """Those at these places of the epoch."""
        if not self.is_blend:
            return self._permutation(_SetPass(seed, 0, epoch))[start:stop]
        first = self._start_of(epoch)
        stop = min(stop, self.packs_in(epoch))
        sources, turns, passed = self._stream(first + min(start, stop), first + stop)
        wanted = slice(first + min(start, stop) - passed.sum(), None)
        sources, turns = sources[wanted], turns[wanted]
        packs = np.empty(len(sources), np.int64)
        for source in np.unique(sources).tolist():
            is_own = sources == source
            packs[is_own] = self.first_packs[source] + self._packs_of(seed, source, turns[is_own])
        return packs

    def start_after(self, epoch: int, place: int) -> Start:
        """For a blend that takes over when this order has given so many packs of `epoch`."""
        next_epoch = epoch + (place >= self.packs_in(epoch) > 0)
        if not self.is_blend:
            return Start(next_epoch, (epoch * self.sizes[0] + place,), was_alone=True)
        given = self._start_of(epoch) + place
        sources, _, passed = self._stream(given, given)
        taken = self._taken + passed + np.bincount(sources, minlength=len(self.sizes))
        return Start(max(next_epoch, self.start.epoch), tuple(taken.tolist()), self.start.was_alone)

    def sources_of(self, packs: Array) -> Array:
        return np.searchsorted(self.first_packs, packs, "right") - 1

    def _start_of(self, epoch: int) -> int:
        """An epoch ends with the pass of the set that takes longest."""
        if epoch <= self.start.epoch:
            return 0
        slowest = self._pass_times.index(max(self._pass_times))
        size = self.sizes[slowest]
        packs = (epoch - self.start.epoch) * size - self._taken[slowest] % size
        time = Fraction(packs, self.parts[slowest])
        return sum(int(time * part) for part in self.parts)

    def _stream(self, start: int, stop: int) -> tuple[Array, Array, Array]:
        """For each place up to `stop`, the set, and how many packs that set has given before.

        It begins a little before `start`, and also returns each set's packs before that.
        """
        # No set is a whole pack ahead of its share, and none is further behind than there are sets.
        passed = np.floor((start - 1) * self.shares).astype(np.int64).clip(0)
        counts = np.ceil((stop + len(self.sizes)) * self.shares).astype(np.int64) - passed
        # In a tie the slowest set goes last, since the epoch ends with its pack.
        by_pace = np.argsort(np.array(self._pass_times, float), kind="stable")
        sources = np.repeat(by_pace, counts[by_pace])
        turns = ranges(passed[by_pace], counts[by_pace])
        order = np.argsort((turns + 1) / np.array(self.parts)[sources], kind="stable")
        wanted = order[: stop - passed.sum()]
        return sources[wanted], turns[wanted], passed

    def _packs_of(self, seed: int, source: int, turns: Array) -> Array:
        passes, places = np.divmod(self._taken[source] + turns, self.sizes[source])
        starts = run_offsets(passes)[:-1]
        by_pass = zip(passes[starts].tolist(), np.split(places, starts[1:]), strict=True)
        return np.concatenate(
            [self._permutation(_SetPass(seed, source, number))[own] for number, own in by_pass]
        )

    def _permutation(self, wanted: _SetPass) -> Array:
        latest, order = self._permutations.get(wanted.source, (None, np.zeros(0)))
        if latest != wanted:
            order = self._shuffled(wanted)
            self._permutations[wanted.source] = (wanted, order)
        return order

    def _shuffled(self, wanted: _SetPass) -> Array:
        size = self.sizes[wanted.source]
        if not self.is_blend or (self.start.was_alone and wanted.source == 0):
            return permutation(size, wanted.seed, wanted.number)
        order = np.arange(size, dtype=np.int32)
        shuffle(order, pass_generator(wanted.seed, wanted.source, wanted.number))
        return order
