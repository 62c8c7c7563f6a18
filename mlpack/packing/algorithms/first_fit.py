"""First fit: each sequence goes into the first pack that can take it."""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled
from mlpack.common.errors import require_range
from mlpack.common.seeds import packing_generator
from mlpack.packing.algorithm import Algorithm, PackCount, Packing
from mlpack.packing.bounds import quick_bound
from mlpack.packing.gather import group_by_pack
from mlpack.packing.problem import MAX_SEQUENCES, Problem

_MAX_QUICK_SEQUENCES = 200_000_000  # past this it takes minutes


def _count(problem: Problem, seed: int) -> PackCount:
    histogram = problem.histogram
    require_range("the number of sequences for first-fit", histogram.sequences, 1, MAX_SEQUENCES)
    lengths = np.repeat(histogram.lengths.astype(np.int32), histogram.counts)
    packing_generator(seed).shuffle(lengths)
    packs = _replace_by_pack(lengths, problem.max_length, problem.cap)
    return PackCount(packs, quick_bound(problem))


def _pack(lengths: Array, problem: Problem, generator: np.random.Generator) -> Packing:
    """Pack in a random order, then shuffle the packs, because the last ones opened are emptier."""
    arrivals = np.arange(len(lengths), dtype=np.int32)
    if not lengths.all():
        arrivals = arrivals[lengths > 0]
    generator.shuffle(arrivals)
    pack_of = lengths[arrivals].astype(np.int32, copy=False)
    packs = _replace_by_pack(pack_of, problem.max_length, problem.cap)
    places = np.arange(packs, dtype=np.int32)
    generator.shuffle(places)
    return Packing(group_by_pack(arrivals, pack_of, places), quick_bound(problem))


def _replace_by_pack(lengths: Array, max_length: int, cap: int) -> int:
    """Overwrite each length with its pack, to save memory. Returns the number of packs."""
    # At most one pack with a free slot is half empty, and the others are full by count.
    at_least_half_full = 2 * int(lengths.sum(dtype=np.int64)) // max_length
    full_by_count = len(lengths) // cap
    max_packs = min(len(lengths), at_least_half_full + full_by_count + 2)
    leaves = 1 << max_packs.bit_length()
    narrow = np.uint16 if max_length < 2**16 else np.uint32
    # Zeroed pages cost nothing until touched, so the tree holds tokens used and not room left.
    return _first_fit(
        lengths=lengths,
        least_used=np.zeros(2 * leaves, narrow),
        members=np.zeros(leaves, narrow),
        max_length=max_length,
        cap=cap,
    )


@compiled
def _first_fit(lengths: Array, least_used: Array, members: Array, max_length: int, cap: int) -> int:
    """`least_used` is a binary tree over the packs: a node has the fewest tokens of any below it.

    Node `n` has the children `2n` and `2n + 1`.
    """
    leaves = len(members)
    packs = 0
    # The first pack that fits a length never moves back, so a search resumes where the last ended.
    resume = np.zeros(max_length + 1, np.int32)
    for index in range(len(lengths)):
        length = lengths[index]
        max_used = max_length - length

        # Move right to the first subtree with room, and then down to its first pack with room.
        node = leaves + resume[length]
        while least_used[node] > max_used:
            while node & 1:
                node >>= 1
            node += 1
        while node < leaves:
            left_is_full = least_used[2 * node] > max_used
            node = 2 * node + left_is_full

        pack = node - leaves
        lengths[index] = pack
        resume[length] = pack
        packs = max(packs, pack + 1)
        members[pack] += 1
        least_used[node] = max_length if members[pack] == cap else least_used[node] + length

        # Update the nodes above, as far as they change.
        while node > 1:
            least = min(least_used[node], least_used[node ^ 1])
            node >>= 1
            if least_used[node] == least:
                break
            least_used[node] = least
    return packs


ALGORITHM = Algorithm(
    name="first-fit",
    count=_count,
    pack=_pack,
    is_quick=lambda problem: problem.histogram.sequences <= _MAX_QUICK_SEQUENCES,
    count_depends_on_seed=True,
)
