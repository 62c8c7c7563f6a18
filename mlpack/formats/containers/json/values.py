"""Lines of JSON as columns, with every value as it was written."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import offsets_from
from mlpack.common.errors import brief
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch, Column

_MAX_EXACT_FLOAT = 2**53
_MIN_BYTES_WORTH_COMPILING = 1 << 19
_WHITESPACE = " \t\r\n\ufeff"  # a byte order mark stands where files were joined
_ONE_TYPE = "Write one whole JSON object per row, with the same type under each key."
_AS_TEXT = "Write the values of that key as strings."


class BadLine(Exception):
    """`line` counts from the start of a block. The reader knows where in the file that is."""

    def __init__(self, cause: str, remedy: str = _ONE_TYPE, line: int = 0) -> None:
        self.cause = cause
        self.remedy = remedy
        self.line = line


class _Constant(float):
    """NaN or an infinity that the text spells out, as Python's own writer does."""


_TYPE_NAMES = {
    bool: "true or false",
    int: "numbers",
    float: "numbers",
    _Constant: "numbers",
    str: "strings",
    list: "lists",
    dict: "objects",
}


def parse_lines(block: bytes) -> list[Batch]:
    """Arrow's parser is the fast one, but it refuses long lines and NaN, and rounds integers."""
    try:
        table = _parse_lists_apart(block) or _parse_with_arrow(block)
    except (pa.ArrowException, UnicodeError):
        return [_parse_exactly(block)]
    batches = table.combine_chunks().to_batches()
    if any(_may_be_rounded(column) for batch in batches for column in batch.columns):
        return [_parse_exactly(block)]
    return batches


def _parse_lists_apart(block: bytes) -> pa.Table | None:
    if len(block) < _MIN_BYTES_WORTH_COMPILING or b"[" not in block:
        return None
    from mlpack.formats.containers.json.integer_lists import IntegerLists

    lists = IntegerLists.of(block)
    if lists is None:
        return None
    try:
        return lists.put_into(_parse_with_arrow(lists.rest))
    except pa.ArrowException:  # a key may also have other lists
        return None


def _parse_with_arrow(block: bytes) -> pa.Table:
    from pyarrow import json as arrow_json

    def parse(schema: pa.Schema | None) -> pa.Table:
        return arrow_json.read_json(
            pa.BufferReader(block),
            arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            arrow_json.ParseOptions(explicit_schema=schema),
        )

    table = parse(None)
    inferred = pa.struct(table.schema)
    as_written = _dates_as_text(inferred)
    if as_written != inferred:
        table = parse(pa.schema(as_written))
    table.validate(full=True)
    return table


def _dates_as_text(kind: pa.DataType) -> pa.DataType:
    """Arrow turns text that looks like a date into a timestamp, which changes the user's values."""
    if pa.types.is_list(kind):
        return pa.list_(_dates_as_text(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_dates_as_text(field.type)) for field in kind])
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _may_be_rounded(column: Column) -> bool:
    """Arrow makes floats of all a key's integers if one is too large, or one has a fraction."""
    if pa.types.is_list(column.type):
        return _may_be_rounded(column.values)
    if pa.types.is_struct(column.type):
        return any(map(_may_be_rounded, column.flatten()))
    if not pa.types.is_floating(column.type):
        return False
    present = column.drop_null() if column.null_count else column
    return bool((abs(ragged.to_numpy(present)) >= _MAX_EXACT_FLOAT).any())


def _parse_exactly(block: bytes) -> Batch:
    rows = []
    lines = []
    for line, text in enumerate(block.split(b"\n")):
        try:
            found = list(objects_in(text))
        except BadLine as bad:
            bad.line = line
            raise
        rows += found
        lines += [line] * len(found)
    try:
        return pa.RecordBatch.from_struct_array(_structs(rows, path=""))
    except BadLine as bad:
        row, first = _first_refused(rows, bad)
        first.line = lines[row]
        raise first from None


