"""A sample of a run's packs, for measures that need whole packs but not all of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, offsets_from, ranges, run_offsets, scramble

ASSUMED_PACK_SIZE = 3  # BERT's usual cap, for steps that vary in size in a trace without packs
SAMPLED_ROWS = 200_000  # enough for a mean over packs to be within a percent


class PackSample(NamedTuple):
    rows: Array  # grouped by pack
    offsets: Array  # of the packs in `rows`


def sample_packs(steps: Array, packs: Array) -> PackSample:
    """Take whole steps, spread over the run. `steps` are offsets, and `packs` each row's pack."""
    stride = 1 + int(steps[-1] - steps[0]) // SAMPLED_ROWS
    chosen = np.arange(0, len(steps) - 1, stride)
    sizes = steps[chosen + 1] - steps[chosen]
    rows = ranges(steps[chosen], sizes)
    # A pack id may be used again in another step.
    keys = scramble(packs[rows]) + np.repeat(chosen, sizes).astype(np.uint64)
    order = np.argsort(keys)
    return PackSample(rows[order], run_offsets(keys[order]))


def sample_stored_packs(sizes: Array, rows: int) -> PackSample:
    """Take packs at even distances, from a data set of `rows` sequences in packs of `sizes`."""
    stride = min(1 + rows // SAMPLED_ROWS, len(sizes))
    blocks = sizes[: len(sizes) // stride * stride].reshape(-1, stride)
    starts = offsets_from(blocks.sum(axis=1, dtype=np.int64))[:-1]
    is_filled = blocks[:, 0] > 0
    chosen = blocks[is_filled, 0].astype(np.int64)
    return PackSample(ranges(starts[is_filled], chosen), offsets_from(chosen))
