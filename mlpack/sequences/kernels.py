"""Compiled loops over ragged rows. Callers check the offsets that they pass."""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled_leaf

# Stored digests depend on these, so they can never change.
_KEY_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_SECOND_MULTIPLIER = np.uint64(0xCA5A826395121157)
_HALF_WORD = np.uint64(32)


@compiled_leaf
def copy_rows(source: Array, starts: Array, offsets: Array, copied: Array) -> None:
    """Fill each row of `copied` with the values of `source` from that row's start on."""
    for row in range(len(starts)):
        target = copied[offsets[row] : offsets[row + 1]]
        origin = source[starts[row] :]
        for index in range(len(target)):
            target[index] = origin[index]


@compiled_leaf
def set_bits(table: Array, places: Array, refused: Array) -> None:
    """Set the bit at each place that is not `refused`, and refuse those whose bit was set."""
    for index in range(len(places)):
        if not refused[index]:
            byte = np.uint64(places[index] >> 3)
            bit = np.uint8(1 << (places[index] & 7))
            refused[index] = table[byte] & bit != 0
            table[byte] |= bit


def mask_extents(mask: Array, offsets: Array) -> tuple[Array, Array, bool]:
    """Each row's leading zeros and its length without outer zeros, and whether all else is ones."""
    rows = len(offsets) - 1
    leading = np.zeros(rows, np.int64)
    lengths = np.zeros(rows, np.int64)
    all_ones = _mask_extents(mask, offsets, leading, lengths)
    return leading, lengths, all_ones


@compiled_leaf
def _mask_extents(mask: Array, offsets: Array, leading: Array, lengths: Array) -> bool:
    all_ones = True
    for row in range(len(lengths)):
        values = mask[offsets[row] : offsets[row + 1]]
        # Counting runs in SIMD lanes, which looking for the last 1 would not.
        ones = 0
        zeros = 0
        for index in range(len(values)):
            ones += values[index] == 1
            zeros += values[index] == 0
        start = 0
        while start < len(values) and values[start] == 0:
            start += 1
        expected = values[start : start + ones]
        ones_in_place = 0
        for index in range(len(expected)):
            ones_in_place += expected[index] == 1

        stop = start + ones
        if ones_in_place != ones or ones + zeros != len(values):
            all_ones = False
            stop = len(values)
            while values[stop - 1] == 0:
                stop -= 1
        leading[row] = start
        lengths[row] = stop - start
    return all_ones


def hash_rows(values: Array, offsets: Array) -> Array:
    """A hash of each row that depends on the values and their order, and not on their type."""
    # Each type takes a compile, and one that may be written to counts as another.
    values = values.astype(np.int32 if values.itemsize < 4 else values.dtype, copy=False).view()
    values.flags.writeable = False
    hashes = np.empty(len(offsets) - 1, np.uint64)
    _hash_rows(values, offsets, hashes)
    return hashes


@compiled_leaf
def _hash_rows(values: Array, offsets: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        members = values[offsets[row] : offsets[row + 1]]
        total = np.uint64(len(members))
        key = _KEY_STEP
        for index in range(len(members)):
            mixed = (np.uint64(np.int64(members[index])) + key) * _FIRST_MULTIPLIER
            mixed = (mixed ^ (mixed >> _HALF_WORD)) * _SECOND_MULTIPLIER
            total += mixed ^ (mixed >> _HALF_WORD)
            key += _KEY_STEP
        hashes[row] = total
