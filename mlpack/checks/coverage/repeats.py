"""Which samples an epoch repeats."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.checks.coverage.occurrences import MAX_EXAMPLES, Occurrence
from mlpack.checks.coverage.repeat_causes import Cause, RepeatedRows, diagnose
from mlpack.common.arrays import Array, run_offsets
from mlpack.order.traces.trace import Trace


class Repeat(NamedTuple):
    before: Occurrence
    again: Occurrence


@dataclass(frozen=True)
class Repeats:
    epoch: int
    samples: int  # that come more than once
    extra_rows: int
    examples: tuple[Repeat, ...]  # the earliest
    cause: Cause | None


def find_repeats(trace: Trace, keys: Array, rows: Array, epoch: int, size: int | None) -> Repeats:
    """`rows` are the epoch's, and some share a key. `size` is the data set's, if it is known."""
    epoch_keys = keys[rows]
    by_key = np.argsort(epoch_keys, kind="stable")
    sorted_keys = epoch_keys[by_key]
    same_as_previous = sorted_keys[1:] == sorted_keys[:-1]
    before = by_key[:-1][same_as_previous]
    again = by_key[1:][same_as_previous]
    in_time = np.argsort(again)
    before = before[in_time]
    again = again[in_time]

    examples = tuple(
        Repeat(Occurrence.at(trace, rows[first]), Occurrence.at(trace, rows[second]))
        for first, second in zip(before[:MAX_EXAMPLES], again[:MAX_EXAMPLES], strict=True)
    )
    repeated = RepeatedRows(
        step=trace.step[rows],
        rank=None if trace.rank is None else trace.rank[rows],
        before=before,
        again=again,
    )
    return Repeats(
        epoch=epoch,
        samples=int(np.count_nonzero(np.diff(run_offsets(sorted_keys)) > 1)),
        extra_rows=len(again),
        examples=examples,
        cause=diagnose(repeated, size),
    )
