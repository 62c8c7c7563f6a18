"""JSON objects, one for each row: as JSON Lines, in one array, or indented one after another."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError
from mlpack.formats.batches import BATCH_CELLS
from mlpack.formats.compression import open_decompressed, read_head
from mlpack.formats.containers.container import Container
from mlpack.formats.containers.json.values import BadLine, parse_lines
from mlpack.formats.damage import explaining_damage
from mlpack.formats.input_file import InputFile
from mlpack.formats.part import Part, cut_by_bytes
from mlpack.formats.text_files.lines import (
    MAX_LINE_BYTES,
    block_start_near,
    decode_head,
    line_blocks,
    lines_in,
    utf8_pieces,
    whole_lines,
)
from mlpack.sequences.ragged import Batch

MAX_DEPTH = 32
# In a file, at all depths. Each becomes a column that every row has.
MAX_KEYS = 1000
# An array of lists of numbers is data too, although it is refused for having no keys.
_ARRAY_OF_ROWS = re.compile(r"\s*\[\s*(\{|\]\s*$|\[\s*-?[0-9])")
_INDENTED_OBJECT = re.compile(r"\s*\{[ \t]*[\r\n]")
_UTF8_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_AFTER_PREAMBLE = re.compile(r'\s*(#|//|/\*|```).*\n\s*\[?\s*\{\s*"')
_JSON_NAME = re.compile(r".*\.json(\.(gz|zst|bz2|xz))?", re.IGNORECASE)
_MAX_SETTING_BYTES = 16 << 20  # a vocabulary fits
_TOKENIZER = "tokenizer.json"  # its special tokens have `ids` and `tokens`
_REMEDY = (
    "Give one array of objects, or one object per line. If the file is damaged, copy it again."
)


class _Lines(NamedTuple):
    blocks: Iterator[tuple[int, bytes]]  # each with the number of its first line
    unit: str  # what such a line is in the file


def starts_with_object(head: bytes) -> bool:
    return decode_head(head).lstrip().startswith("{")


def recognises(head: bytes) -> bool:
    return starts_with_object(head) or _is_array(head)


def explain_preamble(head: bytes) -> str | None:
    """For JSON below a comment, or below a Markdown fence."""
    if _AFTER_PREAMBLE.match(decode_head(head)):
        return "its first line is not JSON, which has no comments or fences"
    return None


def is_metadata(path: Path, tokens: str) -> bool:
    """Whether this `.json` is known to hold no rows: it is one whole object, without tokens."""
    if not _JSON_NAME.fullmatch(path.name):
        return False
    try:
        with explaining_damage(path):
            document = only_object(str(path))
    except MlpackError:  # reading its rows will say what is wrong
        return False
    if document is None:
        return False
    return path.name == _TOKENIZER or not _sign_of_tokens(tokens).search(document)


def is_plain_setting(path: Path) -> bool:
    """Whether this is whole, small JSON with nothing like a row in it, as a list of names is."""
    with explaining_damage(path), open_decompressed(path) as stream:
        content = stream.read(_MAX_SETTING_BYTES + 1)
    if len(content) > _MAX_SETTING_BYTES:
        return False
    try:
        document = json.loads(content) if content.strip() else None
        return not isinstance(document, list) or not any(map(_may_hold_tokens, document))
    except (ValueError, RecursionError):
        return False


def _may_hold_tokens(value: object) -> bool:
    if not isinstance(value, list):
        return isinstance(value, dict)
    are_numbers = bool(value) and all(isinstance(item, int | float) for item in value)
    return are_numbers or any(map(_may_hold_tokens, value))


def cut(whole: Part, count: int) -> list[Part]:
    """Only between the lines of UTF-8 text. Nothing shows where an object of an array starts."""
    head, _ = read_head(whole.path)
    if not _UTF8_OBJECT.match(head) or _INDENTED_OBJECT.match(decode_head(head)):
        return [whole]
    with InputFile(whole.path) as file:
        return cut_by_bytes(whole, count, partial(_row_near, file=file))


def _row_near(byte: int, file: InputFile) -> int | None:
    """Types are inferred for a block at a time, so a cut must not change the blocks."""
    start = block_start_near(byte, file)
    return start if start and file.bytes_at(start, 1) == b"{" else None


def read(part: Part) -> Iterator[Batch]:
    from mlpack.formats.containers.json import scan

    blocks, unit = _Lines(lines_in(part), "line") if part.is_cut else lines_of(part.path)
    keys = scan.key_table(MAX_KEYS)
    for line, block in blocks:
        while block:
            try:
                end = _end_of_batch(block, keys)
                lines = block[:end]
                batches = [] if lines.isspace() else parse_lines(lines)
            except BadLine as bad:
                place = f"{unit} {line + bad.line}"
                raise MlpackError(bad.cause, bad.remedy, part.path, place) from None
            yield from batches
            block = block[end:]
            if block:
                line += lines.count(b"\n")


def _is_array(head: bytes) -> bool:
    return _ARRAY_OF_ROWS.match(decode_head(head)) is not None


def only_object(path: str) -> bytes | None:
    """The file's text on one line, if it is one object. It stops reading at a second."""
    if not starts_with_object(read_head(path)[0]):
        return None
    document = None
    for _, block in whole_lines(_object_lines(path, is_array=False), path, "object"):
        if document is not None or block.count(b"\n") > 1:
            return None
        document = block
    return document


