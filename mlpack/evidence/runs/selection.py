"""Whether the lengths that a run saw are those of the data set."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.cut_off import CutOff
from mlpack.evidence.runs.length_effects import Effect, Selection, inflation_by_packs
from mlpack.evidence.runs.likeness import Likeness
from mlpack.evidence.runs.pack_sample import PackSample
from mlpack.evidence.runs.scores import Scores, scores_of_shares
from mlpack.packing.problem import Histogram

_BLOCKS_MEASURED = 400
_MAX_ROWS_PER_BLOCK = 500


class DataScale:
    """Scores lengths by their rank in the data set, as a cut-off leaves it."""

    def __init__(self, histogram: Histogram, cut_off: CutOff | None, rows: int) -> None:
        """`rows` is how many will be judged, which decides the number of classes."""
        self._cut_off = cut_off
        lengths = histogram.lengths
        counts = histogram.counts
        if cut_off is not None and cut_off.dropped:
            counts = counts[lengths <= cut_off.max_length]
            lengths = lengths[lengths <= cut_off.max_length]
        elif cut_off is not None:
            lengths, codes = np.unique(lengths.clip(max=cut_off.max_length), return_inverse=True)
            counts = np.bincount(codes, counts)
        self._lengths = lengths
        self._scores = scores_of_shares(counts / counts.sum(), rows) if len(lengths) > 1 else None

    def effects(self, lengths: Array, inflation: float) -> tuple[Effect, ...]:
        """Of the choice of these lengths. `inflation` is that of chance, by packs."""
        scores = self._score(lengths)
        if scores is None:
            return ()
        mean_rank = float(scores.ranks.mean(dtype=np.float64))
        on_ranks = Effect(
            Selection(shorter=mean_rank < 0),
            over_time=False,
            squares=mean_rank**2 * len(lengths),
            degrees=1,
            inflation=inflation,
            rows=len(lengths),
            span=len(lengths),
        )
        expected = scores.class_shares * len(lengths)
        if len(expected) <= 2:  # two classes say no more than the ranks do
            return (on_ranks,)
        counts = np.bincount(scores.classes, minlength=len(expected))
        pearson = float(((counts - expected) ** 2 / expected).sum())
        by_class = replace(on_ranks, by_class=True, squares=pearson, degrees=len(expected) - 1)
        return (on_ranks, by_class)

    def inflation(self, lengths: Array, packs: PackSample) -> float:
        """Of chance, by these packs of `lengths`."""
        scores = self._score(lengths[packs.rows])
        return 1.0 if scores is None else inflation_by_packs(scores, packs.offsets)

    def likeness(self, stored: Array, rows_per_file: float, files: float) -> Likeness | None:
        """Of the data set's own stretches, of the size that a run took from each of its files."""
        width = min(round(rows_per_file), len(stored) // 2)
        within = np.arange(0, width, 1 + width // _MAX_ROWS_PER_BLOCK)
        starts = np.linspace(0, len(stored) - width, _BLOCKS_MEASURED).astype(np.int64)
        lengths = stored[starts[:, None] + within]
        scores = self._score(lengths)
        if scores is None or len(within) < 2:
            return None
        counted = np.ones(lengths.shape, bool)
        if self._cut_off is not None and self._cut_off.dropped:
            counted = lengths <= self._cut_off.max_length
        sizes = counted.sum(axis=1)
        sums = (scores.ranks * counted).sum(axis=1, dtype=np.float64)
        # The mean product of two ranks in one block.
        share = (sums @ sums - (scores.ranks[counted] ** 2).sum()) / max(sizes @ (sizes - 1), 1)
        return Likeness(share=float(share), files=files, nearness=0.0) if share > 0 else None

    def _score(self, lengths: Array) -> Scores | None:
        if self._scores is None:
            return None
        codes = np.searchsorted(self._lengths, lengths).clip(max=len(self._lengths) - 1)
        return self._scores.take(codes)
