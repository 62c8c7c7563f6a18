"""Pricing for column generation: the most valuable pack that holds each length."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array
from mlpack.compiled import compiled

_NONE = -1


class BestPacks(NamedTuple):
    top_value: int  # of any pack, exactly
    members: Array  # indices into the lengths
    offsets: Array


def best_packs(
    lengths: Array, values: Array, *, max_length: int, cap: int, worth: int
) -> BestPacks:
    """The top value of any pack, and for each length its best pack, if that beats `worth`.

    `lengths` ascend and `values` are integers. A `cap` of 0 sets no limit on a pack's sequences.
    """
    best, last = _fill_tables(lengths, values, max_length, cap)
    top_value, members, offsets = _read_packs(lengths, values, best, last, worth)
    return BestPacks(top_value, members, offsets)


@compiled
def _fill_tables(lengths: Array, values: Array, max_length: int, cap: int) -> tuple[Array, Array]:
    """`best[d, r]` is the top value of at most `d` sequences in room `r`. `last` names one of them.

    With no cap there is one row, which feeds itself.
    """
    best = np.zeros((max(cap, 1), max_length + 1), np.int64)
    last = np.full(best.shape, _NONE, np.int32)
    first_depth = 1 if cap else 0
    for depth in range(first_depth, len(best)):
        with_one_fewer = best[max(depth - 1, 0)]
        best_here = best[depth]
        last_here = last[depth]
        value = 0
        for item in range(len(lengths)):
            if values[item] <= value:  # a shorter length is worth as much
                continue
            value = values[item]
            length = lengths[item]
            for room in range(length, max_length + 1):
                with_item = with_one_fewer[room - length] + value
                if with_item >= best_here[room]:
                    best_here[room] = with_item
                    last_here[room] = item
    return best, last


@compiled
def _read_packs(
    lengths: Array, values: Array, best: Array, last: Array, worth: int
) -> tuple[int, Array, Array]:
    max_length = best.shape[1] - 1
    top_value = 0
    members = [0]  # the first only tells numba the type
    offsets = [0]
    for item in range(len(lengths)):
        depth = len(best) - 1
        room = max_length - lengths[item]
        value = values[item] + best[depth, room]
        top_value = max(top_value, value)
        beats_shorter = item == 0 or values[item] > values[item - 1]
        if value > worth and beats_shorter:
            members.append(item)
            while last[depth, room] != _NONE:
                members.append(last[depth, room])
                room -= lengths[members[-1]]
                depth = max(depth - 1, 0)
            offsets.append(len(members) - 1)
    return top_value, np.array(members)[1:], np.array(offsets)
