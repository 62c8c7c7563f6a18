"""What a pass over unpacked rows shows about one column. Facts of parts add up."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from mlpack.common.arrays import Array, offsets_from
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import Role
from mlpack.sequences.hashing import as_integers
from mlpack.sequences.ragged import Column
from mlpack.sequences.stored_rows import StoredRows

# A model reads these only beside real tokens, whatever they hold beside the padding.
_FREE_IN_PADDING = (*Role.PADDING_MASK.value, *Role.SEGMENT_IDS.value, *Role.POSITIONS.value)


@dataclass
class ColumnFacts:
    """Plain values only, since they wait in a file. Rows are counted from the first one added."""

    present: int = 0  # the rows in which it is not null
    aligned: int = 0  # those in which it is as long as the tokens
    first_odd_row: int | None = None  # of the others
    longest: int = 0
    # The least and greatest of its values beside the padding, each as an integer.
    filler_range: list[int] = field(default_factory=list)
    filler_repeats: bool = False  # within a row

    def add(self, name: str, rows: StoredRows, first_row: int) -> None:
        column = rows.columns[name]
        is_aligned = np.zeros(len(column), bool)
        if ragged.is_list(column.type):
            sizes = ragged.sizes(column)
            is_aligned = (sizes == rows.widths) & ragged.is_present(column)
            self.longest = max(self.longest, int(sizes.max()))
        if self.aligned < first_row:  # some earlier rows lack it, or are odd themselves
            self._note_odd_row(self.aligned)
        if not is_aligned.all():
            self._note_odd_row(first_row + int(np.argmin(is_aligned)))
        elif name != rows.tokens and name not in _FREE_IN_PADDING and rows.is_padded:
            self._note_filler(column, rows)
        self.present += len(column) - column.null_count
        self.aligned += int(np.count_nonzero(is_aligned))

    def extend(self, later: ColumnFacts, first_row: int) -> None:
        if self.aligned < first_row:
            self._note_odd_row(self.aligned)
        if later.first_odd_row is not None:
            self._note_odd_row(first_row + later.first_odd_row)
        self.present += later.present
        self.aligned += later.aligned
        self.longest = max(self.longest, later.longest)
        self.filler_range = widened_range(self.filler_range, np.array(later.filler_range))
        self.filler_repeats |= later.filler_repeats

    @property
    def odd_row(self) -> int:
        """The first that is not aligned, if any is. It may come after all that have the column."""
        return self.aligned if self.first_odd_row is None else self.first_odd_row

    def has_content_in_padding(self, name: str) -> bool:
        """Padding is one value throughout. A lone label that could be a target is none."""
        if not self.filler_range:
            return False
        least, greatest = self.filler_range
        if least != greatest:
            return True
        return name in Role.LABELS.value and least > 0 and not self.filler_repeats

    def _note_odd_row(self, row: int) -> None:
        if self.first_odd_row is None:
            self.first_odd_row = row

    def _note_filler(self, column: Column, rows: StoredRows) -> None:
        filler = as_integers(rows.padding_of(column))
        if filler.dtype == np.uint64:
            filler = filler.view(np.int64)
        # A copy of the tokens is padded as they are. Each row decides, however rows are batched.
        spare = rows.widths - rows.lengths
        has_own_filler = ragged.count_in_rows(filler != rows.pad_tokens, offsets_from(spare)) > 0
        own_filler = filler[np.repeat(has_own_filler, spare)]
        self.filler_range = widened_range(self.filler_range, own_filler)
        self.filler_repeats |= bool((spare[has_own_filler] > 1).any())


def widened_range(bounds: list[int], values: Array) -> list[int]:
    """`bounds` is the least and greatest value so far, or empty."""
    if not len(values):
        return bounds
    found = [*bounds, int(values.min()), int(values.max())]
    return [min(found), max(found)]
