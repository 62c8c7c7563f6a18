"""The usual mistake that an epoch's repeats look like. No cause is given where none fits."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, row_of_value, run_offsets

_MIN_SHARE_EXPLAINED = 0.9  # of the repeats, by the cause that is given
_MIN_REPEATS_FOR_PATTERN = 8  # fewer fit any pattern by chance
# A kind of repeat is called absent if chance would give this many, and at most this share came.
_MIN_EXPECTED = 7
_MAX_SHARE_OF_EXPECTED = 0.1
_MAX_WORKERS = 32  # of one rank
_MIN_GAPS_FOR_TURNS = 16
_REPEATS_FOR_TURNS = 100_000  # which keeps the search for the number of workers quick
_MAX_SHARE_OF_STRETCH = 0.2  # of the steps, in which one shard or chunk is served
_MAX_RESUMES = 5  # in one epoch; more fresh starts than this are some other mistake

# Copies of one stream: this share of the rows or more are repeats, half at best...
_MIN_SHARE_COPIED = 0.25
_MAX_COPY_GAP = 0.2  # ...and they follow within this share of the steps that have repeats
# Repeats come in stretches if their number per step varies this many times more than chance's.
_MIN_CLUMPING = 5
# Of the repeats that a fresh draw would give. Weights give more, and stray copies far fewer.
_MIN_SHARE_OF_FRESH_DRAW = 0.4
# With replacement, the first copy lies anywhere before the second: half way on average.
_MAX_OFF_HALF_WAY = 0.25
_EARLY_REPEATS = 200  # on which that is measured, before third copies distort it


class SharedShard(NamedTuple):
    """Two ranks read the same samples in the same steps."""

    rank: int
    other_rank: int


class RanksOverlap(NamedTuple):
    """No rank repeats a sample of its own, but each meets the others' at other times."""

    rank: int
    other_rank: int


class UnshardedWorkers(NamedTuple):
    """The workers that take turns to feed a rank each read all of its data."""

    workers: int | None


class CopiesInStep(NamedTuple):
    """Throughout the run, a step holds its samples several times."""

    has_ranks: bool  # whether the trace could show ranks on the same data


class Replay(NamedTuple):
    """A stretch of steps came again."""

    first_step: int
    last_step: int


class ServedTwice(NamedTuple):
    """One short stretch of data came again, among samples that were new."""

    first_step: int
    last_step: int


class NewOrder(NamedTuple):
    """From this step on, samples are drawn as if none had been seen."""

    step: int


class Replacement(NamedTuple):
    """Each draw ignores the earlier ones."""

    of_stretches: bool  # such as shards, and not of single samples


Cause = (
    SharedShard
    | RanksOverlap
    | UnshardedWorkers
    | CopiesInStep
    | Replay
    | ServedTwice
    | NewOrder
    | Replacement
)


@dataclass(frozen=True)
class RepeatedRows:
    """An epoch's rows in step order, and the pairs of them that hold one sample."""

    step: Array
    rank: Array | None
    before: Array  # places among the rows
    again: Array  # ascending

    @cached_property
    def tick(self) -> Array:
        """Each row's step, counted from 0 in strides of 1."""
        return row_of_value(run_offsets(self.step))

    @cached_property
    def gaps(self) -> Array:
        return self.tick[self.again] - self.tick[self.before]

    def only(self, pairs: Array) -> RepeatedRows:
        return replace(self, before=self.before[pairs], again=self.again[pairs])

    def first_rows(self, count: int) -> RepeatedRows:
        rank = None if self.rank is None else self.rank[:count]
        return replace(self.only(self.again < count), step=self.step[:count], rank=rank)


def diagnose(repeated: RepeatedRows, size: int | None) -> Cause | None:
    """`size` is the data set's, if it is known."""
    if len(repeated.again) == 1:
        return None
    # A faulty epoch has no clear end, and the next epoch's repeats would hide the pattern.
    one_epoch = repeated.first_rows(size or len(repeated.step) - len(repeated.again))
    if len(one_epoch.again) < _MIN_REPEATS_FOR_PATTERN:
        one_epoch = repeated
    return (
        _served_twice(repeated)
        or _between_ranks(one_epoch)
        or _copied_stream(one_epoch)
        or _replay(repeated)
        or _replay(one_epoch)
        or _fresh_draws(one_epoch, size)
    )


def _served_twice(repeated: RepeatedRows) -> ServedTwice | None:
    """A run that goes back repeats whole steps."""
    first, again = repeated.tick[repeated.before], repeated.tick[repeated.again]
    steps = int(repeated.tick[-1]) + 1
    rows_beside = np.count_nonzero((repeated.tick >= again[0]) & (repeated.tick <= again[-1]))
    is_short = max(np.ptp(first), np.ptp(again)) < _MAX_SHARE_OF_STRETCH * steps
    is_among_new = len(again) < _MIN_SHARE_EXPLAINED * rows_beside - 2 * len(repeated.step) / steps
    if not (is_short and (is_among_new or len(again) < len(repeated.step) / steps)):
        return None
    return ServedTwice(*map(int, repeated.step[[repeated.before.min(), repeated.before.max()]]))


def _between_ranks(repeated: RepeatedRows) -> SharedShard | RanksOverlap | None:
    if repeated.rank is None:
        return None
    first_ranks = repeated.rank[repeated.before]
    second_ranks = repeated.rank[repeated.again]
    differ = first_ranks != second_ranks
    if not _mostly(differ):
        return None
    example = np.argmax(differ)
    rank, other_rank = sorted([int(first_ranks[example]), int(second_ranks[example])])
    if _mostly(repeated.gaps == 0):
        return SharedShard(rank, other_rank)
    # A resume on another number of ranks moves samples between ranks too, but all at one gap.
    if _has_one_gap(repeated):
        return None
    # So does a resume with a new seed, whose first copies all come before it and second ones after.
    if repeated.tick[repeated.before].max() < repeated.tick[repeated.again].min():
        return None
    if _are_absent(~differ, chance=1 / len(np.unique(repeated.rank))):
        return RanksOverlap(rank, other_rank)
    return None


