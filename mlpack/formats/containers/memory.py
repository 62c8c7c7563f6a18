"""Rows that are no file. Each part holds a function that gives its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mlpack.formats.containers.container import Container
from mlpack.formats.part import Part


def held_rows(part: Part) -> Iterator[Any]:
    assert part.held is not None
    return iter(part.held())


BATCHES = Container(name="batches", title="a table", read=held_rows, is_file=False)
# Only `prepare` reads these two. Each row is a number and bytes: a JSON object, or a line of text.
OBJECTS = Container(name="objects", title="a list", read=held_rows, is_file=False)
LINES = Container(name="lines", title="lines of text", read=held_rows, is_file=False)
