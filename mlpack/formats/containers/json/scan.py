"""Compiled passes over JSON text, which know only its strings and brackets.

Arrow parses the values. These hold the bounds that it does not: it overflows its stack on deep
text, gives every row a cell for every key, and cannot take one large array a part at a time.
"""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled, compiled_leaf

# What `measure` finds.
FITS, TOO_DEEP, TOO_MANY_KEYS = range(3)
# What may come next between the objects, for `one_object_per_line`.
ARRAY, OBJECT_OR_END, COMMA_OR_END, OBJECT, NOTHING, ANY_OBJECTS, BROKEN = range(7)

_NEWLINE = ord("\n")
_RETURN = ord("\r")
_TAB = ord("\t")
_SPACE = ord(" ")
_QUOTE = ord('"')
_BACKSLASH = ord("\\")
_COLON = ord(":")
_COMMA = ord(",")
_OPEN = ord("{")
_CLOSE = ord("}")
_OPEN_ARRAY = ord("[")
_CLOSE_ARRAY = ord("]")
_BRACKET_TO_BRACE = ord("{") - ord("[")  # setting this bit turns [ into { and ] into }
_HASH_MULTIPLIER = 1099511628211  # a large prime
_FREE = 0  # a slot of the table of keys


def key_table(max_keys: int) -> Array:
    """A hash table for `measure`. An odd size lets all bits of a hash choose the slot."""
    return np.full(4 * max_keys + 1, _FREE, np.int64)


@compiled_leaf
def _add_key(table: Array, key: int) -> bool:
    """Returns whether the key is new."""
    slot = key % len(table)
    while table[slot] != _FREE:
        if table[slot] == key:
            return False
        slot = (slot + 1) % len(table)
    table[slot] = key
    return True


@compiled_leaf
def end_of_string(text: Array, at: int) -> int:
    """The closing quote, or else the last byte before the end of the line."""
    while at < len(text) and text[at] != _NEWLINE:
        if text[at] == _QUOTE:
            return at
        is_escape = text[at] == _BACKSLASH and at + 1 < len(text) and text[at + 1] != _NEWLINE
        at += 2 if is_escape else 1
    return at - 1


@compiled
def measure(
    text: Array, table: Array, max_depth: int, max_keys: int, max_cells: int
) -> tuple[int, int]:
    """How many bytes of these lines fit one batch, or else where a limit is passed, and which.

    `table` collects the keys of a whole file, each hashed with the keys above it.
    """
    paths = np.zeros(max_depth + 1, np.int64)  # the hash of the last key at each depth
    parents = np.zeros(max_depth + 1, np.int64)
    keys = np.count_nonzero(table)
    objects = 0
    depth = 0
    string_start = 0
    string_end = 0
    at = 0
    while at < len(text):
        byte = text[np.uint64(at)]
        if _COMMA <= byte < _COLON or byte == _SPACE:  # most bytes are numbers
            pass
        elif byte == _QUOTE:
            string_start = at + 1
            at = string_end = end_of_string(text, string_start)
        elif byte == _COLON:
            key = parents[depth] * _HASH_MULTIPLIER
            for letter in text[string_start:string_end]:
                key = key * _HASH_MULTIPLIER + np.int64(letter)
            paths[depth] = key << 1 | 1  # which is never free
            keys += _add_key(table, paths[depth])
            if keys > max_keys:
                return at, TOO_MANY_KEYS
        elif byte | _BRACKET_TO_BRACE == _OPEN:
            if depth == max_depth:
                return at, TOO_DEEP
            objects += byte == _OPEN
            depth += 1
            parents[depth] = paths[depth] = paths[depth - 1]
        elif byte | _BRACKET_TO_BRACE == _CLOSE:
            depth = max(0, depth - 1)
        elif byte == _NEWLINE:
            depth = 0
            if objects * keys >= max_cells:
                return at + 1, FITS
        at += 1
    return len(text), FITS


@compiled_leaf
def _after(expected: int, byte: int) -> int:
    """What may follow a byte that stands between the objects, or that opens one."""
    if byte == _OPEN and expected == ANY_OBJECTS:
        return ANY_OBJECTS
    if byte == _OPEN and expected in (OBJECT, OBJECT_OR_END):
        return COMMA_OR_END
    if byte == _OPEN_ARRAY and expected == ARRAY:
        return OBJECT_OR_END
    if byte == _COMMA and expected == COMMA_OR_END:
        return OBJECT
    if byte == _CLOSE_ARRAY and expected in (OBJECT_OR_END, COMMA_OR_END):
        return NOTHING
    return BROKEN


@compiled
def one_object_per_line(
    text: Array, lines: Array, state: tuple[int, int, bool, bool]
) -> tuple[int, tuple[int, int, bool, bool]]:
    """Copy the objects in a piece of text to `lines`, which needs twice its size.

    Returns the bytes written, and the state for the next piece: what is expected, the depth, and
    whether the piece ended in a string and after a backslash.
    """
    expected, depth, is_quoted, is_escaped = state
    count = 0
    for byte in text:
        is_line_end = byte in (_NEWLINE, _RETURN)
        if not depth:
            if is_line_end or byte in (_SPACE, _TAB):
                continue
            expected = _after(expected, byte)
            if expected == BROKEN:
                break
            if byte != _OPEN:
                continue
        if is_quoted:
            if is_line_end:
                expected = BROKEN
                break
            is_quoted = is_escaped or byte != _QUOTE
            is_escaped = not is_escaped and byte == _BACKSLASH
        elif byte == _QUOTE:
            is_quoted = True
        elif byte | _BRACKET_TO_BRACE == _OPEN:
            depth += 1
        elif byte | _BRACKET_TO_BRACE == _CLOSE:
            depth -= 1
        lines[count] = _SPACE if is_line_end else byte
        count += 1
        if not depth:
            lines[count] = _NEWLINE
            count += 1
    return count, (expected, depth, is_quoted, is_escaped)
