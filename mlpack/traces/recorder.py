"""Record what a run consumes, from any loader. Needs NumPy alone."""

from __future__ import annotations

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from mlpack.errors import MlpackError, require_range
from mlpack.files import PathLike, write_whole

MARKER = "_trace.json"
_OPTIONAL = ("epoch", "pack", "length")


class TraceRecorder:
    """Appends to `folder/rank_<rank>.csv`. Each call is one write, so a crash tears at most the last step.

    After a resume, pass the first step that will run as `resume_at`: it and all later steps are dropped.
    Without that, an existing trace is refused, so that two runs cannot end up in one.
    """

    def __init__(
        self,
        folder: PathLike,
        rank: int = 0,
        *,
        resume_at: int | None = None,
        ranks: int | None = None,
    ):
        require_range("rank", rank, 0)
        self._folder, self._rank, self._columns = Path(folder), rank, b""
        self._folder.mkdir(parents=True, exist_ok=True)
        self.path = self._folder / f"rank_{rank}.csv"
        if resume_at is None and self.path.exists() and self.path.stat().st_size:
            raise MlpackError(
                "it already holds a trace",
                "Give each run its own folder, or pass resume_at.",
                self.path,
            )
        write_whole(self._folder / MARKER, '{"format_version": 1}\n')
        self._file = self.path.open("ab", buffering=0)
        if resume_at is not None:
            _drop_from(self.path, resume_at)
            self._drop_retired_ranks(ranks, resume_at)
            with self.path.open("rb") as file:
                self._columns = file.readline()

    def record(
        self,
        step: int,
        samples: Any,
        *,
        epoch: int | None = None,
        packs: Any = None,
        lengths: Any = None,
    ) -> None:
        """Note the `samples` of optimizer step `step`; with accumulation, call it for each micro-batch.

        `packs` and `lengths` have one value a sample. Arrays, lists and tensors all do.
        """
        samples = _as_array(samples)
        given = zip(_OPTIONAL, (epoch, packs, lengths), strict=True)
        columns = {"step": step, "rank": self._rank, "sample": samples} | {
            n: v for n, v in given if v is not None
        }
        header = ",".join(columns).encode() + b"\n"
        if self._columns not in (b"", header):
            raise MlpackError(
                f"its columns are {self._columns.decode().strip()}",
                "Pass the same ones in each call.",
                self.path,
            )
        cells = [
            _as_text(np.broadcast_to(_as_array(values), samples.shape))
            for values in columns.values()
        ]
        lines = "".join(map("{}\n".format, map(",".join, zip(*cells, strict=True))))
        content = memoryview((b"" if self._columns else header) + lines.encode())
        while content:
            content = content[self._file.write(content) :]
        self._columns = header

    def sync(self) -> None:
        """Call this with each checkpoint, so that the trace survives a loss of power as far as it does."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        if not self._file.closed:
            self.sync()
            self._file.close()

    def __enter__(self) -> TraceRecorder:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _drop_retired_ranks(self, ranks: int | None, step: int) -> None:
        """When a run resumes on fewer ranks, no one else reopens the files of those that are gone."""
        if ranks is not None and self._rank == 0:
            for path in self._folder.glob("rank_*.csv"):
                if path.stem[5:].isdecimal() and int(path.stem[5:]) >= ranks:
                    _drop_from(path, step)


def whole_steps_end(path: Path) -> int | None:
    """Where a torn file's last whole step ends; None if it is not torn."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - (1 << 16)))
        *lines, torn = file.read().split(b"\n")
    if not torn:
        return None
    last = torn if b"," in torn else lines[-1] if lines else b""
    step = last.partition(b",")[0]
    return _offset_of(path, int(step) if step.isdigit() else 0)


def _drop_from(path: Path, step: int) -> None:
    os.truncate(path, _offset_of(path, step))


def _offset_of(path: Path, step: int) -> int:
    """The start of the first line at or after `step`, by bisection, since steps never fall."""
    if not path.stat().st_size:
        return 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        low, high = text.find(b"\n") + 1, text.rfind(b"\n") + 1
        while low < high:
            start = text.rfind(b"\n", 0, (low + high) // 2) + 1
            number = text[start : start + 24].partition(b",")[0]
            if number.isdigit() and int(number) < step:
                low = text.find(b"\n", start) + 1
            else:
                high = start
        return low


def _as_array(values: Any) -> np.ndarray:
    return np.asarray(values.cpu() if hasattr(values, "cpu") else values).reshape(-1)


def _as_text(values: np.ndarray) -> list[str]:
    if values.dtype.kind in "iuf" or not values.size:
        return list(map(str, values.tolist()))
    text = values.astype(str)
    if (np.char.find(text, "\n") >= 0).any():
        raise MlpackError("an id holds a line break", "Use ids of one line.")
    return list(map('"{}"'.format, np.char.replace(text, '"', '""').tolist()))
