"""The packs of one batch, a column at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.errors import MlpackError
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import PACK, SEQ_LENGTHS, changes_training, is_served
from mlpack.training.datasets.column_values import as_numbers, as_objects

EMPTY = -1  # the number of a row that only pads a batch
SOURCES = "blend_sources"  # in a blend, the column with each sequence's set


class Joined(NamedTuple):
    """One column of all the packs."""

    values: Array
    offsets: Array  # of each pack into the values


@dataclass(frozen=True)
class PackBatch(Sequence):
    """To a collator that wants the packs one by one, this reads as a list of dicts."""

    packs: Array  # their numbers
    columns: dict[str, Joined]
    multiple_of: int = 1  # to which the packs leave room to pad each sequence

    def __len__(self) -> int:
        return len(self.packs)

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        return [self._row(row) for row in rows] if isinstance(rows, range) else self._row(rows)

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]]) -> PackBatch:
        """Also takes rows as Hugging Face `datasets` gives them, keeping what ours would."""
        if isinstance(rows, PackBatch):
            return rows
        if SEQ_LENGTHS not in rows[0]:
            cause = f"the rows have no {SEQ_LENGTHS}, so their sequences cannot be told apart"
            remedy = (
                "Give packed data and, with a Hugging Face Trainer, "
                "set remove_unused_columns=False."
            )
            raise MlpackError(cause, remedy)
        columns = {}
        for name in dict.fromkeys(name for row in rows for name in row if name != PACK):
            if (column := _join(name, [row.get(name) for row in rows])) is not None:
                columns[name] = column
        packs = np.array([int(row.get(PACK, index)) for index, row in enumerate(rows)])
        return cls(packs, columns)

    def _row(self, row: int) -> dict[str, Any]:
        cells: dict[str, Any] = {PACK: int(self.packs[row])}
        for name, (values, offsets) in self.columns.items():
            cells[name] = values[offsets[row] : offsets[row + 1]]
        return cells


def _join(name: str, cells: list[Any]) -> Joined | None:
    """None for a column that is not served."""
    if all(isinstance(cell, np.ndarray) and cell.ndim == 1 for cell in cells):
        values = np.concatenate(cells)
        if values.dtype.kind in "biuf":
            return Joined(values, offsets_from(np.array([len(cell) for cell in cells])))

    lists = [_as_list(cell) for cell in cells]
    offsets = offsets_from(np.array([len(each) for each in lists]))
    flat = list(chain.from_iterable(lists))
    if not flat:
        return Joined(np.zeros(0, np.int64), offsets)
    try:
        column = pa.array(flat)
    except (pa.ArrowException, OverflowError):  # decoded images, or tensors of several shapes
        return Joined(as_objects(flat), offsets) if changes_training(name, pa.int64()) else None
    if ragged.is_number(column.type):
        return Joined(as_numbers(name, column), offsets)
    if pa.types.is_null(column.type) and changes_training(name, pa.int64()):
        return Joined(as_numbers(name, column.cast(pa.int64())), offsets)
    if is_served(name, column.type):
        return Joined(as_objects(column.to_pylist()), offsets)
    return None


def _as_list(cell: Any) -> list[Any]:
    if hasattr(cell, "tolist"):  # an array or a tensor
        cell = cell.tolist()
    return list(cell) if isinstance(cell, list | tuple) else [cell]
