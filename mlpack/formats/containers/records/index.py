"""The index that Graphcore's and DALI's tools write beside a TFRecord file.

It has a line for each record: its offset, a space, and its size. Without one, nothing shows that a
file lacks whole records.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError
from mlpack.formats.compression import read_head
from mlpack.formats.text_files.lines import line_blocks
from mlpack.storage import is_file, locate

_SUFFIXES = (".index", ".idx", ".tfindex")
# An index may take the place of these. Another suffix can be a shard's number.
_RECORD_SUFFIX = re.compile(r"\.tf_?rec(ords?)?", re.IGNORECASE)
_FIRST_LINE = re.compile(rb"0 [0-9]+\r?(\n|$)")  # TensorFlow's checkpoints have an .index too
_REMEDY = (
    "Copy both files again. If the records were changed on purpose, rebuild or remove the index."
)


def starts_like_index(path: Path) -> bool:
    head, _ = read_head(path)
    return _FIRST_LINE.match(head) is not None


def index_beside(records: str) -> Path | None:
    path = locate(records)
    stems = [path.name, path.stem] if _RECORD_SUFFIX.fullmatch(path.suffix) else [path.name]
    for index in (path.with_name(stem + suffix) for stem in stems for suffix in _SUFFIXES):
        if is_file(index) and starts_like_index(index):
            return index
    return None


class IndexCheck:
    """Holds the records to their index as they are read."""

    def __init__(self, records: str, index: Path) -> None:
        self._records = records
        self._index = index
        self._blocks = self._read_blocks()
        self._waiting = np.zeros((0, 2), np.int64)
        self._checked = 0

    def compare(self, offsets: Array) -> None:
        """`offsets` has the start of each of the next records, and the end of the last."""
        found = np.stack([offsets[:-1], np.diff(offsets)], axis=1)
        self._load(len(found))
        listed = self._waiting[: len(found)]
        differs = np.flatnonzero((found[: len(listed)] != listed).any(axis=1))
        if len(differs):
            cause = f"{self._index.name} gives this record another place or size"
            raise self._error(cause, self._checked + int(differs[0]))
        self._checked += len(listed)
        if len(listed) < len(found):
            raise self._error(f"{self._index.name} ends before this record", self._checked)
        self._waiting = self._waiting[len(found) :]

    def finish(self) -> None:
        self._load(1)
        if len(self._waiting):
            cause = f"the file ends here, but {self._index.name} lists more records"
            raise self._error(cause, self._checked)

    def _load(self, records: int) -> None:
        while len(self._waiting) < records and (block := next(self._blocks, None)) is not None:
            self._waiting = np.concatenate([self._waiting, block])

    def _read_blocks(self) -> Iterator[Array]:
        for line, block in line_blocks(str(self._index)):
            try:
                yield np.array(block.split(), np.int64).reshape(-1, 2)
            except (ValueError, OverflowError):
                cause = "its lines do not each hold an offset and a size"
                raise MlpackError(cause, _REMEDY, self._index, f"from line {line}") from None

    def _error(self, cause: str, record: int) -> MlpackError:
        return MlpackError(cause, _REMEDY, self._records, f"record {record}")
