"""How much of the variation in length, or in a covariate, is explained by when a sample is seen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from mlpack.checks.randomness import honest
from mlpack.checks.randomness.chance import MARGIN, chi_squared_limit
from mlpack.checks.randomness.scores import codes_of, scores_of
from mlpack.checks.randomness.verdict import GIVE_FILES, GIVE_PACKS, Effect
from mlpack.checks.runs.pack_sample import ASSUMED_PACK_SIZE, PackSample, sample_packs
from mlpack.common.arrays import Array

LENGTH = "length"
MIN_ROWS = 64

_MAX_GROUPS_OVER_TIME = 32  # so few stretches describe the course of the run, not its batches


class Scale(Enum):
    STEPS = auto()  # single ones, and short stretches
    RUN = auto()  # long stretches, and the start
    CHOICE = auto()  # all of the run, against the data set


class Grouping(NamedTuple):
    """Under a random order, `squares` over `inflation` is close to chi-squared."""

    scale: Scale
    seen: str  # with {} for the share of the variation
    squares: float  # between the groups, of scores with variance 1
    degrees: int
    rows: int
    inflation: float  # because the sequences of a pack, or of a step, are alike
    allowed: float = 0.0  # for a packer, or a short start
    share_of_pass: float = 1.0


class Unseen(NamedTuple):
    """What chance depends on besides the samples."""

    files: float = np.inf  # that the pass drew on their own
    are_files_assumed: bool = False
    pack_size: float = 1.0  # how large the packs could be, if the trace lacks them


@dataclass(frozen=True)
class Profile:
    groupings: tuple[Grouping, ...]  # none if all samples have one value
    unseen: Unseen

    def effects(self, scale: Scale | None, least: float, path: str | None = None) -> list[Effect]:
        usual = Unseen(
            files=np.inf if self.unseen.are_files_assumed else self.unseen.files,
            pack_size=min(self.unseen.pack_size, ASSUMED_PACK_SIZE),
        )
        missing = GIVE_FILES if self.unseen.are_files_assumed else ""
        return [
            Effect(
                each.seen,
                size=(each.squares - each.degrees) / each.rows,
                limit=partial(_limit, each, self.unseen, least),
                usual_limit=partial(_limit, each, usual, least),
                missing=GIVE_PACKS if self.unseen.pack_size > usual.pack_size else missing,
                path=path,
            )
            for each in self.groupings
            if scale in (None, each.scale)
        ]


def _limit(grouping: Grouping, unseen: Unseen, least: float, level: float) -> float:
    by_chance = chi_squared_limit(grouping.degrees, level)
    by_packs = MARGIN * by_chance * max(grouping.inflation, unseen.pack_size)
    files = max(1, unseen.files * grouping.share_of_pass)
    # Files explain no more than their share of a whole pass, but a few of them can lie far out.
    by_files = by_chance / files if grouping.degrees == 1 else min(1, by_chance / files)
    noise = (by_packs - grouping.degrees) / grouping.rows + honest.FILE_SHARE * by_files
    return least + grouping.allowed + noise


def groupings_over_time(
    name: str, values: Array, steps: Array, packs: Array | None, *, is_packed: bool, is_online: bool
) -> tuple[Grouping, ...] | None:
    """`steps` are offsets. None if there are too few rows or steps to say anything."""
    edge = int(honest.PACKER_EDGE * (len(steps) - 1)) if is_online else 0
    rows = slice(steps[edge], steps[-1 - edge])
    steps = steps[edge : len(steps) - edge] - rows.start
    if steps[-1] < MIN_ROWS or len(steps) < 3:
        return None
    codes = codes_of(values[rows])
    sample = None if packs is None else sample_packs(steps, packs[rows])
    groupings: list[Grouping] = []
    for kind, score_of in scores_of(np.bincount(codes)).items():
        scores = score_of[codes]
        inflation = 1.0 if sample is None else inflation_by_packs(scores, sample)
        sums = np.add.reduceat(scores, steps[:-1], dtype=np.float64)
        del scores
        # From the change between neighbouring steps, so that a trend does not count.
        by_steps = float((np.diff(sums / np.sqrt(np.diff(steps))) ** 2).mean()) / 2
        inflations = {Scale.STEPS: inflation, Scale.RUN: max(inflation, by_steps)}
        groupings += _stretches(kind + name, sums, np.diff(steps), inflations, is_packed=is_packed)
        if not (is_online or kind):
            groupings += _starts(name, sums, steps, inflations[Scale.RUN])
    return tuple(groupings)


def inflation_by_packs(scores: Array, packs: PackSample) -> float:
    """The variance of a pack's sum over that of as many independent sequences, at least 1."""
    sums = np.add.reduceat(scores[packs.rows], packs.offsets[:-1], dtype=np.float64)
    return max(1.0, float((sums**2).sum()) / len(packs.rows))


def _stretches(
    name: str, sums: Array, sizes: Array, inflations: dict[Scale, float], *, is_packed: bool
) -> Iterator[Grouping]:
    """Single steps, and then stretches of twice as many each time."""
    rows = int(sizes.sum())
    steps = 1
    while len(sizes) > 1:
        scale = Scale.RUN if steps > 1 and len(sizes) <= _MAX_GROUPS_OVER_TIME else Scale.STEPS
        groups = "the step" if steps == 1 else f"the stretch of {steps:,} steps"
        yield Grouping(
            scale,
            seen=f"{groups} that a sample is in explains {{}} of the variation in {name}",
            squares=float((sums**2 / sizes).sum()),
            degrees=len(sizes) - 1,
            rows=rows,
            inflation=inflations[scale],
            allowed=is_packed
            * honest.PACKER_SHARE
            * min(1, honest.PACKER_WINDOW * len(sizes) / rows),
        )
        twos = np.arange(0, len(sizes), 2)
        sums, sizes = np.add.reduceat(sums, twos), np.add.reduceat(sizes, twos)
        steps *= 2


def _starts(name: str, sums: Array, steps: Array, inflation: float) -> Iterator[Grouping]:
    """A warm-up can be too short to explain much of the whole run, and still be far from random."""
    count = 1
    while count <= honest.PACKER_EDGE * len(sums):
        if (rows := int(steps[count])) >= MIN_ROWS:
            total = float(sums[:count].sum())
            side = "high" if total > 0 else "low"
            yield Grouping(
                Scale.RUN,
                seen=f"{name} is {side} in the first {count:,} steps, by {{}} of its variation",
                squares=total**2 / rows,
                degrees=1,
                rows=rows,
                inflation=inflation,
                allowed=honest.START_SHIFT**2,
                share_of_pass=rows / int(steps[-1]),
            )
        count *= 2
