"""How one pass moves through the stored data: which files it opens, and how it reads them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mlpack.arrays import Array, run_offsets, scramble
from mlpack.evidence.runs.file_use import FileUse, piece_of_row, stretch_of_row, use_of
from mlpack.evidence.runs.kept_rows import KeptRows
from mlpack.evidence.runs.storage import Storage

# Samples come together if they do so this many times more than the samples of a pack must.
MIN_DISPERSION = 1.5
# Two random times lie a third of the pass apart. Neighbours in storage may be this much of that.
_MIN_NEIGHBOUR_DISTANCE = 0.7
_MIN_PACKS_IN_FILE = 3  # two packs may be neighbours by chance

# Files that are open at once are counted in a short moment, a quarter into the pass.
_FINE_CELLS = 4000  # eight for each of the reference's files
_MOMENT_START = 1 / 4
_MOMENT_SHARE = 1 / 64
_MIN_MOMENT_ROWS = 2000
_MANY_FILES = 24  # three reference pipelines; fewer leave no mark beyond chance
_MAX_SPREAD = 0.75  # of the cells that a shuffle would touch; beyond it, the ids are not in files
_MAX_FILE_SHARE = 1 / 5  # of the moment; a larger stretch is a block, and not one file of many


@dataclass(frozen=True)
class ReadingPattern:
    files: FileUse | None = None
    file_names: tuple[str, ...] = ()  # of those in `files`
    shard_count: int | None = None  # if the files are the data set's own
    files_are_certain: bool = False
    by_file: bool = False  # the mix of files changes as the pass goes on
    stretches: FileUse | None = None  # None if the ids are spread over all the data
    pieces: FileUse | None = None  # None unless ids are places
    in_stored_order: bool = False  # neighbours in storage are seen at about the same time
    many_files_at_once: bool = False

    def chosen_at_most(self, files: float) -> float:
        """Of so many files, those that were chosen on their own. Neighbours may go together."""
        if self.stretches is None or self.pieces is None:
            return files
        return min(files, 1 / float(self.pieces.weights @ self.pieces.weights))


@dataclass(frozen=True)
class Groups:
    """The kept rows' files and pieces, for measures that need them row by row."""

    files: Array | None
    pieces: Array | None  # None without stretches


def measure_reading(
    samples: Array, kept: KeptRows, storage: Storage, pack_size: float
) -> tuple[ReadingPattern, Groups]:
    """`samples` are all of the pass's."""
    if not len(kept):
        return ReadingPattern(), Groups(files=None, pieces=None)
    files = None if kept.files is None else use_of(kept.files, kept, storage.extent)
    pattern = ReadingPattern(
        files=files,
        file_names=() if files is None else tuple(map(storage.name_of, files.numbers.tolist())),
        shard_count=None if storage.shards is None else len(storage.shards),
        files_are_certain=storage.files_are_certain,
        by_file=files is not None and files.dispersion > MIN_DISPERSION * pack_size,
    )
    if files is not None and pattern.by_file:
        pattern = replace(pattern, many_files_at_once=bool(files.durations.sum() >= _MANY_FILES))
    if kept.places is None or storage.extent is None:
        return pattern, Groups(kept.files, pieces=None)

    # In data that is stored in order of length, what a cut-off leaves is a stretch, but no block.
    in_use = storage.extent * storage.population.share_kept
    stretches = _stretches(kept.places, kept.packs, in_use)
    pieces = piece_of_row(kept.places, storage.extent, stretches)
    neighbour_distance = _neighbour_distance(kept.places, kept.times)
    pattern = replace(
        pattern,
        stretches=None if stretches is None else use_of(stretches, kept, storage.extent),
        pieces=use_of(pieces, kept, storage.extent),
        in_stored_order=neighbour_distance * pack_size < _MIN_NEIGHBOUR_DISTANCE,
        many_files_at_once=pattern.many_files_at_once or _has_many_files_open(samples, storage),
    )
    return pattern, Groups(kept.files, pieces=None if stretches is None else pieces)


def _stretches(places: Array, packs: Array | None, in_use: float) -> Array | None:
    """In data that is stored by length, a pack holds neighbours. Such a stretch is no file."""
    stretches = stretch_of_row(places, in_use)
    if stretches is None or packs is None:
        return stretches
    # A pack's part of a stretch is one draw, however many samples it holds.
    _, draws = np.unique(scramble(packs) + stretches.astype(np.uint64), return_index=True)
    if stretch_of_row(places[draws], in_use) is None:
        return None
    packs_in_stretch = np.bincount(stretches[draws])
    return stretches if np.median(packs_in_stretch) >= _MIN_PACKS_IN_FILE else None


def _neighbour_distance(places: Array, times: Array) -> float:
    """In time, as a share of that between any two samples."""
    any_two = np.abs(np.diff(times)).sum()  # the rows are in the order of a hash
    neighbours = np.abs(np.diff(times[np.argsort(places)])).sum()
    return float(neighbours / any_two) if any_two else 1.0


def _has_many_files_open(samples: Array, storage: Storage) -> bool:
    """Whether dozens of stretches of ids are read side by side."""
    start = int(_MOMENT_START * len(samples))
    rows = max(_MIN_MOMENT_ROWS, int(_MOMENT_SHARE * len(samples)))
    moment = storage.places(samples[start : start + rows])
    if moment is None or storage.extent is None:
        return False
    cells = min(_FINE_CELLS, storage.extent)
    counts = np.bincount(moment.astype(np.int64) * cells // storage.extent, minlength=cells)
    rows_by_stretch = np.add.reduceat(counts, run_offsets(counts > 0)[:-1])
    touched = np.count_nonzero(counts) / cells
    touched_by_shuffle = 1 - np.exp(-len(moment) / cells)
    return bool(
        np.count_nonzero(rows_by_stretch) >= _MANY_FILES
        and touched <= _MAX_SPREAD * touched_by_shuffle
        and rows_by_stretch.max() / len(moment) <= _MAX_FILE_SHARE
    )
