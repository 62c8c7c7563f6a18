"""Greedy packing of a histogram, longest sequences first: `lpfhp` and `spfhp`.

Packs with the same contents move as one group, so the cost follows the distinct lengths and not the
sequences. A group records only what it added to its parent, which keeps each step constant in size.
"""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array, row_sums
from mlpack.compiled import compiled
from mlpack.packing.problem import Problem, Recipes

_PARENT, _LENGTH, _REPEAT, _COUNT, _DEPTH, _BELOW = range(6)


def best_fit(problem: Problem, remaining: Array, started: Recipes) -> Recipes:
    """Add the `remaining` sequences of each length to the `started` packs, and to new ones."""
    return _pack(problem, remaining, started, tightest=True)


def worst_fit(problem: Problem, remaining: Array, started: Recipes) -> Recipes:
    """As `best_fit`, but each sequence goes to the pack with the most room."""
    return _pack(problem, remaining, started, tightest=False)


def _pack(problem: Problem, remaining: Array, started: Recipes, tightest: bool) -> Recipes:
    groups = np.full((len(started.counts) + 2 * len(remaining) + 2, 6), -1, np.int64)
    groups[: len(started.counts), _COUNT] = started.counts
    groups[: len(started.counts), _DEPTH] = np.diff(started.offsets)
    rooms = problem.max_length - row_sums(started.lengths, started.offsets)
    groups = _place(
        groups,
        rooms,
        problem.histogram.lengths,
        remaining,
        problem.max_length,
        problem.cap,
        tightest,
    )
    return Recipes(*_spell_out(groups, started.lengths, started.offsets))


@compiled
def _mark(tree: Array, room: int, occupied: bool) -> None:
    """`tree` is a binary tree over rooms, true wherever an open group lies below."""
    node = len(tree) // 2 + room
    while node and tree[node] != occupied:
        tree[node] = occupied
        if tree[node ^ 1]:
            break
        node >>= 1


@compiled
def _find_room(tree: Array, length: int, tightest: bool) -> int:
    """The smallest, or else the largest, room that can take `length`; -1 if there is none."""
    leaves = len(tree) // 2
    node = leaves + length if tightest else 1
    while not tree[node]:
        while node & 1:
            node >>= 1
        if node == 0:
            return -1
        node += 1
    while node < leaves:
        first_choice = 2 * node + (not tightest)
        node = first_choice if tree[first_choice] else first_choice ^ 1
    return node - leaves if node - leaves >= length else -1


@compiled
def _open(groups: Array, top: Array, tree: Array, group: int, room: int, cap: int) -> None:
    if room > 0 and groups[group, _DEPTH] < cap:
        groups[group, _BELOW] = top[room]
        top[room] = group
        _mark(tree, room, np.bool_(True))


@compiled
def _place(
    groups: Array,
    rooms: Array,
    lengths: Array,
    counts: Array,
    max_length: int,
    cap: int,
    tightest: bool,
) -> Array:
    leaves = 2
    while leaves <= max_length:
        leaves *= 2
    tree = np.zeros(2 * leaves, np.bool_)
    top = np.full(max_length + 1, -1, np.int32)
    used = len(rooms)
    for group in range(used):
        _open(groups, top, tree, group, rooms[group], cap)
    for index in range(len(lengths) - 1, -1, -1):
        length, left = lengths[index], counts[index]
        while left > 0:
            room = _find_room(tree, length, tightest)
            parent, available, depth = -1, left, 0
            if room < 0:
                room = max_length
            else:
                parent = top[room]
                available, depth = groups[parent, _COUNT], groups[parent, _DEPTH]
            repeat = min(room // length, cap - depth, left) if tightest else 1
            packs = min(available, left // repeat)
            left -= packs * repeat
            if parent >= 0:
                groups[parent, _COUNT] -= packs
                if packs == available:
                    top[room] = groups[parent, _BELOW]
                    _mark(tree, room, top[room] >= 0)
            if used == len(groups):
                groups = np.concatenate((groups, groups))
            group_row = groups[used]
            group_row[_PARENT], group_row[_LENGTH], group_row[_REPEAT] = parent, length, repeat
            group_row[_COUNT], group_row[_DEPTH] = packs, depth + repeat
            _open(groups, top, tree, used, room - repeat * length, cap)
            used += 1
    return groups[:used]


@compiled
def _spell_out(
    groups: Array, started_lengths: Array, started_offsets: Array
) -> tuple[Array, Array, Array]:
    recipes = slots = 0
    for group in range(len(groups)):
        if groups[group, _COUNT] > 0:
            recipes += 1
            slots += groups[group, _DEPTH]
    lengths = np.empty(slots, np.int64)
    offsets, counts = np.empty(recipes + 1, np.int64), np.empty(recipes, np.int64)
    offsets[recipes] = slots
    for group in range(len(groups)):
        if groups[group, _COUNT] <= 0:
            continue
        ancestor = group
        while ancestor >= len(started_offsets) - 1:
            for _ in range(groups[ancestor, _REPEAT]):
                slots -= 1
                lengths[slots] = groups[ancestor, _LENGTH]
            ancestor = groups[ancestor, _PARENT]
        if ancestor >= 0:
            for slot in range(started_offsets[ancestor], started_offsets[ancestor + 1]):
                slots -= 1
                lengths[slots] = started_lengths[slot]
        recipes -= 1
        offsets[recipes], counts[recipes] = slots, groups[group, _COUNT]
    return lengths, offsets, counts
