"""A count of rows with some fault, and where the first few of them are."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mlpack.common.arrays import Array

MAX_PLACES = 3  # enough for a reviewer to go and look


class FileRow(NamedTuple):
    file: Path
    row: int


@dataclass(frozen=True)
class Located:
    count: int = 0
    places: tuple[FileRow, ...] = ()

    def __bool__(self) -> bool:
        return self.count > 0

    def plus(self, file: Path, rows: Array) -> Located:
        room = MAX_PLACES - len(self.places)
        added = tuple(FileRow(file, int(row)) for row in rows[:room])
        return Located(self.count + len(rows), self.places + added)
