"""Find the epochs of a trace that does not name them.

An epoch ends when every sample has been seen. Its last batch may be padded or run on into the next epoch, and
a shuffle buffer may blur the boundary. Any other repeat stays inside the epoch, where coverage will report it.
"""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from mlpack.arrays import Array, run_offsets

UNKNOWN = -1  # after a faulty epoch, later boundaries cannot be trusted
_WIDEST_BLUR = 0.4  # of an epoch
_SPARSEST_BLUR = 1 / 16  # a buffer of b rows moves about b / e of them over the boundary
_LOOK_AHEAD = 3  # epochs
_End = Literal["sharp", "blurred", "faulty"]


def infer_epochs(codes: Array, step: Array, size: int) -> tuple[Array, set[int]]:
    """Each row's epoch, and the epochs whose end is blurred. `codes` number the samples from 0, in step order."""
    blurred = set()
    labels = np.full(len(codes), UNKNOWN, np.int32)
    pending, reached, epoch = np.zeros(0, np.int64), 0, 0
    first_row = np.empty(int(codes.max()) + 1, np.int64)
    while len(pending) or reached < len(codes):
        wanted = min(len(codes), reached + max(0, _LOOK_AHEAD * size - len(pending)))
        stop = max(reached, int(np.searchsorted(step, step[wanted - 1], "right")))
        pending, reached = np.concatenate([pending, np.arange(reached, stop)]), stop
        places, own = np.arange(len(pending)), codes[pending]
        first_row[own] = len(pending)
        np.minimum.at(first_row, own, places)
        members, end = _one_epoch(own, first_row[own] == places, run_offsets(step[pending]), size)
        labels[pending[members]] = epoch
        if end == "faulty":
            break
        if end == "blurred":
            blurred.add(epoch)
        pending, epoch = pending[~members], epoch + 1
    return labels, blurred


def _one_epoch(codes: Array, fresh: Array, steps: Array, size: int) -> tuple[Array, _End]:
    """The rows of the epoch that starts here, and how it ends."""
    if fresh.all():
        return fresh, "sharp"
    places, fresh_places = np.arange(len(fresh)), np.flatnonzero(fresh)
    complete = len(fresh_places) >= size
    repeat_start, repeat_end = _step_around(steps, int(np.argmin(fresh)))
    last_start, last_end = _step_around(steps, int(fresh_places[-1]))
    if complete and repeat_start >= last_start:
        return (places < last_end if _is_padding(codes, fresh, last_end, size) else fresh), "sharp"
    if complete and _pads_first_step(codes, fresh, steps, last_end):
        return places < last_end, "sharp"
    if _is_blur(fresh, steps, size, repeat_start, repeat_end):
        return fresh, "blurred"
    if (
        0 < size - repeat_start <= 2 * (repeat_end - repeat_start)
        and fresh[repeat_start:repeat_end].mean() < 0.5
    ):
        return places < repeat_start, "sharp" if repeat_start else "faulty"  # it dropped its tail
    end = (
        last_end
        if last_end < 1.5 * size or last_end == len(fresh)
        else _step_around(steps, size - 1)[1]
    )
    return places < (len(fresh) if len(fresh) <= size else max(end, repeat_end)), "faulty"


def _step_around(steps: Array, place: int) -> tuple[int, int]:
    index = int(np.searchsorted(steps, place, "right"))
    return int(steps[index - 1]), int(steps[index])


def _is_padding(codes: Array, fresh: Array, end: int, size: int) -> bool:
    """Samples that pad a last batch come again in the next epoch; those that begin it early do not."""
    extra = codes[:end][~fresh[:end]]
    following = codes[end : end + int(0.9 * size) - len(extra)]
    again = np.isin(extra, following).sum()
    return bool(again > 0.1 * len(extra) * len(following) / size) or len(np.unique(extra)) < len(
        extra
    )


def _pads_first_step(codes: Array, fresh: Array, steps: Array, end: int) -> bool:
    repeats = codes[:end][~fresh[:end]]
    return len(repeats) < steps[1] and bool(np.isin(repeats, codes[: steps[1]]).all())


def _is_blur(fresh: Array, steps: Array, size: int, repeat_start: int, repeat_end: int) -> bool:
    """Whether the early repeats and the late samples look like those of a shuffle buffer."""
    step_size, seen = repeat_end - repeat_start, min(size, len(fresh))
    reach = max(size - repeat_end, 0)
    early = int(
        np.count_nonzero(~fresh[: _step_around(steps, seen - 1)[0] if seen == size else seen])
    )
    if reach > _WIDEST_BLUR * size:
        return False
    if (
        seen < size - 1 / _SPARSEST_BLUR
    ):  # the run stopped inside the blur, where the repeats grow as a square
        expected = (seen - repeat_start) ** 2 / (2 * (size - repeat_start))
        return (
            max(2, (seen - repeat_end) ** 2 / (16 * max(reach, 1)))
            <= early
            <= 2 * expected + 5 * math.sqrt(expected)
        )
    if early < _SPARSEST_BLUR * (reach - step_size) or not _repeats_rise(
        fresh, repeat_start, step_size
    ):
        return False
    unseen = size - int(np.count_nonzero(fresh))
    lateness = np.append(
        np.flatnonzero(fresh[size:]), np.full(max(unseen, 0), max(len(fresh) - size, 0))
    )
    width = max(reach, 4 * len(lateness), 1)
    return not len(lateness) or bool(
        lateness.mean() <= 1.5 * width + step_size
        and lateness.max() <= width * (math.log(width) + 10) + 2 * step_size
    )


def _repeats_rise(fresh: Array, start: int, step_size: int) -> bool:
    """In a blur the new epoch takes over. After a restart, the repeats come first and the old epoch goes on."""
    mixed = fresh[start : np.flatnonzero(fresh)[-1] + 1]
    if mixed.all() or not mixed.any():
        return True
    return bool(np.flatnonzero(~mixed).mean() >= np.flatnonzero(mixed).mean() - step_size / 2)
