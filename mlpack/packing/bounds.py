"""Lower bounds on the number of packs that need no solver. All arithmetic is on integers."""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import ceil_div, offsets_from
from mlpack.packing.problem import Problem

# With more sequences than this in a pack, the bound by tokens is as good as the bound by size.
_MAX_PER_PACK_TRIED = 8


def quick_bound(problem: Problem) -> int:
    """No packing has fewer packs than this."""
    return max(_by_tokens(problem), _by_size(problem), _by_cap(problem))


def _by_tokens(problem: Problem) -> int:
    """Martello and Toth's bound, for each length `t` up to half a row.

    A sequence that leaves less room than `t` takes a whole pack. The others of at least `t` need
    room for their tokens.
    """
    lengths = problem.histogram.lengths
    counts = problem.histogram.counts
    sequences_before = offsets_from(counts)
    tokens_before = offsets_from(counts * lengths)

    threshold = np.flatnonzero(2 * lengths <= problem.max_length)
    first_alone = np.searchsorted(lengths, problem.max_length - lengths[threshold], side="right")
    alone = sequences_before[-1] - sequences_before[first_alone]
    shared_tokens = tokens_before[first_alone] - tokens_before[threshold]
    bounds = alone + ceil_div(shared_tokens, problem.max_length)
    return int(bounds.max(initial=ceil_div(problem.histogram.tokens, problem.max_length)))


def _by_size(problem: Problem) -> int:
    """No more than `k` sequences longer than `max_length / (k + 1)` share a pack."""
    sequences_before = offsets_from(problem.histogram.counts)
    per_pack = np.arange(1, _MAX_PER_PACK_TRIED + 1)
    thresholds = problem.max_length // (per_pack + 1)
    first_longer = np.searchsorted(problem.histogram.lengths, thresholds, side="right")
    longer = sequences_before[-1] - sequences_before[first_longer]
    return int(ceil_div(longer, per_pack).max())


def _by_cap(problem: Problem) -> int:
    """Each pack has `cap` slots, and each sequence takes one.

    A sequence longer than half a row shares its pack with no other such. The slots that even the
    shortest sequences could not fill beside it stay empty.
    """
    histogram = problem.histogram
    is_long = 2 * histogram.lengths > problem.max_length
    companions = (problem.max_length - histogram.lengths[is_long]) // histogram.lengths[0]
    empty_slots = (problem.cap - 1 - companions).clip(0) @ histogram.counts[is_long]
    return ceil_div(histogram.sequences + int(empty_slots), problem.cap)
