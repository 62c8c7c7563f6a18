"""Packing where the row and the cap both bind: each pack takes its share of the sequences.

Best fit uses up the long sequences first, and leaves packs of short ones that hit the cap half
empty. Here a recipe starts as its share of the shortest sequences. Then one after another is
traded for the longest that fits. So the short and the long run out together.
"""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled
from mlpack.packing.problem import Problem, Recipes

_NONE = -1
# One recipe makes at most this share of the packs that are left, so that the share stays current.
_MAX_REPEAT_SHARE = 1 / 16


def fair_share(problem: Problem) -> Recipes:
    histogram = problem.histogram
    members, offsets, counts = _make_recipes(
        histogram.lengths, histogram.counts.copy(), problem.max_length, problem.cap
    )
    return Recipes(histogram.lengths[members], offsets, counts)


@compiled
def _make_recipes(
    lengths: Array, left: Array, max_length: int, cap: int
) -> tuple[Array, Array, Array]:
    """Recipes hold indices into `lengths`. `left` counts down to zero."""
    sequences = left.sum()
    tokens = (left * lengths).sum()
    shorter = np.arange(len(lengths))  # from a length that has run out, toward one that has not
    uses = np.zeros(len(lengths), np.int64)
    recipe = np.empty(min(cap, sequences), np.int64)
    members = []
    offsets = [0]
    counts = []
    shortest = 0
    while sequences:
        while not left[shortest]:
            shortest += 1
        packs = max(tokens / max_length, sequences / cap, 1.0)
        share = min(int(np.ceil(sequences / packs)), len(recipe))
        size = _fill(recipe, share, lengths, left, uses, shorter, shortest, max_length)

        repeat = max(1, int(packs * _MAX_REPEAT_SHARE))
        for index in recipe[:size]:
            repeat = min(repeat, left[index] // uses[index])
        for index in recipe[:size]:
            members.append(index)
            uses[index] = 0
            left[index] -= repeat
            tokens -= repeat * lengths[index]
            if not left[index]:
                shorter[index] = index - 1
        sequences -= repeat * size
        offsets.append(len(members))
        counts.append(repeat)
    return np.array(members), np.array(offsets), np.array(counts)


@compiled
def _fill(
    recipe: Array,
    share: int,
    lengths: Array,
    left: Array,
    uses: Array,
    shorter: Array,
    shortest: int,
    max_length: int,
) -> int:
    """Write one recipe, count its lengths in `uses`, and return its size."""
    recipe[0] = _longest(max_length, lengths, left, uses, shorter)
    uses[recipe[0]] += 1
    room = max_length - lengths[recipe[0]]
    size = 1
    index = shortest
    while size < share and index < len(lengths) and lengths[index] <= room:
        if uses[index] == left[index]:
            index += 1
            continue
        recipe[size] = index
        uses[index] += 1
        room -= lengths[index]
        size += 1

    for slot in range(size - 1, 0, -1):
        if not room:
            break
        uses[recipe[slot]] -= 1
        room += lengths[recipe[slot]]
        recipe[slot] = _longest(room, lengths, left, uses, shorter)
        uses[recipe[slot]] += 1
        room -= lengths[recipe[slot]]

    # Where even the longest left room, more than the share will fit.
    while size < len(recipe):
        index = _longest(room, lengths, left, uses, shorter)
        if index == _NONE:
            break
        recipe[size] = index
        uses[index] += 1
        room -= lengths[index]
        size += 1
    return size


@compiled
def _longest(room: int, lengths: Array, left: Array, uses: Array, shorter: Array) -> int:
    """The longest length that fits, of which the recipe has not used all that are left."""
    index = int(np.searchsorted(lengths, room, side="right")) - 1
    while index != _NONE and uses[index] == left[index]:
        if left[index]:
            index -= 1
            continue
        below = shorter[index]
        if below != _NONE:
            shorter[index] = shorter[below]  # the next search takes half as many steps
        index = below
    return index