def _copied_stream(repeated: RepeatedRows) -> UnshardedWorkers | CopiesInStep | None:
    """Unlike a replay, these repeats go on from the first steps to the last."""
    gaps = repeated.gaps
    steps = int(repeated.tick[-1]) + 1
    span = int(np.ptp(repeated.tick[repeated.again])) + 1
    copied_share = len(gaps) / len(repeated.step)
    is_copy = copied_share >= _MIN_SHARE_COPIED and span >= _MIN_SHARE_EXPLAINED * steps - 1
    if is_copy and _mostly(gaps == 0):
        return CopiesInStep(has_ranks=repeated.rank is not None)
    if is_copy and _mostly(gaps == 1) and span > 2:
        return UnshardedWorkers(round(1 / (1 - copied_share)))
    if _has_one_gap(repeated):
        return None
    # Whole shards that come again have only a few gaps, which would miss a turn by chance.
    has_many_gaps = np.count_nonzero(np.bincount(gaps)) >= _MIN_GAPS_FOR_TURNS
    if (is_copy or has_many_gaps) and (workers := _workers_taking_turns(gaps)):
        return UnshardedWorkers(workers)
    if is_copy and _mostly(gaps <= _MAX_COPY_GAP * span):
        return UnshardedWorkers(None)
    return None


def _workers_taking_turns(gaps: Array) -> int | None:
    """A worker that shuffles by itself repeats samples in any turn but its own."""
    for workers in range(2, _MAX_WORKERS + 1):
        turns = gaps[:_REPEATS_FOR_TURNS] % workers
        if _are_absent(turns == 0, chance=1 / workers) and len(np.unique(turns)) >= workers - 1:
            return workers
    return None


def _replay(repeated: RepeatedRows) -> Replay | None:
    """The first, if there were several."""
    resumes = [repeated] if _has_one_gap(repeated) else _by_resume(repeated)
    if not resumes or not all(map(_has_one_gap, resumes)):
        return None
    if len(resumes) > 1 and not all(map(_goes_back_from_its_end, resumes)):
        return None
    steps = repeated.step[resumes[0].before]
    return Replay(int(steps.min()), int(steps.max()))


def _goes_back_from_its_end(resume: RepeatedRows) -> bool:
    return resume.tick[resume.before].max() + 1 >= resume.tick[resume.again[0]]


def _fresh_draws(repeated: RepeatedRows, size: int | None) -> NewOrder | Replacement | None:
    if len(repeated.again) < _MIN_REPEATS_FOR_PATTERN:
        return None
    if _come_in_stretches(repeated):
        return Replacement(of_stretches=True)
    rows = len(repeated.step)
    resumes = _by_resume(repeated)
    start = int(repeated.again[0])
    # With replacement, the repeats would grow as the square of the rows, from the first row on.
    starts_late = len(repeated.again) * (start / rows) ** 2 >= _MIN_EXPECTED
    if len(resumes) == 1 or (resumes and starts_late):
        expected = 0 if size is None else (rows - start) * min(start / size, 1)
        if len(repeated.again) >= _MIN_SHARE_OF_FRESH_DRAW * expected:
            return NewOrder(int(repeated.step[start]))
        return None
    expected = 0 if size is None else rows + size * math.expm1(-rows / size)
    places = repeated.before[:_EARLY_REPEATS] / repeated.again[:_EARLY_REPEATS]
    is_anywhere = abs(places.mean() - 0.5) <= _MAX_OFF_HALF_WAY
    if is_anywhere and len(repeated.again) >= _MIN_SHARE_OF_FRESH_DRAW * expected:
        return Replacement(of_stretches=False)
    return None


def _come_in_stretches(repeated: RepeatedRows) -> bool:
    """Whether samples that came together the first time also come again together."""
    first = repeated.tick[repeated.before]
    second = repeated.tick[repeated.again]
    cells = first * (int(repeated.tick[-1]) + 1) + second
    together = _pairs_that_agree(cells)
    by_chance = _pairs_that_agree(first) * _pairs_that_agree(second) / math.comb(len(cells), 2)
    return together > _MIN_CLUMPING * (by_chance + 1)


def _pairs_that_agree(values: Array) -> float:
    counts = np.diff(run_offsets(np.sort(values))).astype(float)
    return float((counts * (counts - 1)).sum() / 2)


def _by_resume(repeated: RepeatedRows) -> list[RepeatedRows]:
    """Group the repeats by the first fresh start that parts their copies. Empty if too many."""
    resumes: list[RepeatedRows] = []
    while len(repeated.again):
        if len(resumes) == _MAX_RESUMES:
            return []
        is_parted = repeated.before < repeated.again[0]
        resumes.append(repeated.only(is_parted))
        repeated = repeated.only(~is_parted)
    return resumes


def _has_one_gap(repeated: RepeatedRows) -> bool:
    """A resume in the middle of a batch spreads each old step over two new ones."""
    usual = int(np.median(repeated.gaps))
    slack = 1 if usual > 2 else 0
    return _mostly(abs(repeated.gaps - usual) <= slack)


def _mostly(fits: Array) -> bool:
    return bool(fits.mean() > _MIN_SHARE_EXPLAINED)


def _are_absent(is_of_kind: Array, chance: float) -> bool:
    expected = chance * len(is_of_kind)
    return bool(expected >= _MIN_EXPECTED and is_of_kind.sum() <= _MAX_SHARE_OF_EXPECTED * expected)
