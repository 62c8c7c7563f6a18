"""One pass of one run over the data, boiled down to what comparisons between passes need."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array, run_offsets, scramble
from mlpack.traces.trace import Trace

# Samples are kept by a hash of their id, so that every pass keeps the same ones.
_SAMPLES_KEPT = 40_000
_HASH_RANGE = 2**64

# Stretches of ids are found in cells of half a percent of the data.
_COARSE_CELLS = 200
_ROWS_FOR_STRETCHES = 200_000

# Files that are open at once are counted in a short moment, a quarter into the pass.
_REFERENCE_FILES = 500
_FINE_CELLS = 8 * _REFERENCE_FILES
_MOMENT_START = 1 / 4
_MOMENT_SHARE = 1 / 64
_MIN_MOMENT_ROWS = 2000
_MIN_OPEN_FILES = 24  # three reference pipelines; the chance model already covers fewer
_MAX_SPREAD = 0.75  # of the cells that a shuffle would touch; beyond it, the ids are not in files
_MAX_FILE_SHARE = 1 / 5  # of the moment; a larger stretch is a block, and not one file of many


class IdStretches(NamedTuple):
    """The unbroken stretches of ids that a pass drew from."""

    widths: Array  # as shares of all ids
    weights: Array  # as shares of the pass


@dataclass(frozen=True)
class Pass:
    path: str
    label: str  # of its run
    run: int
    epoch: int  # counted from 0
    steps: Array  # offsets
    fingerprints: Array  # of the set of samples seen by the end of each step
    keys: Array  # the kept samples' hashes, ascending
    key_steps: Array  # the step in which each was first seen
    key_limit: int  # every sample with a hash up to this is kept
    seen: int  # distinct samples, estimated from the kept ones
    pack_size: float  # the sequences that come together
    open_share: float  # of the files, where very many are open at once; else 0
    id_stretches: IdStretches | None  # None unless ids are places in the data set

    @property
    def rows(self) -> int:
        return int(self.steps[-1])

    @property
    def step_count(self) -> int:
        return len(self.steps) - 1

    @property
    def name(self) -> str:
        return f"{self.label} (epoch {self.epoch})" if self.epoch else self.label


def summarise_pass(
    trace: Trace, steps: Array, *, run: int, epoch: int, pack_size: float, id_range: int | None
) -> Pass:
    """`trace` holds one epoch, with these step offsets. `id_range` is given if ids are places."""
    samples = trace.sample
    hashes = scramble(samples)
    key_limit = min(_HASH_RANGE - 1, _HASH_RANGE * _SAMPLES_KEPT // len(samples))
    kept_rows = np.flatnonzero(hashes <= np.uint64(key_limit))
    keys, first_kept = np.unique(hashes[kept_rows], return_index=True)
    key_steps = np.searchsorted(steps, kept_rows[first_kept], "right") - 1
    return Pass(
        path=trace.path,
        label=trace.path,
        run=run,
        epoch=epoch,
        steps=steps,
        fingerprints=np.cumsum(np.add.reduceat(hashes, steps[:-1])),
        keys=keys,
        key_steps=key_steps.astype(np.int32),
        key_limit=key_limit,
        seen=round(len(samples) * len(keys) / max(len(kept_rows), 1)),
        pack_size=pack_size,
        open_share=0.0 if id_range is None else _open_share(samples, id_range),
        id_stretches=None if id_range is None else _id_stretches(samples, id_range),
    )


def _count_by_cell(samples: Array, id_range: int, max_cells: int) -> Array:
    cells = min(max_cells, id_range)
    ids = samples.astype(np.int64).clip(0, id_range - 1)
    return np.bincount(ids * cells // id_range, minlength=cells)


def _id_stretches(samples: Array, id_range: int) -> IdStretches:
    stride = 1 + len(samples) // _ROWS_FOR_STRETCHES
    counts = _count_by_cell(samples[::stride], id_range, _COARSE_CELLS)
    bounds = run_offsets(counts > 0)
    widths = np.diff(bounds) / len(counts)
    weights = np.add.reduceat(counts, bounds[:-1]) / counts.sum()
    return IdStretches(widths[weights > 0], weights[weights > 0])


def _open_share(samples: Array, id_range: int) -> float:
    """The share of all files that are open, if dozens of stretches of ids are read side by side."""
    start = int(_MOMENT_START * len(samples))
    rows = max(_MIN_MOMENT_ROWS, int(_MOMENT_SHARE * len(samples)))
    moment = samples[start : start + rows]
    counts = _count_by_cell(moment, id_range, _FINE_CELLS)
    rows_by_stretch = np.add.reduceat(counts, run_offsets(counts > 0)[:-1])
    open_files = np.count_nonzero(rows_by_stretch)
    touched = np.count_nonzero(counts) / len(counts)
    touched_by_shuffle = 1 - np.exp(-len(moment) / len(counts))
    reads_many_files = (
        open_files >= _MIN_OPEN_FILES
        and touched <= _MAX_SPREAD * touched_by_shuffle
        and rows_by_stretch.max() / len(moment) <= _MAX_FILE_SHARE
    )
    if not reads_many_files:
        return 0.0
    return float(max(open_files / _REFERENCE_FILES, touched))
