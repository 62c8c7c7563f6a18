"""Text, and tables of text, before they have tokens: each row as it was written, with its number.

A row of a table travels as a JSON object, and JSON input never goes through Arrow, which would add
and reorder keys.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple, NoReturn

import pyarrow as pa

from mlpack.common.choices import Document
from mlpack.common.errors import MlpackError, brief
from mlpack.formats.compression import read_head
from mlpack.formats.containers import memory, parquet
from mlpack.formats.containers.arrow import arrow_ipc
from mlpack.formats.containers.container import Container
from mlpack.formats.containers.json import jsonl
from mlpack.formats.containers.json.values import BadLine, objects_in
from mlpack.formats.damage import explaining_damage
from mlpack.formats.part import Part
from mlpack.formats.text_files import csv_table, plain_text
from mlpack.formats.text_files.lines import decode_head, line_blocks
from mlpack.sequences import ragged
from mlpack.storage import PathLike

MAX_ROW_BYTES = plain_text.MAX_DOCUMENT_BYTES
_COMPRESSION = re.compile(r"\.(gz|zst|zstd|bz2|xz)$")
_JSON_ROWS = re.compile(r'\s*(\[\s*)?\{\s*"')  # prose can start with a bracket too
_PROSE_AFTER_JSON = re.compile(r'.*\}[,.:]? \w[^"{}\n]*\n')  # on the first line
_STRING_OR_BRACE = re.compile(rb'"(?:[^"\\]|\\.)*"|[{}]')
_BOM = "\ufeff".encode()


def _has_no_tokens(part: Part) -> NoReturn:
    raise TypeError(f"{part.path} is text, which `raw_rows.read` reads")


PLAIN = Container(name="text", title="plain text", read=_has_no_tokens, may_be_compressed=True)
CSV = Container(name="csv", title="CSV", read=_has_no_tokens, may_be_compressed=True)

_TABLES = {each.name: each for each in (parquet.CONTAINER, arrow_ipc.CONTAINER, memory.BATCHES)}
_BY_SUFFIX = {
    ".csv": CSV,
    ".tsv": CSV,
    ".json": jsonl.CONTAINER,
    ".jsonl": jsonl.CONTAINER,
    ".ndjson": jsonl.CONTAINER,
}


class RawRow(NamedTuple):
    number: int  # see `place_of`
    content: bytes  # plain text, or a JSON object


def recognise(path: PathLike) -> Container | None:
    """None for a file that is neither text nor a known table."""
    with explaining_damage(path, "byte 0"):
        head, _ = read_head(path)
    for container in _TABLES.values():
        if container.has_signature(head):
            return container
    text = decode_head(head)
    suffix = PurePosixPath(_COMPRESSION.sub("", str(path).lower())).suffix
    if "\0" in text or suffix in (".parquet", ".arrow"):
        return None
    if _JSON_ROWS.match(text) and not (suffix == ".txt" and _PROSE_AFTER_JSON.match(text)):
        return jsonl.CONTAINER
    return _BY_SUFFIX.get(suffix, PLAIN)


def read(
    part: Part,
    *,
    columns: Collection[str],
    needs_value: Callable[[str], bool] = lambda _: True,
    document: str | None = Document.LINE,
    end_token: str | None = None,
) -> Iterator[RawRow]:
    """A table must have one of `columns`. A column whose value is not needed may be null."""
    rows: Iterator[tuple[int, Any]]
    if part.container == PLAIN.name:
        rows = plain_text.documents(part.path, document, end_token)
    elif part.container == CSV.name:
        rows = ((line, _dump(row)) for line, row in csv_table.text_rows(part.path, columns))
    elif part.container == jsonl.CONTAINER.name:
        rows = _json_rows(part.path)
    elif part.container in (memory.OBJECTS.name, memory.LINES.name):
        rows = memory.held_rows(part)
    else:
        rows = _table_rows(part, columns, needs_value)
    with explaining_damage(part.path):
        yield from map(RawRow._make, rows)


def parse(content: bytes, container: str) -> list[Any]:
    """The text or the object in a row. Where files were joined, a line can hold two objects."""
    try:
        if container in (PLAIN.name, memory.LINES.name):
            return [content.decode()]
        return list(objects_in(content))
    except BadLine as bad:
        raise MlpackError(bad.cause, "Correct or remove the row.") from None
    except RecursionError:
        raise MlpackError("the JSON nests too deeply", "Flatten it.") from None


def place_of(path: str, container: str, number: int) -> str:
    """For a message. It may read the file again."""
    if container in (*_TABLES, memory.OBJECTS.name):
        return f"row {number}"
    if container != jsonl.CONTAINER.name or jsonl.lines_of(path).unit == "line":
        return f"line {number}"
    line = _line_of_object(path, number)
    return f"object {number}" if line is None else f"line {line} (object {number})"


def _json_rows(path: str) -> Iterator[tuple[int, bytes]]:
    for first, block in jsonl.lines_of(path, MAX_ROW_BYTES).blocks:
        for number, line in enumerate(block.split(b"\n"), start=first):
            if row := line.removeprefix(_BOM).strip(b" \t\x1a"):
                yield number, row


def _line_of_object(path: str, wanted: int) -> int | None:
    objects = 0
    depth = 0
    try:
        for first, block in line_blocks(path):
            for match in _STRING_OR_BRACE.finditer(block):
                objects += match[0] == b"{" and not depth
                depth += (match[0] == b"{") - (match[0] == b"}")
                if objects == wanted:
                    return first + block.count(b"\n", 0, match.start())
    except MlpackError:  # a large array on one line
        pass
    return None


def _table_rows(
    part: Part, columns: Collection[str], needs_value: Callable[[str], bool]
) -> Iterator[tuple[int, bytes]]:
    number = part.first_row
    for batch in _TABLES[part.container].read(part):
        names = batch.schema.names
        if not set(columns) & set(names):
            cause = f"it has no column {' or '.join(map(repr, columns))}"
            remedy = f"Name one of these with `column`: {brief(', '.join(names), 300)}."
            raise MlpackError(cause, remedy, part.path)
        wanted = batch.select(list(filter(needs_value, names)))
        types = {field.name: field.type for field in wanted.schema}
        for row in wanted.to_pylist():
            with explaining_damage(part.path, f"row {number}"):
                content = _dump(
                    dict.fromkeys(names) | {name: _plain(row[name], types[name]) for name in row}
                )
            yield number, content
            number += 1


def _plain(value: Any, kind: pa.DataType) -> Any:
    """As JSON would have held it. Arrow writes a null for each key that an object lacks."""
    if value is None:
        return None
    if isinstance(kind, pa.JsonType):
        return json.loads(value)
    if pa.types.is_struct(kind):
        present = (field for field in kind if value[field.name] is not None)
        return {field.name: _plain(value[field.name], field.type) for field in present}
    if pa.types.is_map(kind):
        return {str(key): _plain(item, kind.item_type) for key, item in value}
    if ragged.is_list(kind):
        return [_plain(item, kind.value_type) for item in value]
    # Bytes that are no text are refused where a text is needed.
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _dump(row: dict[str, Any]) -> bytes:
    return json.dumps(row, ensure_ascii=False, default=str).encode(errors="backslashreplace")
