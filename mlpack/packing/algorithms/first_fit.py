"""First fit: each sequence goes into the first pack that can take it."""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array
from mlpack.compiled import compiled
from mlpack.errors import require_range
from mlpack.packing.algorithm import Algorithm, PackCount, Packing
from mlpack.packing.bounds import quick_bound
from mlpack.packing.problem import MAX_SEQUENCES, Packs, Problem
from mlpack.seeds import packing_generator

_MAX_QUICK_SEQUENCES = 200_000_000


def _count(problem: Problem, seed: int) -> PackCount:
    histogram = problem.histogram
    require_range("the number of sequences for first-fit", histogram.sequences, 1, MAX_SEQUENCES)
    lengths = np.repeat(histogram.lengths.astype(np.int32), histogram.counts)
    packing_generator(seed).shuffle(lengths)
    packs = replace_by_pack(lengths, problem.max_length, problem.cap)
    return PackCount(packs, quick_bound(problem))


def _pack(lengths: Array, problem: Problem, generator: np.random.Generator) -> Packing:
    """Pack in a random order, then shuffle the packs, because the last ones opened are emptier."""
    arrivals = np.arange(len(lengths), dtype=np.int32)
    if not lengths.all():
        arrivals = arrivals[lengths > 0]
    generator.shuffle(arrivals)
    pack_of = lengths[arrivals].astype(np.int32, copy=False)
    packs = replace_by_pack(pack_of, problem.max_length, problem.cap)
    places = np.arange(packs, dtype=np.int32)
    generator.shuffle(places)
    return Packing(group_by_pack(arrivals, pack_of, places), quick_bound(problem))


def replace_by_pack(lengths: Array, max_length: int, cap: int) -> int:
    """Overwrite each length with its pack, to save memory. Returns the number of packs."""
    # At most one pack with a free slot is half empty, and the others are full by count.
    most_packs = min(
        len(lengths), 2 * int(lengths.sum(dtype=np.int64)) // max_length + len(lengths) // cap + 2
    )
    narrow = np.uint16 if max_length < 2**16 else np.uint32
    leaves = 1 << most_packs.bit_length()
    # Zeroed pages cost nothing until touched, so the tree holds tokens used and not room left.
    return _first_fit(
        lengths, np.zeros(2 * leaves, narrow), np.zeros(leaves, narrow), max_length, cap
    )


def group_by_pack(ids: Array, pack_of: Array, places: Array) -> Packs:
    """Gather `ids` by pack, with pack `p` stored at `places[p]`. Overwrites `pack_of`."""
    offsets = _offsets_by_place(pack_of, places)
    return Packs(_deal(ids, pack_of, offsets), offsets)


@compiled
def _first_fit(lengths: Array, least_used: Array, members: Array, max_length: int, cap: int) -> int:
    leaves, packs = len(members), 0
    # The first pack that fits a length never moves back, so each search resumes where the last one ended.
    resume = np.zeros(max_length + 1, np.int32)
    for index in range(len(lengths)):
        length = lengths[index]
        node = leaves + resume[length]
        while least_used[node] > max_length - length:
            while node & 1:
                node >>= 1
            node += 1
        while node < leaves:
            node = 2 * node + (least_used[2 * node] > max_length - length)
        pack = node - leaves
        lengths[index] = resume[length] = pack
        packs = max(packs, pack + 1)
        members[pack] += 1
        least_used[node] = max_length if members[pack] == cap else least_used[node] + length
        while node > 1:
            least = min(least_used[node], least_used[node ^ 1])
            node >>= 1
            if least_used[node] == least:
                break
            least_used[node] = least
    return packs


@compiled
def _offsets_by_place(pack_of: Array, places: Array) -> Array:
    offsets = np.zeros(len(places) + 1, np.int64)
    for index in range(len(pack_of)):
        pack_of[index] = places[pack_of[index]]
        offsets[pack_of[index] + 1] += 1
    for place in range(len(places)):
        offsets[place + 1] += offsets[place]
    return offsets


@compiled
def _deal(ids: Array, place_of: Array, offsets: Array) -> Array:
    dealt = np.empty(len(ids), np.int32)
    for index in range(len(ids)):
        dealt[offsets[place_of[index]]] = ids[index]
        offsets[place_of[index]] += 1
    for place in range(len(offsets) - 1, 0, -1):  # each offset has moved on to the next one's value
        offsets[place] = offsets[place - 1]
    offsets[0] = 0
    return dealt


ALGORITHM = Algorithm(
    name="first-fit",
    count=_count,
    pack=_pack,
    is_quick=lambda problem: problem.histogram.sequences <= _MAX_QUICK_SEQUENCES,
    count_depends_on_seed=True,
)
