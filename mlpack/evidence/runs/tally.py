"""Exact coverage of one run: which samples were repeated, missed, or never part of the data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array, distinct, run_offsets
from mlpack.evidence.runs.epochs import UNKNOWN, EpochLabels, infer_epochs
from mlpack.evidence.runs.padding import only_pads_a_batch
from mlpack.evidence.runs.population import Population
from mlpack.evidence.runs.repeats import Repeats, find_repeats
from mlpack.evidence.runs.sightings import MAX_EXAMPLES, Sightings
from mlpack.traces.trace import Trace

_ENOUGH_FAULTS = 6  # later epochs are not tallied, since no report would show them
# With neither a size nor an epoch column, a second epoch this short may be just repeats.
_MAX_PADDING_SHARE = 0.1


@dataclass(frozen=True)
class Missing:
    """The samples that one finished epoch lacks."""

    epoch: int
    first_step: int
    last_step: int
    samples: int
    examples: tuple[str, ...]  # empty if their ids are unknown
    steps_worth: float  # the samples, over the epoch's largest step


class Strangers(NamedTuple):
    """Ids that are not in the data set."""

    ids: int
    rows: Sightings


@dataclass(frozen=True)
class Tally:
    seen: int  # distinct samples, without strangers
    strangers: Strangers | None
    ids_checked: bool  # whether a stranger would have been noticed
    epochs: int = 1
    repeats: tuple[Repeats, ...] = ()
    missing: tuple[Missing, ...] = ()
    # The run ends in repeats, and no size shows whether they pad a finished epoch.
    padding_assumed: bool = False
    index_epochs: int | None = None  # as in `Trace`


class TalliedRun(NamedTuple):
    tally: Tally
    trace: Trace  # without strangers
    epochs: list[Array | slice]  # the rows of each


def tally_run(
    trace: Trace, population: Population, first_id: int | None, finished_epochs: int | None = None
) -> TalliedRun:
    strangers = None
    is_stranger = population.strangers(trace.sample, first_id)
    if is_stranger is not None and is_stranger.any():
        rows = np.flatnonzero(is_stranger)
        strangers = Strangers(len(distinct(trace.sample[rows])), Sightings.at(trace, rows))
        trace = trace.take(~is_stranger)
    ids = distinct(trace.sample)
    ids_checked = is_stranger is not None or len(ids) == population.size
    tally = Tally(seen=len(ids), strangers=strangers, ids_checked=ids_checked)

    if len(ids) == 0:
        return TalliedRun(tally, trace, epochs=[])
    names_one_epoch = trace.epoch is None or np.ptp(trace.epoch) == 0
    if names_one_epoch and len(ids) == len(trace.sample):
        return TalliedRun(tally, trace, epochs=[slice(None)])

    walk = _EpochWalk(trace, ids, population, first_id)
    walk.run()
    tally = replace(
        tally,
        epochs=len(walk.epochs),
        repeats=tuple(walk.repeats),
        missing=tuple(walk.missing),
        padding_assumed=walk.padding_assumed,
    )
    return TalliedRun(tally, trace, list(walk.epochs))


class _EpochWalk:
    """Goes through a run's epochs in order, and collects their repeats and missing samples."""

    def __init__(
        self, trace: Trace, ids: Array, population: Population, first_id: int | None
    ) -> None:
        self._trace = trace
        self._ids = ids
        self._population = population
        self._first_id = first_id
        self._size = max(population.size or 0, len(ids))
        self._codes = _codes_of(trace.sample, ids)
        if trace.epoch is None:
            self._labels = infer_epochs(self._codes, trace.step, self._size)
        else:
            self._labels = EpochLabels(trace.epoch, blurred=frozenset())

        self.epochs = _rows_by_epoch(self._labels.of_row)
        self.repeats: list[Repeats] = []
        self.missing: list[Missing] = []
        self.padding_assumed = self._second_epoch_could_be_padding()

    def run(self) -> None:
        # What the last step of an epoch repeats is padding, or an early start on the next epoch.
        carried = np.zeros(0, np.int64)
        for number in range(len(self.epochs)):
            counts = np.bincount(self._codes[self.epochs[number]], minlength=len(self._ids))
            covered = counts > 0
            covered[carried] = True
            self._tally_epoch(number, counts, covered)
            if self._has_seen_enough():
                return
            counts[carried] += 1
            last_step = self._codes_in_step_of(self.epochs[number], -1)
            carried = last_step[counts[last_step] > 1]

    def _tally_epoch(self, number: int, counts: Array, covered: Array) -> None:
        rows = self.epochs[number]
        label = int(self._labels.of_row[rows[0]])
        is_last = number == len(self.epochs) - 1
        if not is_last:
            self._finish_from_next_epoch(number, covered)
        is_complete = np.count_nonzero(covered) >= self._size

        if counts.max() > 1:
            if not (is_complete and only_pads_a_batch(self._trace, self._codes, rows, counts)):
                self.repeats.append(
                    find_repeats(self._trace, self._codes, rows, counts=counts, epoch=label)
                )
            elif self._population.size is None and len(self.epochs) == 1:
                self.padding_assumed = True

        is_finished = not is_last or self._labels.of_row[-1] == UNKNOWN
        # A blurred epoch may still have samples in the shuffle buffer when the run ends.
        if is_finished and not is_complete and number not in self._labels.blurred:
            self.missing.append(self._find_missing(rows, covered, label))

    def _finish_from_next_epoch(self, number: int, covered: Array) -> None:
        """A step that two epochs share may be labelled as the later. Move its rows to their own."""
        following = self.epochs[number + 1]
        first_step = self._codes_in_step_of(following, 0)
        codes, places = np.unique(first_step, return_index=True)
        moved = places[~covered[codes]]
        finishes_epoch = np.count_nonzero(covered) + len(moved) >= self._size
        if finishes_epoch and 0 < len(moved) < len(first_step):
            covered[self._codes[following[moved]]] = True
            self.epochs[number + 1] = np.delete(following, moved)

    def _find_missing(self, rows: Array, covered: Array, epoch: int) -> Missing:
        all_ids = self._population.ids(self._first_id)
        if all_ids is None:
            absent = self._ids[~covered]
        else:
            absent = all_ids[~np.isin(all_ids, self._ids[covered])]
        samples = self._size - int(np.count_nonzero(covered))
        steps = self._trace.step[rows]
        largest_step = int(np.diff(run_offsets(steps)).max())
        return Missing(
            epoch=epoch,
            first_step=int(steps[0]),
            last_step=int(steps[-1]),
            samples=samples,
            examples=tuple(map(self._trace.name_of, absent[:MAX_EXAMPLES])),
            steps_worth=samples / largest_step,
        )

    def _has_seen_enough(self) -> bool:
        if len(self.repeats) + len(self.missing) < _ENOUGH_FAULTS:
            return False
        # A rule may allow dropped last batches, and then later epochs still matter.
        return bool(self.repeats) or any(missing.steps_worth >= 1 for missing in self.missing)

    def _second_epoch_could_be_padding(self) -> bool:
        if self._population.size is not None or self._trace.epoch is not None:
            return False
        if len(self.epochs) != 2:
            return False
        first, second = self.epochs
        return len(second) / len(first) < _MAX_PADDING_SHARE

    def _codes_in_step_of(self, rows: Array, index: int) -> Array:
        """The samples among `rows` that share a step with `rows[index]`."""
        steps = self._trace.step[rows]
        return self._codes[rows[steps == steps[index]]]


def _codes_of(samples: Array, ids: Array) -> Array:
    """Number the samples from 0, by their place among the distinct `ids`."""
    has_no_gaps = int(ids[-1]) - int(ids[0]) == len(ids) - 1
    if has_no_gaps:
        return samples - ids[0]
    _, codes = np.unique(samples, return_inverse=True)
    return codes


def _rows_by_epoch(labels: Array) -> list[Array]:
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, run_offsets(labels[order])[1:-1])
    return [rows for rows in groups if labels[rows[0]] != UNKNOWN]
