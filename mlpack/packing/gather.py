"""From each sequence's pack number to each pack's sequences, by a counting sort."""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled
from mlpack.packing.problem import Packs


def group_by_pack(ids: Array, pack_of: Array, places: Array) -> Packs:
    """Gather `ids` by pack, with pack `p` stored at `places[p]`. Overwrites `pack_of`."""
    offsets = _offsets_by_place(pack_of, places)
    return Packs(_deal(ids, pack_of, offsets), offsets)


@compiled
def _offsets_by_place(pack_of: Array, places: Array) -> Array:
    """Also replaces each pack number by its place."""
    offsets = np.zeros(len(places) + 1, np.int64)
    for index in range(len(pack_of)):
        place = places[pack_of[index]]
        pack_of[index] = place
        offsets[place + 1] += 1
    for place in range(len(places)):
        offsets[place + 1] += offsets[place]
    return offsets


@compiled
def _deal(ids: Array, place_of: Array, offsets: Array) -> Array:
    """Uses `offsets` as its cursors, to save memory, and then puts them back."""
    dealt = np.empty(len(ids), np.int32)
    for index in range(len(ids)):
        place = place_of[index]
        dealt[offsets[place]] = ids[index]
        offsets[place] += 1
    # Each offset has moved on to the next one's value.
    for place in range(len(offsets) - 1, 0, -1):
        offsets[place] = offsets[place - 1]
    offsets[0] = 0
    return dealt
