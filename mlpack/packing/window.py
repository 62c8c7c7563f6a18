"""First fit over a window of open packs: online packing, and repair of over-budget packs."""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array, offsets_from, ranges
from mlpack.common.compiled import compiled
from mlpack.packing.gather import group_by_pack
from mlpack.packing.problem import Packs

_REPAIR_WINDOW = 1024  # a wider one packs tighter, but each sequence may search all of it


def pack_as_they_come(
    arrivals: Array,
    lengths: Array,
    max_length: int,
    max_per_pack: int,
    window: int,
    *,
    masked: Array | None = None,
    budget: int = 0,
) -> Packs:
    """Pack the ids in `arrivals`, keeping the newest `window` packs open.

    Packs come out in the order in which they were opened. With `masked`, a count per sequence, no
    pack takes more than `budget` of it.
    """
    if masked is None:
        costs = np.zeros(len(arrivals), np.int32)
    else:
        costs = masked[arrivals].astype(np.int32)
    pack_of = lengths[arrivals].astype(np.int32)
    packs = _replace_by_pack(
        lengths=pack_of,
        costs=costs,
        max_length=max_length,
        cap=max_per_pack or max_length,
        budget=budget,
        window=window,
    )
    places = np.arange(packs, dtype=np.int32)
    return group_by_pack(arrivals.astype(np.int32, copy=False), pack_of, places)


def repack_over_budget(
    packs: Packs,
    *,
    lengths: Array,
    masked: Array,
    max_length: int,
    max_per_pack: int,
    budget: int,
    generator: np.random.Generator,
) -> Packs:
    """Break up the packs that have more than `budget` masked positions, and pack them again."""
    is_over = np.add.reduceat(masked[packs.ids], packs.offsets[:-1], dtype=np.int32) > budget
    if not is_over.any():
        return packs
    sizes = np.diff(packs.offsets)
    is_loose = np.repeat(is_over, sizes)
    repacked = pack_as_they_come(
        arrivals=generator.permutation(packs.ids[is_loose]),
        lengths=lengths,
        max_length=max_length,
        max_per_pack=max_per_pack,
        window=_REPAIR_WINDOW,
        masked=masked,
        budget=budget,
    )
    ids = np.concatenate([packs.ids[~is_loose], repacked.ids])
    sizes = np.concatenate([sizes[~is_over], np.diff(repacked.offsets)])
    return _shuffled(ids, sizes, generator)


def _shuffled(ids: Array, sizes: Array, generator: np.random.Generator) -> Packs:
    order = generator.permutation(len(sizes))
    starts = offsets_from(sizes)[order]
    return Packs(ids[ranges(starts, sizes[order])], offsets_from(sizes[order]))


@compiled
def _replace_by_pack(
    lengths: Array, costs: Array, max_length: int, cap: int, budget: int, window: int
) -> int:
    """Overwrite each length with its pack, to save memory. Returns the number of packs."""
    # What each open pack has left. Pack `p` sits in seat `p % window`.
    room = np.zeros(window, np.int64)
    slots = np.zeros(window, np.int64)
    credit = np.zeros(window, np.int64)
    packs = 0
    for index in range(len(lengths)):
        length = lengths[index]
        cost = costs[index]
        pack = max(0, packs - window)
        seat = pack % window
        while pack < packs and (room[seat] < length or slots[seat] == 0 or credit[seat] < cost):
            pack += 1
            seat = seat + 1 if seat + 1 < window else 0
        if pack == packs:
            room[seat] = max_length
            slots[seat] = cap
            credit[seat] = budget
            packs += 1
        room[seat] -= length
        slots[seat] -= 1
        credit[seat] -= cost
        lengths[index] = pack
    return packs
