"""How much of the variation in length is explained by when a sample is seen.

Lengths enter as ranks, and as up to 16 classes of equal size, so that the shape of their
distribution does not matter. Each effect is a sum of squares that is close to chi-squared when the
order is random.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.likeness import Likeness
from mlpack.evidence.runs.pack_sample import ASSUMED_PACK_SIZE, SAMPLED_ROWS, sample_packs
from mlpack.evidence.runs.scores import MIN_ROWS_PER_CLASS, Scores, score

# An online packer starts empty and ends by flushing, so this share of each end is left out for it.
_EDGE = 0.02
_MIN_SHARE_UNEVEN = 0.2  # of the steps differ in size from the last, where they are made of packs
_MIN_ROWS = 2 * MIN_ROWS_PER_CLASS
_MIN_STEPS = 2
_MAX_GROUPS = 1 << 16  # of steps in one table, which bounds its memory
_MAX_GROUPS_OVER_TIME = 32  # so few stretches describe the course of the run, not its batches


class Trend(NamedTuple):
    rising: bool


class Cycle(NamedTuple):
    steps: float  # in one period


class Stretches(NamedTuple):
    steps: int  # in each


class Start(NamedTuple):
    """The first steps, against the rest."""

    steps: int


class Selection(NamedTuple):
    """The whole run, against the data set."""

    shorter: bool


Pattern = Trend | Cycle | Stretches | Start | Selection


@dataclass(frozen=True)
class Effect:
    pattern: Pattern
    over_time: bool  # a pattern along the run, as opposed to likeness within small groups
    squares: float
    degrees: int
    inflation: float  # of chance, because a pack's sequences come together
    rows: int
    span: float  # the rows in one group, or in half a period
    by_class: bool = False  # on the mix of classes, as opposed to the mean rank
    tries: int = 1  # how many such patterns were searched


@dataclass(frozen=True)
class LengthProfile:
    effects: tuple[Effect, ...]  # none if all samples have one length
    packed: bool = False  # steps are made of packs, which a packer may have reordered locally
    unseen_pack_size: float = 1.0  # how large those packs could be, if the trace lacks them
    inflation: float = 1.0  # of chance, by the packs that it has
    likeness: tuple[Likeness, ...] = ()  # inside files, or inside blocks of each size tried
    unseen_files: float | None = None  # how many the run may have read, if they cannot be measured


class _Inflation(NamedTuple):
    """The variance of a pack's sum over that of as many independent sequences, at least 1."""

    of_ranks: float = 1.0
    of_classes: float = 1.0


def length_profile(
    values: Array,
    steps: Array,
    packs: Array | None,
    *,
    packed_offline: bool = False,
    lengths: Array | None = None,
) -> LengthProfile | None:
    """`steps` are offsets. None if there are too few rows or steps to say anything.

    `values` may be a covariate. The `lengths` show how large unseen packs could be.
    """
    packed = _is_packed(steps, packs)
    has_edges = packed and not packed_offline
    trimmed_steps = int(_EDGE * (len(steps) - 1)) if has_edges else 0
    steps = steps[trimmed_steps : len(steps) - trimmed_steps]
    rows = slice(steps[0], steps[-1])
    values = values[rows]
    steps = steps - steps[0]
    if len(values) < _MIN_ROWS or len(steps) - 1 < _MIN_STEPS:
        return None
    if values.min() == values.max():
        return LengthProfile(effects=())

    scores = score(values)
    inflation = _Inflation()
    unseen_pack_size = 1.0
    if packs is not None:
        sample = sample_packs(steps, packs[rows])
        by_pack = _Table.of(scores.take(sample.rows), sample.offsets)
        inflation = by_pack.inflation(scores.class_shares)
    elif packed:
        unseen_pack_size = ASSUMED_PACK_SIZE if lengths is None else _largest_pack_size(lengths)
    effects = _effects(scores, steps, inflation)
    if not has_edges:
        effects += tuple(_starts(scores, steps, inflation))
    return LengthProfile(
        effects, packed=packed, unseen_pack_size=unseen_pack_size, inflation=max(inflation)
    )


def inflation_by_packs(scores: Scores, offsets: Array) -> float:
    """Of chance, where the scored rows are drawn in packs with these offsets."""
    return max(_Table.of(scores, offsets).inflation(scores.class_shares))


def _is_packed(steps: Array, packs: Array | None) -> bool:
    if packs is not None:
        sample = sample_packs(steps, packs)
        return len(sample.offsets) - 1 < len(sample.rows)
    changes = np.diff(np.diff(steps)[1:-1])
    return bool(np.count_nonzero(changes) > _MIN_SHARE_UNEVEN * len(changes))


def _starts(scores: Scores, steps: Array, inflation: _Inflation) -> Iterator[Effect]:
    """A warm-up can be too short to explain much of the whole run, and still be far from random."""
    step_count = 1
    while step_count <= _EDGE * (len(steps) - 1):
        rows = int(steps[step_count])
        total = float(scores.ranks[:rows].sum(dtype=np.float64))
        yield Effect(
            Start(step_count),
            over_time=True,
            squares=total**2 / rows,
            degrees=1,
            inflation=inflation.of_ranks,
            rows=rows,
            span=rows,
        )
        step_count *= 2


