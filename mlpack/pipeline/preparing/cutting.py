"""The first stage: cut the input into pieces, so that any number of workers can share one file.

Reading is hundreds of times quicker than tokenizing, so one reader for each file is enough, and it
can be compressed, a JSON array or a CSV with line breaks in its cells.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.arrays import offsets_from
from mlpack.errors import MlpackError
from mlpack.formats import raw_rows
from mlpack.formats.part import Part
from mlpack.formats.raw_rows import RawFormat, RawRow
from mlpack.pipeline.executors import Tick
from mlpack.pipeline.preparing.work import WorkFile
from mlpack.pipeline.scan import FileVersion, SourceChanged
from mlpack.pipeline.tasks import group_into_tasks
from mlpack.places import absolute_name
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.sources.raw_source import RawSource

FILE, NUMBER, CONTENT = "file", "number", "content"  # the columns of a piece
_BATCH_BYTES = 512 << 10  # a tokenizer holds over a hundred times this
_ROW_BYTES = 64  # added to each row's size, so that a batch of tiny rows is not huge
_WANTED_PIECES = 1024
_MAX_BATCHES_PER_PIECE = 8
# A smaller file shares its pieces with its neighbours. For BERT, it has too few documents to
# draw random ones from.
_MIN_OWN_BYTES = 256 << 10
SHARED = -1


class Piece(NamedTuple):
    name: str
    size: int  # in bytes
    file: int  # or SHARED


class InputPart(NamedTuple):
    part: Part
    file: int
    format: RawFormat
    version: FileVersion

    @property
    def owner(self) -> int:
        return self.file if self.version.size >= _MIN_OWN_BYTES else SHARED


def piece_file(folder: Path, name: str) -> WorkFile:
    return WorkFile(folder, f"text-{name}")


def source_changed(path: str) -> SourceChanged:
    remedy = "Wait until nothing writes to it, then run the same command again."
    return SourceChanged("the data changed while it was being read", remedy, path)


def input_tasks(source: RawSource) -> list[list[InputPart]]:
    inputs = {}
    for number, file in enumerate(source.files):
        name = absolute_name(file.path)  # a cluster's workers may have another current folder
        version = FileVersion.of(name)
        for part in raw_rows.parts(str(file.path), file.format):
            part = replace(part, path=name)
            inputs[part] = InputPart(part, number, file.format, version)
    return [[inputs[part] for part in task] for task in group_into_tasks(list(inputs))]


@dataclass(frozen=True, kw_only=True)
class Cutter:
    folder: Path
    tasks: list[list[InputPart]]
    columns: tuple[str, ...]  # a table must have one of these
    other_columns: tuple[str, ...]
    document: str

    def pending_bytes(self) -> dict[int, int]:
        return {
            task: sum(each.part.size for each in inputs)
            for task, inputs in enumerate(self.tasks)
            if not self._is_done(task)
        }

    def pieces(self) -> list[Piece]:
        return [piece for task in range(len(self.tasks)) for piece in self._pieces_of(task)]

    def run(self, task: int, tick: Tick) -> None:
        total = sum(each.part.size for inputs in self.tasks for each in inputs)
        per_piece = min(1 + total // (_WANTED_PIECES * _BATCH_BYTES), _MAX_BATCHES_PER_PIECE)
        pieces: list[Piece] = []
        for owner, inputs in groupby(self.tasks[task], lambda each: each.owner):
            batches = _batches(chain.from_iterable(map(self._rows, inputs)))
            while own := list(islice(batches, per_piece)):
                name = f"{task}-{len(pieces)}"
                with piece_file(self.folder, name).writer() as writer:
                    for batch in own:
                        writer.add(0, batch)
                pieces.append(Piece(name, sum(batch.nbytes for batch in own), owner))
                tick(pieces[-1].size)
        self._task_file(task).save_receipt({"pieces": pieces})

    def _rows(self, source: InputPart) -> Iterator[tuple[int, RawRow]]:
        rows = raw_rows.read(
            source.part,
            source.format,
            columns=self.columns,
            others=self.other_columns,
            document=self.document,
        )
        for row in rows:
            if len(row.content) > raw_rows.MAX_ROW_BYTES:
                cause = f"the row is over the limit of {raw_rows.MAX_ROW_BYTES:,} bytes"
                place = raw_rows.place_of(source.part.path, source.format, row.number)
                raise MlpackError(cause, "Break it up.", source.part.path, place)
            yield source.file, row
        if FileVersion.of(source.part.path) != source.version:
            raise source_changed(source.part.path)

    def _is_done(self, task: int) -> bool:
        if not self._task_file(task).has_receipt():
            return False
        return all(piece_file(self.folder, each.name).is_intact() for each in self._pieces_of(task))

    def _pieces_of(self, task: int) -> list[Piece]:
        return list(map(Piece._make, self._task_file(task).receipt()["pieces"]))

    def _task_file(self, task: int) -> WorkFile:
        return WorkFile(self.folder, f"read-{task}")


def _batches(rows: Iterator[tuple[int, RawRow]]) -> Iterator[Batch]:
    while True:
        files = []
        numbers = []
        contents = []
        size = 0
        for file, row in rows:
            files.append(file)
            numbers.append(row.number)
            contents.append(row.content)
            size += len(row.content) + _ROW_BYTES
            if size >= _BATCH_BYTES:
                break
        if not contents:
            return
        yield ragged.batch_of(
            {FILE: np.array(files, np.int32), NUMBER: np.array(numbers), CONTENT: _binary(contents)}
        )


def _binary(contents: list[bytes]) -> pa.Array:
    """`pa.array` would import pandas, which costs a third of a second."""
    offsets = offsets_from(np.array(list(map(len, contents))))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(contents))]
    return pa.Array.from_buffers(pa.large_binary(), len(contents), buffers)
