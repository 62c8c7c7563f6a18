"""The data set as one run used it: the rules let a run cut or drop everything over one length."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlpack.checks.randomness.storage import stretch_of_row
from mlpack.checks.runs.pack_sample import ASSUMED_PACK_SIZE
from mlpack.checks.runs.population import Population
from mlpack.common.arrays import Array
from mlpack.order.traces.trace import Trace
from mlpack.packing.problem import Histogram

_MAX_CHANCE = 1e-6  # that a run meets no longer sequence by luck
_MAX_CHANCE_IN_WHOLE_EPOCH = 1e-3  # where it met all the others, which is evidence in itself
_ROWS_COMPARED = 20_000
# Traced lengths may differ from stored ones, as by special tokens. Below this, the ids do.
_MIN_CORRELATION = 0.5
_MIN_SHARE_TRUNCATED_EXACTLY = 0.99
_MIN_PIECES_STOPPED = 20  # a shuffle would bring about as many of the pieces that follow them


class CutOff(NamedTuple):
    max_length: int
    longer: int  # sequences of the data set
    total: int
    dropped: bool  # or else truncated
    log_chance: float  # that the run met none of them by luck
    is_whole_epoch: bool  # the run has a row for each of the others


def as_named_by(trace: Trace, population: Population, first_id: int | None) -> Population:
    """Without what the source says of each id, if the trace's ids are not places in it."""
    if population.packs is not None or population.stored_lengths is None:
        return population
    rows = _some_rows(trace)
    stored = population.lengths_of(trace.sample[rows], first_id)
    if stored is not None and (trace.length is None or _go_together(trace.length[rows], stored)):
        return population
    return replace(population, stored_lengths=None, file_offsets=None)


def find_cut_off(trace: Trace, population: Population, first_id: int | None) -> CutOff | None:
    histogram = population.histogram
    if histogram is None:
        return None
    samples = len(trace.sample)
    if trace.offset is not None:  # pieces of one document are one draw
        samples = int(np.count_nonzero(trace.offset == trace.offset.min()))
    draws = samples if population.packs is None else samples // ASSUMED_PACK_SIZE
    stored = population.lengths_of(trace.sample, first_id)
    has_pieces = trace.offset is not None and bool(trace.offset.any())
    traced = None if has_pieces else trace.length
    lengths = traced if stored is None else stored
    if lengths is None:
        return None

    cut_off = _above(int(lengths.max()), histogram, draws)
    if cut_off is not None and stored is None and _piles_up(lengths, cut_off, histogram):
        return cut_off._replace(dropped=False)
    if cut_off is not None and not cut_off.is_whole_epoch:
        files = _files_without_longer(trace, cut_off, population, first_id)
        if files is not None:
            cut_off = _above(cut_off.max_length, histogram, draws=files)
    if (
        cut_off is not None
        or stored is None
        or trace.length is None
        or population.packs is not None
    ):
        return cut_off
    if has_pieces:
        return _truncation_of_pieces(trace.length + trace.offset, stored, histogram)
    return _truncation(trace.length, stored, histogram)


def _files_without_longer(
    trace: Trace, cut_off: CutOff, population: Population, first_id: int | None
) -> int | None:
    """How many files the run read, if those may simply hold no longer sequence."""
    if first_id is None or population.packs is not None:
        return None
    samples = trace.sample[_some_rows(trace)].astype(np.int64)
    stretches = stretch_of_row(samples, in_use=cut_off.total - cut_off.longer)
    if stretches is None:
        return None
    files = int(stretches.max()) + 1
    # The last sample of each stretch may lie beside a file of long ones.
    neighbours = population.lengths_of(trace.sample + 1, first_id)
    if neighbours is not None and np.count_nonzero(neighbours > cut_off.max_length) > files:
        return None
    return files


def without_longer(population: Population, cut_off: CutOff | None) -> Population:
    """The data set that is left, which every rule then judges by."""
    if cut_off is None or not cut_off.dropped or population.size is None:
        return population
    return replace(
        population,
        size=population.size - cut_off.longer,
        dropped=cut_off.longer,
        max_length=cut_off.max_length,
    )


def _some_rows(trace: Trace) -> Array:
    """Spread over the run. The length of a later piece says little of its document's."""
    rows = np.arange(0, len(trace.sample), 1 + len(trace.sample) // _ROWS_COMPARED)
    if trace.offset is None:
        return rows
    offsets = trace.offset[rows]
    return rows[offsets == offsets.min()]


def _go_together(traced: Array, stored: Array) -> bool:
    stored = np.minimum(stored, traced.max())  # the run may have truncated them
    if np.ptp(traced) == 0 or np.ptp(stored) == 0:
        return True
    return bool(np.corrcoef(traced, stored)[0, 1] >= _MIN_CORRELATION)


def _above(max_length: int, histogram: Histogram, draws: int) -> CutOff | None:
    """None if so many draws could well miss every longer sequence."""
    total = histogram.sequences
    longer = int(histogram.counts[histogram.lengths > max_length].sum())
    others = total - longer
    if not longer or not others:
        return None
    is_whole_epoch = draws >= others
    draws = min(draws, others)
    log_chance = _log_ways(others, draws) - _log_ways(total, draws)
    if log_chance >= math.log(_MAX_CHANCE_IN_WHOLE_EPOCH if is_whole_epoch else _MAX_CHANCE):
        return None
    return CutOff(
        max_length=max_length,
        longer=longer,
        total=total,
        dropped=True,
        log_chance=log_chance,
        is_whole_epoch=is_whole_epoch,
    )


def _log_ways(items: int, chosen: int) -> float:
    """Of choosing so many in order."""
    return math.lgamma(items + 1) - math.lgamma(items - chosen + 1)


def _truncation(traced: Array, stored: Array, histogram: Histogram) -> CutOff | None:
    max_length = int(traced.max())
    if stored.max() <= max_length:
        return None
    if np.mean(traced == np.minimum(stored, max_length)) < _MIN_SHARE_TRUNCATED_EXACTLY:
        return None
    return _truncated_at(max_length, histogram)


def _truncation_of_pieces(ends: Array, stored: Array, histogram: Histogram) -> CutOff | None:
    """Many pieces stop at one place short of their sequence's end, and none goes on from there."""
    max_length = int(ends.max())
    stop_short = np.count_nonzero((ends == max_length) & (stored > max_length))
    return _truncated_at(max_length, histogram) if stop_short >= _MIN_PIECES_STOPPED else None


def _truncated_at(max_length: int, histogram: Histogram) -> CutOff:
    return CutOff(
        max_length=max_length,
        longer=int(histogram.counts[histogram.lengths > max_length].sum()),
        total=histogram.sequences,
        dropped=False,
        log_chance=-math.inf,
        is_whole_epoch=False,
    )


def _piles_up(traced: Array, cut_off: CutOff, histogram: Histogram) -> bool:
    """Truncated sequences all have the greatest length, and dropped ones leave no mark there."""
    stored_there = int(histogram.counts[histogram.lengths == cut_off.max_length].sum())
    if_dropped = stored_there / (cut_off.total - cut_off.longer)
    if_truncated = (stored_there + cut_off.longer) / cut_off.total
    return bool(np.mean(traced == cut_off.max_length) > (if_dropped + if_truncated) / 2)
