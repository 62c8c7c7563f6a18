"""Hold the packs in a trace against the real ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.checks.coverage.occurrences import Occurrences
from mlpack.checks.runs.real_packs import RealPacks
from mlpack.common.arrays import Array, run_offsets, scramble
from mlpack.order.traces.trace import Trace


class PackMismatches(NamedTuple):
    not_whole: Occurrences  # samples that came apart from their pack, or in a pack that is not real
    other_length: Occurrences


def compare_packs(trace: Trace, packs: RealPacks) -> PackMismatches:
    """The trace must hold no strangers."""
    not_whole = np.flatnonzero(_not_in_whole_pack(trace, packs))
    other_length = np.zeros(0, np.int64)
    if trace.length is not None:
        other_length = np.flatnonzero(trace.length != packs.length_of(trace.sample))
    return PackMismatches(Occurrences.at(trace, not_whole), Occurrences.at(trace, other_length))


def _not_in_whole_pack(trace: Trace, packs: RealPacks) -> Array:
    real_pack = packs.pack_of(trace.sample)
    if trace.rank is None:
        batch = scramble(trace.step)
    else:
        batch = scramble(scramble(trace.step) + trace.rank.astype(np.uint64))

    # Within a rank's batch, each real pack is there a whole number of times.
    order, groups = _group_rows(batch + real_pack.astype(np.uint64))
    traced_sizes = np.diff(groups)
    real_sizes = packs.sizes[real_pack[order[groups[:-1]]]]
    wrong = np.zeros(len(real_pack), bool)
    wrong[order] = np.repeat(traced_sizes % real_sizes != 0, traced_sizes)
    if trace.pack is None:
        return wrong

    # A real pack that is there once has one traced id...
    is_there_once = np.repeat(traced_sizes == real_sizes, traced_sizes)
    wrong[order] |= is_there_once & _differs_from_first(trace.pack[order], groups)
    # ...and a traced id stands for one real pack.
    order, groups = _group_rows(batch + trace.pack.astype(np.uint64))
    wrong[order] |= _differs_from_first(real_pack[order], groups)
    return wrong


def _group_rows(keys: Array) -> tuple[Array, Array]:
    """An order of the rows that puts equal keys together, and the offsets of the groups."""
    order = np.argsort(keys)
    return order, run_offsets(keys[order])


def _differs_from_first(values: Array, groups: Array) -> Array:
    return values != np.repeat(values[groups[:-1]], np.diff(groups))
