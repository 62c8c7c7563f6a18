"""Arithmetic on offsets: row `i` of a ragged array is `values[offsets[i]:offsets[i + 1]]`."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

Array = np.ndarray
_Whole = TypeVar("_Whole", int, Array)

# Odd constants with well-mixed bits. Stored digests depend on them, so they never change.
_SCRAMBLE_OFFSET = np.uint64(0x9E3779B97F4A7C15)
_SCRAMBLE_MULTIPLIERS = (np.uint64(0xD6E8FEB86659FD93), np.uint64(0xCA5A826395121157))
_HALF_WIDTH = np.uint64(32)


def on_host(values: ArrayLike) -> Array:
    """A user's list, array or tensor as an array. A tensor may be on a GPU."""
    return np.asarray(values.cpu() if hasattr(values, "cpu") else values)


def ceil_div(dividend: _Whole, divisor: _Whole | int) -> _Whole:
    """Divide and round up, exactly, however large the numbers are."""
    return -(-dividend // divisor)


def round_up(values: Any, multiple: int) -> Any:
    """A number or an array. A large array is not copied for a multiple of 1."""
    return values if multiple == 1 else -(-values // multiple) * multiple


def offsets_from(sizes: Array) -> Array:
    """Running totals from 0: sizes [2, 1] give offsets [0, 2, 3]."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def row_sums(values: Array, offsets: Array) -> Array:
    """Sum each row in 64 bits, whatever the type of the values. Rows may be empty."""
    return np.diff(offsets_from(values)[offsets])


def row_of_value(offsets: Array) -> Array:
    """The row that each value is in: offsets [0, 2, 3] give [0, 0, 1]."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def ranges(starts: Array, sizes: Array) -> Array:
    """Join `range(start, start + size)` for every pair."""
    offsets = offsets_from(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def place_in_row(sizes: Array) -> Array:
    """Each value's place in its row: sizes [2, 1] give [0, 1, 0]."""
    return ranges(np.zeros(len(sizes), np.int64), sizes)


def starts_in_row(sizes: Array, offsets: Array) -> Array:
    """Where each piece begins within its row, given the pieces' sizes and the rows' offsets."""
    starts = offsets_from(sizes)
    row_starts = starts[offsets[:-1]]
    return starts[:-1] - np.repeat(row_starts, np.diff(offsets))


def run_offsets(*columns: Array) -> Array:
    """Offsets of the stretches in which every column keeps its value."""
    size = len(columns[0])
    begins = np.zeros(size + 1, bool)
    begins[[0, size]] = True
    for column in columns:
        begins[1:size] |= column[1:] != column[:-1]
    return np.flatnonzero(begins)


def distinct(values: Array) -> Array:
    """Like `np.unique`, but by NumPy's SIMD sort, which beats its hash table on large inputs."""
    ordered = np.sort(values)
    return ordered[run_offsets(ordered)[:-1]]


def scramble(values: Array) -> Array:
    """A one-to-one mix of 64-bit integers, after which sums of them make good set hashes."""
    mixed = values.astype(np.uint64) + _SCRAMBLE_OFFSET
    for multiplier in _SCRAMBLE_MULTIPLIERS:
        mixed ^= mixed >> _HALF_WIDTH
        mixed *= multiplier
    mixed ^= mixed >> _HALF_WIDTH
    return mixed
