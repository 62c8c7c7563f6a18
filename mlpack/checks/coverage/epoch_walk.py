"""Go through a run's epochs in order, and collect their repeats and missing samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.checks.coverage.epochs import UNKNOWN, EpochLabels, infer_epochs
from mlpack.checks.coverage.occurrences import MAX_EXAMPLES
from mlpack.checks.coverage.padding import only_pads_a_batch
from mlpack.checks.coverage.repeats import Repeats, find_repeats
from mlpack.checks.runs.population import Population
from mlpack.common.arrays import Array, run_offsets
from mlpack.order.traces.trace import SampleId, Trace

_ENOUGH_FAULTS = 6  # later epochs are not tallied, since no report would show them
# With neither a size nor an epoch column, a second epoch this short may be just repeats.
_MAX_PADDING_SHARE = 0.1
_MIN_OPEN_END = 0.99  # of the run; a new sample this late shows that the data may not have run out
# Naming missing samples takes a list of all ids, which must not dwarf the trace.
_MAX_UNSEEN_IDS_LISTED = 10_000_000


@dataclass(frozen=True)
class Missing:
    """The samples that one epoch lacks."""

    epoch: int
    first_step: int
    last_step: int
    samples: int
    examples: tuple[SampleId, ...]  # empty if their ids are unknown
    steps_worth: float  # the samples, over the epoch's largest step


class Expected(NamedTuple):
    """What a run's epochs are held against."""

    ids: Array  # that the run saw, ascending
    population: Population
    first_id: int | None
    finished_epochs: int | None  # as declared

    @property
    def size(self) -> int:
        return max(self.population.size or 0, len(self.ids))


@dataclass(frozen=True)
class Coverage:
    epochs: list[Array | slice]  # the rows of each
    repeats: tuple[Repeats, ...] = ()
    missing: tuple[Missing, ...] = ()  # from epochs that a later one follows
    # What the last epoch lacks, if it is declared finished or that is less than a step.
    tail: Missing | None = None
    padding_assumed: bool = False
    blurred: frozenset[int] = frozenset()  # the epochs whose end is blurred
    has_all_epochs: bool = True  # false if a faulty epoch hides the later boundaries

    @property
    def faulty_rows(self) -> int:
        repeated = sum(repeats.extra_rows for repeats in self.repeats)
        return repeated + sum(missing.samples for missing in self.missing)


def walk_epochs(trace: Trace, expected: Expected) -> Coverage:
    names_one_epoch = trace.epoch is None or np.ptp(trace.epoch) == 0
    # A trace of only the first pieces may have as many rows as there are ids, by chance.
    if names_one_epoch and trace.offset is None and len(expected.ids) == len(trace.sample):
        label = 0 if trace.epoch is None else int(trace.epoch[0])
        tail = _find_tail(trace, expected, _Seen(label, trace.step, expected.ids), number=0)
        return Coverage(epochs=[slice(None)], tail=tail)
    return _EpochWalk(trace, expected).run()


class _Seen(NamedTuple):
    """What one epoch holds."""

    epoch: int
    step: Array  # of each row
    ids: Array