def _sign_of_tokens(tokens: str) -> re.Pattern[bytes]:
    """A list under that key, perhaps by row number, or that name among `columns`, as pandas has."""
    key = f'"{re.escape(tokens)}"'
    as_list = rf'{key}\s*:\s*(\{{\s*"[0-9]+"\s*:\s*)?\[\s*[-0-9\[\]]'
    as_column = rf'"columns"\s*:\s*\[[^\]]*{key}[^\]]*\].*"data"\s*:\s*\['
    return re.compile(f"{as_list}|{as_column}".encode())


def lines_of(path: str, max_bytes: int = MAX_LINE_BYTES) -> _Lines:
    head, _ = read_head(path)
    is_array = _is_array(head)
    if is_array or _INDENTED_OBJECT.match(decode_head(head)):
        objects = _object_lines(path, is_array=is_array)
        return _Lines(whole_lines(objects, path, "object", max_bytes), "object")
    return _Lines(line_blocks(path, None, max_bytes), "line")


def _object_lines(path: str, *, is_array: bool) -> Iterator[bytes]:
    """The text in pieces, with each object on a line of its own and nothing between them."""
    from mlpack.formats.containers.json import scan

    first, last = (scan.ARRAY, scan.NOTHING) if is_array else (scan.ANY_OBJECTS, scan.ANY_OBJECTS)
    state = (first, 0, False, False)
    objects = 0
    for piece in utf8_pieces(path):
        room = np.empty(2 * len(piece), np.uint8)
        count, state = scan.one_object_per_line(np.frombuffer(piece, np.uint8), room, state)
        lines = room[:count].tobytes()
        objects += lines.count(b"\n")
        yield lines
        if state[0] == scan.BROKEN:
            cause = "what stands here is not the next JSON object, or the end of the rows"
            raise MlpackError(cause, _REMEDY, path, f"object {objects + 1}")
    expected, depth, _, _ = state
    if depth or expected != last:
        raise MlpackError("the JSON is cut off", _REMEDY, path, f"object {objects + 1}")


def _end_of_batch(block: bytes, keys: Array) -> int:
    from mlpack.formats.containers.json import scan

    text = np.frombuffer(block, np.uint8)
    end, status = scan.measure(text, keys, MAX_DEPTH, MAX_KEYS, BATCH_CELLS)
    if status == scan.FITS:
        return end
    line = block.count(b"\n", 0, end)
    if status == scan.TOO_DEEP:
        raise BadLine(f"the JSON nests deeper than {MAX_DEPTH} levels", "Flatten it.", line)
    cause = f"the rows up to here have over {MAX_KEYS:,} different keys, which is the limit"
    remedy = "Write an object whose keys vary as a string, or as a list of keys and values."
    raise BadLine(cause, remedy, line)


CONTAINER = Container(
    name="jsonl",
    title="JSON Lines or a JSON array",
    resembles=recognises,
    is_metadata=is_metadata,
    cut=cut,
    read=read,
    may_be_empty=True,
    may_be_compressed=True,
    decodes_slowly=True,
    has_schema=False,
)
