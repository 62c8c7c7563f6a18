"""The recorder's files, and how to find a step in one after a crash or before a resume."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mlpack.storage import entries, is_file, open_input, read_small, write_whole, written_whole

MARKER = "_trace.json"  # says that the recorder wrote this folder, and for which seed
_FORMAT_VERSION = 1
_MAX_NOTE_BYTES = 64 << 20
_BLOCK_BYTES = 1 << 20
_RECORDED_FILE = re.compile(r"rank_([0-9]+)\.csv")
# All the whole lines that start with one step, so that Python loops over steps and not rows.
_LINES_OF_STEP = re.compile(rb"^((-?[0-9]+)(?:\.0)?,.*\n)(?:\2(?:\.0)?,.*\n)*+", re.MULTILINE)


class Step(NamedTuple):
    """Neighbouring lines of one step."""

    number: int
    start: int  # in bytes
    end: int
    first_line: bytes


class RecordedFile:
    """Where each step lies in one rank's file. A missing file has no steps."""

    def __init__(self, path: Path) -> None:
        self.header = b""
        self.steps: list[Step] = []
        if is_file(path):
            with open_input(path) as file:
                self.header = read_header(file)
                self.steps = list(_scan(file))
        self.names = self.header.decode(errors="replace").strip().split(",")

    def cell(self, step: Step, name: str) -> str:
        """A value from the step's first row, or "" if there is no such column."""
        (cells,) = csv.reader([step.first_line.decode(errors="replace")])
        return dict(zip(self.names, cells, strict=False)).get(name, "")

    def epoch(self, step: Step) -> int | None:
        whole_part = self.cell(step, "epoch").partition(".")[0]
        return int(whole_part) if whole_part.isdecimal() else None

    def counts(self) -> list[list[Step]]:
        """The steps, split wherever they start again, as they do in each epoch of some loaders."""
        counts = [self.steps[:1]] if self.steps else []
        for before, step in pairwise(self.steps):
            # A loader may count from 0 or from 1.
            if step.number < before.number and step.number <= self.steps[0].number + 1:
                counts.append([])
            counts[-1].append(step)
        return counts

    def may_be_next_epoch(self, step: int) -> bool:
        """Whether `step` could be the first of a new epoch, as well as one that is recorded."""
        if not self.steps:
            return False
        last_count = self.counts()[-1]
        epoch = self.epoch(last_count[0])
        is_one_epoch = epoch is not None and epoch == self.epoch(last_count[-1])
        return is_one_epoch and step <= last_count[0].number

    def end_before(self, step: int, epoch: int | None = None) -> int:
        """The bytes to keep when `step` runs next. Without `epoch`, it is in the latest count."""
        counts = self.counts()
        if epoch is not None:
            counts = [count for count in counts if (self.epoch(count[0]) or 0) <= epoch]
        end = len(self.header)
        for count in counts[:-1]:
            end = count[-1].end
        for recorded in counts[-1] if counts else ():
            if recorded.number >= step and not self._is_before(recorded, epoch):
                break
            end = recorded.end
        return end

    def _is_before(self, step: Step, epoch: int | None) -> bool:
        recorded_epoch = self.epoch(step)
        return epoch is not None and recorded_epoch is not None and recorded_epoch < epoch


def rank_path(folder: Path, rank: int) -> Path:
    return folder / f"rank_{rank}.csv"


def rank_paths(folder: Path) -> dict[int, Path]:
    """The recorder's files in `folder`, by rank."""
    matches = (_RECORDED_FILE.fullmatch(path.name) for path in entries(folder))
    return {int(match[1]): folder / match[0] for match in matches if match}


def read_header(file: BinaryIO) -> bytes:
    """The first line, or nothing if it is torn."""
    line = file.readline(_BLOCK_BYTES)
    return line if line.endswith(b"\n") else b""


def read_note(path: Path) -> dict[str, object]:
    """One of the small JSON files beside a trace. A missing or damaged one says nothing."""
    content = read_small(path, _MAX_NOTE_BYTES) if is_file(path) else b""
    try:
        note = json.loads(content)
    except ValueError:
        return {}
    return note if isinstance(note, dict) else {}


def recorded_seed(folder: Path) -> object:
    """None if the recorder was not told the seed."""
    return read_note(folder / MARKER).get("seed")


def mark(folder: Path, seed: int | None) -> None:
    """Say that the recorder wrote this folder. Without a `seed`, one that it has is kept."""
    if seed is None and (folder / MARKER).is_file():
        return
    marker = {"format_version": _FORMAT_VERSION}
    if seed is not None:
        marker["seed"] = int(seed)
    write_whole(folder / MARKER, json.dumps(marker) + "\n")


def add_zero_columns(path: Path, names: list[str]) -> None:
    """Those that it lacks. The file holds only numbers."""
    with open_input(path) as file:
        header = read_header(file).decode(errors="replace").strip()
        lacking = [name for name in names if name not in header.split(",")]
        if not header or not lacking:
            return
        with written_whole(path) as temporary, temporary.open("wb") as wider:
            wider.write(",".join([header, *lacking]).encode() + b"\n")
            while block := file.read(_BLOCK_BYTES):
                wider.write(block.replace(b"\n", b",0" * len(lacking) + b"\n"))


def whole_steps_end(path: Path) -> int | None:
    """Where a torn file's last whole step ends; None if it is not torn."""
    if not _RECORDED_FILE.fullmatch(path.name):  # it was converted or compressed since
        return None
    with open_input(path) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 1))
        if file.read(1) in (b"", b"\n"):
            return None
        recorded = RecordedFile(path)
        if not recorded.steps:
            return len(recorded.header)
        last = recorded.steps[-1]
        file.seek(last.end)
        # A crash can leave a file longer than what reached the disk, with zeros for the rest.
        torn_line = file.read(_BLOCK_BYTES).rstrip(b"\0")
    if b"\n" in torn_line:  # no crash leaves this, so the reader should report it
        return None
    digits, comma, _ = torn_line.partition(b",")
    is_another_step = bool(comma) and not last.first_line.startswith(digits + comma)
    return last.end if is_another_step or not torn_line else last.start


def _scan(file: BinaryIO) -> Iterator[Step]:
    # Not a memory map, which would crash if another rank shortened the file meanwhile.
    offset = file.tell()
    step = None
    while block := file.read(_BLOCK_BYTES) + file.readline():
        for lines in _LINES_OF_STEP.finditer(block):
            number = int(lines[2])
            end = offset + lines.end()
            if step is not None and step.number == number:
                step = step._replace(end=end)
                continue
            if step is not None:
                yield step
            step = Step(number, start=offset + lines.start(), end=end, first_line=lines[1])
        offset += len(block)
    if step is not None:
        yield step
