"""Parse the lists of integers in lines of JSON, and leave the rest to Arrow.

Tokens are nearly all of such a file, and Arrow takes five times as long over them. Each list is
replaced by a small object that holds its number, so Arrow still checks and places everything else.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.compiled import compiled_leaf, helper
from mlpack.formats.containers.json.scan import end_of_string
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Column

_KEY = b'"\\u0000"'
_STAND_IN = np.frombuffer(b"{%b:1000000000}" % _KEY, np.uint8)
_STAND_IN_TYPE = pa.struct({"\0": pa.int64()})
_FIRST_NUMBER = 1_000_000_000  # so that all numbers have the same width
_MAX_DIGITS = 18  # these always fit 64 bits
_NOT_INTEGERS = -1  # stands in for a position

_QUOTE, _COMMA, _SPACE, _MINUS, _ZERO, _NINE = b'", -09'
_OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b"{}[]"


class IntegerLists(NamedTuple):
    rest: bytes  # the text, with a stand-in for each list
    values: Array
    offsets: Array

    @classmethod
    def of(cls, block: bytes) -> IntegerLists | None:
        """None if there are no such lists, or if they are too short to gain from it."""
        rest = ragged.empty(len(block), np.uint8)
        values = ragged.empty(len(block) // 2 + 1, np.int64)
        offsets = np.zeros(len(block) // len(_STAND_IN) + 2, np.int64)
        size, lists = _take_out(np.frombuffer(block, np.uint8), rest, values, offsets)
        text = rest[:size].tobytes()
        if not lists or text.count(_KEY) != lists:  # the user's text may hold our key too
            return None
        return cls(text, values, offsets[: lists + 1])

    def put_into(self, table: pa.Table) -> pa.Table | None:
        """None unless the stand-ins have columns to themselves, with none of the user's objects."""
        found = 0
        for place, field in enumerate(table.schema):
            if field.type == _STAND_IN_TYPE:
                stand_ins = table.column(place).combine_chunks()
                (numbers,) = stand_ins.flatten()
                if numbers.null_count != stand_ins.null_count:
                    return None
                found += len(numbers) - numbers.null_count
                table = table.set_column(place, field.name, self._lists_at(numbers))
        return table if found == len(self.offsets) - 1 else None

    def _lists_at(self, numbers: Column) -> Column:
        lists = ragged.to_numpy(numbers.drop_null()) - _FIRST_NUMBER
        starts = self.offsets[lists]
        counts = self.offsets[lists + 1] - starts
        present = ragged.cut(ragged.to_arrow(self.values), starts, counts)
        # Arrow gives lists that are all empty no type of value.
        values = present.values if counts.any() else pa.nulls(0)
        is_null = numbers.is_null()
        offsets = offsets_from(counts)[offsets_from(ragged.to_numpy(is_null) == 0)]
        return pa.ListArray.from_arrays(
            ragged.to_arrow(offsets.astype(np.int32)),
            values,
            mask=is_null if numbers.null_count else None,
        )


@compiled_leaf
def _take_out(text: Array, rest: Array, values: Array, offsets: Array) -> tuple[int, int]:
    """Returns the size of the rest, and the number of lists. That is 0 if the rest has no room."""
    size = 0
    lists = 0
    depth = 0
    at = 0
    while at < len(text):
        byte = text[at]
        if byte == _OPEN_LIST and depth == 1:
            end, count = _read_list(text, at + 1, values, offsets[lists])
            if end != _NOT_INTEGERS:
                if size + len(_STAND_IN) > len(rest):
                    return 0, 0
                _write_stand_in(rest[size:], lists)
                size += len(_STAND_IN)
                lists += 1
                offsets[lists] = count
                at = end
                continue
        depth += (byte in (_OPEN, _OPEN_LIST)) - (byte in (_CLOSE, _CLOSE_LIST))
        end = 1 + (end_of_string(text, at + 1) if byte == _QUOTE else at)
        if size + end - at > len(rest):
            return 0, 0
        for index in range(at, end):
            rest[size] = text[index]
            size += 1
        at = end
    return size, lists


@helper
def _read_list(text: Array, at: int, values: Array, count: int) -> tuple[int, int]:
    """From after its `[`. Returns the position after its `]`, and the values stored in all."""
    last = len(text) - 1  # which ends every loop, and so cannot belong to a value
    if at < last and text[at] == _CLOSE_LIST:
        return at + 1, count
    while at < last:
        at += text[np.uint64(at)] == _SPACE
        is_negative = text[np.uint64(at)] == _MINUS
        start = at = min(at + is_negative, last)
        value = 0
        while at < last and _ZERO <= text[np.uint64(at)] <= _NINE:
            value = 10 * value + int(np.int64(text[np.uint64(at)]) - _ZERO)
            at += 1
        has_leading_zero = at - start > 1 and text[np.uint64(start)] == _ZERO
        if has_leading_zero or not 0 < at - start <= _MAX_DIGITS:
            break
        values[np.uint64(count)] = -value if is_negative else value
        count += 1
        if text[np.uint64(at)] == _CLOSE_LIST:
            return at + 1, count
        if text[np.uint64(at)] != _COMMA:
            break
        at += 1
    return _NOT_INTEGERS, count


@helper
def _write_stand_in(target: Array, number: int) -> None:
    for index in range(len(_STAND_IN)):
        target[index] = _STAND_IN[index]
    place = len(_STAND_IN) - 2
    while number:
        target[place] = _ZERO + number % 10
        number //= 10
        place -= 1
