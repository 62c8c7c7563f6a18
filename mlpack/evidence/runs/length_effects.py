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
from mlpack.evidence.runs.pack_sample import SAMPLED_ROWS, sample_packs

# This share of each end is left out: an online packer starts empty, and ends by flushing its packs.
_EDGE = 0.02
_MAX_CLASSES = 16
_MIN_ROWS_PER_CLASS = 32
_MIN_ROWS = 2 * _MIN_ROWS_PER_CLASS
_MIN_STEPS = 2
_MIN_CLASS_FILL = 0.3  # of an equal share; ties can leave a class emptier, and then it is merged
_MAX_GROUPS = 1 << 16  # of steps in one table, which bounds its memory
_MAX_GROUPS_OVER_TIME = 32  # so few stretches describe the course of the run, not its batches
_MAX_COUNTED_LENGTH = 1 << 22  # longer lengths are ranked by sorting


class Trend(NamedTuple):
    rising: bool


class Cycle(NamedTuple):
    steps: float  # in one period


class Stretches(NamedTuple):
    steps: int  # in each


@dataclass(frozen=True)
class Effect:
    pattern: Trend | Cycle | Stretches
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


class _Scores(NamedTuple):
    """Each row's length, made free of the distribution."""

    ranks: Array  # with mean 0 and variance 1
    classes: Array
    class_shares: Array

    def take(self, rows: Array | slice) -> _Scores:
        return _Scores(self.ranks[rows], self.classes[rows], self.class_shares)


class _Inflation(NamedTuple):
    """The variance of a pack's sum over that of as many independent sequences, at least 1."""

    of_ranks: float = 1.0
    of_classes: float = 1.0


def length_profile(
    lengths: Array, steps: Array, packs: Array | None, edge: float = _EDGE
) -> LengthProfile | None:
    """`steps` are offsets. None if there are too few rows or steps to say anything."""
    trimmed_steps = int(edge * (len(steps) - 1))
    steps = steps[trimmed_steps : len(steps) - trimmed_steps]
    rows = slice(steps[0], steps[-1])
    lengths = lengths[rows]
    steps = steps - steps[0]
    if len(lengths) < _MIN_ROWS or len(steps) - 1 < _MIN_STEPS:
        return None
    if lengths.min() == lengths.max():
        return LengthProfile(effects=())

    scores = _score(lengths)
    if packs is not None:
        sample = sample_packs(steps, packs[rows])
        by_pack = _Table.of(scores.take(sample.rows), sample.offsets)
        effects = _effects(scores, steps, by_pack.inflation(scores.class_shares))
        return LengthProfile(effects, packed=len(by_pack.sizes) < len(sample.rows))

    effects = _effects(scores, steps, _Inflation())
    inner_sizes = np.diff(steps)[1:-1]
    if not len(inner_sizes) or np.ptp(inner_sizes) == 0:
        return LengthProfile(effects)
    # Steps that vary in size are made of packs.
    return LengthProfile(effects, packed=True, unseen_pack_size=_largest_pack_size(lengths))


def _largest_pack_size(lengths: Array) -> float:
    """The mean number of its like that would fit beside a sequence, itself included."""
    sampled = lengths[:: 1 + len(lengths) // SAMPLED_ROWS]
    return float(np.mean(lengths.max() // np.maximum(sampled, 1)))


def _score(lengths: Array) -> _Scores:
    codes = lengths
    if lengths.max() >= _MAX_COUNTED_LENGTH:
        _, codes = np.unique(lengths, return_inverse=True)
    shares = np.bincount(codes) / len(codes)
    quantiles = np.cumsum(shares) - shares / 2
    centred = quantiles - 0.5
    ranks = centred / math.sqrt(shares @ centred**2)

    class_count = min(_MAX_CLASSES, len(codes) // _MIN_ROWS_PER_CLASS)
    classes = np.minimum((quantiles * class_count).astype(np.int64), class_count - 1)
    is_filled = np.bincount(classes, shares, class_count) > _MIN_CLASS_FILL / class_count
    merged = np.maximum(np.cumsum(is_filled) - 1, 0)  # a nearly empty class joins the one before
    classes = merged[classes]
    return _Scores(
        ranks=ranks.astype(np.float32)[codes],
        classes=classes.astype(np.int8)[codes],
        class_shares=np.bincount(classes, shares),
    )


def _effects(scores: _Scores, steps: Array, inflation: _Inflation) -> tuple[Effect, ...]:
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
    def of(cls, scores: _Scores, offsets: Array) -> _Table:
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
