"""Find the passes through one set of a blend. They need not end where the blend's epochs do."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, place_in_row, run_offsets
from mlpack.order.traces.trace import Trace


class _Passes(NamedTuple):
    rows: Array  # of the trace, in order
    numbers: Array  # the pass of each
    misplaced: int  # the rows whose sample does not come for that time


def with_passes_as_epochs(trace: Trace, size: int) -> Trace:
    """`trace` has the rows of one set, which has `size` samples."""
    passes = _one_after_another(trace, np.arange(len(trace.step)), size)
    if passes.misplaced and trace.epoch is not None and np.ptp(trace.epoch):
        passes = min(passes, _afresh_in_each_epoch(trace, size), key=lambda one: one.misplaced)
    return replace(trace.take(passes.rows), epoch=passes.numbers)


def _one_after_another(trace: Trace, rows: Array, size: int) -> _Passes:
    """Every `size` rows are a pass. In a step that spans two, a sample's first time goes first."""
    samples = trace.sample[rows]
    by_sample = np.argsort(samples, kind="stable")
    earlier_times = np.empty(len(rows), np.int64)
    earlier_times[by_sample] = place_in_row(np.diff(run_offsets(samples[by_sample])))
    order = np.lexsort((earlier_times, trace.step[rows]))
    numbers = np.arange(len(rows)) // size
    return _Passes(rows[order], numbers, int(np.count_nonzero(earlier_times[order] != numbers)))


def _afresh_in_each_epoch(trace: Trace, size: int) -> _Passes:
    """Some loaders give up the unfinished passes when an epoch ends."""
    assert trace.epoch is not None
    by_epoch = np.argsort(trace.epoch, kind="stable")
    epochs = np.split(by_epoch, run_offsets(trace.epoch[by_epoch])[1:-1])
    rows = []
    numbers = []
    misplaced = 0
    done = 0
    for own_rows in epochs:
        passes = _one_after_another(trace, own_rows, size)
        kept = len(own_rows)
        # A pass that was given up lacks samples by right, so only a repeat in it is a fault.
        if kept > size and not passes.misplaced and own_rows is not epochs[-1]:
            kept -= kept % size
        rows.append(passes.rows[:kept])
        numbers.append(done + passes.numbers[:kept])
        misplaced += passes.misplaced
        done = int(numbers[-1][-1]) + 1
    all_rows = np.concatenate(rows)
    order = np.argsort(trace.step[all_rows], kind="stable")
    return _Passes(all_rows[order], np.concatenate(numbers)[order], misplaced)
