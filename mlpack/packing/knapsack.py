"""Pricing for column generation: the most valuable pack that holds each length."""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array
from mlpack.compiled import compiled


@compiled
def best_packs(
    lengths: Array, values: Array, max_length: int, cap: int, worth: int
) -> tuple[int, Array, Array]:
    """The exact top value of any pack, and the packs worth more than `worth`, as indices and offsets.

    `lengths` ascend and `values` are integers. A `cap` of 0 sets no limit on the sequences in a pack.
    """
    # best[d, r] is the top value of at most d sequences in room r. With no cap, one row feeds itself.
    best = np.zeros((max(cap, 1), max_length + 1), np.int64)
    last = np.full(best.shape, -1, np.int32)
    for depth in range(1 if cap else 0, len(best)):
        source, target, chosen = best[max(depth - 1, 0)], best[depth], last[depth]
        dominant = 0
        for item in range(len(lengths)):
            if values[item] <= dominant:
                continue
            dominant = values[item]
            for room in range(lengths[item], max_length + 1):
                if source[room - lengths[item]] + dominant >= target[room]:
                    target[room], chosen[room] = source[room - lengths[item]] + dominant, item
    top, members, offsets = 0, [0], [0]  # the first member only tells numba the type
    for item in range(len(lengths)):
        depth, room = len(best) - 1, max_length - lengths[item]
        value = values[item] + best[depth, room]
        top = max(top, value)
        if value > worth and (item == 0 or values[item] > values[item - 1]):
            members.append(item)
            while last[depth, room] >= 0:
                members.append(last[depth, room])
                room -= lengths[members[-1]]
                depth = max(depth - 1, 0)
            offsets.append(len(members) - 1)
    return top, np.array(members)[1:], np.array(offsets)