def _largest_pack_size(lengths: Array) -> float:
    """The mean number of its like that would fit beside a sequence, itself included."""
    sampled = lengths[:: 1 + len(lengths) // SAMPLED_ROWS]
    return float(np.mean(lengths.max() // np.maximum(sampled, 1)))


def _effects(scores: Scores, steps: Array, inflation: _Inflation) -> tuple[Effect, ...]:
    step_count = len(steps) - 1
    stride = math.ceil(step_count / _MAX_GROUPS)
    whole_run = _Table.of(scores, np.append(steps[:-1:stride], steps[-1]))
    effects = list(whole_run.effects(inflation, steps_per_group=stride))
    if stride > 1:  # a very long run also has single steps looked at, in its middle
        first = (step_count - _MAX_GROUPS) // 2
        bounds = steps[first : first + _MAX_GROUPS + 1]
        middle = _Table.of(scores.take(slice(bounds[0], bounds[-1])), bounds - bounds[0])
        effects += middle.effects(inflation, steps_per_group=1, below_steps=stride)
    return tuple(effects)


class _Table(NamedTuple):
    """For each group of rows: their number, the sum of their ranks, and their count by class."""

    sizes: Array
    sums: Array
    counts: Array

    @classmethod
    def of(cls, scores: Scores, offsets: Array) -> _Table:
        sizes = np.diff(offsets)
        class_count = len(scores.class_shares)
        cells = np.repeat(np.arange(len(sizes)) * class_count, sizes)
        cells += scores.classes
        counts = np.bincount(cells, minlength=len(sizes) * class_count)
        sums = np.add.reduceat(scores.ranks, offsets[:-1], dtype=np.float64)
        return cls(sizes, sums, counts.reshape(len(sizes), class_count))

    @property
    def rows(self) -> int:
        return int(self.sizes.sum())

    def inflation(self, class_shares: Array) -> _Inflation:
        """For a table whose groups are packs."""
        deviations = self.counts - np.outer(self.sizes, class_shares)
        class_squares = (deviations**2 / class_shares).sum() / max(len(class_shares) - 1, 1)
        return _Inflation(
            of_ranks=max(1, float(self.sums @ self.sums) / self.rows),
            of_classes=max(1, class_squares / self.rows),
        )

    def effects(
        self, inflation: _Inflation, steps_per_group: int, below_steps: float = math.inf
    ) -> Iterator[Effect]:
        """The trend, the strongest cycle, and stretches of twice as many steps each time."""
        shares = self.counts.sum(axis=0) / self.rows
        centred_sums = self.sums - self.sizes * self.sums.sum() / self.rows
        table = _Table(self.sizes, centred_sums, self.counts[:, shares > 0])
        shares = shares[shares > 0]
        yield table._trend(inflation)
        yield table._strongest_cycle(inflation, steps_per_group)
        while len(table.sizes) > 1 and steps_per_group < below_steps:
            yield from table._between_groups(inflation, steps_per_group, shares)
            table = table._in_twos()
            steps_per_group *= 2

    def _trend(self, inflation: _Inflation) -> Effect:
        time = np.cumsum(self.sizes) - self.sizes / 2 - self.rows / 2
        slope = float(self.sums @ time)
        return Effect(
            Trend(rising=slope > 0),
            over_time=True,
            squares=slope**2 / float(self.sizes @ time**2),
            degrees=1,
            inflation=inflation.of_ranks,
            rows=self.rows,
            span=self.rows,
        )

    def _strongest_cycle(self, inflation: _Inflation, steps_per_group: int) -> Effect:
        groups = len(self.sums)
        power = np.abs(np.fft.rfft(self.sums)) ** 2 / self.rows
        power[1 : (groups + 1) // 2] *= 2  # all but the alternating wave have a sine and a cosine
        cycles = 1 + int(np.argmax(power[1:]))
        return Effect(
            Cycle(steps=steps_per_group * groups / cycles),
            over_time=True,
            squares=float(power[cycles]),
            degrees=2,
            inflation=inflation.of_ranks,
            rows=self.rows,
            span=self.rows / cycles / 2,
            tries=len(power),
        )

    def _between_groups(
        self, inflation: _Inflation, steps_per_group: int, class_shares: Array
    ) -> Iterator[Effect]:
        groups = len(self.sizes)
        on_ranks = Effect(
            Stretches(steps_per_group),
            over_time=groups <= _MAX_GROUPS_OVER_TIME,
            squares=float(self.sums**2 @ (1 / self.sizes)),
            degrees=groups - 1,
            inflation=inflation.of_ranks,
            rows=self.rows,
            span=self.rows / groups,
        )
        yield on_ranks
        if len(class_shares) > 2:  # two classes say no more than the ranks do
            pearson = float((self.counts**2 @ (1 / class_shares)) @ (1 / self.sizes)) - self.rows
            yield replace(
                on_ranks,
                by_class=True,
                squares=pearson,
                degrees=(groups - 1) * (len(class_shares) - 1),
                inflation=inflation.of_classes,
            )

    def _in_twos(self) -> _Table:
        starts = np.arange(0, len(self.sizes), 2)
        return _Table(
            sizes=np.add.reduceat(self.sizes, starts),
            sums=np.add.reduceat(self.sums, starts),
            counts=np.add.reduceat(self.counts, starts),
        )
