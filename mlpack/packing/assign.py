"""From recipes to packs of real sequences, at random."""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.compiled import compiled, interpreted_if_small
from mlpack.packing.problem import Histogram, Packs, Recipes


def assign(
    lengths: Array, histogram: Histogram, recipes: Recipes, generator: np.random.Generator
) -> Packs:
    """Both the sequence that fills a slot and the order of the packs are uniformly random."""
    group_offsets = offsets_from(histogram.counts)
    first_of_length = np.zeros(int(histogram.lengths[-1]) + 1, np.int32)
    first_of_length[histogram.lengths] = group_offsets[:-1]
    ids_by_length = interpreted_if_small(_ids_by_length, steps=len(lengths))
    by_length = ids_by_length(lengths, first_of_length.copy(), histogram.sequences)
    shuffle_groups = interpreted_if_small(_shuffle_groups, steps=len(by_length))
    shuffle_groups(by_length, group_offsets, generator)

    recipe_of_pack = np.repeat(np.arange(len(recipes.counts), dtype=np.int32), recipes.counts)
    generator.shuffle(recipe_of_pack)
    fill = interpreted_if_small(_fill, steps=len(by_length))
    ids, offsets = fill(
        recipe_of_pack=recipe_of_pack,
        slot_lengths=recipes.lengths,
        slot_offsets=recipes.offsets,
        by_length=by_length,
        next_of_length=first_of_length,
    )
    return Packs(ids, offsets)


@compiled
def _ids_by_length(lengths: Array, next_of_length: Array, sequences: int) -> Array:
    """A counting sort that leaves out length 0."""
    ids = np.empty(sequences, np.int32)
    for sequence in range(len(lengths)):
        length = lengths[sequence]
        if length > 0:
            ids[next_of_length[length]] = sequence
            next_of_length[length] += 1
    return ids


@compiled
def _shuffle_groups(ids: Array, offsets: Array, generator: np.random.Generator) -> None:
    """Fisher and Yates's shuffle of each group, in place."""
    for group in range(len(offsets) - 1):
        members = ids[offsets[group] : offsets[group + 1]]
        for last in range(len(members) - 1, 0, -1):
            other = int(generator.random() * (last + 1))
            members[last], members[other] = members[other], members[last]


@compiled
def _fill(
    recipe_of_pack: Array,
    slot_lengths: Array,
    slot_offsets: Array,
    by_length: Array,
    next_of_length: Array,
) -> tuple[Array, Array]:
    """Give each slot of each pack the next unused sequence of its length."""
    ids = np.empty(len(by_length), np.int32)
    offsets = np.zeros(len(recipe_of_pack) + 1, np.int64)
    filled = 0
    for pack in range(len(recipe_of_pack)):
        recipe = recipe_of_pack[pack]
        for slot in range(slot_offsets[recipe], slot_offsets[recipe + 1]):
            length = slot_lengths[slot]
            ids[filled] = by_length[next_of_length[length]]
            next_of_length[length] += 1
            filled += 1
        offsets[pack + 1] = filled
    return ids, offsets
