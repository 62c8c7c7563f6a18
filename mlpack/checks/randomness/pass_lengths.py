"""All that one pass's lengths and covariates show."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.checks.randomness import honest
from mlpack.checks.randomness.file_reads import may_hide_packs
from mlpack.checks.randomness.lengths import (
    LENGTH,
    MIN_ROWS,
    Grouping,
    Profile,
    Scale,
    Unseen,
    groupings_over_time,
    inflation_by_packs,
)
from mlpack.checks.randomness.passes import Pass
from mlpack.checks.randomness.scores import codes_of, scores_of
from mlpack.checks.randomness.storage import Storage
from mlpack.checks.runs.cut_off import CutOff
from mlpack.checks.runs.pack_sample import sample_packs, sample_stored_packs
from mlpack.common.arrays import Array
from mlpack.common.errors import brief
from mlpack.order.traces.trace import Trace

# If fewer rows than this start at offset 0, the column means something other than pieces.
_MIN_SHARE_FIRST_PIECES = 0.05
_MIN_PACKS_IN_FILE = 4  # with fewer, a file differs from another by chance
_NEIGHBOURS = 16
_ROWS_FOR_DEVIATION = 100_000


class StepTokens(NamedTuple):
    """For the report's chart."""

    totals: Array  # of each step
    deviation: float  # of one sequence's length


class Quantity(NamedTuple):
    """Length or a covariate, in one epoch."""

    name: str
    profile: Profile | None  # None with too few samples or steps
    share_of_files: float  # of its variation, that the pass's files explain
    files: float  # that the pass drew on their own


@dataclass(frozen=True)
class EpochLengths:
    quantities: tuple[Quantity, ...]
    # Only of a first epoch:
    choice: Profile | None = None
    step_tokens: StepTokens | None = None


@dataclass(frozen=True)
class PassLengths:
    trace: Trace  # of one epoch
    one: Pass
    kept: Array  # rows
    storage: Storage
    cut_off: CutOff | None

    def measure(self) -> EpochLengths:
        lengths = self.trace.length
        columns = ({} if lengths is None else {LENGTH: lengths}) | self.trace.covariates
        quantities = tuple(self._quantity(name, values) for name, values in columns.items())
        if self.one.epoch or lengths is None:
            return EpochLengths(quantities)
        totals = np.add.reduceat(lengths, self.one.steps[:-1], dtype=np.int64)
        deviation = float(lengths[:: 1 + len(lengths) // _ROWS_FOR_DEVIATION].std())
        return EpochLengths(quantities, self._choice(), StepTokens(totals, deviation))

    @property
    def _unseen(self) -> Unseen:
        reading = self.one.reading
        coverage = self.one.seen / (self.storage.population.size or np.inf)
        pack_size = self.one.pack_size if self.trace.pack is None else 1.0
        counts = [reading.waves.units] if reading.waves else []
        if reading.files is not None:
            counts.append(1 / max(float((reading.files.lateness**2).sum()), 1e-12))
        if not counts:
            return Unseen(honest.FEWEST_UNSEEN_FILES * coverage, True, pack_size)
        return Unseen(max(min(counts), coverage / honest.LARGEST_BLOCK), False, pack_size)

    def _quantity(self, name: str, values: Array) -> Quantity:
        is_packed = self.one.pack_size > 1
        groupings = groupings_over_time(
            brief(name),
            values,
            self.one.steps,
            self.trace.pack,
            is_packed=is_packed,
            is_online=is_packed and self.storage.population.packs is None,
        )
        share = self._share_of_files(values)
        unseen = self._unseen
        # Files that are as good as sorted are no excuse.
        excuse = unseen._replace(files=np.inf) if share > honest.SORTED_FILE_SHARE else unseen
        profile = None if groupings is None else Profile(groupings, excuse)
        return Quantity(name, profile, share, unseen.files)

    def _share_of_files(self, values: Array) -> float:
        """Of the variation. Without files, blocks of neighbouring ids stand in."""
        places = self.storage.places(self.trace.sample[self.kept])
        if may_hide_packs(self.trace, self.one.steps):
            return 0.0
        if self.one.reading.files is not None:
            groups = self.one.reading.files.of_keys
        elif places is not None and len(places):
            groups = np.argsort(np.argsort(places)) // _NEIGHBOURS
        else:
            return 0.0
        codes = codes_of(values[self.kept])
        sizes = np.bincount(groups)
        squares = [
            float((np.bincount(groups, scores[codes]) ** 2 / sizes.clip(1)).sum())
            for scores in scores_of(np.bincount(codes)).values()
        ]
        by_packs = (int(np.count_nonzero(sizes)) - 1) * self.one.pack_size
        if len(codes) < max(MIN_ROWS, _MIN_PACKS_IN_FILE * by_packs):
            return 0.0
        return (max(squares, default=0) - by_packs) / (len(codes) - by_packs)

    def _choice(self) -> Profile | None:
        """How the pass's lengths differ from the data set's. None if that cannot be told."""
        histogram = self.storage.population.histogram
        lengths = self._whole_lengths()
        if histogram is None or lengths is None or len(lengths) < MIN_ROWS:
            return None
        stored, counts = histogram.lengths, histogram.counts
        if self.cut_off is not None:
            counts = (
                counts * (stored <= self.cut_off.max_length) if self.cut_off.dropped else counts
            )
            stored, codes = np.unique(stored.clip(max=self.cut_off.max_length), return_inverse=True)
            counts = np.bincount(codes, counts)

        groupings = []
        for kind, score_of in scores_of(counts).items():
            by_length = score_of[np.searchsorted(stored, np.arange(stored[-1] + 1))]
            mean = float(by_length.take(lengths, mode="clip").mean(dtype=np.float64))
            side = "high" if mean > 0 else "low"
            seen = f"{kind}{LENGTH} is {side} against the data set, by {{}} of its variation"
            squares = mean**2 * len(lengths)
            inflation = self._inflation(by_length)
            groupings.append(Grouping(Scale.CHOICE, seen, squares, 1, len(lengths), inflation))
        return Profile(tuple(groupings), self._unseen)

    def _inflation(self, by_length: Array) -> float:
        """A short run may miss the few packs that hold most samples, so the stored ones count."""
        population = self.storage.population
        samples = []
        if self.trace.pack is not None and self.trace.length is not None:
            samples.append((self.trace.length, sample_packs(self.one.steps, self.trace.pack)))
        if population.packs is not None and (stored := population.stored_lengths) is not None:
            samples.append((stored, sample_stored_packs(population.packs.sizes, len(stored))))
        inflations = [
            inflation_by_packs(
                by_length.take(lengths[packs.rows], mode="clip"),
                packs._replace(rows=np.arange(len(packs.rows))),
            )
            for lengths, packs in samples
        ]
        return max(inflations, default=1.0)

    def _whole_lengths(self) -> Array | None:
        """Of the kept samples, as stored where that is known."""
        rows = self.kept
        has_pieces = False
        if self.trace.offset is not None:
            # A long document has more pieces, so only its first is a fair draw.
            first_pieces = rows[self.trace.offset[rows] == 0]
            has_pieces = len(first_pieces) > _MIN_SHARE_FIRST_PIECES * len(rows)
            rows = first_pieces if has_pieces else rows
        stored = self.storage.population.lengths_of(self.trace.sample[rows], self.storage.first_id)
        if stored is not None or self.trace.length is None or has_pieces:
            return stored
        return self.trace.length[rows]
