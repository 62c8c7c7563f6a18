"""What one pass took from each file, and when. Without files, stretches of ids stand in."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array, run_offsets
from mlpack.evidence.runs.kept_rows import KeptRows

# A longer stretch of ids is cut into pieces of this share, about the largest honest file.
MAX_PIECE = 1 / 32
_MIN_GAP = 25  # times the median gap. A shuffle leaves such a gap after one id in 30 million
_MAX_HULL = 0.9  # of the ids; stretches that span more leave no real gaps
_MIN_ROWS = 32

# A file is finished if the pass goes on for this many standard deviations after its mean time.
# One that is read to the end of the pass has 1.73.
_FINISHED_DEVIATIONS = 2.5
_MIN_ROWS_TO_FINISH = 16
_TIME_WINDOWS = 8


@dataclass(frozen=True)
class FileUse:
    """Each array has an item for each file that was opened, in the order of the list."""

    numbers: Array
    rows: Array  # of those kept
    mean_times: Array
    durations: Array  # as shares of the pass
    first_keys: Array  # two passes that took the same samples from a file have the same one
    # The range of places, as shares of the data. Where ids are not places, each spans it all.
    starts: Array
    ends: Array
    # How much more the mix of files changes over time than if single samples were shuffled. It is
    # about the number of samples that come together.
    dispersion: float

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def weights(self) -> Array:
        return self.rows / self.rows.sum()

    @property
    def effective_count(self) -> float:
        """So many files of one size would vary as much, in their skew too, as these do."""
        return float((self.weights**2).sum() / (self.weights**3).sum())

    @property
    def finished(self) -> Array:
        reach = _FINISHED_DEVIATIONS * self.durations / math.sqrt(12)
        return (self.mean_times + reach < 1) & (self.rows >= _MIN_ROWS_TO_FINISH)

    @property
    def widths(self) -> Array:
        return self.ends - self.starts

    @property
    def are_unbroken_ids(self) -> bool:
        """Whether each file is a range of ids that no other file reaches into."""
        order = np.argsort(self.starts)
        return bool((self.starts[order][1:] >= self.ends[order][:-1]).all())


def use_of(files: Array, kept: KeptRows, extent: int | None) -> FileUse:
    """`files` has a number for each kept row."""
    order = np.argsort(files, kind="stable")
    offsets = run_offsets(files[order])
    firsts = offsets[:-1]
    rows = np.diff(offsets)
    times = kept.times[order]
    mean_times = np.add.reduceat(times, firsts) / rows
    variances = np.add.reduceat(times**2, firsts) / rows - mean_times**2

    starts = np.zeros(len(rows))
    ends = np.ones(len(rows))
    if kept.places is not None and extent is not None:
        starts = np.minimum.reduceat(kept.places[order], firsts) / extent
        ends = (np.maximum.reduceat(kept.places[order], firsts) + 1) / extent
    return FileUse(
        numbers=files[order[firsts]],
        rows=rows,
        mean_times=mean_times,
        durations=np.sqrt(12 * variances.clip(0)),  # of an even spread with this variance
        first_keys=kept.keys[order[firsts]],
        starts=starts,
        ends=ends,
        dispersion=_dispersion(rows, times),
    )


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
    stretches = np.empty(len(places), np.int64)
    stretches[order] = np.append(0, np.cumsum(is_break))
    return stretches


def piece_of_row(places: Array, extent: int, stretches: Array | None) -> Array:
    """Number the stretches again, with the long ones cut. Without stretches, cut all the data."""
    piece_size = MAX_PIECE * extent
    if stretches is None:
        return (places / piece_size).astype(np.int64)
    starts = np.full(stretches.max() + 1, extent)
    np.minimum.at(starts, stretches, places)
    within = ((places - starts[stretches]) / piece_size).astype(np.int64)
    return stretches * math.ceil(1 / MAX_PIECE) + within


def _dispersion(rows: Array, times: Array) -> float:
    """Pearson's chi-squared per degree of freedom. `times` are grouped by file, `rows` in each."""
    cells = np.repeat(np.arange(len(rows)) * _TIME_WINDOWS, rows)
    cells += (times * _TIME_WINDOWS).astype(np.int64)
    table = np.bincount(cells, minlength=len(rows) * _TIME_WINDOWS).reshape(-1, _TIME_WINDOWS)
    return dispersion_of(table[:, table.any(axis=0)])


def dispersion_of(table: Array) -> float:
    """Of a table of counts with no empty row or column: 1 if they are independent."""
    degrees = (table.shape[0] - 1) * (table.shape[1] - 1)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(((table - expected) ** 2 / expected).sum() / max(degrees, 1))
