"""Find JSON that nests too deeply, before a recursive parser overflows its stack on it."""

from __future__ import annotations

from mlpack.arrays import Array
from mlpack.compiled import compiled

_NEWLINE = ord("\n")
_QUOTE = ord('"')
_BACKSLASH = ord("\\")
_OPEN = ord("{")
_CLOSE = ord("}")
_BRACKET_TO_BRACE = ord("{") - ord("[")  # setting this bit turns [ into { and ] into }


@compiled
def first_too_deep(text: Array, limit: int) -> int:
    """The offset at which a line of JSON nests deeper than `limit`, or -1."""
    depth = 0
    quoted = False
    escaped = False
    for index in range(len(text)):
        byte = text[index]
        if byte == _NEWLINE:
            depth = 0
            quoted = False
            escaped = False
        elif quoted:
            quoted = escaped or byte != _QUOTE
            escaped = not escaped and byte == _BACKSLASH
        elif byte == _QUOTE:
            quoted = True
        elif byte | _BRACKET_TO_BRACE == _CLOSE:
            depth -= 1
        elif byte | _BRACKET_TO_BRACE == _OPEN:
            depth += 1
            if depth > limit:
                return index
    return -1
