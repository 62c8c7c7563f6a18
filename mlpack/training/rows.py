"""The packs of one batch, a column at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.errors import MlpackError
from mlpack.sequences import layout as names

EMPTY = -1  # the number of a row that only pads a batch


@dataclass(frozen=True)
class Rows(Sequence):
    """To a collator that wants them one by one, these read as a list of dicts."""

    packs: Array
    columns: dict[str, tuple[Array, Array]]  # values, and each pack's offset into them

    def __len__(self) -> int:
        return len(self.packs)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[index] for index in range(len(self))[row]]
        row = range(len(self))[row]
        cells = {
            name: values[offsets[row] : offsets[row + 1]]
            for name, (values, offsets) in self.columns.items()
        }
        return {names.PACK: int(self.packs[row]), **cells}

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]], wanted: Sequence[str]) -> Rows:
        """Also takes rows as Hugging Face `datasets` gives them."""
        if isinstance(rows, Rows):
            return rows
        if names.SEQ_LENGTHS not in rows[0]:
            remedy = "Give packed data and, with a Hugging Face Trainer, set remove_unused_columns=False."
            raise MlpackError(
                f"the rows have no {names.SEQ_LENGTHS}, so their sequences cannot be told apart",
                remedy,
            )
        columns = {}
        for name in (
            name for name in (names.SEQ_LENGTHS, names.SAMPLE_IDS, *wanted) if name in rows[0]
        ):
            cells = [np.asarray(row[name], np.int64) for row in rows]
            columns[name] = (
                np.concatenate(cells),
                offsets_from(np.array([len(cell) for cell in cells])),
            )
        return cls(
            np.array([int(row.get(names.PACK, index)) for index, row in enumerate(rows)]), columns
        )
