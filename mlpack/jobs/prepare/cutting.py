"""The first stage: cut the input into pieces, so that any number of workers can share one file.

Reading is hundreds of times quicker than tokenizing, so one reader for each file is enough, and it
can be compressed, a JSON array or a CSV with line breaks in its cells.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import offsets_from
from mlpack.common.errors import MlpackError
from mlpack.formats.part import Part
from mlpack.formats.text_files import raw_rows
from mlpack.formats.text_files.raw_rows import RawRow
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.parts import group_into_tasks, runs_on
from mlpack.jobs.engine.spill_file import SpillFile
from mlpack.jobs.engine.stage import Stage, Task
from mlpack.jobs.prepare.options import columns_for, needs_value
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.sources.prepared import PrepareOptions
from mlpack.sources.source import Source
from mlpack.storage import size_of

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
    rows: SpillFile
    size: int  # in bytes
    file: int  # or SHARED


class _Input(NamedTuple):
    part: Part
    file: int
    owner: int  # the file, or SHARED


def cut_into_pieces(
    job: Job,
    source: Source,
    options: PrepareOptions,
    *,
    document: str | None,
    end_token: str | None,
) -> list[Piece]:
    """`document` says what a row of plain text is."""
    inputs = {}
    for number, file in enumerate(source.files):
        is_large = source.is_in_memory or size_of(file.path) >= _MIN_OWN_BYTES
        for part in file.parts():
            inputs[part] = _Input(part, number, owner=number if is_large else SHARED)
    total = sum(part.size for part in inputs)
    cutter = _Cutter(
        folder=job.spill_folder("text"),
        options=options,
        document=document,
        end_token=end_token,
        batches_per_piece=min(1 + total // (_WANTED_PIECES * _BATCH_BYTES), _MAX_BATCHES_PER_PIECE),
    )
    job.require_space({cutter.folder: total})
    tasks = group_into_tasks(list(inputs))
    stage = Stage(
        name="read",
        run=cutter.run,
        items=[[inputs[part] for part in parts] for parts in tasks],
        weights=[sum(part.size for part in parts) for parts in tasks],
        source_versions=list(map(source.version, tasks)),
        runs_on=runs_on(source),
    )
    pieces = [piece for own in job.run(stage) for piece in own]
    return [Piece(SpillFile(cutter.folder / name), size, file) for name, size, file in pieces]


@dataclass(frozen=True, kw_only=True)
class _Cutter:
    folder: Path
    options: PrepareOptions
    document: str | None
    end_token: str | None
    batches_per_piece: int

    def run(self, inputs: list[_Input], task: Task) -> list[tuple[str, int, int]]:
        """Returns the name, the size and the owner of each piece."""
        pieces: list[tuple[str, int, int]] = []
        for owner, own in groupby(inputs, lambda each: each.owner):
            batches = _batches(chain.from_iterable(map(self._rows, own)))
            while taken := list(islice(batches, self.batches_per_piece)):
                name = f"{task.number}-{len(pieces)}.spill"
                with task.spilling(SpillFile(self.folder / name)) as writer:
                    for batch in taken:
                        writer.add(0, batch)
                size = sum(batch.nbytes for batch in taken)
                pieces.append((name, size, owner))
                task.tick(size)
        return pieces

    def _rows(self, source: _Input) -> Iterator[tuple[int, RawRow]]:
        part = source.part
        rows = raw_rows.read(
            part,
            columns=columns_for(self.options.kind, self.options.column),
            needs_value=partial(needs_value, self.options),
            document=self.document,
            end_token=self.end_token,
        )
        for row in rows:
            if len(row.content) > raw_rows.MAX_ROW_BYTES:
                cause = f"the row is over the limit of {raw_rows.MAX_ROW_BYTES:,} bytes"
                place = raw_rows.place_of(part.path, part.container, row.number)
                raise MlpackError(cause, "Break it up.", part.path, place)
            yield source.file, row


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
