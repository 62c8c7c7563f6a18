"""Record what a run consumes, from any loader. Needs NumPy alone."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakValueDictionary

from numpy.typing import ArrayLike

from mlpack.common.errors import MlpackError, require_range
from mlpack.order.recording.csv_rows import csv_lines, flat, require_column_names
from mlpack.order.recording.rank_file import RankFile, in_use
from mlpack.order.recording.recorded_files import (
    RecordedFile,
    mark,
    rank_path,
    rank_paths,
    read_header,
    recorded_seed,
)
from mlpack.storage import PathLike, explaining_os_errors, local_path

MAX_STEP = 2**40  # the most that a trace may hold
_open_recorders: WeakValueDictionary[str, TraceRecorder] = WeakValueDictionary()  # by real path


class TraceRecorder:
    """Appends to `folder/rank_<rank>.csv`. A call is one write, so a crash tears only one step.

    After a resume, pass the first step that will run as `resume_at`: it and all later steps are
    dropped. Without that, an existing trace is refused, so that two runs cannot end up in one.
    If the run resumes on fewer ranks than before, pass their number as `ranks`. With the run's
    `seed`, a folder that was recorded with another is refused too.
    """

    _file: RankFile

    def __init__(
        self,
        folder: PathLike,
        rank: int = 0,
        *,
        resume_at: int | None = None,
        ranks: int | None = None,
        seed: int | None = None,
    ) -> None:
        require_range("`rank`", rank, 0)
        if resume_at is not None:
            require_range("`resume_at`", resume_at, 0, MAX_STEP)
        if ranks is not None:
            require_range("`ranks`", ranks, 1)
        folder = local_path(folder, "the folder in which a run is recorded")
        self._folder = folder.absolute()
        self._rank = rank
        self._ranks = ranks
        self._seed = seed
        self._header = b""  # empty until the file has one
        self._has_recorded = False
        self._steps_start_again = False
        self._unsettled_step: int | None = None  # a `resume_at` whose epoch is not yet known
        self.path = rank_path(folder, rank)
        with explaining_os_errors(self.path):
            self._open(is_resumed=resume_at is not None)
            if resume_at is not None:
                self._resume(resume_at)

    def record(
        self,
        step: int,
        samples: ArrayLike,
        *,
        epoch: int | None = None,
        packs: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        columns: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Note the `samples` of optimizer step `step`. With accumulation, call it for each batch.

        `packs`, `lengths` and any other `columns`, such as `file`, have one value per sample.
        Arrays, lists and tensors all do.
        """
        columns = columns or {}
        require_column_names(columns)
        given: dict[str, ArrayLike | None] = {
            "step": step,
            "rank": self._rank,
            "sample": samples,
            "epoch": epoch,
            "pack": packs,
            "length": lengths,
        }
        given |= {name: columns[name] for name in sorted(columns)}
        present = {name: values for name, values in given.items() if values is not None}
        recorded = self._header.decode(errors="replace").strip().split(",")
        if set(recorded) == set(present):
            present = {name: present[name] for name in recorded}
        header = (",".join(present) + "\n").encode()
        if self._header and header != self._header:
            cause = f"its columns are {self._header.decode(errors='replace').strip()}"
            raise MlpackError(cause, "Pass the same ones in each call.", self.path)

        lines = csv_lines(present)
        if self._unsettled_step is not None and lines:
            self._settle(self._unsettled_step, epoch=int(flat(present["epoch"])[0]))
        self._file.append(lines if self._header else header + lines)
        self._header = header
        self._has_recorded = True

    def drop_from(self, step: int) -> None:
        """Take back `step` and all later ones, as when a run returns to a checkpoint."""
        self._file.cut(RecordedFile(self._file.path).end_before(step))

    def sync(self) -> None:
        """Call this with each checkpoint, so that after a loss of power the trace reaches it."""
        self._file.sync()

    def close(self) -> None:
        """Sync the file and close it."""
        step = self._unsettled_step
        # With no sign that steps start again, `resume_at` means what it says.
        if step is not None and not self._file.closed and not self._steps_start_again:
            self._settle(step, epoch=None)
        self._file.close()

    def reopen(self) -> None:
        """Go on after `close`. It is an error if the file has changed since."""
        self._file.reopen()
        _open_recorders[os.path.realpath(self._file.path)] = self

    def is_current(self) -> bool:
        """Whether the file is as this recorder left it."""
        return self._file.is_as_left()

    def __enter__(self) -> TraceRecorder:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, is_resumed: bool) -> None:
        path = rank_path(self._folder, self._rank)
        self._require_own_folder(is_resumed)
        earlier = _open_recorders.get(os.path.realpath(path))
        if earlier is not None and not earlier._file.closed and path.exists():
            # A run that resumes inside one process may have left its recorder open.
            is_same_run = self._seed is not None and self._seed == earlier._seed
            if not (is_resumed and (earlier._has_recorded or is_same_run)):
                raise in_use(self.path)
            earlier._file.close()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file = RankFile(path)
        if self._file.size and not is_resumed:  # another process was quicker
            self._file.close()
            raise in_use(self.path)
        mark(self._folder, self._seed)
        _open_recorders[os.path.realpath(path)] = self

    def _require_own_folder(self, is_resumed: bool) -> None:
        if not is_resumed and _has_content(self.path):
            remedy = "Give each run its own folder, or pass `resume_at`."
            raise MlpackError("it already holds a trace", remedy, self.path)
        seed = recorded_seed(self._folder)
        is_other_seed = None not in (seed, self._seed) and seed != self._seed
        if is_other_seed and any(map(_has_rows, rank_paths(self._folder).values())):
            cause = f"it holds the trace of a run with seed {seed}, but this one's is {self._seed}"
            raise MlpackError(cause, "Give this run's own folder, or a new one.", self.path.parent)

    def _resume(self, step: int) -> None:
        recorded = RecordedFile(self._file.path)
        self._header = recorded.header
        self._steps_start_again = len(recorded.counts()) > 1
        # Where steps start again in each epoch, only the next record says which epoch is meant.
        may_be_next_epoch = recorded.may_be_next_epoch(step)
        if not may_be_next_epoch:
            self._file.cut(recorded.end_before(step))
            self._cut_departed_ranks(step, epoch=None)
        if may_be_next_epoch or (self._steps_start_again and "epoch" in recorded.names):
            self._unsettled_step = step

    def _settle(self, step: int, epoch: int | None) -> None:
        self._file.cut(RecordedFile(self._file.path).end_before(step, epoch))
        self._cut_departed_ranks(step, epoch)
        self._unsettled_step = None

    def _cut_departed_ranks(self, step: int, epoch: int | None) -> None:
        """No one else reopens the files of the ranks that are gone."""
        if self._ranks is None or self._rank != 0:
            return
        for rank, path in rank_paths(self._folder).items():
            if rank >= self._ranks:
                os.truncate(path, RecordedFile(path).end_before(step, epoch))


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _has_rows(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(read_header(file) and file.read(1))
