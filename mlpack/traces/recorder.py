"""Record what a run consumes, from any loader. Needs NumPy alone."""

from __future__ import annotations

import csv
import io
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mlpack.arrays import Array, on_host
from mlpack.errors import MlpackError, require_range
from mlpack.files import PathLike, write_whole
from mlpack.traces.recorded_files import MARKER, drop_from


class TraceRecorder:
    """Appends to `folder/rank_<rank>.csv`. A call is one write, so a crash tears only one step.

    After a resume, pass the first step that will run as `resume_at`: it and all later steps are
    dropped. Without that, an existing trace is refused, so that two runs cannot end up in one.
    If the run resumes on fewer ranks than before, pass their number as `ranks`.
    """

    def __init__(
        self,
        folder: PathLike,
        rank: int = 0,
        *,
        resume_at: int | None = None,
        ranks: int | None = None,
    ) -> None:
        require_range("`rank`", rank, 0)
        self._folder = Path(folder)
        self._rank = rank
        self._header = ""  # empty until the file has one
        self.path = self._folder / f"rank_{rank}.csv"
        if resume_at is None and self.path.exists() and self.path.stat().st_size > 0:
            remedy = "Give each run its own folder, or pass `resume_at`."
            raise MlpackError("it already holds a trace", remedy, self.path)
        self._folder.mkdir(parents=True, exist_ok=True)
        write_whole(self._folder / MARKER, '{"format_version": 1}\n')
        self._file = self.path.open("ab", buffering=0)
        if resume_at is not None:
            self._resume(resume_at, ranks)

    def record(
        self,
        step: int,
        samples: ArrayLike,
        *,
        epoch: int | None = None,
        packs: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
    ) -> None:
        """Note the `samples` of optimizer step `step`. With accumulation, call it for each batch.

        `packs` and `lengths` have one value per sample. Arrays, lists and tensors all do.
        """
        ids = on_host(samples).reshape(-1)
        given: dict[str, ArrayLike | None] = {
            "step": step,
            "rank": self._rank,
            "sample": ids,
            "epoch": epoch,
            "pack": packs,
            "length": lengths,
        }
        columns = {
            name: _cells(np.broadcast_to(on_host(values).reshape(-1), ids.shape))
            for name, values in given.items()
            if values is not None
        }
        header = ",".join(columns)
        if self._header and header != self._header:
            cause = f"its columns are {self._header}"
            raise MlpackError(cause, "Pass the same ones in each call.", self.path)

        text = io.StringIO()
        if not self._header:
            print(header, file=text)
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(zip(*columns.values(), strict=True))
        self._write(text.getvalue().encode())
        self._header = header

    def sync(self) -> None:
        """Call this with each checkpoint, so that after a loss of power the trace reaches it."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Sync the file and close it."""
        if not self._file.closed:
            self.sync()
            self._file.close()

    def __enter__(self) -> TraceRecorder:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write(self, content: bytes) -> None:
        """The system may take only a part, as when a signal arrives."""
        unwritten = memoryview(content)
        while unwritten:
            written = self._file.write(unwritten)
            unwritten = unwritten[written:]

    def _resume(self, step: int, ranks: int | None) -> None:
        drop_from(self.path, step)
        with self.path.open("rb") as file:
            self._header = file.readline().decode(errors="replace").rstrip("\n")
        if ranks is None or self._rank != 0:
            return
        # No one else reopens the files of the ranks that are gone.
        for path in self._folder.glob("rank_*.csv"):
            number = path.stem.removeprefix("rank_")
            if number.isdecimal() and int(number) >= ranks:
                drop_from(path, step)


def _cells(values: Array) -> list[float] | list[str]:
    if values.dtype.kind in "iuf" or values.size == 0:
        return values.tolist()
    text = values.astype(str)
    # CSV could quote it, but a step is found again by its lines.
    if (np.char.find(text, "\n") >= 0).any():
        raise MlpackError("an id holds a line break", "Use ids of one line.")
    return text.tolist()
