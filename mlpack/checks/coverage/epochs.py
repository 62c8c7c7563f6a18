"""Find the epochs of a trace that does not name them.

An epoch ends when every sample has been seen. Its last batch may be padded or run on into the next
epoch, and a shuffle buffer may blur the boundary. Any other repeat stays inside the epoch, where
the tally will find it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, run_offsets

UNKNOWN = -1  # after a faulty epoch, later boundaries cannot be trusted

_EPOCHS_LOOKED_AHEAD = 3  # enough to hold this epoch, its blur and the next epoch
# A faulty epoch runs to its last new sample, unless that comes later than this many epochs.
_MAX_FAULTY_EPOCHS = 1.5

# An epoch dropped its tail if it lacks at most this many steps' worth when the repeats begin...
_STEPS_IN_TAIL = 2
# ...and less than this share of that step is new.
_MAX_NEW_SHARE_AFTER_DROP = 0.5
# Each worker may drop a batch of its own, so this many may lack if they are a small share.
MAX_DROPPED_STEPS = 16
_MAX_DROPPED_SHARE = 0.1

# Padding is looked for again in this share of the next epoch, which stays clear of its end...
_NEXT_EPOCH_SEARCHED = 0.9
# ...and is taken for padding if more than this share of the expected number turn up.
_MIN_SHARE_SEEN_AGAIN = 0.1

# What a shuffle buffer does to a boundary. The bounds are loose, since buffers differ in kind.
_MAX_BLUR = 0.4  # of an epoch
_ROWS_PER_EARLY_REPEAT = 16  # at most; a buffer of b rows moves about b / e over the boundary
_MAX_EARLY_FACTOR = 2  # times the expected number of early repeats...
_MAX_EARLY_DEVIATIONS = 5  # ...plus this many standard deviations
_MIN_EARLY_REPEATS = 2  # one repeat alone is no blur
_BUFFER_ROWS_PER_LATE_SAMPLE = 4  # e, rounded up with a margin
_MAX_MEAN_LATENESS = 1.5  # buffers; a sample waits one buffer on average
_MAX_EXTRA_LATENESS = 10  # buffers beyond the expected longest wait, a chance of e**-10


class EpochLabels(NamedTuple):
    of_row: Array
    blurred: frozenset[int]  # the epochs whose end is blurred


class _End(Enum):
    SHARP = auto()
    BLURRED = auto()
    FAULTY = auto()


class _Step(NamedTuple):
    start: int
    end: int

    @property
    def rows(self) -> int:
        return self.end - self.start


def infer_epochs(codes: Array, step: Array, size: int) -> EpochLabels:
    """`codes` number the samples from 0, in step order. `size` is the data set's."""
    labels = np.full(len(codes), UNKNOWN, np.int32)
    blurred = set()
    first_place = np.empty(int(codes.max()) + 1, np.int64)  # of each code, in the window
    pending = np.zeros(0, np.int64)  # rows that were read, and have no epoch yet
    rows_read = 0
    epoch = 0
    while len(pending) or rows_read < len(codes):
        wanted = max(0, _EPOCHS_LOOKED_AHEAD * size - len(pending))
        last_step = step[min(len(codes), rows_read + wanted) - 1]
        stop = max(rows_read, int(np.searchsorted(step, last_step, "right")))
        pending = np.concatenate([pending, np.arange(rows_read, stop)])
        rows_read = stop

        pending_codes = codes[pending]
        is_new = _is_first_of_its_code(pending_codes, first_place)
        window = _Window(pending_codes, is_new, run_offsets(step[pending]), size)
        members, end = window.first_epoch()
        labels[pending[members]] = epoch
        if end is _End.FAULTY:
            break
        if end is _End.BLURRED:
            blurred.add(epoch)
        pending = pending[~members]
        epoch += 1
    return EpochLabels(labels, frozenset(blurred))


def _is_first_of_its_code(codes: Array, scratch: Array) -> Array:
    places = np.arange(len(codes))
    scratch[codes] = len(codes)
    np.minimum.at(scratch, codes, places)
    return scratch[codes] == places


