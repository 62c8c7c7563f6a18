"""From recipes to packs of real sequences, at random."""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.compiled import compiled
from mlpack.packing.problem import Histogram, Packs, Recipes


def assign(
    lengths: Array, histogram: Histogram, recipes: Recipes, generator: np.random.Generator
) -> Packs:
    """Both the sequence that fills a slot and the order of the packs are uniformly random."""
    bounds = offsets_from(histogram.counts)
    first_of_length = np.zeros(int(histogram.lengths[-1]) + 1, np.int32)
    first_of_length[histogram.lengths] = bounds[:-1]
    by_length = _shuffled_by_length(lengths, first_of_length.copy(), bounds, generator)
    recipe_of_pack = np.repeat(np.arange(len(recipes.counts), dtype=np.int32), recipes.counts)
    generator.shuffle(recipe_of_pack)
    return Packs(
        *_fill(recipe_of_pack, recipes.lengths, recipes.offsets, by_length, first_of_length)
    )


@compiled
def _shuffled_by_length(
    lengths: Array, cursor: Array, bounds: Array, generator: np.random.Generator
) -> Array:
    ids = np.empty(bounds[-1], np.int32)
    for sequence in range(len(lengths)):
        if lengths[sequence]:
            ids[cursor[lengths[sequence]]] = sequence
            cursor[lengths[sequence]] += 1
    for group in range(len(bounds) - 1):
        members = ids[bounds[group] : bounds[group + 1]]
        for last in range(len(members) - 1, 0, -1):
            other = int(generator.random() * (last + 1))
            members[last], members[other] = members[other], members[last]
    return ids


@compiled
def _fill(
    recipe_of_pack: Array, slots: Array, slot_offsets: Array, by_length: Array, cursor: Array
) -> tuple[Array, Array]:
    ids, offsets = np.empty(len(by_length), np.int32), np.zeros(len(recipe_of_pack) + 1, np.int64)
    filled = 0
    for pack in range(len(recipe_of_pack)):
        recipe = recipe_of_pack[pack]
        for slot in range(slot_offsets[recipe], slot_offsets[recipe + 1]):
            ids[filled] = by_length[cursor[slots[slot]]]
            cursor[slots[slot]] += 1
            filled += 1
        offsets[pack + 1] = filled
    return ids, offsets
