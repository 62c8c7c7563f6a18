"""Tell repeats that fill up an epoch's last or first batch from all other repeats."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.common.arrays import Array, distinct, run_offsets
from mlpack.order.traces.trace import Trace

_MAX_WORKERS = 16
_MAX_SHARE_AT_END = 0.05  # of an epoch's steps
_STEPS_MEASURED = 32  # to learn the size of a full batch
# Where steps vary in size, a padded one may be this much larger than the largest measured.
_UNEVEN_STEP_MARGIN = 1.25


def only_pads_a_batch(
    trace: Trace, codes: Array, rows: Array, counts: Array, *, is_known_to_end: bool
) -> bool:
    """`rows` are an epoch's. `counts` says how often it holds each of the samples' `codes`."""
    batches = _Batches(trace, codes)
    steps = run_offsets(trace.step[rows])
    first = rows[: steps[1]]
    last = rows[steps[-2] :]
    inner_numbers = range(1, len(steps) - 2)[:_STEPS_MEASURED]
    inner = [rows[steps[number] : steps[number + 1]] for number in inner_numbers]
    sizes = {batches.size(step) for step in inner or [first]}
    is_uneven = len(sizes) > 1
    full = max(sizes) * _UNEVEN_STEP_MARGIN if is_uneven else max(sizes)
    last_size = batches.size(last)
    if last_size > full or (counts - 1).clip(0).sum() >= max(len(first), len(last)):
        return False

    # Workers take turns, and each may pad a batch of its own.
    turns = int(np.clip(_MAX_SHARE_AT_END * len(steps), 1, _MAX_WORKERS))
    ending = rows[steps[-1 - turns] :] if last_size == full else last
    if not is_known_to_end and (last_size == full or is_uneven):
        # Any run stops on a full step. Padding shows only by where it was taken from.
        opening = rows[: steps[turns]]
        if (counts[codes[rows[len(opening) : len(rows) - len(ending)]]] > 1).any():
            return False
    last_is_filled = last_size == full or is_uneven or batches.is_shared_evenly(last)
    if last_is_filled and batches.holds_all_repeats(ending, counts):
        return True
    # Padding the first batch makes every batch full.
    all_are_full = last_size == full and batches.size(first) == full
    return all_are_full and batches.holds_all_repeats(first, counts)


@dataclass(frozen=True)
class _Batches:
    trace: Trace
    codes: Array

    def size(self, rows: Array) -> int:
        """In packs where those are known, and otherwise in sequences."""
        if self.trace.pack is None:
            return len(rows)
        # A pack that pads a batch can stand beside its own first copy.
        pack_and_code = np.column_stack([self.trace.pack[rows], self.codes[rows]])
        pairs, copies = np.unique(pack_and_code, axis=0, return_counts=True)
        pack_starts = run_offsets(pairs[:, 0])[:-1]
        return int(np.maximum.reduceat(copies, pack_starts).sum())

    def holds_all_repeats(self, rows: Array, counts: Array) -> bool:
        """Whether taking some of these rows away, but not all, would leave no repeat."""
        repeats = int((counts - 1).clip(0).sum())
        codes, copies = np.unique(self.codes[rows], return_counts=True)
        removable = int(np.minimum(copies, counts[codes] - 1).sum())
        return removable >= repeats and repeats < len(rows)

    def is_shared_evenly(self, rows: Array) -> bool:
        """PyTorch's DistributedSampler pads only until every rank has the same number."""
        if self.trace.rank is None:
            return True
        ranks = self.trace.rank[rows]
        return len({self.size(rows[ranks == rank]) for rank in distinct(ranks)}) == 1