def objects_in(line: bytes) -> Iterator[dict[str, Any]]:
    """There are several where files without a last line end were joined."""
    try:
        rest = line.decode().strip(_WHITESPACE)
        while rest:
            value, end = _DECODER.raw_decode(rest)
            if not isinstance(value, dict):
                raise BadLine(f"{brief(rest[:end], 40)} is not a JSON object")
            yield value
            rest = rest[end:].lstrip(_WHITESPACE)
    except UnicodeError:
        raise BadLine("the text is not UTF-8", "Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        cause = f"not valid JSON at column {error.colno}: {error.msg}"
        remedy = "Write one whole JSON object per row. If the file was cut off, copy it again."
        raise BadLine(cause, remedy) from None
    except ValueError:  # Python's limit on an integer's digits
        raise BadLine("a number has too many digits", _AS_TEXT) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        raise BadLine(f"the key {brief(max(found, key=keys.count))!r} stands twice", "Remove one.")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_Constant)


def _first_refused(rows: list[dict[str, Any]], fault: BadLine) -> tuple[int, BadLine]:
    """Bisect for the shortest run of rows that cannot be stored. Its last row is the culprit."""
    accepted = 0
    refused = len(rows)
    while refused - accepted > 1:
        middle = (accepted + refused) // 2
        try:
            _structs(rows[:middle], path="")
        except BadLine as bad:
            refused = middle
            fault = bad
        else:
            accepted = middle
    return accepted, fault


def _column(values: list[Any], path: str) -> Column:
    """With the type that Arrow's parser gives the same values, so that batches of both agree."""
    types = set(map(type, values)) - {NoneType}
    kinds = sorted({_TYPE_NAMES[kind] for kind in types})
    if len(kinds) > 1:
        raise BadLine(f"{brief(path)!r} holds both {kinds[0]} and {kinds[1]}")
    if types == {dict}:
        return _structs(values, path)
    if types == {list}:
        sizes = np.array([len(value or ()) for value in values])
        offsets = ragged.to_arrow(offsets_from(sizes).astype(np.int32))
        items = _column(list(chain.from_iterable(filter(None, values))), path)
        return pa.ListArray.from_arrays(offsets, items, mask=_null_mask(values))
    if types == {int}:
        return _integers(values, path)
    if types & {float, _Constant}:
        return _floats(values, path)
    try:
        return pa.array(values)
    except UnicodeError:
        cause = f"{brief(path)!r} holds half of a surrogate pair, which is no character"
        raise BadLine(cause, "Remove that escape.") from None


def _structs(values: list[Any], path: str) -> Column:
    objects = [value or {} for value in values]
    fields = {
        key: _column([each.get(key) for each in objects], f"{path}.{key}" if path else key)
        for key in dict.fromkeys(chain.from_iterable(objects))
    }
    if not fields:
        return pa.array(values, pa.struct([]))
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=_null_mask(values))


def _null_mask(values: list[Any]) -> Column | None:
    is_null = np.array([value is None for value in values], bool)
    return ragged.to_arrow(is_null) if is_null.any() else None


def _integers(values: list[Any], path: str) -> Column:
    for kind in (pa.int64(), pa.uint64()):
        try:
            return pa.array(values, kind)
        except (OverflowError, pa.ArrowException):
            continue
    raise BadLine(f"the integers of {brief(path)!r} do not fit 64 bits", _AS_TEXT)


def _floats(values: list[Any], path: str) -> Column:
    try:
        column = pa.array(values, pa.float64())
    except (OverflowError, pa.ArrowException):
        cause = (
            f"{brief(path)!r} holds fractions, and an integer that would be rounded to join them"
        )
        raise BadLine(cause, _AS_TEXT) from None
    infinite = np.flatnonzero(np.isinf(ragged.to_numpy(column))).tolist()
    if any(type(values[place]) is not _Constant for place in infinite):
        raise BadLine(f"{brief(path)!r} holds a number too large for a float", _AS_TEXT)
    return column
