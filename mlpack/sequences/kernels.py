"""Compiled loops over ragged rows. Callers check the offsets that they pass."""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array
from mlpack.compiled import compiled, compiled_leaf

_STEP, _FIRST, _SECOND = (
    np.uint64(0x9E3779B97F4A7C15),
    np.uint64(0xD6E8FEB86659FD93),
    np.uint64(0xCA5A826395121157),
)
_HALF = np.uint64(32)


@compiled_leaf
def copy_rows(source: Array, starts: Array, offsets: Array, copied: Array) -> None:
    for row in range(len(starts)):
        target, origin = copied[offsets[row] : offsets[row + 1]], source[starts[row] :]
        for index in range(len(target)):
            target[index] = origin[index]


@compiled
def mask_extents(mask: Array, offsets: Array) -> tuple[Array, Array, bool]:
    """Per row, the zeros that lead and the length without outer zeros; and whether the rest is all ones."""
    rows = len(offsets) - 1
    leading, lengths, others = np.zeros(rows, np.int64), np.zeros(rows, np.int64), 0
    for row in range(rows):
        values = mask[offsets[row] : offsets[row + 1]]
        ones = zeros = 0
        for index in range(len(values)):
            ones += values[index] == 1
            zeros += values[index] == 0
        first, prefix = 0, 0
        while first < len(values) and values[first] == 0:
            first += 1
        kept = values[first : first + ones]
        for index in range(len(kept)):
            prefix += kept[index] == 1
        last = first + ones
        if prefix != ones or ones + zeros != len(values):
            others, last = 1, len(values)
            while values[last - 1] == 0:
                last -= 1
        leading[row], lengths[row] = first, last - first
    return leading, lengths, others == 0


@compiled
def hash_rows(values: Array, offsets: Array) -> Array:
    """A hash of each row that depends on the values and their order, and not on their width in bytes."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        members = values[offsets[row] : offsets[row + 1]]
        total, key = np.uint64(len(members)), _STEP
        for index in range(len(members)):
            mixed = (np.uint64(np.int64(members[index])) + key) * _FIRST
            mixed = (mixed ^ (mixed >> _HALF)) * _SECOND
            total += mixed ^ (mixed >> _HALF)
            key += _STEP
        hashes[row] = total
    return hashes


@compiled
def first_too_deep(text: Array, limit: int) -> int:
    """The offset at which a line of JSON nests deeper than `limit`, or -1."""
    depth, quoted, escaped = 0, False, False
    for index in range(len(text)):
        byte = text[index]
        if byte == 10:
            depth, quoted, escaped = 0, False, False
        elif quoted:
            quoted, escaped = escaped or byte != 34, not escaped and byte == 92
        elif byte == 34:
            quoted = True
        elif byte | 32 == 125:
            depth -= 1
        elif byte | 32 == 123:
            depth += 1
            if depth > limit:
                return index
    return -1