class _EpochWalk:
    def __init__(self, trace: Trace, expected: Expected) -> None:
        self._trace = trace
        self._expected = expected
        self._size = expected.size
        self._codes = _codes_of(trace.sample, expected.ids)
        if trace.epoch is None:
            self._labels = infer_epochs(self._codes, trace.step, self._size)
        else:
            self._labels = EpochLabels(trace.epoch, blurred=frozenset())
        self._has_all_epochs = bool(self._labels.of_row[-1] != UNKNOWN)
        self._is_one_block = (trace.index_epochs or 1) > 1

        self._epochs = _rows_by_epoch(self._labels.of_row)
        if self._second_epoch_could_be_padding() and self._is_in_last_step(self._epochs[1]):
            self._epochs = [np.arange(len(self._codes))]  # nothing shows that an epoch ended there
        self._repeats: list[Repeats] = []
        self._missing: list[Missing] = []
        self._tail: Missing | None = None
        self._padding_assumed = self._second_epoch_could_be_padding()

    def run(self) -> Coverage:
        # What the last step of an epoch repeats is padding, or an early start on the next epoch.
        carried = np.zeros(0, np.int64)
        for number, rows in enumerate(self._epochs):  # the list may change ahead of this epoch
            counts = np.bincount(self._codes[rows], minlength=len(self._expected.ids))
            covered = counts > 0
            covered[carried] = True
            self._tally_epoch(number, counts, covered)
            if self._has_seen_enough():
                break
            counts[carried] += 1
            last_step = self._codes_in_step_of(rows, -1)
            carried = last_step[counts[last_step] > 1]
        return Coverage(
            epochs=list(self._epochs),
            repeats=tuple(self._repeats),
            missing=tuple(self._missing),
            tail=self._tail,
            padding_assumed=self._padding_assumed,
            blurred=self._labels.blurred,
            has_all_epochs=self._has_all_epochs,
        )

    def _tally_epoch(self, number: int, counts: Array, covered: Array) -> None:
        rows = self._epochs[number]
        label = int(self._labels.of_row[rows[0]])
        if number + 1 < len(self._epochs) and not self._is_one_block:
            self._finish_from_next_epoch(number, covered)
        is_complete = np.count_nonzero(covered) >= self._size

        if counts.max() > 1:
            known_size = self._expected.population.size
            ends = bool(known_size or self._expected.finished_epochs or len(self._epochs) > 1)
            pads = only_pads_a_batch(self._trace, self._codes, rows, counts, is_known_to_end=ends)
            if not (is_complete and pads):
                self._repeats.append(
                    find_repeats(self._trace, self._codes, rows, epoch=label, size=known_size)
                )
            elif known_size is None and len(self._epochs) == 1:
                self._padding_assumed = True

        # In one block, every epoch goes on until the run stops.
        if not is_complete and not self._is_one_block:
            seen = _Seen(label, self._trace.step[rows], self._expected.ids[covered])
            self._note_missing(number, seen)

    def _note_missing(self, number: int, seen: _Seen) -> None:
        if number in self._labels.blurred:
            # Samples may still be in the shuffle buffer when the run ends, so only rows count.
            is_declared = number < (self._expected.finished_epochs or 0)
            if is_declared and len(self._codes) < (number + 1) * self._size:
                self._missing.append(_find_missing(self._trace, self._expected, seen))
        elif number + 1 < len(self._epochs) or not self._has_all_epochs:
            self._missing.append(_find_missing(self._trace, self._expected, seen))
        else:
            self._tail = _find_tail(self._trace, self._expected, seen, number)

    def _finish_from_next_epoch(self, number: int, covered: Array) -> None:
        """An epoch's last step may be labelled as the next epoch. Count its rows for their own."""
        following = self._epochs[number + 1]
        first_step = self._codes_in_step_of(following, 0)
        codes, places = np.unique(first_step, return_index=True)
        moved = places[~covered[codes]]
        if len(moved) and np.count_nonzero(covered) + len(moved) >= self._size:
            covered[self._codes[following[moved]]] = True
            self._epochs[number + 1] = np.delete(following, moved)
            if len(moved) == len(following):
                del self._epochs[number + 1]

    def _has_seen_enough(self) -> bool:
        if len(self._repeats) + len(self._missing) < _ENOUGH_FAULTS:
            return False
        # A rule may allow dropped last batches, and then later epochs still matter.
        return bool(self._repeats) or any(missing.steps_worth >= 1 for missing in self._missing)

    def _second_epoch_could_be_padding(self) -> bool:
        if self._expected.population.size is not None or self._trace.epoch is not None:
            return False
        if len(self._epochs) != 2:
            return False
        first, second = self._epochs
        # A blur in which new samples come to the end looks just like a resume with a new seed.
        is_open_ended = first[-1] >= _MIN_OPEN_END * len(self._codes)
        return len(second) / len(first) < _MAX_PADDING_SHARE or bool(is_open_ended)

    def _is_in_last_step(self, rows: Array) -> bool:
        """And in a step that the epoch before still has new samples in."""
        step = self._trace.step
        return bool(step[rows[0]] == step[-1] == step[self._epochs[0][-1]])

    def _codes_in_step_of(self, rows: Array, index: int) -> Array:
        """The samples among `rows` that share a step with `rows[index]`."""
        steps = self._trace.step[rows]
        return self._codes[rows[steps == steps[index]]]


def _find_tail(trace: Trace, expected: Expected, seen: _Seen, number: int) -> Missing | None:
    lacking = expected.size - len(seen.ids)
    if not lacking:
        return None
    if expected.finished_epochs is None:
        matters = lacking < _largest_step(seen.step)
    else:
        matters = number < expected.finished_epochs
    return _find_missing(trace, expected, seen) if matters else None


def _find_missing(trace: Trace, expected: Expected, seen: _Seen) -> Missing:
    all_ids = None
    if expected.size - len(expected.ids) <= _MAX_UNSEEN_IDS_LISTED:
        all_ids = expected.population.ids(expected.first_id)
    if all_ids is None:
        all_ids = expected.ids
    absent = all_ids[~np.isin(all_ids, seen.ids, assume_unique=True)]
    samples = expected.size - len(seen.ids)
    return Missing(
        epoch=seen.epoch,
        first_step=int(seen.step[0]),
        last_step=int(seen.step[-1]),
        samples=samples,
        examples=tuple(map(trace.id_of, absent[:MAX_EXAMPLES])),
        steps_worth=samples / _largest_step(seen.step),
    )


def _largest_step(step: Array) -> int:
    return int(np.diff(run_offsets(step)).max())


def _codes_of(samples: Array, ids: Array) -> Array:
    """Number the samples from 0, by their place among the distinct `ids`."""
    has_no_gaps = int(ids[-1]) - int(ids[0]) == len(ids) - 1
    if has_no_gaps:
        return samples - ids[0]
    present, codes = np.unique(samples, return_inverse=True)
    return np.searchsorted(ids, present)[codes]


def _rows_by_epoch(labels: Array) -> list[Array]:
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, run_offsets(labels[order])[1:-1])
    return [rows for rows in groups if labels[rows[0]] != UNKNOWN]
