"""Text from a user's file must stay text, wherever it is shown."""

from __future__ import annotations

import re

# Controls, line breaks, direction overrides, lone surrogates and what XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*_\[\]|~!#$:@]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def printable(text: object) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def terminal_line(text: str) -> str:
    """CI runners obey `::` at the start of a line, and `##[` anywhere in it."""
    return re.sub(r"^(\s*)::", r"\1\\::", printable(text)).replace("##[", "##\\[")


def markdown(text: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text)).translate(_ENTITIES)


def annotation(text: object, is_property: bool = False) -> str:
    escaped = printable(text).replace("%", "%25")
    return (
        escaped.replace(":", "%3A").replace(",", "%2C")
        if is_property
        else escaped.replace("::", ":\\:")
    )
