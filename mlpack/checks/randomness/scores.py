"""Lengths, or any numbers, as ranks, so that the shape of their distribution does not matter."""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array

_MAX_COUNTED_VALUE = 1 << 22  # other values are ranked by sorting


def codes_of(values: Array) -> Array:
    """Small numbers from 0, in the order of the values."""
    if values.dtype.kind == "f" or values.min() < 0 or values.max() >= _MAX_COUNTED_VALUE:
        return np.unique(values, return_inverse=True)[1]
    return values


def scores_of(counts: Array) -> dict[str, Array]:
    """For each distinct value in ascending order, with mean 0 and variance 1 over all of them.

    A group of long and short sequences has an ordinary mean rank, so the spread counts too.
    """
    shares = counts / counts.sum()
    ranks = np.cumsum(shares) - shares / 2 - 0.5
    scores = {}
    for name, score in (("", ranks), ("the spread of ", ranks**2)):
        centred = score - shares @ score
        if (variance := float(shares @ centred**2)) > 1e-12:
            scores[name] = (centred / variance**0.5).astype(np.float32)
    if np.count_nonzero(counts) == 2:  # then the spread says no more than the rank
        scores.pop("the spread of ", None)
    return scores
