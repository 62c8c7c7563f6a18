"""Which samples an epoch repeats, and the usual mistake that the repeats look like."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.sightings import MAX_EXAMPLES, Sighting
from mlpack.traces.trace import Trace

# A cause is given only if more than this share of the repeats fit it. No verdict depends on it.
_MIN_SHARE_EXPLAINED = 0.9


class Repeat(NamedTuple):
    before: Sighting
    again: Sighting


class SharedShard(NamedTuple):
    """Two ranks read the same samples in the same steps."""

    rank: int
    other_rank: int


class Replay(NamedTuple):
    """A stretch of steps came again."""

    first_step: int
    last_step: int


@dataclass(frozen=True)
class Repeats:
    epoch: int
    samples: int  # that come more than once
    extra_rows: int
    examples: tuple[Repeat, ...]  # the earliest
    cause: SharedShard | Replay | None


def find_repeats(trace: Trace, codes: Array, rows: Array, counts: Array, epoch: int) -> Repeats:
    """`rows` are the epoch's. `counts` says how often it holds each of the samples' `codes`."""
    rows = rows[counts[codes[rows]] > 1]
    rows = rows[np.argsort(codes[rows], kind="stable")]
    same_as_previous = codes[rows[1:]] == codes[rows[:-1]]
    before = rows[:-1][same_as_previous]
    again = rows[1:][same_as_previous]
    examples = tuple(
        Repeat(Sighting.at(trace, before[index]), Sighting.at(trace, again[index]))
        for index in np.argsort(again)[:MAX_EXAMPLES]
    )
    return Repeats(
        epoch=epoch,
        samples=int(np.count_nonzero(counts > 1)),
        extra_rows=len(again),
        examples=examples,
        cause=_diagnose(trace, before, again),
    )


def _diagnose(trace: Trace, before: Array, again: Array) -> SharedShard | Replay | None:
    if len(again) == 1:
        return None
    gaps = trace.step[again] - trace.step[before]
    usual_gap = int(np.median(gaps))
    if usual_gap == 0 and trace.rank is not None:
        on_another_rank = trace.rank[before] != trace.rank[again]
        if on_another_rank.mean() > _MIN_SHARE_EXPLAINED:
            ranks = [int(trace.rank[before[0]]), int(trace.rank[again[0]])]
            return SharedShard(min(ranks), max(ranks))
    if (gaps == usual_gap).mean() > _MIN_SHARE_EXPLAINED:
        steps = trace.step[before]
        return Replay(int(steps.min()), int(steps.max()))
    return None
