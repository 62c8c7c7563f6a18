"""A batch's values, of whatever type a loader gave them, as lines of CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mlpack.common.arrays import Array, on_host
from mlpack.common.errors import MlpackError

# The recorder writes the first three, and the last would make the trace a plan.
_RESERVED_NAMES = ("step", "rank", "sample", "planned")
_COLUMN_NAME = re.compile(r"\w[\w./ -]*")  # the header is not quoted
_LINE_BREAK = re.compile(r"[\n\r\0]")


def require_column_names(names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(name, str) or not _COLUMN_NAME.fullmatch(name):
            remedy = "Name it with letters, digits and underscores."
            raise MlpackError(f"`columns` has the name {name!r}", remedy)
        if name.lower() in _RESERVED_NAMES:
            raise MlpackError(f"`columns` has {name!r}, which is mlpack's own", "Leave it out.")


def flat(values: Any) -> Array:
    """A copy on the host, in one dimension. Nested lists may differ in length, as packs do."""
    if hasattr(values, "detach"):
        values = values.detach()
        if values.is_floating_point():
            values = values.cpu().double()  # NumPy has no bfloat16
    if isinstance(values, list | tuple) and values and _is_nested(values[0]):
        parts = [part for part in map(flat, values) if part.size]
        return np.concatenate(parts) if parts else np.empty(0, np.int64)
    array = on_host(values).flatten()
    if array.dtype == object and array.size and _is_nested(array[0]):
        return flat(array.tolist())
    return array


def csv_lines(columns: Mapping[str, Any]) -> bytes:
    """A line per sample. A column with a single value has it in every line."""
    arrays = {name: flat(values) for name, values in columns.items()}
    count = len(arrays["sample"])
    cells = [_cells(name, values, count) for name, values in arrays.items()]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(zip(*cells, strict=True))
    return text.getvalue().encode(errors="backslashreplace")


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) or hasattr(value, "detach")


def _cells(name: str, values: Array, count: int) -> list[float] | list[str]:
    if len(values) not in (1, count):
        cause = f"{name} has {len(values):,} values for {count:,} samples"
        raise MlpackError(cause, "Give one value per sample, or one for them all.")
    if values.dtype.kind == "b":
        values = values.astype(np.int8)
    cells = values.tolist()
    if values.dtype.kind not in "iuf":
        cells = _as_text(name, cells)
    return cells if len(cells) == count else cells * count


def _as_text(name: str, cells: list[Any]) -> list[str]:
    if None in cells:
        raise MlpackError(f"{name} is None for a sample", "Give every sample a value.")
    text = [
        cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
        for cell in cells
    ]
    # CSV could quote it, but a step is found again by its lines.
    if _LINE_BREAK.search("".join(text)):
        raise MlpackError(f"a value of {name} holds a line break", "Use values of one line.")
    return text
