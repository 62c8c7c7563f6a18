"""Lengths, or any numbers, as ranks and as classes, so that their distribution does not matter."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array

_MAX_CLASSES = 16
MIN_ROWS_PER_CLASS = 32
_MIN_CLASS_FILL = 0.3  # of an equal share; ties can leave a class emptier, and then it is merged
_MAX_COUNTED_VALUE = 1 << 22  # other values are ranked by sorting


class Scores(NamedTuple):
    ranks: Array  # with mean 0 and variance 1
    classes: Array  # of about equal size
    class_shares: Array

    def take(self, rows: Array | slice) -> Scores:
        return Scores(self.ranks[rows], self.classes[rows], self.class_shares)


def score(values: Array) -> Scores:
    """Of each value among them all. They may not all be equal."""
    codes = values
    if values.dtype.kind == "f" or values.min() < 0 or values.max() >= _MAX_COUNTED_VALUE:
        _, codes = np.unique(values, return_inverse=True)
    return scores_of_shares(np.bincount(codes) / len(codes), len(codes)).take(codes)


def scores_of_shares(shares: Array, rows: int) -> Scores:
    """Of each distinct value, given their shares in ascending order, with classes for `rows`."""
    quantiles = np.cumsum(shares) - shares / 2
    centred = quantiles - 0.5
    ranks = centred / math.sqrt(shares @ centred**2)

    class_count = max(1, min(_MAX_CLASSES, rows // MIN_ROWS_PER_CLASS))
    classes = np.minimum((quantiles * class_count).astype(np.int64), class_count - 1)
    is_filled = np.bincount(classes, shares, class_count) > _MIN_CLASS_FILL / class_count
    merged = np.maximum(np.cumsum(is_filled) - 1, 0)  # a nearly empty class joins the one before
    classes = merged[classes]
    return Scores(ranks.astype(np.float32), classes.astype(np.int8), np.bincount(classes, shares))
