"""Text from a user's file must stay text, wherever it is shown."""

from __future__ import annotations

import html
import json
import re
from typing import Any

# Controls, line breaks, direction overrides, lone surrogates and what XML cannot hold.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]|~!#$:@]")

# CI runners obey this anywhere in a line of output, and `::` at the start of one.
_RUNNER_COMMAND = "##["


def printable(text: str) -> str:
    """Show each unprintable character as its Python escape."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def terminal_line(text: str) -> str:
    """One line that neither a terminal nor a CI runner takes for a command."""
    return re.sub(r"^(\s*)::", r"\1\\::", _inert(text))


def _inert(text: str) -> str:
    return printable(text).replace(_RUNNER_COMMAND, "##\\[")


def terminal_json(document: dict[str, Any], indent: int | None = 2) -> str:
    """JSON that a CI runner takes for no command, and that parses to the same document."""
    return json.dumps(document, indent=indent).replace(_RUNNER_COMMAND, "#\\u0023[")


def markdown(text: str) -> str:
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))
    return html.escape(escaped, quote=False)


def annotation_message(text: str) -> str:
    """For the part of a GitHub annotation after its `::`."""
    return _inert(text).replace("%", "%25").replace("::", ":\\:")


def annotation_property(text: str) -> str:
    """For a GitHub annotation's file or title."""
    return _inert(text).replace("%", "%25").replace(":", "%3A").replace(",", "%2C")
