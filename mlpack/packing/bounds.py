"""Lower bounds on the number of packs that need no solver. All arithmetic is on integers."""

from __future__ import annotations

import numpy as np

from mlpack.arrays import offsets_from
from mlpack.packing.problem import Problem

_MOST_PER_PACK_TRIED = 8


def quick_bound(problem: Problem) -> int:
    return max(_by_tokens(problem), _by_count(problem))


def _by_tokens(problem: Problem) -> int:
    """Martello and Toth's bound: a sequence that leaves less room than `t` takes a whole pack."""
    lengths, counts, width = problem.histogram.lengths, problem.histogram.counts, problem.max_length
    sequences, tokens = offsets_from(counts), offsets_from(counts * lengths)
    shortest = np.flatnonzero(2 * lengths <= width)
    alone = np.searchsorted(lengths, width - lengths[shortest], side="right")
    bounds = sequences[-1] - sequences[alone] - (tokens[shortest] - tokens[alone]) // width
    return max(int(bounds.max(initial=0)), -(-int(tokens[-1]) // width))


def _by_count(problem: Problem) -> int:
    """No more than `k` sequences longer than `max_length / (k + 1)` share a pack."""
    lengths, counts = problem.histogram.lengths, problem.histogram.counts
    sequences = offsets_from(counts)
    per_pack = np.arange(1, _MOST_PER_PACK_TRIED + 1)
    longer = (
        sequences[-1]
        - sequences[np.searchsorted(lengths, problem.max_length // (per_pack + 1), "right")]
    )
    alone = int(counts[lengths + lengths[0] > problem.max_length].sum())
    return max(
        int((-(-longer // per_pack)).max()), alone - (alone - int(sequences[-1])) // problem.cap
    )
