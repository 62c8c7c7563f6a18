"""Steps and ranks that a trace's numbering passes over."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.checks.coverage.occurrences import MAX_EXAMPLES
from mlpack.common.arrays import Array, distinct


class StepGap(NamedTuple):
    """The first place where the steps jump."""

    before: int
    after: int
    is_stride: bool = False  # most steps are this far apart, and none are further


class Ranks(NamedTuple):
    highest: int = 0
    absent: tuple[int, ...] = ()  # the first few
    absent_count: int = 0


def count_ranks(rank: Array | None) -> Ranks:
    """Ranks take turns, so the first row of each stretch is enough."""
    if rank is None or rank.min() < 0:
        return Ranks()
    present = distinct(rank[np.append(True, rank[1:] != rank[:-1])])
    highest = int(present[-1])
    absent = np.setdiff1d(np.arange(min(highest, len(present) + MAX_EXAMPLES)), present)
    return Ranks(highest, tuple(absent[:MAX_EXAMPLES].tolist()), highest + 1 - len(present))


def first_gap(step_numbers: Array) -> StepGap | None:
    """`step_numbers` are distinct, and ascend."""
    strides = np.diff(step_numbers)
    if not len(strides) or strides.max() == 1:
        return None
    widest = strides == strides.max()
    # An epoch's last step may fall short of the stride. One jump alone is no stride.
    is_stride = int(widest.sum()) > max(len(strides) / 2, 1)
    jumps = strides > strides.min()
    if is_stride or not jumps.any():
        jumps = widest
    index = int(np.argmax(jumps))
    return StepGap(int(step_numbers[index]), int(step_numbers[index + 1]), is_stride)
