"""Where a run's samples are stored: their places in the data set, and their files."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mlpack.checks.runs.population import Population
from mlpack.common.arrays import Array, distinct
from mlpack.order.traces.trace import Trace

_MAX_PLACE = 2**40  # a larger id is a hash or a key, and not a place in the data set
_MAX_FILES_PER_SAMPLE = 0.9  # with more, the `file` column names samples and not shards
_ROWS_COMPARED = 20_000
_MIN_GAP = 25  # times the median gap. A shuffle leaves such a gap after one id in 30 million
_MAX_HULL = 0.9  # of the ids; stretches that span more leave no real gaps
_MIN_ROWS = 32


@dataclass(frozen=True)
class Storage:
    population: Population
    first_id: int | None
    extent: int | None  # the number of places, if ids show them. In packed data, a place is a pack
    shards: Array | None = None  # the first place of each, if they are the run's files
    file_names: tuple[str, ...] = ()  # otherwise, those of the trace's `file` column
    # A source may have been written to other files before the run read it.
    files_are_certain: bool = False

    @classmethod
    def of(
        cls, trace: Trace, samples: int, population: Population, first_id: int | None
    ) -> Storage:
        """`trace` has so many distinct `samples`, and no strangers."""
        offsets = population.file_offsets
        storage = cls(
            population,
            first_id,
            extent=_extent(trace, population, first_id),
            shards=offsets[:-1] if offsets is not None and len(offsets) > 2 else None,
            files_are_certain=population.packs is not None,
        )
        if not 0 < len(trace.file_names) <= _MAX_FILES_PER_SAMPLE * samples:
            return storage
        if storage._shards_match_column(trace):  # they also show the files that were never opened
            return replace(storage, files_are_certain=True)
        return replace(storage, shards=None, file_names=trace.file_names, files_are_certain=True)

    def places(self, samples: Array) -> Array | None:
        if self.extent is None:
            return None
        if self.population.packs is not None:
            return self.population.packs.pack_of(samples)
        return samples.astype(np.int64) - (self.first_id or 0)

    def files(self, trace: Trace, rows: Array) -> Array | None:
        """Numbers that follow the order of the list of files."""
        if self.file_names and trace.file is not None:
            return trace.file[rows]
        places = self.places(trace.sample[rows])
        if self.shards is None or places is None:
            return None
        return np.searchsorted(self.shards, places, "right") - 1

    def name_of(self, file: int) -> str:
        return self.file_names[file] if self.file_names else str(file)

    def _shards_match_column(self, trace: Trace) -> bool:
        rows = np.arange(0, len(trace.sample), 1 + len(trace.sample) // _ROWS_COMPARED)
        shards = self.files(trace, rows)
        if shards is None or trace.file is None:
            return False
        named = trace.file[rows]
        both = distinct(shards * len(trace.file_names) + named)
        return len(both) == len(distinct(shards)) == len(distinct(named))


def _extent(trace: Trace, population: Population, first_id: int | None) -> int | None:
    if population.packs is not None:
        return len(population.packs.sizes)
    if population.id_count is not None:
        return None if first_id is None else population.id_count
    if not len(trace.sample) or trace.sample.min() < 0:
        return None
    highest = int(trace.sample.max())
    return highest + 1 if highest < _MAX_PLACE else None


def stretch_of_row(places: Array, in_use: float) -> Array | None:
    """Number the unbroken stretches of ids. None if they are spread over all that are `in_use`."""
    order = np.argsort(places)
    gaps = np.diff(places[order])
    if np.count_nonzero(gaps) + 1 < _MIN_ROWS:  # the sequences of a pack share one place
        return None
    is_break = gaps > _MIN_GAP * np.median(gaps[gaps > 0])
    usual_gaps = gaps[~is_break]
    # The ends of the data are gaps too, and in a short pass they are wide by chance.
    if usual_gaps.sum() + _MIN_GAP * usual_gaps.mean() > _MAX_HULL * in_use:
        return None
    stretches = np.empty(len(places), np.int32)
    stretches[order] = np.append(0, np.cumsum(is_break))
    return stretches
