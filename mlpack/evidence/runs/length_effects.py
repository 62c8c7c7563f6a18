"""How much of the variation in length is explained by when a sample is seen.

Lengths enter as ranks, and as up to 16 classes of equal size, so that no shape of their distribution matters.
Each effect is a sum of squares that is close to chi-squared when the order is random.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array, ranges, run_offsets, scramble

FEWEST_ROWS = 64
_EDGE = 0.02  # of each end is left out: an online packer starts with empty packs and ends by flushing them
_MOST_CLASSES, _FEWEST_A_CLASS = 16, 32
_MOST_GROUPS, _COARSE_GROUPS = 1 << 16, 32
_ROWS_FOR_PACKS = 200_000
_LONGEST_COUNTED = 1 << 22


class Effect(NamedTuple):
    pattern: str
    over_time: bool  # a pattern along the run, as opposed to likeness within small groups
    by_class: bool
    squares: float
    degrees: int
    tries: int  # how many such patterns were searched
    inflation: float  # of chance, because a pack's sequences come together
    rows: int
    span: float  # rows in one group, or in half a period


@dataclass(frozen=True)
class LengthProfile:
    effects: list[Effect]
    packed: bool  # steps are made of packs, which a packer may have reordered locally
    unseen_pack_size: float  # if those packs are not in the trace: how large they could be; else 1


def length_profile(
    lengths: Array, steps: Array, packs: Array | None, edge: float = _EDGE
) -> LengthProfile | None:
    """`steps` are offsets. None if there are too few rows or steps to say anything."""
    trim = int(edge * (len(steps) - 1))
    steps = steps[trim : len(steps) - trim]
    rows = slice(steps[0], steps[-1])
    lengths, packs, steps = lengths[rows], None if packs is None else packs[rows], steps - steps[0]
    if len(lengths) < FEWEST_ROWS or len(steps) < 3:
        return None
    if lengths.min() == lengths.max():
        return LengthProfile([], False, 1)
    scores, classes, shares = _scores_and_classes(lengths)
    sizes = np.diff(steps)
    score_inflation = class_inflation = unseen = 1.0
    packed = len(sizes) > 2 and bool(np.ptp(sizes[1:-1]))
    if packs is not None:
        score_inflation, class_inflation, pack_size = _inflation(
            scores, classes, shares, steps, packs
        )
        packed = pack_size > 1
    elif packed:
        unseen = float(
            np.mean(lengths.max() // np.maximum(lengths[:: 1 + len(lengths) // _ROWS_FOR_PACKS], 1))
        )
    effects = []
    stride = -(-len(sizes) // _MOST_GROUPS)
    views = [(np.append(steps[:-1:stride], steps[-1]), stride, math.inf)]
    if stride > 1:  # a very long run also gets its single steps looked at, in the middle
        views.append((steps[(len(sizes) - _MOST_GROUPS) // 2 :][: _MOST_GROUPS + 1], 1, stride))
    for bounds, width, widest in views:
        part = slice(bounds[0], bounds[-1])
        table = _Table.of(scores[part], classes[part], len(shares), bounds - bounds[0])
        effects += table.effects(width, widest, score_inflation, class_inflation)
    return LengthProfile(effects, packed, unseen)


def _scores_and_classes(lengths: Array) -> tuple[Array, Array, Array]:
    codes = (
        lengths if lengths.max() < _LONGEST_COUNTED else np.unique(lengths, return_inverse=True)[1]
    )
    shares = np.bincount(codes) / len(codes)
    middle = np.cumsum(shares) - shares / 2
    scores = (middle - 0.5) / math.sqrt(shares @ (middle - 0.5) ** 2)
    wanted = min(_MOST_CLASSES, len(codes) // _FEWEST_A_CLASS)
    classes = np.minimum((middle * wanted).astype(np.int64), wanted - 1)
    # Ties can leave a class nearly empty; it joins the one before.
    sound = np.bincount(classes, shares, wanted) > 0.3 / wanted
    classes = np.maximum(np.cumsum(sound) - 1, 0)[classes]
    return (
        scores.astype(np.float32)[codes],
        classes.astype(np.int8)[codes],
        np.bincount(classes, shares),
    )


def sampled_packs(steps: Array, packs: Array) -> tuple[Array, Array, int]:
    """Rows from steps spread over the run, grouped by pack: the rows, the packs' offsets, and the steps taken."""
    chosen = np.arange(0, len(steps) - 1, 1 + int(steps[-1] - steps[0]) // _ROWS_FOR_PACKS)
    sizes = steps[chosen + 1] - steps[chosen]
    rows = ranges(steps[chosen], sizes)
    keys = scramble(packs[rows]) + np.repeat(chosen, sizes).astype(np.uint64)
    order = np.argsort(keys)
    return rows[order], run_offsets(keys[order]), len(chosen)


def _inflation(
    scores: Array, classes: Array, shares: Array, steps: Array, packs: Array
) -> tuple[float, float, float]:
    """The variance of a pack's sum over that of as many independent sequences; never taken below 1."""
    rows, bounds, _ = sampled_packs(steps, packs)
    table = _Table.of(scores[rows], classes[rows], len(shares), bounds)
    by_class = ((table.counts - np.outer(table.sizes, shares)) ** 2 / shares).sum() / max(
        len(shares) - 1, 1
    )
    return (
        max(1, table.sums @ table.sums / len(rows)),
        max(1, by_class / len(rows)),
        len(rows) / len(table.sizes),
    )


class _Table(NamedTuple):
    """Per group of steps: its rows, the sum of their scores, and their count in each class."""

    sizes: Array
    sums: Array
    counts: Array

    @classmethod
    def of(cls, scores: Array, classes: Array, width: int, bounds: Array) -> _Table:
        sizes = np.diff(bounds)
        cells = np.repeat(np.arange(len(sizes)) * width, sizes)
        cells += classes
        counts = np.bincount(cells, minlength=len(sizes) * width).reshape(-1, width)
        return cls(sizes, np.add.reduceat(scores, bounds[:-1], dtype=np.float64), counts)

    def effects(
        self, width: int, widest: float, score_inflation: float, class_inflation: float
    ) -> list[Effect]:
        rows, shares = int(self.sizes.sum()), self.counts.sum(axis=0) / self.sizes.sum()
        table = _Table(
            self.sizes, self.sums - self.sizes * self.sums.sum() / rows, self.counts[:, shares > 0]
        )
        shares, found = shares[shares > 0], table._along_time(width, rows, score_inflation)
        while len(table.sizes) > 1 and width < widest:
            groups = len(table.sizes)
            pattern = "single steps" if width == 1 else f"stretches of {width:,} steps"
            squares, coarse = float(table.sums**2 @ (1 / table.sizes)), groups <= _COARSE_GROUPS
            found.append(
                Effect(
                    pattern,
                    coarse,
                    False,
                    squares,
                    groups - 1,
                    1,
                    score_inflation,
                    rows,
                    rows / groups,
                )
            )
            if len(shares) > 2:
                squares = float((table.counts**2 @ (1 / shares)) @ (1 / table.sizes)) - rows
                degrees = (groups - 1) * (len(shares) - 1)
                found.append(
                    found[-1]._replace(
                        by_class=True, squares=squares, degrees=degrees, inflation=class_inflation
                    )
                )
            table, width = (
                _Table(*(np.add.reduceat(column, np.arange(0, groups, 2)) for column in table)),
                2 * width,
            )
        return found

    def _along_time(self, width: int, rows: int, inflation: float) -> list[Effect]:
        time = np.cumsum(self.sizes) - self.sizes / 2 - rows / 2
        slope = float(self.sums @ time)
        trend = f"a trend from {'short to long' if slope > 0 else 'long to short'}"
        found = [
            Effect(
                trend,
                True,
                False,
                slope**2 / float(self.sizes @ time**2),
                1,
                1,
                inflation,
                rows,
                rows,
            )
        ]
        power = np.abs(np.fft.rfft(self.sums)) ** 2 / rows
        power[1 : (len(self.sums) + 1) // 2] *= (
            2  # all but the alternating wave have a sine and a cosine
        )
        cycles = 1 + int(np.argmax(power[1:]))
        wave = f"a cycle of {width * len(self.sums) / cycles:,.1f} steps"
        return [
            *found,
            Effect(
                wave,
                True,
                False,
                float(power[cycles]),
                2,
                len(power),
                inflation,
                rows,
                rows / cycles / 2,
            ),
        ]
