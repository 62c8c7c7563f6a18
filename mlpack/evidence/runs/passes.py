"""One pass of one run over the data, boiled down to what comparisons between passes need."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array, scramble
from mlpack.evidence.runs.kept_rows import KeptRows
from mlpack.evidence.runs.reading_pattern import ReadingPattern
from mlpack.traces.trace import Trace


@dataclass(frozen=True)
class Pass:
    path: str
    label: str  # of its run
    run: int
    epoch: int  # counted from 0
    steps: Array  # offsets
    fingerprints: Array  # of the set of samples seen by the end of each step
    length_fingerprints: Array | None  # of the lengths in each step
    keys: Array  # the kept samples' hashes, ascending
    key_steps: Array  # the step in which each was first seen
    key_ranks: Array | None  # only in a first epoch
    key_files: Array | None  # the same
    key_lengths: Array | None  # as traced
    key_limit: int  # every sample with a hash up to this is kept
    seen: int  # distinct samples, estimated from the kept ones
    pack_size: float  # the sequences that come together
    reading: ReadingPattern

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
    trace: Trace,
    *,
    steps: Array,
    hashes: Array,
    kept: KeptRows,
    reading: ReadingPattern,
    run: int,
    epoch: int,
    pack_size: float,
) -> Pass:
    """`trace` holds one epoch, with these step offsets and these hashes of its ids."""
    # A document's first piece has another length each time that it is cut.
    lengths = trace.length if trace.offset is None else None
    return Pass(
        path=trace.path,
        label=trace.path,
        run=run,
        epoch=epoch,
        steps=steps,
        fingerprints=np.cumsum(np.add.reduceat(hashes, steps[:-1])),
        length_fingerprints=None if lengths is None else _length_fingerprints(lengths, steps),
        keys=kept.keys,
        key_steps=kept.steps,
        key_ranks=None if trace.rank is None or epoch else trace.rank[kept.rows],
        key_files=None if epoch else kept.files,
        key_lengths=None if lengths is None else lengths[kept.rows],
        key_limit=kept.key_limit,
        seen=kept.seen,
        pack_size=pack_size,
        reading=reading,
    )


def _length_fingerprints(lengths: Array, steps: Array) -> Array:
    """One length counts for nothing, so where all have it, steps of any size look the same."""
    usual = scramble(lengths[: steps[1]].max(keepdims=True))
    return np.add.reduceat(scramble(lengths), steps[:-1]) - usual * np.diff(steps).astype(np.uint64)
