"""The packs of one batch, a column at a time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.errors import MlpackError
from mlpack.sequences.layout import PACK, SAMPLE_IDS, SEQ_LENGTHS

EMPTY = -1  # the number of a row that only pads a batch


class Joined(NamedTuple):
    """One column of all the packs."""

    values: Array
    offsets: Array  # of each pack into the values


@dataclass(frozen=True)
class PackBatch(Sequence):
    """To a collator that wants the packs one by one, this reads as a list of dicts."""

    packs: Array  # their numbers
    columns: dict[str, Joined]

    def __len__(self) -> int:
        return len(self.packs)

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        return [self._row(row) for row in rows] if isinstance(rows, range) else self._row(rows)

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]], wanted: Iterable[str]) -> PackBatch:
        """Also takes rows as Hugging Face `datasets` gives them, keeping the `wanted` columns."""
        if isinstance(rows, PackBatch):
            return rows
        if SEQ_LENGTHS not in rows[0]:
            cause = f"the rows have no {SEQ_LENGTHS}, so their sequences cannot be told apart"
            remedy = (
                "Give packed data and, with a Hugging Face Trainer, "
                "set remove_unused_columns=False."
            )
            raise MlpackError(cause, remedy)
        names = [name for name in (SEQ_LENGTHS, SAMPLE_IDS, *wanted) if name in rows[0]]
        return cls(
            packs=np.array([int(row.get(PACK, index)) for index, row in enumerate(rows)]),
            columns={name: _join([row[name] for row in rows]) for name in names},
        )

    def _row(self, row: int) -> dict[str, Any]:
        cells: dict[str, Any] = {PACK: int(self.packs[row])}
        for name, (values, offsets) in self.columns.items():
            cells[name] = values[offsets[row] : offsets[row + 1]]
        return cells


def _join(cells: list[Any]) -> Joined:
    # A label per sequence is often stored as a list of one.
    arrays = [np.asarray(cell, np.int64).reshape(-1) for cell in cells]
    return Joined(np.concatenate(arrays), offsets_from(np.array([len(array) for array in arrays])))
