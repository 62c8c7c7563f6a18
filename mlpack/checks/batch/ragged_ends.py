"""Leave out the short steps with which an epoch ends when its workers or ranks run out in turn."""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array, run_offsets
from mlpack.order.traces.trace import Trace

_MAX_SHORT_BATCHES = 32  # at the end of a rank's epoch: one for each of its workers
_MIN_STEPS = 2  # in the first half of an epoch, which shows what a full step is
_MIN_SHARE_OF_EPOCH = 0.5  # of the data; no worker runs out in a run that stops earlier
_SHORT_DEVIATIONS = 4  # a step this far below the mean is short, and not just unlucky
_MIN_SHARE_EQUAL = 0.9  # of the steps, for a loader with one batch size


def steady_steps(trace: Trace, epochs: list[Array | slice], size: int | None) -> Array | None:
    """The samples in each step that is surely full. None if no epoch has a ragged end."""
    offsets = run_offsets(trace.step)
    numbers = trace.step[offsets[:-1]]
    sizes = np.diff(offsets)
    if not np.ptp(sizes[:-1] if len(sizes) > 1 else sizes):
        return None
    kept = []
    is_any_ragged = False
    for rows in epochs:
        steps = trace.step[rows]
        first, last = np.searchsorted(numbers, [steps[0], steps[-1]])
        inner = sizes[first + 1 : last]
        if len(steps) >= _MIN_SHARE_OF_EPOCH * (size or 0) and _ends_ragged(inner):
            is_any_ragged = True
            ranks = None if trace.rank is None else trace.rank[rows]
            end = np.searchsorted(numbers, _first_rank_end(steps, ranks)) - first - 1
            inner = _without_short_batches(inner[: max(end - _MAX_SHORT_BATCHES, len(inner) // 2)])
        kept.append(inner)
    return np.concatenate(kept) if is_any_ragged else None


def _ends_ragged(sizes: Array) -> bool:
    half = len(sizes) // 2
    if half < _MIN_STEPS:
        return False
    full = _without_short_batches(sizes[:half])
    return bool(sizes[half:].min() < full.mean() - _SHORT_DEVIATIONS * full.std())


def _first_rank_end(steps: Array, ranks: Array | None) -> int:
    """The last step in which every rank still had data."""
    if ranks is None:
        return int(steps[-1])
    _, rows_from_end = np.unique(ranks[::-1], return_index=True)
    return int(steps[-1 - rows_from_end.max()])


def _without_short_batches(sizes: Array) -> Array:
    """A worker with fewer files than the others has its short batch in the middle of the epoch."""
    is_full = sizes == sizes.max()
    are_few = np.count_nonzero(~is_full) <= _MAX_SHORT_BATCHES
    return sizes[is_full] if are_few and is_full.mean() >= _MIN_SHARE_EQUAL else sizes
