"""First fit over a bounded window of open packs: online packing, and repair of over-budget packs."""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array, offsets_from, ranges
from mlpack.compiled import compiled
from mlpack.packing.algorithms.first_fit import group_by_pack
from mlpack.packing.problem import Packs

_REPAIR_WINDOW = 1024


def pack_as_they_come(
    arrivals: Array,
    lengths: Array,
    max_length: int,
    max_per_pack: int,
    window: int,
    masked: Array | None = None,
    budget: int = 0,
) -> Packs:
    """Pack the ids in `arrivals`, keeping the newest `window` packs open. Packs come out as they were opened.

    With `masked`, a count per sequence, no pack takes more than `budget` of it.
    """
    costs = (
        np.zeros(len(arrivals), np.int32) if masked is None else masked[arrivals].astype(np.int32)
    )
    pack_of = lengths[arrivals].astype(np.int32)
    packs = _replace_by_pack(pack_of, costs, max_length, max_per_pack or max_length, budget, window)
    return group_by_pack(
        arrivals.astype(np.int32, copy=False), pack_of, np.arange(packs, dtype=np.int32)
    )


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
    over = np.add.reduceat(masked[packs.ids], packs.offsets[:-1], dtype=np.int32) > budget
    if not over.any():
        return packs
    sizes = np.diff(packs.offsets)
    loose = np.repeat(over, sizes)
    arrivals = generator.permutation(packs.ids[loose])
    again = pack_as_they_come(
        arrivals, lengths, max_length, max_per_pack, _REPAIR_WINDOW, masked, budget
    )
    ids = np.concatenate([packs.ids[~loose], again.ids])
    sizes = np.concatenate([sizes[~over], np.diff(again.offsets)])
    order = generator.permutation(len(sizes))
    return Packs(ids[ranges(offsets_from(sizes)[order], sizes[order])], offsets_from(sizes[order]))


@compiled
def _replace_by_pack(
    lengths: Array, costs: Array, max_length: int, cap: int, budget: int, window: int
) -> int:
    room, slots, credit = (
        np.zeros(window, np.int64),
        np.zeros(window, np.int64),
        np.zeros(window, np.int64),
    )
    packs = 0
    for index in range(len(lengths)):
        pack = max(0, packs - window)
        seat = pack % window
        while pack < packs and (
            room[seat] < lengths[index] or not slots[seat] or credit[seat] < costs[index]
        ):
            pack += 1
            seat = seat + 1 if seat + 1 < window else 0
        if pack == packs:
            room[seat], slots[seat], credit[seat] = max_length, cap, budget
            packs += 1
        room[seat] -= lengths[index]
        slots[seat] -= 1
        credit[seat] -= costs[index]
        lengths[index] = pack
    return packs
