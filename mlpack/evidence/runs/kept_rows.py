"""A sample of one pass's rows, with when each was seen and where it is stored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array, scramble
from mlpack.evidence.runs.storage import Storage
from mlpack.traces.trace import Trace

# Samples are kept by a hash of their id, so that every pass keeps the same ones.
_SAMPLES_KEPT = 40_000
_HASH_RANGE = 2**64


@dataclass(frozen=True)
class KeptRows:
    """One row for each kept sample, in ascending order of `keys`."""

    rows: Array  # in the pass
    keys: Array  # the hashes of the ids
    key_limit: int  # every sample with a hash up to this is kept
    seen: int  # the distinct samples of the whole pass, as these suggest
    steps: Array  # counted from the pass's first
    times: Array  # the middle of each row's step, from 0 to 1
    places: Array | None
    files: Array | None
    packs: Array | None  # numbers that no two steps share

    def __len__(self) -> int:
        return len(self.rows)


def keep_rows(trace: Trace, hashes: Array, steps: Array, storage: Storage) -> KeptRows:
    """`trace` holds one epoch, with these hashes of its ids and these step offsets."""
    key_limit = min(_HASH_RANGE - 1, _HASH_RANGE * _SAMPLES_KEPT // len(hashes))
    with_repeats = np.flatnonzero(hashes <= np.uint64(key_limit))
    keys, first = np.unique(hashes[with_repeats], return_index=True)
    rows = with_repeats[first]
    step = np.searchsorted(steps, rows, "right") - 1
    return KeptRows(
        rows=rows,
        keys=keys,
        key_limit=key_limit,
        seen=round(len(hashes) * len(keys) / max(len(with_repeats), 1)),
        steps=step.astype(np.int32),
        times=(steps[step] + steps[step + 1]) / (2 * len(hashes)),
        places=storage.places(trace.sample[rows]),
        files=storage.files(trace, rows),
        packs=None if trace.pack is None else scramble(trace.pack[rows]) + step.astype(np.uint64),
    )
