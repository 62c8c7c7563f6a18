"""Cut sequences into pieces, and join those again.

Sequence `i` has the pieces from `first_pieces[i]` to `first_pieces[i + 1]`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import (
    Array,
    ceil_div,
    offsets_from,
    row_of_value,
    row_sums,
    starts_in_row,
)
from mlpack.common.errors import require_range
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import LENGTH, Layout, Role
from mlpack.sequences.packs import split_rows
from mlpack.sequences.ragged import Batch, Column


class Pieces(NamedTuple):
    lengths: Array
    first_pieces: Array

    @classmethod
    def of(cls, lengths: Array, max_length: int) -> Pieces:
        """Full rows, and then the remainder. An empty sequence stays one piece."""
        first_pieces = offsets_from(ceil_div(lengths, max_length).clip(1))
        require_range("the number of pieces", int(first_pieces[-1]), 0)
        piece_lengths = np.full(first_pieces[-1], max_length, lengths.dtype)
        full_rows = np.diff(first_pieces) - 1
        piece_lengths[first_pieces[1:] - 1] = lengths - full_rows * max_length
        return cls(piece_lengths, first_pieces)

    def of_sequences(self, start: int, stop: int) -> Pieces:
        first_pieces = self.first_pieces[start : stop + 1]
        lengths = self.lengths[first_pieces[0] : first_pieces[-1]]
        return Pieces(lengths, first_pieces - first_pieces[0])

    @property
    def origins(self) -> Array:
        """The sequence of each piece."""
        return row_of_value(self.first_pieces)

    @property
    def offsets(self) -> Array:
        """Where each piece starts in its sequence."""
        return starts_in_row(self.lengths, self.first_pieces)


def cut_into_pieces(sequences: Batch, layout: Layout, pieces: Pieces) -> Batch:
    """One row per piece. Each has its sequence's other values, and positions that start again."""
    if not layout.has_tokens:
        return ragged.batch_of({LENGTH: pieces.lengths})
    columns = ragged.columns_of(sequences)
    for name in layout.per_token:
        columns[name] = split_rows(columns[name], pieces.lengths, pieces.first_pieces)
    if layout.per_sequence:
        repeated = ragged.take(sequences.select(layout.per_sequence), pieces.origins)
        columns |= ragged.columns_of(repeated)
    for name in Role.POSITIONS.find_all(layout.per_token):
        columns[name] = _plus(columns[name], -pieces.offsets)
    return ragged.batch_of(columns)


def join_pieces(rows: Batch, layout: Layout, pieces: Pieces) -> Batch:
    """The inverse of `cut_into_pieces`."""
    if not layout.has_tokens:
        return ragged.batch_of({LENGTH: row_sums(pieces.lengths, pieces.first_pieces)})
    columns = ragged.columns_of(rows)
    for name in Role.POSITIONS.find_all(layout.per_token):
        columns[name] = _plus(columns[name], pieces.offsets)
    for name in layout.per_token:
        values, offsets = ragged.split(columns[name])
        columns[name] = ragged.join(values, offsets[pieces.first_pieces])
    if layout.per_sequence:
        of_first = ragged.take(rows.select(layout.per_sequence), pieces.first_pieces[:-1])
        columns |= ragged.columns_of(of_first)
    return ragged.batch_of(columns)


def _plus(positions: Column, amounts: Array) -> Column:
    """With one amount for each row. Positions that are no plain integers stay as they are."""
    values, offsets = ragged.split(positions)
    if not ragged.is_integer_list(positions.type) or values.null_count:
        return positions
    numbers = ragged.to_numpy(values)
    return ragged.join(
        numbers + np.repeat(amounts, np.diff(offsets)).astype(numbers.dtype), offsets
    )
