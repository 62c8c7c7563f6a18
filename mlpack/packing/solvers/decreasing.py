"""Greedy packing of a histogram, longest sequences first: best fit and worst fit.

Packs with the same contents move as one group, so the cost follows the distinct lengths and not
the sequences. A group records only what it added to its parent, so each step has a constant size.

The groups that can take more are kept in stacks, one for each amount of room. A binary tree over
the rooms finds the stack to use. Node `n` has the children `2n` and `2n + 1`, and is true if there
is a group below it.
"""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array, row_sums
from mlpack.common.compiled import compiled, helper, interpreted_if_small
from mlpack.packing.problem import Problem, Recipes

# The columns of the table of groups.
_PARENT = 0  # the group that these packs were taken from
_LENGTH = 1  # the length that was added to them
_REPEAT = 2  # how many times it was added to each
_PACKS = 3  # the packs that are still in this group
_MEMBERS = 4  # the sequences in each of them
_BELOW = 5  # the next group in the same stack
_COLUMNS = 6

_NONE = -1


def best_fit(problem: Problem, remaining: Array, started: Recipes) -> Recipes:
    """Add the `remaining` sequences of each length to the `started` packs, and to new ones.

    Each goes to the pack with the least room that can take it.
    """
    return _pack(problem, remaining, started, tightest=True)


def worst_fit(problem: Problem, remaining: Array, started: Recipes) -> Recipes:
    """As `best_fit`, but each sequence goes to the pack with the most room."""
    return _pack(problem, remaining, started, tightest=False)


def _pack(problem: Problem, remaining: Array, started: Recipes, *, tightest: bool) -> Recipes:
    started_groups = len(started.counts)
    expected_groups = started_groups + 2 * len(remaining) + 2  # the table grows if it must
    groups = np.full((expected_groups, _COLUMNS), _NONE, np.int64)
    groups[:started_groups, _PACKS] = started.counts
    groups[:started_groups, _MEMBERS] = started.sizes
    place = interpreted_if_small(_place, steps=started_groups + int(remaining.sum()))
    groups = place(
        groups=groups,
        started_rooms=problem.max_length - row_sums(started.lengths, started.offsets),
        lengths=problem.histogram.lengths,
        counts=remaining,
        max_length=problem.max_length,
        cap=problem.cap,
        tightest=tightest,
    )
    slots = int(groups[:, _MEMBERS].sum(where=groups[:, _PACKS] > 0))
    spell_out = interpreted_if_small(_spell_out, steps=slots)
    lengths, offsets, counts = spell_out(groups, started.lengths, started.offsets)
    return Recipes(lengths, offsets, counts)


@helper
def _update_tree(tree: Array, top: Array, room: int) -> None:
    """Make the tree say whether the stack for `room` holds a group."""
    occupied = top[room] != _NONE
    node = len(tree) // 2 + room
    while node > 0 and tree[node] != occupied:
        tree[node] = occupied
        sibling = node ^ 1
        if tree[sibling]:
            break
        node >>= 1


@helper
def _find_room(tree: Array, length: int, tightest: bool) -> int:
    """The smallest, or else the largest, room that can take `length`, if there is one."""
    leaves = len(tree) // 2
    node = leaves + length if tightest else 1
    # Move right, and up where that is the only way, to the first subtree that holds a group.
    while not tree[node]:
        while node & 1:
            node >>= 1
        if node == 0:
            return _NONE
        node += 1
    preferred_side = 0 if tightest else 1
    while node < leaves:
        preferred = 2 * node + preferred_side
        node = preferred if tree[preferred] else preferred ^ 1
    room = node - leaves
    return room if room >= length else _NONE


@helper
def _push(groups: Array, top: Array, tree: Array, group: int, room: int, cap: int) -> None:
    """Put a group on the stack for its room, unless it is full."""
    if room > 0 and groups[group, _MEMBERS] < cap:
        groups[group, _BELOW] = top[room]
        top[room] = group
        _update_tree(tree, top, room)


@helper
def _take_packs(groups: Array, top: Array, tree: Array, room: int, packs: int) -> None:
    """Take packs out of the top group for `room`, and pop the group once it has none."""
    group = top[room]
    groups[group, _PACKS] -= packs
    if groups[group, _PACKS] == 0:
        top[room] = groups[group, _BELOW]
        _update_tree(tree, top, room)


@compiled
def _place(
    groups: Array,
    started_rooms: Array,
    lengths: Array,
    counts: Array,
    max_length: int,
    cap: int,
    tightest: bool,
) -> Array:
    """Place every sequence, and return the table of groups."""
    leaves = 2
    while leaves <= max_length:
        leaves *= 2
    tree = np.zeros(2 * leaves, np.bool_)
    top = np.full(max_length + 1, _NONE, np.int32)
    used = len(started_rooms)
    for group in range(used):
        _push(groups, top, tree, group, started_rooms[group], cap)

    for index in range(len(lengths) - 1, -1, -1):
        length = lengths[index]
        left = counts[index]
        while left > 0:
            room = _find_room(tree, length, tightest)
            if room == _NONE:  # open new packs
                room = max_length
                parent = _NONE
                available = left
                members = 0
            else:
                parent = top[room]
                available = groups[parent, _PACKS]
                members = groups[parent, _MEMBERS]
            repeat = min(room // length, cap - members, left) if tightest else 1
            packs = min(available, left // repeat)
            left -= packs * repeat
            if parent != _NONE:
                _take_packs(groups, top, tree, room, packs)

            if used == len(groups):
                groups = np.concatenate((groups, groups))
            groups[used, _PARENT] = parent
            groups[used, _LENGTH] = length
            groups[used, _REPEAT] = repeat
            groups[used, _PACKS] = packs
            groups[used, _MEMBERS] = members + repeat
            _push(groups, top, tree, used, room - repeat * length, cap)
            used += 1
    return groups[:used]


@compiled
def _spell_out(
    groups: Array, started_lengths: Array, started_offsets: Array
) -> tuple[Array, Array, Array]:
    """The recipes of the groups that still have packs, as lengths, offsets and counts."""
    recipe = 0
    slot = 0
    for group in range(len(groups)):
        if groups[group, _PACKS] > 0:
            recipe += 1
            slot += groups[group, _MEMBERS]
    lengths = np.empty(slot, np.int64)
    offsets = np.empty(recipe + 1, np.int64)
    counts = np.empty(recipe, np.int64)
    offsets[recipe] = slot

    # A group's lengths are found newest first, so the arrays fill from their ends.
    started_groups = len(started_offsets) - 1
    for group in range(len(groups)):
        if groups[group, _PACKS] <= 0:
            continue
        ancestor = group
        while ancestor >= started_groups:
            for _ in range(groups[ancestor, _REPEAT]):
                slot -= 1
                lengths[slot] = groups[ancestor, _LENGTH]
            ancestor = groups[ancestor, _PARENT]
        if ancestor != _NONE:
            for started_slot in range(started_offsets[ancestor], started_offsets[ancestor + 1]):
                slot -= 1
                lengths[slot] = started_lengths[started_slot]
        recipe -= 1
        offsets[recipe] = slot
        counts[recipe] = groups[group, _PACKS]
    return lengths, offsets, counts
