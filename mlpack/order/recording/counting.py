"""Where each pass of `mlpack.trace` starts: any loader says nothing of its steps and epochs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mlpack.common.arrays import Array
from mlpack.order.recording.launchers import World
from mlpack.order.recording.pass_recorder import LoaderPass, PassRecorder
from mlpack.order.recording.recorded_files import RecordedFile, rank_path, read_note
from mlpack.order.recording.recorder import TraceRecorder
from mlpack.storage import write_whole


class PassCounter:
    """One rank of one run, over all its passes and resumes."""

    def __init__(self, folder: Path, world: World, resume_at: int | None) -> None:
        self.resume_at = resume_at
        self.may_repeat_resume = False  # the same `resume_at` was given again
        self._folder = folder
        self._rank = world.rank
        self._first_step = resume_at or 0
        self._first_epoch = _epoch_at(folder, world.rank, self._first_step)
        self._first_samples: Array | None = None
        self._passes = 0
        self._ends_mid_epoch = False
        if self._first_epoch:
            # Before the cut, which may remove the only rows of this epoch.
            self._note_epoch(self._first_epoch, self._first_step)
        file = TraceRecorder(folder, world.rank, resume_at=resume_at, ranks=world.size)
        self.recorder = PassRecorder(file, self._first_step)
        if not self._first_epoch:
            _note_path(folder, world.rank).unlink(missing_ok=True)

    def is_current(self) -> bool:
        return self.recorder.file.is_current()

    def begin_pass(self, accumulation: int, iterator: Iterator[Any] | None) -> LoaderPass:
        last = self.recorder.current
        if last is not None and iterator is not None and iterator is last.iterator:
            # A copy, so that the earlier loop cannot close the file.
            return self.recorder.begin(replace(last))
        self._ends_mid_epoch = last is not None and not last.is_finished
        new = replace(self._pass_after(last), accumulation=accumulation, iterator=iterator)
        self._passes += 1
        return self.recorder.begin(new)

    def record(self, current: LoaderPass, samples: Array, columns: Mapping[str, Any]) -> None:
        if current is self.recorder.current and current.batches == 0:
            self._begin_rows(current, samples)
        self.recorder.record(current, samples, columns)

    def finish(self, current: LoaderPass) -> None:
        """The epoch has no more batches, so a resume at the next step starts the next epoch."""
        current.is_finished = True
        current.iterator = None
        if current is self.recorder.current and current.batches:
            self._note_epoch(current.epoch + 1, current.next_step)

    def _pass_after(self, last: LoaderPass | None) -> LoaderPass:
        if last is None:
            return LoaderPass(self._first_epoch, self._first_step)
        if self._passes == 1 and last.batches == 1 and self.recorder.was_a_look:
            self.recorder.take_back(last.first_step)
            return LoaderPass(last.epoch, last.first_step)
        if last.batches:
            return LoaderPass(last.epoch + 1, last.next_step)
        # An empty pass is no epoch, but after a resume it shows that the epoch had ended.
        ended_epoch = last.is_finished and self._has_rows_of(last.epoch)
        return LoaderPass(last.epoch + ended_epoch, last.first_step)

    def _begin_rows(self, current: LoaderPass, samples: Array) -> None:
        """Tell a loop that passes its `resume_at` in every epoch from one that resumes again."""
        if self._first_samples is None:
            self._first_samples = samples
        elif (
            self.may_repeat_resume
            and self._ends_mid_epoch
            and np.array_equal(samples, self._first_samples)
        ):
            self._note_epoch(self._first_epoch, self._first_step)
            self.recorder.take_back(self._first_step)
            current.epoch = self._first_epoch
            current.first_step = self._first_step
        self.may_repeat_resume = False

    def _has_rows_of(self, epoch: int) -> bool:
        return _last_epoch(self._folder, self._rank, self._first_step - 1) == epoch

    def _note_epoch(self, epoch: int, step: int) -> None:
        note = json.dumps({"step": int(step), "epoch": epoch})
        write_whole(_note_path(self._folder, self._rank), note + "\n")


def _note_path(folder: Path, rank: int) -> Path:
    """This file gives the epoch of a step that has no rows yet."""
    return folder / f"_next_{rank}.json"


def _epoch_at(folder: Path, rank: int, step: int) -> int:
    """The epoch that a run is in when it resumes at `step`."""
    if step == 0:
        return 0
    epoch = _last_epoch(folder, rank, step) or 0
    for note_rank in {rank, 0}:
        note = read_note(_note_path(folder, note_rank))
        noted_epoch = note.get("epoch")
        if note.get("step") == step and isinstance(noted_epoch, int):
            epoch = max(epoch, noted_epoch)
    return epoch


def _last_epoch(folder: Path, rank: int, step: int) -> int | None:
    """The epoch of the last recorded step up to `step`."""
    recorded = RecordedFile(rank_path(folder, rank))
    is_behind = not recorded.steps or recorded.steps[-1].number < step - 1
    if is_behind and rank != 0:  # this rank has joined the run since
        return _last_epoch(folder, 0, step)
    earlier = [found for found in recorded.steps if found.number <= step]
    return recorded.epoch(earlier[-1]) if earlier else None
