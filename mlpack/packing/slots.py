"""Turn a solver's recipes, which may ask for sequences that do not exist, into real ones."""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array
from mlpack.compiled import compiled
from mlpack.packing.problem import Recipes


def fill_slots(
    wanted: Recipes, lengths: Array, counts: Array, *, exact: bool
) -> tuple[Recipes, Array]:
    """Give each slot the longest sequence that fits it or, if `exact`, only one of its own length.

    A slot that gets none is padding, and a pack of only padding is left out. Returns the recipes and the
    count of each length that is left over.
    """
    remaining = counts.copy()
    fitting = np.searchsorted(lengths, wanted.lengths, side="right") - 1
    if exact:
        fitting[lengths[fitting] != wanted.lengths] = -1
    chosen, offsets, packs = _fill(fitting, wanted.offsets, wanted.counts, remaining, exact)
    return Recipes(lengths[chosen], offsets, packs), remaining


@compiled
def _longest_left(index: int, remaining: Array, taken: Array, shorter: Array) -> int:
    while index >= 0 and remaining[index] == taken[index]:
        below = shorter[index]
        if below >= 0 and remaining[below] == 0:
            shorter[index] = shorter[below]  # shortens the walk past used-up lengths
        index = below
    return index


@compiled
def _fill(
    fitting: Array, offsets: Array, counts: Array, remaining: Array, exact: bool
) -> tuple[Array, Array, Array]:
    chosen, ends, packs = [0], [0], [0]  # the first items only tell numba the type
    taken = np.zeros(len(remaining), np.int64)
    shorter = np.full(len(remaining), -1) if exact else np.arange(len(remaining)) - 1
    for recipe in range(len(counts)):
        wanted = counts[recipe]
        while wanted > 0:
            first = len(chosen)
            for slot in range(offsets[recipe], offsets[recipe + 1]):
                index = _longest_left(fitting[slot], remaining, taken, shorter)
                if index >= 0:
                    taken[index] += 1
                    chosen.append(index)
            if len(chosen) == first:
                break
            times = wanted
            for slot in range(first, len(chosen)):
                times = min(times, remaining[chosen[slot]] // taken[chosen[slot]])
            for slot in range(first, len(chosen)):
                remaining[chosen[slot]] -= times
                taken[chosen[slot]] = 0
            ends.append(len(chosen) - 1)
            packs.append(times)
            wanted -= times
    return np.array(chosen)[1:], np.array(ends), np.array(packs)[1:]
