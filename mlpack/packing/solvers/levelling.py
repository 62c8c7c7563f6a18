"""Packing under a cap by levelling: fix the number of packs, deal, and trade until they all fit.

The longest sequence goes first, to the lightest pack that has a slot. Then each pack that is over
the row trades sequences with packs that have room. This suits lengths that are too alike, or too
few to a pack, for the last packs of a greedy method to be full.
"""

from __future__ import annotations

import heapq
import math

import numpy as np

from mlpack.common.arrays import Array, ceil_div, offsets_from
from mlpack.common.compiled import compiled, compiled_leaf
from mlpack.packing.bounds import quick_bound
from mlpack.packing.problem import Histogram, Problem, Recipes, Solution
from mlpack.packing.solvers.decreasing import best_fit

_SPARE_PACKS = 0.0004  # as a share of the bound; without some room, no trade is possible
_MAX_SEQUENCES = 1 << 19  # of larger data, a like part is levelled and its packs are repeated
_MAX_ROUNDS = 2000
_WORK_PER_SEQUENCE = 2000  # pairs of sequences that are compared
_SLOTS_PER_MEAN_SIZE = 2  # a looser cap is treated as this one


def may_gain(solution: Solution) -> bool:
    """Whether it is clearly further from its bound than levelling ends."""
    return solution.recipes.packs > math.ceil(solution.lower_bound * (1 + 2 * _SPARE_PACKS))


def level(problem: Problem) -> Recipes:
    lengths = problem.histogram.lengths
    left = problem.histogram.counts
    recipes = Recipes.none()
    misfits = np.zeros_like(left)
    while left.any():
        repeat = ceil_div(int(left.sum()), _MAX_SEQUENCES)
        part = left // repeat
        while not part.any():
            repeat //= 2
            part = left // repeat
        histogram = Histogram(lengths[part > 0], part[part > 0])
        slots, evicted = _level_once(Problem(histogram, problem.max_length, problem.cap))
        sizes = np.count_nonzero(slots, axis=1)
        sizes = sizes[sizes > 0]
        recipes += Recipes(slots[slots > 0], offsets_from(sizes), np.full(len(sizes), repeat))
        misfits += repeat * np.bincount(np.searchsorted(lengths, evicted), minlength=len(lengths))
        left = left - repeat * part
    return best_fit(problem, misfits, recipes)


def _level_once(problem: Problem) -> tuple[Array, Array]:
    """The lengths in each pack's slots, with 0 for a free one, and those that found no place."""
    histogram = problem.histogram
    packs = math.ceil(quick_bound(problem) * (1 + _SPARE_PACKS))
    width = min(problem.cap, _SLOTS_PER_MEAN_SIZE * ceil_div(histogram.sequences, packs))
    slots = np.zeros((packs, width), np.int64)
    _deal(np.repeat(histogram.lengths, histogram.counts)[::-1].copy(), slots)

    rooms = problem.max_length - slots.sum(axis=1)
    generator = np.random.default_rng(0)  # the count of packs depends on no seed
    work_left = _WORK_PER_SEQUENCE * histogram.sequences
    for _ in range(_MAX_ROUNDS):
        over = np.flatnonzero(rooms < 0)
        under = np.flatnonzero(rooms > 0)
        work_left -= len(over) * width**2
        if not len(over) or not len(under) or work_left < 0:
            break
        _trade(slots, rooms, over, generator.choice(under, len(over)))

    evicted = [np.zeros(0, np.int64)]
    while len(over := np.flatnonzero(rooms < 0)):
        shortest = np.where(slots[over] > 0, slots[over], problem.max_length).argmin(axis=1)
        evicted.append(slots[over, shortest])
        rooms[over] += evicted[-1]
        slots[over, shortest] = 0
    return slots, np.concatenate(evicted)


@compiled
def _deal(descending: Array, slots: Array) -> None:
    lightest = [(0, pack, 0) for pack in range(len(slots))]  # tokens, pack, and slots in use
    for length in descending:
        tokens, pack, used = heapq.heappop(lightest)
        slots[pack, used] = length
        if used + 1 < slots.shape[1]:
            heapq.heappush(lightest, (tokens + length, pack, used + 1))


@compiled_leaf
def _trade(slots: Array, rooms: Array, over: Array, partners: Array) -> None:
    """Swap the two slots that leave each pack most level with its partner."""
    for turn in range(len(over)):
        pack = over[turn]
        partner = partners[turn]
        gap = rooms[partner] - rooms[pack]
        moved = 0
        given = 0
        taken = 0
        for ours in range(slots.shape[1]):
            for theirs in range(slots.shape[1]):
                difference = slots[pack, ours] - slots[partner, theirs]
                if abs(gap - 2 * difference) < abs(gap - 2 * moved):
                    moved = difference
                    given = ours
                    taken = theirs
        if moved:
            slots[pack, given] -= moved
            slots[partner, taken] += moved
            rooms[pack] += moved
            rooms[partner] -= moved
