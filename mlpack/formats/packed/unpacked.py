"""Data with one sequence in each row, read as packs of one so that it can be audited."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlpack.common.errors import MlpackError
from mlpack.formats.packed.format import Format, ShardShape
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import (
    MASKED_IDS,
    MASKED_LENGTHS,
    MASKED_LM_COLUMNS,
    MASKED_WEIGHTS,
    SEQ_LENGTHS,
    has_masked_lm,
)
from mlpack.sequences.ragged import Batch
from mlpack.sequences.stored_rows import BatchOrigin, inspect_rows


@dataclass(frozen=True, kw_only=True)
class UnpackedFormat(Format):
    """Its `mark` is the column of tokens."""

    name: str = "one sequence per row"
    shard_name: str = ""

    def write(self, path: Path, blocks: Iterable[Batch], shape: ShardShape) -> None:
        raise TypeError("only the formats in FormatName are written")

    def decode(self, stored: Batch) -> Batch:
        try:
            rows = inspect_rows(
                stored, self.mark, BatchOrigin("", 0, is_records=False), pad_token=None
            )
        except MlpackError as error:  # the caller knows the file, and where the batch begins
            raise ValueError(error.cause) from None
        one_each = np.arange(len(rows.lengths) + 1)
        columns = {SEQ_LENGTHS: ragged.join(rows.lengths, one_each)}
        for name, column in rows.columns.items():
            if ragged.is_list(column.type) and np.array_equal(ragged.sizes(column), rows.widths):
                columns[name] = rows.without_padding(column)
            else:
                columns[name] = ragged.join(column, one_each)
        if has_masked_lm(rows.columns):
            columns |= {name: rows.columns[name] for name in MASKED_LM_COLUMNS}
            columns[MASKED_LENGTHS] = ragged.join(ragged.sizes(columns[MASKED_IDS]), one_each)
            columns.pop(MASKED_WEIGHTS, None)  # which only marks padding
        return ragged.batch_of(columns)
