"""From recipes to packs of real sequences, at random."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.compiled import compiled, compiled_leaf, interpreted_if_small
from mlpack.common.seeds import shuffle
from mlpack.packing.problem import Histogram, Packs, Recipes


class Decks(NamedTuple):
    """The sequences of each length, shuffled."""

    ids: Array  # by length
    first_of_length: Array


def shuffle_by_length(
    lengths: Array, histogram: Histogram, generator: np.random.Generator
) -> Decks:
    group_offsets = offsets_from(histogram.counts)
    first_of_length = np.zeros(int(histogram.lengths[-1]) + 1, np.int32)
    first_of_length[histogram.lengths] = group_offsets[:-1]
    ids = np.empty(histogram.sequences, np.int32)
    interpreted_if_small(_ids_by_length, steps=len(lengths))(lengths, first_of_length.copy(), ids)
    interpreted_if_small(_shuffle_groups, steps=len(ids))(ids, group_offsets, generator)
    return Decks(ids, first_of_length)


def assign(decks: Decks, recipes: Recipes, generator: np.random.Generator) -> Packs:
    """Both the sequence that fills a slot and the order of the packs are uniformly random."""
    recipe_of_pack = np.repeat(np.arange(len(recipes.counts), dtype=np.int32), recipes.counts)
    shuffle(recipe_of_pack, generator)
    packs = Packs(np.empty(len(decks.ids), np.int32), np.zeros(len(recipe_of_pack) + 1, np.int64))
    fill = interpreted_if_small(_fill, steps=len(decks.ids))
    fill(
        recipe_of_pack=recipe_of_pack,
        slot_lengths=recipes.lengths,
        slot_offsets=recipes.offsets,
        by_length=decks.ids,
        next_of_length=decks.first_of_length.copy(),
        ids=packs.ids,
        offsets=packs.offsets,
    )
    return packs


@compiled_leaf
def _ids_by_length(lengths: Array, next_of_length: Array, ids: Array) -> None:
    """A counting sort that leaves out length 0."""
    for sequence in range(len(lengths)):
        length = lengths[sequence]
        if length > 0:
            ids[next_of_length[length]] = sequence
            next_of_length[length] += 1


@compiled
def _shuffle_groups(ids: Array, offsets: Array, generator: np.random.Generator) -> None:
    """Fisher and Yates's shuffle of each group, in place."""
    for group in range(len(offsets) - 1):
        members = ids[offsets[group] : offsets[group + 1]]
        for last in range(len(members) - 1, 0, -1):
            other = int(generator.random() * (last + 1))
            members[last], members[other] = members[other], members[last]


@compiled_leaf
def _fill(
    recipe_of_pack: Array,
    slot_lengths: Array,
    slot_offsets: Array,
    by_length: Array,
    next_of_length: Array,
    ids: Array,
    offsets: Array,
) -> None:
    """Give each slot of each pack the next unused sequence of its length."""
    slot_ends = slot_offsets[1:]
    filled = 0
    for pack in range(len(recipe_of_pack)):
        # Unsigned indices spare numba's check for negative ones.
        recipe = np.uint64(recipe_of_pack[pack])
        for length in slot_lengths[slot_offsets[recipe] : slot_ends[recipe]]:
            ids[np.uint64(filled)] = by_length[np.uint64(next_of_length[np.uint64(length)])]
            next_of_length[np.uint64(length)] += 1
            filled += 1
        offsets[pack + 1] = filled
