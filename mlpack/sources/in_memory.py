"""Data that is no file: an Arrow table, a Hugging Face `Dataset`, or a list of rows."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.errors import MlpackError, brief
from mlpack.formats.batches import BATCH_BYTES
from mlpack.formats.containers import memory
from mlpack.formats.containers.container import Container
from mlpack.formats.part import Part
from mlpack.formats.text_files import raw_rows
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.sequences.stacked import Stacked, merged, take_ascending
from mlpack.sources.loader_guard import ListOfPacks
from mlpack.sources.source import Source, SourceFile

NAME = "the dataset"  # stands for a path in messages

Table = Any  # pyarrow.Table or datasets.Dataset; neither ships types that we can rely on

_ROWS_AT_ONCE = 4096


class _Block(NamedTuple):
    rows: int
    size: int  # in bytes
    read: Callable[[], Iterable[Batch]]


def source_of_table(table: Table) -> Source:
    """In parts that workers can share. A `Dataset` gives the rows that it shows, in that order."""
    if isinstance(table, list):
        table = _table_of(table)
    _require_table(table, "a Hugging Face Dataset, an Arrow table or a list of dicts")
    parts = []
    row = 0
    for rows, size, read in _blocks_of(table):
        parts.append(Part(NAME, memory.BATCHES.name, size, first_row=row, held=read))
        row += rows
    return _source(memory.BATCHES, parts, lambda: hash_batches(streamed(table)))


def source_of_rows(rows: Any, column: str) -> Source:
    """For `prepare`. An item of a list that is no dict is the value of `column`."""
    if isinstance(rows, Sequence) and not isinstance(rows, bytes):
        if len(rows) and all(isinstance(row, str) and os.path.isfile(row) for row in rows):
            cause = "this is a list of files, and would be read as a list of texts"
            raise MlpackError(cause, "Give their folder, or a pattern.")
        objects = [_as_object(row, column, number) for number, row in enumerate(rows)]
        size = sum(map(len, objects))
        part = Part(NAME, memory.OBJECTS.name, size, held=lambda: enumerate(objects))
        return _source(memory.OBJECTS, [part], lambda: _hash_of(objects))
    _require_table(rows, "a path, a list, a Hugging Face Dataset or an Arrow table")
    size = rows.data.nbytes if is_dataset(rows) else rows.nbytes
    part = Part(NAME, memory.BATCHES.name, size, held=lambda: streamed(rows))
    return _source(memory.BATCHES, [part], lambda: hash_batches(streamed(rows)))


def as_lines(source: Source, column: str) -> Source:
    """Each row is a line of plain text. One with several lines is a document of its own."""
    (part,) = source.parts()

    def numbered_lines() -> Iterator[tuple[int, bytes]]:
        number = 0
        for row in raw_rows.read(part, columns=[column]):
            text = json.loads(row.content).get(column)
            if not isinstance(text, str):
                cause = f"the row has no text in {column!r}"
                raise MlpackError(cause, "Give each row some.", NAME, f"row {row.number}")
            lines = text.rstrip().split("\n")
            for line in lines if len(lines) == 1 else ["", *lines, ""]:
                number += 1
                if line.strip():
                    yield number, line.encode()

    lines = replace(part, container=memory.LINES.name, held=numbered_lines)
    return _source(memory.LINES, [lines], source.fingerprint)


def streamed(table: Table) -> Iterator[Batch]:
    """A few rows at a time, since a `Dataset` may be larger than memory."""
    if not is_dataset(table):
        return iter(table.to_batches(_ROWS_AT_ONCE))
    pieces = table.with_format("arrow").iter(_ROWS_AT_ONCE)
    return (batch for piece in pieces for batch in piece.combine_chunks().to_batches())


def hash_batches(batches: Iterable[Batch]) -> str:
    def stream_of(batch: Batch) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return sink.getvalue()

    return _hash_of(map(stream_of, batches))


def require_no_transform(dataset: Any, name: str) -> None:
    if dataset.format["type"] == "custom":
        cause = "it has a transform, which changes its rows only as each is read"
        remedy = "Apply it with `map`, or remove it with `with_format(None)`."
        raise MlpackError(cause, remedy, name)


def like(original: Table, packs: pa.Table) -> Table:
    """`packs`, as the type of `original`."""
    if isinstance(original, list):
        return ListOfPacks(packs.to_pylist())
    if not is_dataset(original):
        return packs
    from mlpack.sources.guarded_dataset import DatasetOfPacks  # it imports `datasets`

    # Without a fingerprint, all the content would be hashed to make one.
    return DatasetOfPacks(packs, fingerprint=secrets.token_hex(8))


def is_dataset(data: object) -> bool:
    """Whoever has one has imported the library, which is slow to load and may be absent."""
    datasets = sys.modules.get("datasets")
    return datasets is not None and isinstance(data, datasets.Dataset)


def is_stream(data: object) -> bool:
    datasets = sys.modules.get("datasets")
    return datasets is not None and isinstance(data, datasets.IterableDataset)


def _table_of(rows: list[Any]) -> pa.Table:
    """A key that only some rows have is null in the others."""
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            cause = f"it is a {type(row).__name__}, not a dict"
            raise MlpackError(
                cause, "Give each sequence as a dict of columns.", NAME, f"row {number}"
            )
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [row.get(name) for row in rows]
        try:
            columns[name] = pa.array([_without_tensor(cell) for cell in cells])
        except (pa.ArrowException, OverflowError) as error:
            cause = f"{brief(name)} cannot be read ({brief(error)})"
            remedy = (
                "Give it one type in all rows, or leave it out. "
                "Give an integer past int64 as a string."
            )
            raise MlpackError(cause, remedy, NAME) from None
    return pa.table(columns)


def _without_tensor(cell: Any) -> Any:
    is_flat_array = isinstance(cell, np.ndarray) and cell.ndim == 1
    return cell.tolist() if hasattr(cell, "tolist") and not is_flat_array else cell


def _require_table(data: object, expected: str) -> None:
    if is_dataset(data):
        require_no_transform(data, NAME)
    elif not isinstance(data, pa.Table):
        cause = f"this is a {type(data).__name__}, not {expected}"
        remedy = "Give one split of a DatasetDict."
        if is_stream(data):
            remedy = "Save it to files, and give those. `pack_dataset` packs a stream as it comes."
        raise MlpackError(cause, remedy)


def _source(container: Container, parts: list[Part], hash_rows: Callable[[], str]) -> Source:
    file = SourceFile(Path(NAME), replace(container, split=lambda _: parts))
    return Source(NAME, root=Path(), files=(file,), hash_rows=hash_rows)


def _hash_of(pieces: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _as_object(row: Any, column: str, number: int) -> bytes:
    try:
        return json.dumps(row if isinstance(row, dict) else {column: row}, default=_listed).encode()
    except (TypeError, ValueError, RecursionError) as error:
        cause = f"it cannot be read ({brief(error)})"
        remedy = "Give text, numbers, lists and dicts."
        raise MlpackError(cause, remedy, NAME, f"row {number}") from None


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def _blocks_of(table: Table) -> list[_Block]:
    batches = (table.data.table if is_dataset(table) else table).to_batches()
    # `select`, `filter` and `shuffle` leave the table as it is. Only this says what they chose.
    if not is_dataset(table) or table._indices is None:
        joined = merged(batches, BATCH_BYTES)
        return [_Block(len(batch), batch.nbytes, partial(iter, [batch])) for batch in joined]
    if not len(table):
        return []
    rows = ragged.to_numpy(table._indices.column(0).combine_chunks()).astype(np.int64)
    if 2 * len(rows) < sum(map(len, batches)):  # the rows that are left out are never read
        distinct_rows, rows = np.unique(rows, return_inverse=True)
        batches = list(take_ascending(batches, distinct_rows))
    stacked = Stacked(batches)
    count = min(len(rows), 1 + stacked.nbytes // BATCH_BYTES)
    return [
        _Block(len(own), stacked.nbytes // count, partial(map, stacked.take, [own]))
        for own in np.array_split(rows, count)
    ]
