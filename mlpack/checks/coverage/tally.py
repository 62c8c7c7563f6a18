"""Exact coverage of one run: which samples were repeated, missed, or never part of the data."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mlpack.checks.batch.ragged_ends import steady_steps
from mlpack.checks.coverage.epoch_walk import Coverage, Expected, Missing, walk_epochs
from mlpack.checks.coverage.occurrences import Occurrences
from mlpack.checks.coverage.pieces import could_be_pieces, walk_pieces
from mlpack.checks.coverage.repeat_causes import Replay
from mlpack.checks.coverage.repeats import Repeats
from mlpack.checks.runs.population import Population
from mlpack.common.arrays import Array, distinct, scramble
from mlpack.order.traces.trace import Trace

# Of an epoch. Less than this after a whole epoch is taken for repeats, whatever its order.
_MIN_UNLABELLED_EPOCH = 0.1
# Steps' worth of documents that a finished epoch may hold without their first piece: a lost tail.
_MAX_UNSTARTED_STEPS = 2


class Strangers(NamedTuple):
    """Ids that are not in the data set."""

    ids: int
    rows: Occurrences


class Declared(NamedTuple):
    """A run, against the number of epochs that it is said to have finished."""

    epochs: int
    traced: int | None  # None if a faulty epoch hides the later boundaries
    fingerprint: int  # of the set of samples, on which finished runs must agree


@dataclass(frozen=True)
class CoverageTally:
    seen: int  # distinct samples, without strangers
    strangers: Strangers | None
    ids_checked: bool  # whether a stranger would have been noticed
    epochs: int = 1
    repeats: tuple[Repeats, ...] = ()
    missing: tuple[Missing, ...] = ()  # from finished epochs
    short_tail: Missing | None = None  # less than a step, from an epoch that may be unfinished
    declared: Declared | None = None
    # The run ends in repeats, and no size shows whether they pad a finished epoch.
    padding_assumed: bool = False
    epochs_unlabelled: bool = False  # the epoch column has one value, over several sound epochs
    has_pieces: bool = False  # the offset column shows that documents were cut
    index_epochs: int | None = None  # as in `Trace`
    # The samples in each full step, without the epochs' ragged ends. None if none is ragged.
    steady_steps: Array | None = field(default=None, compare=False)


class TalliedRun(NamedTuple):
    tally: CoverageTally
    trace: Trace  # without strangers
    epochs: list[Array | slice]  # the rows of each; of a cut document, only the piece at offset 0


class _Reading(NamedTuple):
    """The coverage under one way of understanding the trace's optional columns."""

    coverage: Coverage
    has_pieces: bool = False
    epochs_unlabelled: bool = False


def tally_run(
    trace: Trace, population: Population, first_id: int | None, finished_epochs: int | None = None
) -> TalliedRun:
    strangers = None
    is_stranger = population.strangers(trace.sample, first_id)
    if is_stranger is not None and is_stranger.any():
        rows = np.flatnonzero(is_stranger)
        strangers = Strangers(len(distinct(trace.sample[rows])), Occurrences.at(trace, rows))
        trace = trace.take(~is_stranger)
    ids = distinct(trace.sample)
    ids_checked = is_stranger is not None or len(ids) == population.size
    tally = CoverageTally(seen=len(ids), strangers=strangers, ids_checked=ids_checked)
    if len(ids) == 0:
        if finished_epochs is not None:
            tally = replace(tally, declared=Declared(finished_epochs, traced=0, fingerprint=0))
        return TalliedRun(tally, trace, epochs=[])

    expected = Expected(ids, population, first_id, finished_epochs)
    reading = _read(trace, expected)
    coverage = reading.coverage
    tally = replace(
        tally,
        epochs=len(coverage.epochs),
        repeats=coverage.repeats,
        missing=coverage.missing,
        declared=_declared(trace, expected, coverage),
        padding_assumed=coverage.padding_assumed,
        epochs_unlabelled=reading.epochs_unlabelled,
        has_pieces=reading.has_pieces,
        index_epochs=trace.index_epochs,
        steady_steps=steady_steps(trace, coverage.epochs, population.size),
    )
    if finished_epochs is not None and coverage.tail is not None:
        tally = replace(tally, missing=(*tally.missing, coverage.tail))
    elif population.size is not None or tally.epochs > 1:  # else nothing shows where an epoch ends
        tally = replace(tally, short_tail=coverage.tail)
    return TalliedRun(tally, trace, coverage.epochs)


def _read(trace: Trace, expected: Expected) -> _Reading:
    """A loader that repeats for ever is recorded as one pass, so its epochs have one label."""
    reading = _read_offsets(trace, expected)
    repeats = reading.coverage.repeats
    has_one_label = trace.epoch is not None and np.ptp(trace.epoch) == 0
    saw_all = len(expected.ids) == expected.population.size
    if not (repeats and has_one_label and saw_all) or trace.index_epochs is not None:
        return reading
    is_short = repeats[0].extra_rows < _MIN_UNLABELLED_EPOCH * expected.size
    if is_short or isinstance(repeats[0].cause, Replay):
        return reading
    inferred = _read_offsets(replace(trace, epoch=None), expected)
    if inferred.coverage.faulty_rows:
        return reading
    return inferred._replace(epochs_unlabelled=True)


def _read_offsets(trace: Trace, expected: Expected) -> _Reading:
    """An `offset` column may mean something else, so it counts only where it excuses repeats."""
    if trace.index_epochs is not None:
        return _Reading(walk_pieces(trace, expected), has_pieces=True)
    whole = walk_epochs(replace(trace, offset=None), expected)
    if not (whole.repeats or whole.padding_assumed) or not could_be_pieces(trace, expected):
        return _Reading(whole)
    in_pieces = walk_pieces(trace, expected)
    if trace.epoch is not None and in_pieces.missing:
        # Some piece of each document is enough. But real pieces seldom lack their first.
        if _most_steps_missing(in_pieces) >= _most_steps_missing(whole) + _MAX_UNSTARTED_STEPS:
            return _Reading(whole)
        in_pieces = replace(in_pieces, missing=whole.missing)
    explains_padding = whole.padding_assumed and not in_pieces.faulty_rows
    if explains_padding or in_pieces.faulty_rows < whole.faulty_rows:
        return _Reading(in_pieces, has_pieces=True)
    return _Reading(whole)


def _most_steps_missing(coverage: Coverage) -> float:
    return max((missing.steps_worth for missing in coverage.missing), default=0)


def _declared(trace: Trace, expected: Expected, coverage: Coverage) -> Declared | None:
    if expected.finished_epochs is None:
        return None
    traced = len(coverage.epochs) if coverage.has_all_epochs else None
    if (trace.index_epochs or 1) > 1:  # one block, which counts by the documents that it serves
        traced = sum(len(trace.step[rows]) for rows in coverage.epochs) // expected.size
    return Declared(expected.finished_epochs, traced, int(scramble(expected.ids).sum()))