@dataclass(frozen=True)
class _Window:
    """The rows from the start of an epoch to well past its end."""

    codes: Array
    is_new: Array  # whether the row is the first with its sample
    steps: Array  # offsets
    size: int  # of the data set

    def first_epoch(self) -> tuple[Array, _End]:
        """Which rows belong to the epoch, and how it ends."""
        if self.is_new.all():
            return self.is_new, _End.SHARP
        last_step = self._step_at(self._last_new_row)
        if self._new_rows >= self.size:
            if self._first_repeat_step.start >= last_step.start:
                if self._last_step_is_padded(last_step.end):
                    return self._rows_before(last_step.end), _End.SHARP
                return self.is_new, _End.SHARP  # the next epoch starts within the last step
            # Workers take turns, so padding may also lie a few steps before the end.
            is_near = (
                last_step.end - self._first_repeat_step.start <= MAX_DROPPED_STEPS * last_step.rows
            )
            is_little = last_step.end - self.size < last_step.rows
            if is_near and is_little and self._last_step_is_padded(last_step.end):
                return self._rows_before(last_step.end), _End.SHARP
            if self._first_step_is_padded(last_step.end):
                return self._rows_before(last_step.end), _End.SHARP
        if self._is_blurred():
            return self.is_new, _End.BLURRED
        if self._dropped_its_tail():
            end = self._first_repeat_step.start
            ending = _End.SHARP if end else _End.FAULTY  # an epoch of no rows is no epoch
            return self._rows_before(end), ending
        return self._rows_before(self._faulty_end(last_step)), _End.FAULTY

    @cached_property
    def _first_repeat_step(self) -> _Step:
        return self._step_at(int(np.argmin(self.is_new)))

    @cached_property
    def _last_new_row(self) -> int:
        return int(np.flatnonzero(self.is_new)[-1])

    @cached_property
    def _new_rows(self) -> int:
        return int(np.count_nonzero(self.is_new))

    def _step_at(self, row: int) -> _Step:
        index = int(np.searchsorted(self.steps, row, "right"))
        return _Step(int(self.steps[index - 1]), int(self.steps[index]))

    def _rows_before(self, end: int) -> Array:
        return np.arange(len(self.codes)) < end

    def _repeats_before(self, end: int) -> Array:
        return self.codes[:end][~self.is_new[:end]]

    def _last_step_is_padded(self, end: int) -> bool:
        """Samples that pad a batch come again in the next epoch. Those that begin it do not."""
        repeats = self._repeats_before(end)
        searched = int(_NEXT_EPOCH_SEARCHED * self.size) - len(repeats)
        following = self.codes[end : end + searched]
        seen_again = np.isin(repeats, following).sum()
        if seen_again > _MIN_SHARE_SEEN_AGAIN * len(repeats) * len(following) / self.size:
            return True
        return len(np.unique(repeats)) < len(repeats)  # no epoch begins with a sample twice

    def _first_step_is_padded(self, end: int) -> bool:
        repeats = self._repeats_before(end)
        first_step = self.codes[: self.steps[1]]
        return len(repeats) < len(first_step) and bool(np.isin(repeats, first_step).all())

    def _dropped_its_tail(self) -> bool:
        step = self._first_repeat_step
        lacking = self.size - step.start
        if lacking <= 0 or self.is_new[step.start : step.end].mean() >= _MAX_NEW_SHARE_AFTER_DROP:
            return False
        if lacking <= _STEPS_IN_TAIL * step.rows:
            return True
        if lacking > min(MAX_DROPPED_STEPS * step.rows, _MAX_DROPPED_SHARE * self.size):
            return False
        # A replay goes back only a little, where a new epoch draws on the first half too.
        return bool(np.isin(self.codes[step.start : step.end], self.codes[: step.start // 2]).any())

    def _faulty_end(self, last_step: _Step) -> int:
        rows = len(self.codes)
        if rows <= self.size:
            return rows
        end = last_step.end
        if end >= _MAX_FAULTY_EPOCHS * self.size and end != rows:
            end = self._step_at(self.size - 1).end
        return max(end, self._first_repeat_step.end)

    def _is_blurred(self) -> bool:
        """Whether the early repeats and the late samples look like those of a shuffle buffer."""
        step = self._first_repeat_step
        reach = max(self.size - step.end, 0)  # how far before the boundary the repeats begin
        if reach > _MAX_BLUR * self.size:
            return False
        rows = len(self.codes)
        boundary = self._step_at(self.size - 1).start if rows >= self.size else rows
        early_repeats = int(np.count_nonzero(~self.is_new[:boundary]))
        if rows < self.size - _ROWS_PER_EARLY_REPEAT:
            return self._fits_start_of_blur(early_repeats, reach)
        is_dense = early_repeats * _ROWS_PER_EARLY_REPEAT >= reach - step.rows
        return is_dense and self._repeats_rise() and self._late_samples_follow_soon(reach)

    def _fits_start_of_blur(self, early_repeats: int, reach: int) -> bool:
        """For a run that stopped inside the blur, where the repeats grow as a square."""
        step = self._first_repeat_step
        rows = len(self.codes)
        expected = (rows - step.start) ** 2 / (2 * (self.size - step.start))
        fewest = (rows - step.end) ** 2 / (_ROWS_PER_EARLY_REPEAT * max(reach, 1))
        most = _MAX_EARLY_FACTOR * expected + _MAX_EARLY_DEVIATIONS * math.sqrt(expected)
        return max(_MIN_EARLY_REPEATS, fewest) <= early_repeats <= most

    def _repeats_rise(self) -> bool:
        """In a blur the new epoch takes over. After a restart the repeats come first."""
        step = self._first_repeat_step
        is_new = self.is_new[step.start : self._last_new_row + 1]
        if is_new.all() or not is_new.any():
            return True
        mean_repeat_row = np.flatnonzero(~is_new).mean()
        mean_new_row = np.flatnonzero(is_new).mean()
        return bool(mean_repeat_row >= mean_new_row - step.rows / 2)

    def _late_samples_follow_soon(self, reach: int) -> bool:
        """A sample's wait in a buffer is geometric, with the buffer's size as its mean."""
        rows_past_boundary = max(len(self.codes) - self.size, 0)
        still_unseen = max(self.size - self._new_rows, 0)
        lateness = np.append(
            np.flatnonzero(self.is_new[self.size :]), np.full(still_unseen, rows_past_boundary)
        )
        if not len(lateness):
            return True
        buffer = max(reach, _BUFFER_ROWS_PER_LATE_SAMPLE * len(lateness))
        step_rows = self._first_repeat_step.rows  # order inside a step means nothing
        max_mean = _MAX_MEAN_LATENESS * buffer + step_rows
        max_longest = buffer * (math.log(buffer) + _MAX_EXTRA_LATENESS) + 2 * step_rows
        return bool(lateness.mean() <= max_mean and lateness.max() <= max_longest)
