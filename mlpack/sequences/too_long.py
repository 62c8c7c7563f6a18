"""What becomes of a sequence that does not fit a row.

Planning, writing and auditing all apply this one policy, so they cannot differ.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, offsets_from, row_sums
from mlpack.common.choices import TooLong
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import (
    LENGTH,
    MASKED_LM_COLUMNS,
    MASKED_POSITIONS,
    Layout,
)
from mlpack.sequences.columns.targets import count_targets
from mlpack.sequences.pieces import Pieces, cut_into_pieces
from mlpack.sequences.ragged import Batch, Column


class Fitted(NamedTuple):
    """The sequences that go into packs."""

    sequences: Batch
    origins: Array  # for each, its row in the batch that was given
    supervised_tokens_lost: int = 0  # by truncation
    left_without_target: int = 0  # the sequences that had some, and lost them all
    offsets: Array | None = None  # where each starts in its origin; None unless some were split


@dataclass(frozen=True)
class TooLongPolicy:
    """Under `error` every sequence is kept as it is, and refusing the data is up to the caller."""

    max_length: int | None
    action: str = TooLong.ERROR
    drop_empty: bool = False
    drop_untrained: bool = False  # which lengths alone cannot show

    def fit_lengths(self, lengths: Array) -> None:
        """Change `lengths` to what is left of each sequence. A dropped one gets 0."""
        lengths[self._drops(lengths)] = 0
        if (cut := self._truncates_at) is not None:
            np.minimum(lengths, cut, out=lengths)

    def pieces(self, lengths: Array) -> Pieces | None:
        """None unless some of these are to be split."""
        if self.action != TooLong.SPLIT or self.max_length is None:
            return None
        if lengths.max(initial=0) <= self.max_length:
            return None
        return Pieces.of(lengths, self.max_length)

    def planned_lengths(self, lengths: Array) -> Array:
        """One for each piece, or else for each sequence. A dropped one has 0."""
        lengths = lengths.copy()
        self.fit_lengths(lengths)
        pieces = self.pieces(lengths)
        return lengths if pieces is None else pieces.lengths

    def untrained(self, sequences: Batch, layout: Layout) -> Array:
        """Whether each is dropped for having no target, once it is truncated."""
        if self.drop_untrained and layout.has_tokens:
            if (cut := self._truncates_at) is not None:
                lengths = ragged.sizes(sequences.column(layout.tokens))
                sequences = _truncate(sequences, layout, lengths, cut)
            if (targets := count_targets(sequences, layout)) is not None:
                return targets == 0
        return np.zeros(sequences.num_rows, bool)

    def apply(self, sequences: Batch, layout: Layout) -> Fitted:
        """Drop, truncate and split. A batch that needs none of that is handed back itself."""
        if layout.has_tokens:
            lengths = ragged.sizes(sequences.column(layout.tokens))
        else:
            lengths = ragged.to_numpy(sequences.column(LENGTH))
        origins = np.flatnonzero(~(self._drops(lengths) | self.untrained(sequences, layout)))
        if len(origins) < len(lengths):
            sequences = ragged.take(sequences, origins)
            lengths = lengths[origins]

        if (pieces := self.pieces(lengths)) is not None:
            rows = cut_into_pieces(sequences, layout, pieces)
            return Fitted(rows, origins[pieces.origins], offsets=pieces.offsets)
        cut = self._truncates_at
        if cut is None or lengths.max(initial=0) <= cut:
            return Fitted(sequences, origins)
        truncated = _truncate(sequences, layout, lengths, cut)
        before = count_targets(sequences, layout)
        after = count_targets(truncated, layout)
        if before is None or after is None:
            return Fitted(truncated, origins)
        return Fitted(
            truncated,
            origins,
            supervised_tokens_lost=int((before - after).sum()),
            left_without_target=int(np.count_nonzero((before > 0) & (after == 0))),
        )

    @property
    def _truncates_at(self) -> int | None:
        return self.max_length if self.action == TooLong.TRUNCATE else None

    def _drops(self, lengths: Array) -> Array:
        dropped = np.zeros(len(lengths), bool)
        if self.drop_empty:
            dropped |= lengths == 0
        if self.action == TooLong.DROP and self.max_length is not None:
            dropped |= lengths > self.max_length
        return dropped


def _truncate(sequences: Batch, layout: Layout, lengths: Array, max_length: int) -> Batch:
    if not layout.has_tokens:
        return ragged.batch_of({LENGTH: np.minimum(lengths, max_length)})
    tail = np.zeros(len(lengths), np.int64)
    if layout.is_bert:
        tail[lengths > max_length] = 1  # the closing [SEP] stays
    head = np.minimum(lengths, max_length) - tail

    columns = ragged.columns_of(sequences)
    for name in layout.per_token:
        columns[name] = _head_and_tail(columns[name], head, tail)
    if layout.masked_lm:
        positions, offsets = ragged.split_numbers(columns[MASKED_POSITIONS])
        kept = positions < np.repeat(head, np.diff(offsets))
        kept_offsets = offsets_from(row_sums(kept, offsets))
        for name in MASKED_LM_COLUMNS:
            values = ragged.flat_numbers(columns[name])
            columns[name] = ragged.join(values[kept], kept_offsets)
    return ragged.batch_of(columns)


def _head_and_tail(column: Column, head: Array, tail: Array) -> Column:
    """Each row's first `head` values, and then its last `tail`."""
    values, offsets = ragged.split(column)
    starts = np.column_stack([offsets[:-1], offsets[1:] - tail])
    counts = np.column_stack([head, tail])
    pieces = ragged.cut(values, starts.ravel(), counts.ravel())
    return ragged.join(pieces.values, offsets_from(head + tail))
