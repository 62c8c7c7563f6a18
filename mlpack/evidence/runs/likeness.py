"""How alike the lengths inside a file are. Honest files differ, and that widens chance."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.kept_rows import KeptRows
from mlpack.evidence.runs.scores import MIN_ROWS_PER_CLASS, score

_MIN_DEVIATIONS = 4  # of chance, before a measure counts as anything but 0
# Without files, the rows are cut into blocks of neighbours in storage: of this size, and doubled...
_MIN_BLOCK_ROWS = 8
_MIN_BLOCKS = 4  # ...until there are only so many


class Likeness(NamedTuple):
    share: float  # of the variation in length that the file explains
    files: float  # in the pass, in effect
    nearness: float  # how much likelier two samples of one moment share a file than any two


def likeness_in_files(values: Array, kept: KeptRows, files: Array) -> Likeness | None:
    """`values` and `files` have an item for each kept row. None if files do not differ."""
    scores = _mean_and_spread(values)
    if scores is None:
        return None
    return _likeness(scores, np.unique(files, return_inverse=True)[1], _in_time_order(kept))


def likeness_in_blocks(values: Array, kept: KeptRows) -> tuple[Likeness, ...]:
    """For files whose size is unknown: one for each size at which neighbours are alike."""
    scores = _mean_and_spread(values)
    if scores is None or kept.places is None:
        return ()
    in_time_order = _in_time_order(kept)
    stored_rank = np.argsort(np.argsort(kept.places))
    found = []
    block_rows = _MIN_BLOCK_ROWS
    while block_rows * _MIN_BLOCKS <= len(values):
        found.append(_likeness(scores, stored_rank // block_rows, in_time_order))
        block_rows *= 2
    return tuple(likeness for likeness in found if likeness is not None)


def _in_time_order(kept: KeptRows) -> Array:
    """Inside a step, the rows stay in the order of their hashes, which means nothing."""
    return np.argsort(kept.steps, kind="stable")


def _mean_and_spread(values: Array) -> list[Array] | None:
    """Standardised ranks, and their squares: a recipe of long and short has an ordinary mean."""
    if len(values) < MIN_ROWS_PER_CLASS or np.ptp(values) == 0:
        return None
    ranks = score(values).ranks.astype(np.float64)
    spread = ranks**2 - np.mean(ranks**2)
    has_spread = spread.std() > 1e-3  # two values of equal shares have none
    return [ranks, spread / spread.std()] if has_spread else [ranks]


def _likeness(scores: list[Array], groups: Array, in_time_order: Array) -> Likeness | None:
    sizes = np.bincount(groups)
    rows = len(groups)
    degrees = len(sizes) - 1
    if not degrees or len(sizes) == rows:
        return None
    squares = max(float(np.bincount(groups, each) ** 2 @ (1 / sizes)) for each in scores)
    if squares - degrees < _MIN_DEVIATIONS * math.sqrt(2 * degrees):
        return None

    any_two = float(((sizes / rows) ** 2).sum())
    over_time = groups[in_time_order]
    nearness = float(np.mean(over_time[1:] == over_time[:-1])) - any_two
    if nearness < _MIN_DEVIATIONS * math.sqrt(any_two / rows):
        nearness = 0.0
    return Likeness(
        share=(squares - degrees) / (rows - degrees), files=1 / any_two, nearness=nearness
    )
