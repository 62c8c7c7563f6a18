"""JSON Lines, plain or gzip."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import orjson
import pyarrow as pa

from mlpack.errors import MlpackError, brief
from mlpack.formats.part import Part, whole_file
from mlpack.formats.text import decode_head, line_blocks
from mlpack.sequences.ragged import Batch

MAX_DEPTH = 32
_REMEDY = "Write one whole JSON object a line, with the same type under each key."


def recognises(head: bytes) -> bool:
    return decode_head(head).lstrip().startswith("{")


def parts(path: str) -> list[Part]:
    return whole_file(path, "jsonl")


def read(part: Part) -> Iterator[Batch]:
    for line, block in line_blocks(part.path):
        yield from parse_block(block, line, part.path)


def parse_block(block: bytes, line: int, path: str) -> list[Batch]:
    if block.isspace():
        return []
    _require_shallow(block, line, path)
    try:
        table = _parse(block)
        as_written = pa.struct(
            [field.with_type(_dates_as_text(field.type)) for field in table.schema]
        )
        if as_written != pa.struct(table.schema):
            table = _parse(block, pa.schema(as_written))
        table.validate(full=True)
    except (pa.ArrowException, UnicodeError) as error:
        raise _locate(block, line, path, error) from None
    return table.combine_chunks().to_batches()


def _parse(block: bytes, schema: pa.Schema | None = None) -> pa.Table:
    from pyarrow import json

    options = json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    return json.read_json(
        pa.BufferReader(block), options, json.ParseOptions(explicit_schema=schema)
    )


def _dates_as_text(kind: pa.DataType) -> pa.DataType:
    """Arrow turns text that looks like a date into a timestamp, which would change the user's values."""
    if pa.types.is_list(kind):
        return pa.list_(_dates_as_text(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_dates_as_text(field.type)) for field in kind])
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _require_shallow(block: bytes, line: int, path: str) -> None:
    from mlpack.sequences.kernels import first_too_deep

    if (at := first_too_deep(np.frombuffer(block, np.uint8), MAX_DEPTH)) >= 0:
        line += block.count(b"\n", 0, at)
        raise MlpackError(
            f"the JSON nests deeper than {MAX_DEPTH} levels", "Flatten it.", path, f"line {line}"
        )


def _locate(block: bytes, first_line: int, path: str, error: Exception) -> MlpackError:
    """Find the shortest run of lines that Arrow refuses; its last line is the culprit."""
    lines = block.split(b"\n")
    good, bad = 0, len(lines)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            _parse(b"{}\n" + b"\n".join(lines[:middle])).validate(full=True)
            good = middle
        except (pa.ArrowException, UnicodeError):
            bad = middle
    cause = brief(str(error).partition(" in row ")[0])
    try:
        orjson.loads(lines[good])
    except orjson.JSONDecodeError as syntax:
        cause = f"not valid JSON at column {syntax.colno}: {syntax.msg}"
    return MlpackError(cause, _REMEDY, path, f"line {first_line + good}")
