"""Turn a solver's recipes, which may ask for sequences that do not exist, into real ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled, helper, interpreted_if_small
from mlpack.packing.problem import Recipes

SOLVER_TOLERANCE = 1e-6  # a solver's 2.9999999 packs are 3
_NONE = -1


class Filled(NamedTuple):
    recipes: Recipes
    remaining: Array  # the count of each length that is left over


def round_down(amounts: Array) -> Array:
    """The whole packs in a solver's fractional ones."""
    return np.floor(amounts + SOLVER_TOLERANCE).clip(0).astype(np.int64)


def fill_slots(wanted: Recipes, lengths: Array, counts: Array, *, exact: bool) -> Filled:
    """Give each slot the longest sequence that fits it or, if `exact`, only one of its own length.

    A slot that gets none is padding, and a pack of only padding is left out.
    """
    # Lengths are named by their index in `lengths` from here on.
    first_choice = np.searchsorted(lengths, wanted.lengths, side="right") - 1
    if exact:
        first_choice[lengths[first_choice] != wanted.lengths] = _NONE
        next_choice = np.full(len(lengths), _NONE)
    else:
        next_choice = np.arange(len(lengths)) - 1
    remaining = counts.copy()
    # A recipe is filled again only when a length has run out.
    refills = int(np.count_nonzero(counts)) * int(wanted.sizes.max(initial=0))
    fill = interpreted_if_small(_fill, steps=len(wanted.lengths) + refills)
    chosen, offsets, packs = fill(
        first_choice=first_choice,
        next_choice=next_choice,
        offsets=wanted.offsets,
        counts=wanted.counts,
        remaining=remaining,
    )
    return Filled(Recipes(lengths[chosen], offsets, packs), remaining)


@helper
def _longest_left(choice: int, next_choice: Array, remaining: Array, taken: Array) -> int:
    """The first length from `choice` on that this pack has not used up."""
    while choice != _NONE and remaining[choice] == taken[choice]:
        following = next_choice[choice]
        if following != _NONE and remaining[following] == 0:
            next_choice[choice] = next_choice[following]  # shortens later walks
        choice = following
    return choice


@compiled
def _fill(
    first_choice: Array, next_choice: Array, offsets: Array, counts: Array, remaining: Array
) -> tuple[Array, Array, Array]:
    # The first items of `chosen` and `packs` only tell numba their type.
    chosen = [0]
    packs = [0]
    ends = [0]
    taken = np.zeros(len(remaining), np.int64)  # by the one pack that is being filled
    for recipe in range(len(counts)):
        wanted = counts[recipe]
        while wanted > 0:
            first = len(chosen)
            for slot in range(offsets[recipe], offsets[recipe + 1]):
                choice = _longest_left(first_choice[slot], next_choice, remaining, taken)
                if choice != _NONE:
                    taken[choice] += 1
                    chosen.append(choice)
            if len(chosen) == first:
                break

            # Repeat that pack until one of its lengths runs out.
            copies = wanted
            for slot in range(first, len(chosen)):
                copies = min(copies, remaining[chosen[slot]] // taken[chosen[slot]])
            for slot in range(first, len(chosen)):
                remaining[chosen[slot]] -= copies
                taken[chosen[slot]] = 0
            ends.append(len(chosen) - 1)
            packs.append(copies)
            wanted -= copies
    return np.array(chosen)[1:], np.array(ends), np.array(packs)[1:]
