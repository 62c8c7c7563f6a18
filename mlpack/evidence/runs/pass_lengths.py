"""Everything that one pass's lengths and covariates show, with what its files add to chance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.cut_off import CutOff
from mlpack.evidence.runs.kept_rows import KeptRows
from mlpack.evidence.runs.length_effects import LengthProfile, length_profile
from mlpack.evidence.runs.likeness import Likeness, likeness_in_blocks, likeness_in_files
from mlpack.evidence.runs.pack_sample import sample_packs, sample_stored_packs
from mlpack.evidence.runs.reading_pattern import Groups, ReadingPattern
from mlpack.evidence.runs.selection import DataScale
from mlpack.evidence.runs.storage import Storage
from mlpack.traces.trace import Trace

_ASSUMED_FILES = 250  # half the reference's, where nothing shows a run's own
_MIN_ROWS = 64
# If fewer rows than this start at offset 0, the column means something other than pieces.
_MIN_SHARE_FIRST_PIECES = 0.05
_ROWS_FOR_DEVIATION = 100_000
LENGTH = "length"


class StepTokens(NamedTuple):
    """For the report's chart."""

    totals: Array  # of each step
    deviation: float  # of one sequence's length


class Quantity(NamedTuple):
    """Length or a covariate, in one epoch."""

    name: str
    profile: LengthProfile | None  # None with too few samples or steps
    in_chosen_files: Likeness | None  # if the pass read only some of the files


@dataclass(frozen=True)
class EpochLengths:
    epoch: int
    quantities: tuple[Quantity, ...]
    # Only of a first epoch:
    selection: LengthProfile | None = None
    step_tokens: StepTokens | None = None


@dataclass(frozen=True)
class PassLengths:
    trace: Trace  # of one epoch
    steps: Array  # offsets
    kept: KeptRows
    reading: ReadingPattern
    groups: Groups
    storage: Storage

    def measure(self, epoch: int, cut_off: CutOff | None) -> EpochLengths:
        lengths = self.trace.length
        columns = ({} if lengths is None else {LENGTH: lengths}) | self.trace.covariates
        quantities = {
            name: Quantity(name, self._profile(values), self._in_chosen_files(values))
            for name, values in columns.items()
        }
        if epoch or lengths is None:
            return EpochLengths(epoch, tuple(quantities.values()))
        return EpochLengths(
            epoch,
            tuple(quantities.values()),
            selection=self._selection(quantities[LENGTH], cut_off),
            step_tokens=self._step_tokens(lengths),
        )

    def _step_tokens(self, lengths: Array) -> StepTokens:
        stride = 1 + len(lengths) // _ROWS_FOR_DEVIATION
        totals = np.add.reduceat(lengths, self.steps[:-1], dtype=np.int64)
        return StepTokens(totals, float(lengths[::stride].std()))

    def _profile(self, values: Array) -> LengthProfile | None:
        """How time bears on `values`, which have an item for each row."""
        profile = length_profile(
            values,
            self.steps,
            self.trace.pack,
            packed_offline=self.storage.population.packs is not None,
            lengths=self.trace.length,
        )
        if profile is None:
            return None
        kept_values = values[self.kept.rows]
        if self.groups.files is not None and self.reading.by_file:
            likeness = _as_tuple(likeness_in_files(kept_values, self.kept, self.groups.files))
        else:
            likeness = likeness_in_blocks(kept_values, self.kept)
        is_hidden = self.kept.places is None and self.groups.files is None
        unseen_files = self._assumed_files if is_hidden else None
        return replace(profile, likeness=likeness, unseen_files=unseen_files)

    def _in_chosen_files(self, values: Array) -> Likeness | None:
        groups = self._chosen_groups
        if groups is None:
            return None
        return likeness_in_files(values[self.kept.rows], self.kept, groups)

    def _selection(self, length: Quantity, cut_off: CutOff | None) -> LengthProfile | None:
        """How the pass's lengths differ from the data set's. None if that cannot be told."""
        population = self.storage.population
        lengths = self._whole_lengths()
        if population.histogram is None or lengths is None or len(lengths) < _MIN_ROWS:
            return None
        over_time = length.profile or LengthProfile(effects=())
        scale = DataScale(population.histogram, cut_off, len(lengths))
        profile = LengthProfile(
            effects=scale.effects(lengths, self._inflation(scale, length.profile)),
            unseen_pack_size=over_time.unseen_pack_size,
        )
        groups = self._chosen_groups
        if groups is None:
            return replace(profile, unseen_files=over_time.unseen_files)

        _, sizes = np.unique(groups, return_counts=True)
        files = float(sizes.sum() ** 2 / (sizes @ sizes))
        likeness = _as_tuple(length.in_chosen_files)
        if population.stored_lengths is None:
            return replace(profile, likeness=likeness, unseen_files=files)
        in_data = scale.likeness(population.stored_lengths, self.kept.seen / files, files)
        return replace(profile, likeness=likeness + _as_tuple(in_data))

    def _inflation(self, scale: DataScale, over_time: LengthProfile | None) -> float:
        """A short run may miss the few packs that hold most samples, so the data set's count."""
        inflation = 1.0 if over_time is None else over_time.inflation
        if over_time is None and self.trace.pack is not None and self.trace.length is not None:
            own = sample_packs(self.steps, self.trace.pack)
            inflation = scale.inflation(self.trace.length, own)
        population = self.storage.population
        if population.packs is None or population.stored_lengths is None:
            return inflation
        stored = sample_stored_packs(population.packs.sizes, len(population.stored_lengths))
        return max(inflation, scale.inflation(population.stored_lengths, stored))

    @property
    def _assumed_files(self) -> float:
        size = self.storage.population.size
        return max(1, _ASSUMED_FILES * self.kept.seen / size) if size else 1

    @property
    def _chosen_groups(self) -> Array | None:
        """The kept rows' files or stretches, unless the pass draws from all over the data."""
        if self.reading.by_file or self.kept.places is None:
            return self.groups.files
        return self.groups.pieces

    def _whole_lengths(self) -> Array | None:
        """Of the kept samples, as stored where that is known."""
        rows = self.kept.rows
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


def _as_tuple(likeness: Likeness | None) -> tuple[Likeness, ...]:
    return () if likeness is None else (likeness,)
