"""The recorder's files, and how to find a step in one after a crash or before a resume."""

from __future__ import annotations

import mmap
import os
from pathlib import Path

MARKER = "_trace.json"  # says that the recorder wrote this folder
_TAIL_BYTES = 1 << 16  # holds a file's last two lines
_STEP_BYTES = 24  # holds any step's digits


def whole_steps_end(path: Path) -> int | None:
    """Where a torn file's last whole step ends; None if it is not torn."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL_BYTES))
        *whole_lines, torn_line = file.read().split(b"\n")
    if not torn_line:
        return None
    if b"," in torn_line:
        torn_step = _step_of(torn_line)
    elif whole_lines:  # the step's own digits are cut, so the step before may be the torn one
        torn_step = _step_of(whole_lines[-1])
    else:
        torn_step = None
    return _offset_of(path, torn_step or 0)


def drop_from(path: Path, step: int) -> None:
    """Cut off `step` and all after it."""
    os.truncate(path, _offset_of(path, step))


def _step_of(line: bytes) -> int | None:
    digits = line.partition(b",")[0]
    return int(digits) if digits.isdigit() else None


def _offset_of(path: Path, step: int) -> int:
    """The start of the first line at or after `step`, by bisection, since steps never fall."""
    if path.stat().st_size == 0:
        return 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        low = text.find(b"\n") + 1  # after the header
        high = text.rfind(b"\n") + 1  # before any torn line
        while low < high:
            start = text.rfind(b"\n", 0, (low + high) // 2) + 1
            found = _step_of(text[start : start + _STEP_BYTES])
            if found is not None and found < step:
                low = text.find(b"\n", start) + 1
            else:
                high = start
        return low
