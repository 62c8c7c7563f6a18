"""Other packers' rows, in which some column marks the boundaries. They are read, never written."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mlpack.common.arrays import row_sums
from mlpack.common.errors import MlpackError
from mlpack.formats.packed import nemo
from mlpack.formats.packed.format import Format, ImpliedLimits, ShardShape
from mlpack.sequences import ragged
from mlpack.sequences.columns.boundaries import (
    NEMO_STARTS,
    Mark,
    Votes,
    is_listing,
    possible_marks,
    winning_mark,
)
from mlpack.sequences.columns.layout import MISPLACED, SAMPLE_IDS, SEQ_LENGTHS, Role
from mlpack.sequences.ragged import Batch, Column
from mlpack.sequences.stored_rows import BatchOrigin, StoredRows, find_padding

_NEMO_NOTE = f"{nemo.LOSS_MASK} was moved back from the token before each target to the target."


@dataclass(frozen=True, kw_only=True)
class MarkedFormat(Format):
    boundaries: Mark
    tokens: str

    def write(self, path: Path, blocks: Iterable[Batch], shape: ShardShape) -> None:
        raise TypeError("only the formats in FormatName are written")

    def decode(self, stored: Batch) -> Batch:
        rows = _rows_of(stored, self.tokens)
        reading = self.boundaries.read(rows)
        rows = replace(rows, lengths=reading.kept)
        columns = {SEQ_LENGTHS: ragged.join(reading.lengths, reading.offsets)}
        for name, column in rows.columns.items():
            if name == rows.mask:
                columns[name] = _without_numbers(rows.without_padding(column))
            elif not self._only_marks(name):
                columns[name] = rows.without_padding(column)
        if self.merges_targets and _is_mask(columns.get(nemo.LOSS_MASK)):
            columns[nemo.LOSS_MASK] = nemo.moved_back(columns[nemo.LOSS_MASK], reading.lengths)
        # Lengths with a wrong sum are a fault of their own.
        adds_up = row_sums(reading.lengths, reading.offsets) == reading.kept
        columns[MISPLACED] = adds_up & ~reading.is_sound
        return ragged.batch_of(columns)

    def implied_limits(self, stored: Batch) -> ImpliedLimits:
        rows = _rows_of(stored, self.tokens)
        is_padded = (self.boundaries.read(rows).kept < rows.widths).any()
        if not is_padded or rows.widths.min() < rows.widths.max():
            return ImpliedLimits()
        return ImpliedLimits(max_length=int(rows.widths[0]), origin="the stored width")

    def _only_marks(self, name: str) -> bool:
        """Such a column says nothing of a sequence on its own."""
        return is_listing(name) or (name == self.mark and not self.boundaries.is_positions)


def find_marked_format(batches: Iterable[Batch], tokens: str) -> Format | None:
    """Reads on until a column shows packs, since the first may hold one sequence each."""
    votes: dict[str, Votes] = {}
    for stored in batches:
        if tokens not in stored.schema.names:
            return None
        rows = _rows_of(stored, tokens)
        marks = list(possible_marks(rows))
        if not marks:
            return None
        for mark in marks:
            votes[mark.description] = votes.get(mark.description, Votes()).plus(mark.vote(rows))
        if winner := winning_mark(votes):
            return _format_for(winner, tokens)
    return None


def may_be_padded(stored: Batch, tokens: str) -> bool:
    """For rows with our own column of lengths. We never pad, but other packers may."""
    names = stored.schema.names
    if SAMPLE_IDS in names or tokens not in names:
        return False
    if Role.PADDING_MASK.find(names):
        return True
    column = stored.column(tokens)
    return ragged.is_list(column.type) and not np.ptp(ragged.sizes(column))


def _format_for(mark: Mark, tokens: str) -> MarkedFormat:
    marked = MarkedFormat(
        name="parquet" if mark.column == SEQ_LENGTHS else f"marked by {mark.column}",
        shard_name="",
        mark=mark.column,
        boundaries=mark,
        tokens=tokens,
    )
    if mark.column != NEMO_STARTS:
        return marked
    # Its trainer leaves each sequence's last token out of its inputs.
    return replace(
        marked, name="nemo", merges_targets=True, unseen_per_sequence=1, notes=(_NEMO_NOTE,)
    )


def _is_mask(column: Column | None) -> bool:
    return column is not None and ragged.is_number_list(column.type)


def _rows_of(stored: Batch, tokens: str) -> StoredRows:
    try:
        return find_padding(stored, tokens, BatchOrigin("", first_row=0, is_records=False))
    except MlpackError as error:  # the caller knows the file, and where the batch begins
        raise ValueError(error.cause) from None


def _without_numbers(mask: Column) -> Column:
    if mask.null_count:
        return mask
    values, offsets = ragged.split_numbers(mask)
    return ragged.join(np.minimum(values, 1).astype(values.dtype), offsets)
