"""JSON Lines, plain or gzip."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa

from mlpack.errors import MlpackError, brief
from mlpack.formats.compression import read_head
from mlpack.formats.containers.container import Container
from mlpack.formats.part import Part
from mlpack.formats.text import decode_head, line_blocks
from mlpack.sequences.layout import TOKENS
from mlpack.sequences.ragged import Batch

MAX_DEPTH = 32
_SIGN_OF_ROWS = re.compile(rf'\[\s*-?[0-9]|"{TOKENS}"')
_PARSE_ERRORS = (pa.ArrowException, UnicodeError)


def recognises(head: bytes) -> bool:
    return decode_head(head).lstrip().startswith("{")


def is_metadata(path: Path, tokens: str) -> bool:
    """A `.json` file holds settings or statistics unless its first line has a list of numbers."""
    if path.suffix.lower() != ".json":
        return False
    head, _ = read_head(str(path))
    first_line, _, _ = decode_head(head).lstrip().partition("\n")
    return not _SIGN_OF_ROWS.search(first_line)


def read(part: Part) -> Iterator[Batch]:
    for first_line, block in line_blocks(part.path):
        if not block.isspace():
            yield from _parse_block(block, first_line, part.path)


def _parse_block(block: bytes, first_line: int, path: str) -> list[Batch]:
    _require_shallow(block, first_line, path)
    try:
        table = _parse(block)
        inferred = pa.struct(table.schema)
        as_written = _dates_as_text(inferred)
        if as_written != inferred:
            table = _parse(block, pa.schema(as_written))
        table.validate(full=True)
    except _PARSE_ERRORS as error:
        raise _located_error(block, first_line, path, error) from None
    return table.combine_chunks().to_batches()


def _parse(block: bytes, schema: pa.Schema | None = None) -> pa.Table:
    from pyarrow import json

    return json.read_json(
        pa.BufferReader(block),
        json.ReadOptions(use_threads=False, block_size=len(block) + 1),
        json.ParseOptions(explicit_schema=schema),
    )


def _dates_as_text(kind: pa.DataType) -> pa.DataType:
    """Arrow turns text that looks like a date into a timestamp, which changes the user's values."""
    if pa.types.is_list(kind):
        return pa.list_(_dates_as_text(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_dates_as_text(field.type)) for field in kind])
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _require_shallow(block: bytes, first_line: int, path: str) -> None:
    from mlpack.formats.containers.json_depth import first_too_deep

    offset = first_too_deep(np.frombuffer(block, np.uint8), MAX_DEPTH)
    if offset >= 0:
        line = first_line + block.count(b"\n", 0, offset)
        cause = f"the JSON nests deeper than {MAX_DEPTH} levels"
        raise MlpackError(cause, "Flatten it.", path, f"line {line}")


def _located_error(block: bytes, first_line: int, path: str, error: Exception) -> MlpackError:
    lines = block.split(b"\n")
    culprit = _first_refused(lines)
    cause, _, _ = str(error).partition(" in row ")
    try:
        orjson.loads(lines[culprit])
    except orjson.JSONDecodeError as syntax:
        cause = f"not valid JSON at column {syntax.colno}: {syntax.msg}"
    remedy = "Write one whole JSON object per line, with the same type under each key."
    return MlpackError(brief(cause), remedy, path, f"line {first_line + culprit}")


def _first_refused(lines: list[bytes]) -> int:
    """Bisect for the shortest run of lines that Arrow refuses. Its last line is the culprit."""
    accepted = 0
    refused = len(lines)
    while refused - accepted > 1:
        middle = (accepted + refused) // 2
        try:
            # The empty object keeps a run of blank lines from counting as an empty file.
            _parse(b"\n".join([b"{}", *lines[:middle]])).validate(full=True)
        except _PARSE_ERRORS:
            refused = middle
        else:
            accepted = middle
    return accepted


CONTAINER = Container(
    name="jsonl",
    title="JSON Lines (one object per line)",
    resembles=recognises,
    is_metadata=is_metadata,
    read=read,
    may_be_empty=True,
    may_be_compressed=True,
    has_schema=False,
)
