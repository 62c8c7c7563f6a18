"""How one pass moves through the stored data: what it takes from where, and when."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.checks.randomness.chance import median_power
from mlpack.checks.randomness.storage import Storage, stretch_of_row
from mlpack.common.arrays import Array
from mlpack.order.traces.trace import Trace

WAVES = 16  # blocks of up to 3.5% of the data put about the same noise into each

_CELLS = 1024  # of ids, which is fine enough for those waves
_FIRST_ROWS = 100_000  # which are all looked at, so that no file of a short opening is missed
_MIN_PACKS_IN_STRETCH = 3  # two may be neighbours by chance
_MIN_STEPS_TO_SHOW_PACKS = 8
_FINISHED_BY = 0.9  # of the pass: a file that is not read after that was finished


class Waves(NamedTuple):
    """The Fourier coefficients, along the stored data, of what a pass read and of when."""

    whether: Array
    when: Array

    @classmethod
    def of(cls, places: Array, shares: Array, lateness: Array) -> Waves:
        """Each has an item for a file or a range of ids. Places go from 0 to 1."""
        turns = np.exp(2j * np.pi * np.outer(places, np.arange(1, WAVES + 1)))
        return cls((shares[:, None] * turns).sum(axis=0), (lateness[:, None] * turns).sum(axis=0))

    @property
    def units(self) -> float:
        """About how many the pass drew on their own, be they samples, blocks or files."""
        return np.log(2) / max(*map(median_power, self), 1e-12)


@dataclass(frozen=True)
class Files:
    """Each array but the last has an item for each file that was opened, in the list's order."""

    names: tuple[str, ...]
    listed: int | None  # the files of the whole data set, if these are its own
    are_certain: bool  # a source may have been written to other files before the run read it
    first_rows: Array  # of the step that opened each
    last_rows: Array
    shares: Array  # of the pass
    lateness: Array  # the sum of the rows' standardised times, over the pass's rows
    first_keys: Array  # two passes that took the same samples from a file have the same one
    of_keys: Array  # the file of each kept sample

    @property
    def open_at_once(self) -> float:
        return float((self.last_rows - self.first_rows).sum()) / max(int(self.last_rows.max()), 1)

    @property
    def finished(self) -> Array:
        return (self.last_rows < _FINISHED_BY * self.last_rows.max()) & (self.shares > 0)

    @property
    def share_of_time_explained(self) -> float:
        return float((self.lateness**2 / self.shares.clip(1e-12)).sum())


class Stretches(NamedTuple):
    """Unbroken ranges of ids, with wide gaps between them."""

    widths: Array  # as shares of the data
    shares: Array  # of the pass


class FileReads(NamedTuple):
    files: Files | None = None
    waves: Waves | None = None  # along the ids, if those are places
    stretches: Stretches | None = None


def measure_reading(
    trace: Trace, steps: Array, kept: Array, storage: Storage, pack_size: float
) -> FileReads:
    """`trace` holds one epoch, with these step offsets. `kept` are rows, in their keys' order."""
    if not len(kept):
        return FileReads()
    step = np.searchsorted(steps, kept, "right")
    times = (steps[step - 1] + steps[step]) / 2
    lateness = (times - times.mean()) / (times.std() or 1) / len(kept)
    files = _files(trace, steps, kept, lateness, storage)
    places = storage.places(trace.sample[kept])
    if places is None or storage.extent is None or may_hide_packs(trace, steps):
        return FileReads(files)

    cells = places.astype(np.int64) * _CELLS // storage.extent
    shares = np.bincount(cells, minlength=_CELLS) / len(kept)
    waves = Waves.of(np.arange(_CELLS) / _CELLS, shares, np.bincount(cells, lateness, _CELLS))
    # In data that is stored in order of length, what a cut-off leaves is a stretch, but no block.
    numbers = stretch_of_row(places, in_use=storage.extent * storage.population.share_kept)
    # A pack of such data holds neighbours, and those are no block either.
    if numbers is None or len(kept) < _MIN_PACKS_IN_STRETCH * pack_size * (numbers.max() + 1):
        return FileReads(files, waves)
    widths = _reduced(np.maximum, numbers, places) - _reduced(np.minimum, numbers, places) + 1
    stretches = Stretches(widths / storage.extent, np.bincount(numbers) / len(kept))
    return FileReads(files, waves, stretches)


def may_hide_packs(trace: Trace, steps: Array) -> bool:
    """Without their column, packs show only by steps that vary in size."""
    return trace.pack is None and len(steps) <= _MIN_STEPS_TO_SHOW_PACKS


def _files(
    trace: Trace, steps: Array, kept: Array, lateness: Array, storage: Storage
) -> Files | None:
    rows = np.concatenate([kept, np.arange(min(len(trace.sample), _FIRST_ROWS))])
    stored = storage.files(trace, rows)
    if stored is None:
        return None
    is_opened = np.bincount(stored) > 0
    files = (np.cumsum(is_opened, dtype=np.int32) - 1)[stored]
    of_keys = files[: len(kept)].copy()
    count = int(np.count_nonzero(is_opened))
    first_step = np.searchsorted(steps, _reduced(np.minimum, files, rows), "right") - 1
    first_keys = np.zeros(count, np.int64)
    first_keys[of_keys[::-1]] = trace.sample[kept[::-1]]
    return Files(
        names=tuple(map(storage.name_of, np.flatnonzero(is_opened).tolist())),
        listed=None if storage.shards is None else len(storage.shards),
        are_certain=storage.files_are_certain,
        first_rows=steps[first_step],
        last_rows=_reduced(np.maximum, files, rows),
        shares=np.bincount(of_keys, minlength=count) / len(kept),
        lateness=np.bincount(of_keys, lateness, count),
        first_keys=first_keys,
        of_keys=of_keys,
    )


def _reduced(function: np.ufunc, groups: Array, values: Array) -> Array:
    """The least or the greatest value of each group. None is empty."""
    reduced = np.empty(int(groups.max()) + 1, np.int64)
    reduced[groups] = values
    function.at(reduced, groups, values.astype(np.int64, copy=False))
    return reduced
