"""The rows of the trace that a run with a given order will leave."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mlpack.common.arrays import Array, ceil_div, distinct, offsets_from
from mlpack.order.pack_order import PackOrder
from mlpack.order.steps import step_and_rank, steps_in_epoch
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed.data import PackedData
from mlpack.sources.packed.pack_index import ChosenPacks

_PACKS_PER_BATCH = 1 << 18  # bounds the memory, however long the run
_EARLY_STOP = 0.25  # of the packs; past this, an index of all takes little more memory


@dataclass
class Dealt:
    """What a run takes from one set."""

    packs: int = 0
    sequences: int = 0
    tokens: int = 0


@dataclass
class Imbalance:
    """Costs, summed over a run's steps."""

    of_mean_rank: float = 0.0
    of_slowest_in_turn: float = 0.0
    of_slowest_balanced: float = 0.0

    @property
    def before(self) -> float:
        return self.of_slowest_in_turn / self.of_mean_rank if self.of_mean_rank else 1.0

    @property
    def after(self) -> float:
        return self.of_slowest_balanced / self.of_mean_rank if self.of_mean_rank else 1.0


class PlannedRun:
    """It ends at `epochs` or `steps`, whichever comes first; with neither, after one epoch."""

    def __init__(
        self,
        sets: list[ChosenPacks],
        order: PackOrder,
        *,
        seed: int,
        ranks: int,
        packs_per_step: int,
        epochs: int | None,
        steps: int | None,
        balance: bool = False,
    ) -> None:
        self.order = order
        self._sets = sets
        self._seed = seed
        self._ranks = ranks
        self._packs_per_step = packs_per_step
        self._max_epochs = epochs or (None if steps else 1)
        self._max_steps = steps
        # These grow as `batches` is read.
        self.epochs = 0
        self.steps = 0
        self.dealt = [Dealt() for _ in sets]
        self.imbalance = Imbalance() if balance else None

    @property
    def batch_size(self) -> float:
        """The sequences in a full step, on average."""
        packs = min(self._packs_per_step, self.order.packs_in(0))
        shares = zip(self.order.shares.tolist(), self._sets, strict=True)
        return sum(packs * share * each.sequences / each.packs for share, each in shares)

    @property
    def expected_rows(self) -> float:
        in_epoch = self.order.packs_in(0)
        epochs = self._max_epochs or math.inf
        if self._max_steps is not None:
            epochs = min(epochs, self._max_steps / steps_in_epoch(in_epoch, self._packs_per_step))
        return epochs * in_epoch * self.batch_size / min(self._packs_per_step, in_epoch)

    def batches(self) -> Iterator[Batch]:
        block = _PACKS_PER_BATCH
        if self.imbalance is not None:  # it takes whole steps
            block = ceil_div(block, self._packs_per_step) * self._packs_per_step
        while self.epochs != self._max_epochs and self.steps != self._max_steps:
            packs = self.order.packs_in(self.epochs)
            if self._max_steps is not None:
                packs = min(packs, (self._max_steps - self.steps) * self._packs_per_step)
            for start in range(0, packs, block):
                yield self._rows(start, min(start + block, packs))
            self.steps += steps_in_epoch(packs, self._packs_per_step)
            self.epochs += 1

    def _rows(self, start: int, stop: int) -> Batch:
        """A row for each sequence of the packs at these places of the current epoch."""
        packs = self.order.packs(self._seed, self.epochs, start, stop).astype(np.int64)
        if self.imbalance is not None:
            packs = self._balanced(packs, self.imbalance)
        by_source = [
            self._columns_of(source, own_packs, places=start + own)
            for source, own, own_packs in self._by_source(packs)
        ]
        columns = {name: np.concatenate([own[name] for own in by_source]) for name in by_source[0]}
        if len(by_source) > 1:
            order = np.argsort(columns["place"], kind="stable")
            columns = {name: values[order] for name, values in columns.items()}

        step, rank = step_and_rank(columns.pop("place"), self._ranks, self._packs_per_step)
        when = {"step": self.steps + step, "epoch": np.full(len(step), self.epochs), "rank": rank}
        return ragged.batch_of(when | columns)

    def _by_source(self, packs: Array) -> Iterator[tuple[int, Array, Array]]:
        """Each set, where its packs stand among these, and their numbers within it."""
        sources = self.order.sources_of(packs)
        for source in np.unique(sources).tolist():
            own = np.flatnonzero(sources == source)
            yield source, own, packs[own] - self.order.first_packs[source]

    def _balanced(self, packs: Array, imbalance: Imbalance) -> Array:
        from mlpack.order import balance  # numba takes time to load

        costs = np.empty(len(packs), np.int64)
        for source, own, own_packs in self._by_source(packs):
            index = self._sets[source].index
            sizes, members = self._sets[source].members_of(own_packs)
            costs[own] = balance.pack_costs(index.lengths[members], offsets_from(sizes))
        step_shape = (self._ranks, self._packs_per_step)
        deal = balance.balanced_deal(costs, *step_shape)
        imbalance.of_mean_rank += float(costs.sum(dtype=np.float64)) / self._ranks
        imbalance.of_slowest_in_turn += balance.slowest_ranks_cost(costs, *step_shape)
        imbalance.of_slowest_balanced += balance.slowest_ranks_cost(costs[deal], *step_shape)
        return packs[deal]

    def _columns_of(self, source: int, packs: Array, *, places: Array) -> dict[str, Array]:
        index = self._sets[source].index
        sizes, members = self._sets[source].members_of(packs)
        columns = {
            "place": np.repeat(places, sizes),
            "pack": np.repeat(packs, sizes),
            "sample": index.ids[members].astype(np.int64),
            "length": index.lengths[members].astype(np.int64),
        }
        if index.piece_offsets is not None:
            columns["offset"] = index.piece_offsets[members].astype(np.int64)
        elif any(other.index.piece_offsets is not None for other in self._sets):
            columns["offset"] = np.zeros(len(members), np.int64)
        if self.order.is_blend:
            columns["source"] = np.full(len(members), source)

        dealt = self.dealt[source]
        dealt.packs += len(packs)
        dealt.sequences += len(members)
        dealt.tokens += int(columns["length"].sum())
        return columns


def read_packs_of_run(
    sets: list[PackedData], weights: list[float] | None, *, seed: int, max_packs: int | None
) -> tuple[list[ChosenPacks], PackOrder]:
    """A run that stops early, after `max_packs`, needs only the packs that it takes."""
    stated = [] if max_packs is None else [data.stated_packs or 0 for data in sets]
    if max_packs is not None and all(stated) and max_packs <= _EARLY_STOP * sum(stated):
        order = PackOrder(stated, weights)
        if max_packs <= order.packs_in(0):
            taken = _taken_from_each(order, seed, max_packs)
            chosen = [data.index_of(packs) for data, packs in zip(sets, taken, strict=True)]
            if [each.packs for each in chosen] == stated:
                return chosen, order
    whole = [ChosenPacks.all_of(data.index) for data in sets]
    return whole, PackOrder([each.packs for each in whole], weights)


def _taken_from_each(order: PackOrder, seed: int, packs: int) -> list[Array]:
    """The distinct packs of each set among the first of a run."""
    pieces = [
        order.packs(seed, 0, start, min(start + _PACKS_PER_BATCH, packs))
        for start in range(0, packs, _PACKS_PER_BATCH)
    ]
    taken = distinct(np.concatenate(pieces)).astype(np.int64)
    by_set = np.split(taken, np.searchsorted(taken, order.first_packs[1:-1]))
    return [own - first for own, first in zip(by_set, order.first_packs[:-1], strict=True)]
