"""Padded rows whose mask numbers each slot's sequence, from 1: Habana's and Graphcore's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.common.arrays import Array, offsets_from, place_in_row
from mlpack.formats.packed.format import ImpliedLimits
from mlpack.sequences import ragged
from mlpack.sequences.columns import layout
from mlpack.sequences.ragged import Batch, Column

MAX_INT32 = 2**31 - 1  # the largest value that these formats are written with


@dataclass(frozen=True, kw_only=True)
class NumberedRows:
    """Matrices with one row per pack. Sequences are whole and in order, and padding follows."""

    # One slot per token.
    tokens: Array
    numbers: Array
    segments: Array
    positions: Array
    # One slot per masked position.
    masked_positions: Array
    masked_ids: Array
    masked_numbers: Array
    # One slot per sequence.
    next_sentence: Array
    present: Array


def from_packs(packs: Batch, *, width: int, masked_slots: int, sequence_slots: int) -> NumberedRows:
    def padded(name: str, slots: int) -> Array:
        values, offsets = ragged.split_numbers(packs.column(name))
        return ragged.to_matrix(values, offsets, slots)

    lengths, offsets = ragged.split_numbers(packs.column(layout.SEQ_LENGTHS))
    masked_counts = ragged.flat_numbers(packs.column(layout.MASKED_LENGTHS))
    numbers = place_in_row(np.diff(offsets)).astype(np.int32) + 1
    token_offsets = offsets_from(lengths)[offsets]
    masked_offsets = offsets_from(masked_counts)[offsets]
    masked_numbers = np.repeat(numbers, masked_counts)
    return NumberedRows(
        tokens=padded(layout.TOKENS, width),
        numbers=ragged.to_matrix(np.repeat(numbers, lengths), token_offsets, width),
        segments=padded(layout.SEGMENTS, width),
        positions=ragged.to_matrix(place_in_row(lengths), token_offsets, width),
        masked_positions=padded(layout.MASKED_POSITIONS, masked_slots),
        masked_ids=padded(layout.MASKED_IDS, masked_slots),
        masked_numbers=ragged.to_matrix(masked_numbers, masked_offsets, masked_slots),
        next_sentence=padded(layout.NEXT_SENTENCE, sequence_slots),
        present=ragged.to_matrix(np.ones(len(lengths)), offsets, sequence_slots),
    )


def to_packs(rows: NumberedRows, *, misplaced: Array) -> Batch:
    """`misplaced` marks the rows in which the caller has already found a fault."""
    slots = rows.present.shape[1]
    numbers = _clipped(rows.numbers, slots)
    masked_numbers = _clipped(rows.masked_numbers, slots)
    is_token = numbers > 0
    is_sequence = np.arange(slots) < numbers.max(axis=1)[:, None]

    misplaced = misplaced | ~in_order(numbers)
    misplaced |= (numbers != rows.numbers).any(axis=1)
    misplaced |= (masked_numbers != rows.masked_numbers).any(axis=1)
    misplaced |= ((rows.present != 0) != is_sequence).any(axis=1)
    misplaced |= ((rows.tokens != 0) & ~is_token).any(axis=1)

    # Masked slots may come in any order. Sort them by sequence, with the unused ones last.
    sort_keys = np.where(masked_numbers > 0, masked_numbers, slots + 1)
    order = np.argsort(sort_keys, axis=1, kind="stable")
    is_masked = np.take_along_axis(masked_numbers, order, axis=1) > 0
    masked_positions = np.take_along_axis(rows.masked_positions, order, axis=1)
    masked_ids = np.take_along_axis(rows.masked_ids, order, axis=1)
    return ragged.batch_of(
        {
            layout.SEQ_LENGTHS: _lists_where(_count_each(numbers, slots), is_sequence),
            layout.TOKENS: _lists_where(rows.tokens, is_token),
            layout.SEGMENTS: _lists_where(rows.segments, is_token),
            layout.POSITION_IDS: _lists_where(rows.positions, is_token),
            layout.MASKED_POSITIONS: _lists_where(masked_positions, is_masked),
            layout.MASKED_IDS: _lists_where(masked_ids, is_masked),
            layout.MASKED_LENGTHS: _lists_where(_count_each(masked_numbers, slots), is_sequence),
            layout.NEXT_SENTENCE: _lists_where(rows.next_sentence, is_sequence),
            layout.MISPLACED: misplaced,
        }
    )


def sequence_starts(numbers: Array, slots: int) -> Array:
    """Where each sequence begins in its row, and 0 for one that is absent."""
    lengths = _count_each(_clipped(numbers, slots), slots)
    return np.where(lengths > 0, lengths.cumsum(axis=1) - lengths, 0).astype(np.int32)


def in_order(numbers: Array) -> Array:
    """For each row, whether the numbers never fall, with all the padding at the end."""
    before = numbers[:, :-1]
    after = numbers[:, 1:]
    return ((after == 0) | ((before != 0) & (after >= before))).all(axis=1)


def stored_width(stored: Batch, name: str) -> int:
    return int(ragged.sizes(stored.column(name))[0])


def stored_matrix(stored: Batch, name: str, width: int) -> Array:
    values, offsets = ragged.split_numbers(stored.column(name))
    if not width or (np.diff(offsets) != width).any():
        raise ValueError(f"{name} must have {width or 'some'} values in every row")
    return values.reshape(-1, width)


def stored_limits(stored: Batch, *, per_token: str, per_sequence: str) -> ImpliedLimits:
    return ImpliedLimits(
        max_length=stored_width(stored, per_token),
        max_per_pack=stored_width(stored, per_sequence),
        origin="the stored width",
    )


def _clipped(numbers: Array, slots: int) -> Array:
    return numbers.clip(0, slots).astype(np.int32)


def _count_each(numbers: Array, slots: int) -> Array:
    """For each row, how often it has each number from 1 to `slots`."""
    bins = slots + 1
    cells = numbers + np.arange(len(numbers))[:, None] * bins
    counts = np.bincount(cells.ravel(), minlength=len(numbers) * bins)
    return counts.reshape(-1, bins)[:, 1:]


def _lists_where(matrix: Array, kept: Array) -> Column:
    return ragged.join(matrix[kept], offsets_from(kept.sum(axis=1)))
