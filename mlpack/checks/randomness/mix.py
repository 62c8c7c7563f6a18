"""How one run mixes the sets of a blend: their shares of its packs, in all and over time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array

# With fewer steps than this, a loader is not believed to be steadier than one that draws packs.
_MIN_STEPS_FOR_STEADINESS = 20
_STEADINESS_MARGIN = 2  # on the measured variance, which is itself noisy
_MIN_DISPERSION = 0.1


class Portion(NamedTuple):
    """One set's part in some steps."""

    source: int
    first_step: int
    last_step: int
    packs: float  # of all sets
    share: float


@dataclass(frozen=True)
class Mix:
    path: str
    whole: tuple[Portion, ...]  # of each set
    # For stretches of 1, 2, 4 and more steps, the one in which a set is furthest from its share.
    outliers: tuple[Portion, ...]
    stretches: int  # that those were chosen from, over all sets
    # For each set, how its packs per step vary: 1 if each pack's set is drawn at random, more if
    # whole batches are, and less if the sets take turns.
    dispersions: tuple[float, ...]


def measure_mix(path: str, steps: Array, packs: Array) -> Mix:
    """`packs` has a row for each of the `steps`, and a column for each set."""
    shares = packs.sum(axis=0) / packs.sum()
    whole = [
        Portion(source, int(steps[0]), int(steps[-1]), float(packs.sum()), float(share))
        for source, share in enumerate(shares)
    ]
    widths = [2**power for power in range(len(steps).bit_length() - 1)]
    return Mix(
        path=path,
        whole=tuple(whole),
        outliers=tuple(_outlier(steps, packs, shares, width) for width in widths),
        stretches=len(shares) * sum(len(steps) - width + 1 for width in widths),
        dispersions=tuple(_dispersions(packs, shares).tolist()),
    )


def _outlier(steps: Array, packs: Array, shares: Array, width: int) -> Portion:
    so_far = np.cumsum(np.insert(packs, 0, 0, axis=0), axis=0)
    counts = so_far[width:] - so_far[:-width]
    totals = counts.sum(axis=1, keepdims=True)
    variances = (totals * shares * (1 - shares)).clip(1)
    deviations = (counts - totals * shares) ** 2 / variances
    first, source = np.unravel_index(np.argmax(deviations), deviations.shape)
    return Portion(
        source=int(source),
        first_step=int(steps[first]),
        last_step=int(steps[first + width - 1]),
        packs=float(totals[first, 0]),
        share=float(counts[first, source] / max(totals[first, 0], 1)),
    )


def _dispersions(packs: Array, shares: Array) -> Array:
    """From the change between neighbouring steps, so that a slow drift does not count as noise."""
    totals = packs.sum(axis=1, keepdims=True)
    if len(packs) < 2:
        return np.ones(len(shares))
    variance = (np.diff(packs - totals * shares, axis=0) ** 2).mean(axis=0) / 2
    if_drawn = totals.mean() * shares * (1 - shares)
    measured = np.divide(variance, if_drawn, out=np.ones(len(shares)), where=if_drawn > 0)
    lowest = _MIN_DISPERSION if len(packs) >= _MIN_STEPS_FOR_STEADINESS else 1
    return np.maximum(measured, (_STEADINESS_MARGIN * measured).clip(lowest, 1))
