"""One pass of one run over the data, boiled down to what comparisons between passes need."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array, run_offsets, scramble

_KEPT = 40_000  # samples; they are chosen by a hash of the id, so every pass keeps the same ones
_FINE_CELLS, _COARSE_CELLS = 4000, 200
_MANY_FILES, _REFERENCE_FILES, _CONFINED = 24, 500, 0.75


@dataclass(frozen=True)
class Pass:
    path: str
    run: int
    epoch: int  # counted from 0
    steps: Array  # offsets
    fingerprints: Array  # of the set of samples seen by the end of each step
    keys: Array  # the kept samples' hashes, ascending
    key_steps: Array
    key_limit: int
    seen: int
    unit: float  # sequences that come together in a pack
    open_share: float  # of the files, where very many are open at once; else 0
    id_stretches: (
        Array | None
    )  # (share of the ids, share of this pass) for each stretch of ids that it touched
    label: str = ""

    @property
    def rows(self) -> int:
        return int(self.steps[-1])

    @property
    def name(self) -> str:
        return f"{self.label} (epoch {self.epoch})" if self.epoch else self.label


def summarise_pass(
    path: str, run: int, epoch: int, samples: Array, steps: Array, unit: float, id_range: int | None
) -> Pass:
    """`id_range` is given where ids are places in the data set."""
    hashes = scramble(samples)
    limit = min(2**64 - 1, 2**64 * _KEPT // len(samples))
    kept = np.flatnonzero(hashes <= np.uint64(limit))
    keys, first = np.unique(hashes[kept], return_index=True)
    return Pass(
        path,
        run,
        epoch,
        steps,
        np.cumsum(np.add.reduceat(hashes, steps[:-1])),
        keys,
        (np.searchsorted(steps, kept[first], "right") - 1).astype(np.int32),
        limit,
        seen=round(len(samples) * len(keys) / max(len(kept), 1)),
        unit=unit,
        open_share=0.0 if id_range is None else _open_share(samples, id_range),
        id_stretches=None if id_range is None else _stretches(samples, id_range),
    )


def _cells(samples: Array, id_range: int, cells: int) -> Array:
    return samples.astype(np.int64).clip(0, id_range - 1) * cells // id_range


def _stretches(samples: Array, id_range: int) -> Array:
    cells = min(_COARSE_CELLS, id_range)
    counts = np.bincount(
        _cells(samples[:: 1 + len(samples) // (5 * _KEPT)], id_range, cells), minlength=cells
    )
    bounds = run_offsets(counts > 0)
    found = np.column_stack(
        [np.diff(bounds) / cells, np.add.reduceat(counts, bounds[:-1]) / counts.sum()]
    )
    return found[found[:, 1] > 0]


def _open_share(samples: Array, id_range: int) -> float:
    """If dozens of stretches of ids are read side by side, as by many reference pipelines: their share of all files."""
    moment = samples[len(samples) // 4 :][: max(2000, len(samples) // 64)]
    cells = min(_FINE_CELLS, id_range)
    counts = np.bincount(_cells(moment, id_range, cells), minlength=cells)
    rows = np.add.reduceat(counts, run_offsets(counts > 0)[:-1])
    stretches, touched = np.count_nonzero(rows), np.count_nonzero(counts) / cells
    by_chance = 1 - np.exp(-len(moment) / cells)
    if stretches < _MANY_FILES or touched > _CONFINED * by_chance or rows.max() > len(moment) / 5:
        return 0.0
    return float(max(stretches / _REFERENCE_FILES, touched))
