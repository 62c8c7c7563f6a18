"""Find a packed format by its name, or by a file's columns."""

from __future__ import annotations

from collections.abc import Collection
from importlib import import_module

from mlpack.common.choices import FormatName
from mlpack.common.errors import require_choice
from mlpack.formats.packed.format import Format


def format_named(name: str) -> Format:
    require_choice("`format`", name, FormatName)
    module = FormatName(name).name.lower()
    return import_module(f"mlpack.formats.packed.{module}").FORMAT


def recognise_format(columns: Collection[str]) -> Format | None:
    """The format whose files have these columns. None for data that is not packed."""
    # Our own format is first in the list, and is tried last: others may have its columns too.
    for name in reversed(FormatName):
        candidate = format_named(name)
        if candidate.recognises(columns):
            return candidate
    return None
