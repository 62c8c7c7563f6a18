"""One pass of one run over the data, boiled down to what comparisons between passes need."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.checks.randomness.file_reads import FileReads, measure_reading
from mlpack.checks.randomness.storage import Storage
from mlpack.common.arrays import Array, scramble
from mlpack.order.traces.trace import Trace

WHOLE = 0.9  # a pass that saw this share of the data counts as having seen all of it

# Samples are kept by a hash of their id, so that every pass keeps the same ones.
_SAMPLES_KEPT = 40_000
_HASH_RANGE = 2**64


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
    key_lengths: Array | None  # as traced
    key_limit: int  # every sample with a hash up to this is kept
    seen: int  # distinct samples, estimated from the kept ones
    pack_size: float  # the sequences that come together, or may if the trace does not show packs
    reading: FileReads

    @property
    def rows(self) -> int:
        return int(self.steps[-1])

    @property
    def step_count(self) -> int:
        return len(self.steps) - 1

    @property
    def name(self) -> str:
        return f"{self.label} (epoch {self.epoch})" if self.epoch else self.label

    def times(self, indices: Array, salt: int) -> Array:
        """Of these keys, from 0 to 1. Order inside a step means nothing, so a hash spreads them."""
        step = self.key_steps[indices]
        start = self.steps[step]
        within = scramble(self.keys[indices] + np.uint64(salt)) / 2.0**64
        return (start + within * (self.steps[step + 1] - start)) / self.rows

    def find_in(self, other: Pass) -> Array:
        """For each key that both would keep, its index among the other's, or -1."""
        keys = self.keys[: np.searchsorted(self.keys, np.uint64(other.key_limit), "right")]
        if not len(other.keys):
            return np.full(len(keys), -1)
        nearest = np.searchsorted(other.keys, keys).clip(max=len(other.keys) - 1)
        return np.where(other.keys[nearest] == keys, nearest, -1)


def measure_pass(
    trace: Trace, steps: Array, storage: Storage, *, run: int, epoch: int, pack_size: float
) -> tuple[Pass, Array]:
    """`trace` holds one epoch, with these step offsets. Also returns the rows that were kept."""
    hashes = scramble(trace.sample)
    key_limit = min(_HASH_RANGE - 1, _HASH_RANGE * _SAMPLES_KEPT // len(hashes))
    with_repeats = np.flatnonzero(hashes <= np.uint64(key_limit))
    keys, firsts = np.unique(hashes[with_repeats], return_index=True)
    kept = with_repeats[firsts]
    fingerprints = np.cumsum(np.add.reduceat(hashes, steps[:-1]))
    del hashes

    # A document's first piece has another length each time that it is cut.
    lengths = trace.length if trace.offset is None else None
    measured = Pass(
        path=trace.path,
        label=trace.path,
        run=run,
        epoch=epoch,
        steps=steps,
        fingerprints=fingerprints,
        length_fingerprints=None if lengths is None else _length_fingerprints(lengths, steps),
        keys=keys,
        key_steps=(np.searchsorted(steps, kept, "right") - 1).astype(np.int32),
        key_lengths=None if lengths is None else lengths[kept],
        key_limit=key_limit,
        seen=round(len(trace.sample) * len(keys) / max(len(with_repeats), 1)),
        pack_size=pack_size,
        reading=measure_reading(trace, steps, kept, storage, pack_size),
    )
    return measured, kept


def _length_fingerprints(lengths: Array, steps: Array) -> Array:
    """One length counts for nothing, so where all have it, steps of any size look the same."""
    usual = scramble(lengths[: steps[1]].max(keepdims=True))
    return np.add.reduceat(scramble(lengths), steps[:-1]) - usual * np.diff(steps).astype(np.uint64)
