"""Deal each step's packs to the ranks by their cost. Importing this module imports numba.

A deal lists packs in turn: rank `r` takes those at `r`, `r + ranks` and so on. Costs are whole
numbers, so every rank, and `mlpack order`, finds the same deal on any platform.
"""

from __future__ import annotations

import heapq

import numpy as np

from mlpack.common.arrays import Array, row_sums
from mlpack.common.compiled import compiled

# At this length, attention costs as much as the rest. It is 12 times a width of 4,096.
BREAK_EVEN_LENGTH = 49_152
# Bounds the search for swaps, so that a step's time grows only as its packs do.
_COMPARISONS_PER_PACK = 256


def pack_costs(lengths: Array, offsets: Array) -> Array:
    """A sequence of `n` tokens costs in proportion to n * (1 + n / BREAK_EVEN_LENGTH)."""
    lengths = lengths.astype(np.int64)
    return row_sums(lengths * (BREAK_EVEN_LENGTH + lengths), offsets)


def balanced_deal(costs: Array, ranks: int, packs_per_step: int) -> Array:
    """For each place, which of these packs goes there. They start a step; the last may be short.

    No pack leaves its step, and each rank gets as many as it would in turn.
    """
    deal = np.arange(len(costs))
    if ranks == 1 or packs_per_step == ranks:
        return deal
    costliest_first = np.lexsort((-costs, deal // packs_per_step))
    _balance_steps(costs, costliest_first, ranks, packs_per_step, deal)
    return deal


def slowest_ranks_cost(costs: Array, ranks: int, packs_per_step: int) -> float:
    """Summed over the steps, for packs that are dealt in turn."""
    steps, places = np.divmod(np.arange(len(costs)), packs_per_step)
    loads = np.bincount(steps * ranks + places % ranks, costs, minlength=(steps[-1] + 1) * ranks)
    return float(loads.reshape(-1, ranks).max(axis=1).sum())  # (step, rank)


@compiled
def _balance_steps(
    costs: Array, costliest_first: Array, ranks: int, packs_per_step: int, deal: Array
) -> None:
    for start in range(0, len(costs), packs_per_step):
        in_turn = deal[start : start + packs_per_step]
        found = _deal_greedily(costs, costliest_first[start : start + packs_per_step], ranks)
        loads = _loads(costs, found, ranks)
        for _ in range(_COMPARISONS_PER_PACK * ranks // len(found)):
            if not _relieve_slowest(costs, found, loads):
                break
        if loads.max() < _loads(costs, in_turn, ranks).max():
            _seat(found, ranks, start, in_turn)


@compiled
def _loads(costs: Array, deal: Array, ranks: int) -> Array:
    loads = np.zeros(ranks, np.int64)
    for place in range(len(deal)):
        loads[place % ranks] += costs[deal[place]]
    return loads


@compiled
def _deal_greedily(costs: Array, costliest_first: Array, ranks: int) -> Array:
    """Each pack goes to the lightest rank that has room."""
    deal = np.empty_like(costliest_first)
    # Each rank's load and next place. In a tie the last rank wins, since it may have less room.
    open_ranks = [(0, -rank) for rank in range(min(ranks, len(deal)) - 1, -1, -1)]
    for pack in costliest_first:
        load, negated_place = heapq.heappop(open_ranks)
        deal[-negated_place] = pack
        if ranks - negated_place < len(deal):
            heapq.heappush(open_ranks, (load + costs[pack], negated_place - ranks))
    return deal


@compiled
def _relieve_slowest(costs: Array, deal: Array, loads: Array) -> bool:
    """Make the best swap between the slowest rank and another. False if none helps."""
    ranks = len(loads)
    slowest = loads.argmax()
    best_load = loads[slowest]
    given = taken = -1
    for own in range(slowest, len(deal), ranks):
        for rank in range(ranks):
            for other in range(rank, len(deal), ranks):
                moved = costs[deal[own]] - costs[deal[other]]
                load = max(loads[slowest] - moved, loads[rank] + moved)
                if load < best_load:
                    best_load, given, taken = load, own, other
    if given < 0:
        return False
    moved = costs[deal[given]] - costs[deal[taken]]
    loads[slowest] -= moved
    loads[taken % ranks] += moved
    deal[given], deal[taken] = deal[taken], deal[given]
    return True


@compiled
def _seat(found: Array, ranks: int, start: int, deal: Array) -> None:
    """Write the hands of `found` to `deal`, in the order in which the shuffle meets their packs.

    Otherwise one rank, and its first batch, would get the longest sequences of every step.
    """
    hand_of = np.empty_like(found)
    for place in range(len(found)):
        hand_of[found[place] - start] = place % ranks
    larger_hands = len(found) % ranks  # in a short step, the first ranks have one pack more
    next_for_larger, next_for_smaller = 0, larger_hands
    next_place = np.full(ranks, -1)
    for pack, hand in enumerate(hand_of):
        if next_place[hand] < 0 and hand < larger_hands:
            next_place[hand] = next_for_larger
            next_for_larger += 1
        elif next_place[hand] < 0:
            next_place[hand] = next_for_smaller
            next_for_smaller += 1
        deal[next_place[hand]] = start + pack
        next_place[hand] += ranks
