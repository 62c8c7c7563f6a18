"""Pricing for column generation: the most valuable pack that holds each length."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled_leaf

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
    best = np.zeros((max(cap, 1), max_length + 1), np.int64)
    last = np.full(best.shape, _NONE, np.int32)
    _fill_tables(lengths, values, cap, best, last)

    pack_values = values + best[-1, max_length - lengths]
    beats_shorter = np.append(True, values[1:] > values[:-1])
    items = np.flatnonzero((pack_values > worth) & beats_shorter)
    offsets = np.zeros(len(items) + 1, np.int64)
    _read_packs(lengths, last, items, np.empty(0, np.int64), offsets)
    members = np.empty(offsets[-1], np.int64)
    _read_packs(lengths, last, items, members, offsets)
    return BestPacks(int(pack_values.max(initial=0)), members, offsets)


@compiled_leaf
def _fill_tables(lengths: Array, values: Array, cap: int, best: Array, last: Array) -> None:
    """`best[d, r]` is the top value of at most `d` sequences in room `r`. `last` names one of them.

    With no cap there is one row, which feeds itself.
    """
    max_length = best.shape[1] - 1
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


@compiled_leaf
def _read_packs(lengths: Array, last: Array, items: Array, members: Array, offsets: Array) -> None:
    """The best pack that holds each of `items`: its offset, and its members if there is room."""
    count = 0
    for pack in range(len(items)):
        member = items[pack]
        room = last.shape[1] - 1
        depth = len(last) - 1
        while member != _NONE:
            if count < len(members):
                members[count] = member
            count += 1
            room -= lengths[member]
            member = last[depth, room]
            depth = max(depth - 1, 0)
        offsets[pack + 1] = count
