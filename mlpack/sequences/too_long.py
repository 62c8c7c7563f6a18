"""What becomes of a sequence that does not fit a row.

Planning, writing and auditing all apply this one policy, so they cannot differ.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array, offsets_from, row_sums
from mlpack.choices import TooLong
from mlpack.sequences import ragged
from mlpack.sequences.layout import (
    IGNORED_LABEL,
    LENGTH,
    MASKED_LM_COLUMNS,
    MASKED_POSITIONS,
    Layout,
    Role,
)
from mlpack.sequences.ragged import Batch, Column


class Fitted(NamedTuple):
    """The sequences that go into packs."""

    sequences: Batch
    origins: Array  # for each, its row in the batch that was given
    supervised_tokens_lost: int  # labels and masked positions, by truncation


@dataclass(frozen=True)
class TooLongPolicy:
    """Under `error` every sequence is kept as it is, and refusing the data is up to the caller."""

    max_length: int | None
    action: str = TooLong.ERROR
    drop_empty: bool = False

    def fit_lengths(self, lengths: Array) -> None:
        """Change `lengths` to those that the sequences will have. A dropped one gets 0."""
        lengths[self._drops(lengths)] = 0
        if (cut := self._truncates_at) is not None:
            np.minimum(lengths, cut, out=lengths)

    def apply(self, sequences: Batch, layout: Layout) -> Fitted:
        """Drop and truncate. A batch that needs neither is handed back itself."""
        if layout.has_tokens:
            lengths = ragged.sizes(sequences.column(layout.tokens))
        else:
            lengths = ragged.to_numpy(sequences.column(LENGTH))
        origins = np.flatnonzero(~self._drops(lengths))
        if len(origins) < len(lengths):
            sequences = ragged.take(sequences, origins)
            lengths = lengths[origins]

        cut = self._truncates_at
        if cut is None or lengths.max(initial=0) <= cut:
            return Fitted(sequences, origins, supervised_tokens_lost=0)
        truncated = _truncate(sequences, layout, lengths, cut)
        lost = _supervised_tokens(sequences, layout) - _supervised_tokens(truncated, layout)
        return Fitted(truncated, origins, supervised_tokens_lost=lost)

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


def _supervised_tokens(sequences: Batch, layout: Layout) -> int:
    total = 0
    if layout.masked_lm:
        total += int(ragged.sizes(sequences.column(MASKED_POSITIONS)).sum())
    if labels := Role.LABELS.find(layout.per_token):
        total += int((ragged.flat_numbers(sequences.column(labels)) != IGNORED_LABEL).sum())
    return total
