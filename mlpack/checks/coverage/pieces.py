"""Coverage of documents that are cut into pieces, each with the offset at which it starts.

The cuts may fall elsewhere in each epoch, but every document has one piece at offset 0. Those first
pieces stand for the documents. They are also a fair draw, where all pieces would favour long ones.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mlpack.checks.coverage.epoch_walk import Coverage, Expected, walk_epochs
from mlpack.checks.coverage.repeats import find_repeats
from mlpack.common.arrays import Array, distinct, run_offsets, scramble
from mlpack.order.traces.trace import Trace

_MAX_PIECES_PER_DOCUMENT = 1000  # on average; books in short rows have a few hundred
# A running count rises in nearly every step, and starts from 0 in few of the samples.
_MIN_SHARE_RISING = 0.75
_MAX_SHARE_STARTED = 0.5
# Rows of joined documents often start one each, but not nearly all of them.
_MIN_SHARE_OF_PLACED_PACKS = 0.99
# Real pieces come with under this share of so many expected first pieces once in a million runs.
_MIN_EXPECTED_STARTS = 40
_MIN_SHARE_OF_STARTS = 1 / 3


def could_be_pieces(trace: Trace, expected: Expected) -> bool:
    """False for offsets that are plainly something else, which must not excuse real repeats."""
    if trace.offset is None:
        return False
    is_first = trace.offset == 0
    if np.count_nonzero(is_first) * _MAX_PIECES_PER_DOCUMENT < len(is_first):
        return False
    if len(distinct(trace.keys())) == len(expected.ids):
        return False  # each sample has one offset, such as its place in a file
    return not (
        _is_running_count(trace.step, trace.offset, documents=len(expected.ids))
        or _is_place_in_pack(trace, is_first)
        or _lack_first_pieces(trace.sample, is_first, expected.population.size)
    )


def _is_running_count(step: Array, offset: Array, documents: int) -> bool:
    lowest = np.minimum.reduceat(offset, run_offsets(step)[:-1])
    if len(lowest) == 1 or (np.diff(lowest) > 0).mean() < _MIN_SHARE_RISING:
        return False
    # Long documents that are read straight through rise too, but each starts from 0.
    return int(np.count_nonzero(offset == 0)) < _MAX_SHARE_STARTED * documents


def _lack_first_pieces(sample: Array, is_first: Array, size: int | None) -> bool:
    """A run that started a share of all documents also started that share of the cut ones."""
    if size is None:
        return False
    started = distinct(sample[is_first])
    cut = distinct(sample[~is_first])
    by_chance = len(cut) * min(len(started) / size, 1)
    both = int(np.isin(cut, started, assume_unique=True).sum())
    return by_chance >= _MIN_EXPECTED_STARTS and both < _MIN_SHARE_OF_STARTS * by_chance


def _is_place_in_pack(trace: Trace, is_first: Array) -> bool:
    if trace.pack is None:
        return False
    _, packs = np.unique(scramble(trace.step) + trace.pack.astype(np.uint64), return_inverse=True)
    starts_once = np.bincount(packs, weights=is_first) == 1
    return bool(starts_once.mean() >= _MIN_SHARE_OF_PLACED_PACKS)


def walk_pieces(trace: Trace, expected: Expected) -> Coverage:
    """The epochs hold only the first pieces. The repeats are those of any piece."""
    assert trace.offset is not None
    first_rows = np.flatnonzero(trace.offset == 0)
    coverage = walk_epochs(trace.take(first_rows), expected)
    epochs = [first_rows[rows] for rows in coverage.epochs]
    coverage = replace(coverage, epochs=list(epochs))

    pieces = trace.keys()
    later_rows = np.flatnonzero(trace.offset)
    later_pieces = trace.take(later_rows)
    repeats = {found.epoch: found for found in coverage.repeats}
    for number, firsts in enumerate(epochs):
        label = number if trace.epoch is None else int(trace.epoch[firsts[0]])
        rows = later_rows[_surely_in_epoch(later_pieces, trace, coverage, number, label)]
        if len(firsts) >= expected.size and label not in repeats:
            # The last step of a whole epoch may be padded.
            last_step = trace.step[np.append(rows, firsts)].max()
            rows = rows[trace.step[rows] < last_step]
        if len(distinct(pieces[rows])) < len(rows):
            if label in repeats:
                rows = np.union1d(rows, firsts)
            repeats[label] = find_repeats(trace, pieces, rows, epoch=label, size=None)
    return replace(coverage, repeats=tuple(repeats[label] for label in sorted(repeats)))


def _surely_in_epoch(
    later: Trace, trace: Trace, coverage: Coverage, number: int, label: int
) -> Array:
    """Which of the `later` pieces. One that lies where two epochs meet could be in either."""
    is_inside = np.ones(len(later.step), bool) if later.epoch is None else later.epoch == label
    if trace.index_epochs is not None:  # whose labels are exact, and whose epochs overlap
        return is_inside
    if {number - 1, number} & coverage.blurred:
        return np.zeros(len(later.step), bool)
    own_steps = trace.step[coverage.epochs[number]]
    if number > 0:
        previous_end = trace.step[coverage.epochs[number - 1]][-1]
        is_inside &= later.step > max(previous_end, own_steps[0] - 1)
    if number + 1 < len(coverage.epochs):
        next_start = trace.step[coverage.epochs[number + 1]][0]
        is_inside &= later.step < min(next_start, own_steps[-1] + 1)
    elif not coverage.has_all_epochs:
        is_inside &= later.step <= own_steps[-1]
    return is_inside
