"""Padded rows in which a mask gives each slot the number of its sequence, from 1: Habana's and Graphcore's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array, offsets_from, place_in_row
from mlpack.sequences import layout as names
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch, Column


@dataclass(frozen=True)
class Numbered:
    """Matrices with one row a pack. Sequences are whole and in order, and padding follows them."""

    tokens: Array
    numbers: Array
    segments: Array
    positions: Array
    masked_positions: Array
    masked_ids: Array
    masked_numbers: Array
    labels: Array
    present: Array


def from_packs(packs: Batch, width: int, masked_slots: int, sequence_slots: int) -> Numbered:
    def matrix(name: str, slots: int) -> Array:
        return ragged.to_matrix(*ragged.split_numbers(packs.column(name)), slots)

    lengths, offsets = ragged.split_numbers(packs.column(names.SEQ_LENGTHS))
    masked = ragged.split_numbers(packs.column(names.MASKED_LENGTHS))[0]
    number, token_ends = (
        place_in_row(np.diff(offsets)).astype(np.int32) + 1,
        offsets_from(lengths)[offsets],
    )
    return Numbered(
        tokens=matrix(names.TOKENS, width),
        numbers=ragged.to_matrix(np.repeat(number, lengths), token_ends, width),
        segments=matrix(names.SEGMENTS, width),
        positions=ragged.to_matrix(place_in_row(lengths), token_ends, width),
        masked_positions=matrix(names.MASKED_POSITIONS, masked_slots),
        masked_ids=matrix(names.MASKED_IDS, masked_slots),
        masked_numbers=ragged.to_matrix(
            np.repeat(number, masked), offsets_from(masked)[offsets], masked_slots
        ),
        labels=matrix(names.NEXT_SENTENCE, sequence_slots),
        present=ragged.to_matrix(np.ones(len(lengths)), offsets, sequence_slots),
    )


def to_packs(rows: Numbered, misplaced: Array) -> Batch:
    slots = rows.present.shape[1]
    numbers, masked_numbers = (
        m.clip(0, slots).astype(np.int32) for m in (rows.numbers, rows.masked_numbers)
    )
    lengths, masked = _count_each(numbers, slots), _count_each(masked_numbers, slots)
    exists, real, used = (
        np.arange(slots) < numbers.max(axis=1)[:, None],
        numbers > 0,
        masked_numbers > 0,
    )
    misplaced = (
        misplaced
        | (numbers != rows.numbers).any(axis=1)
        | (masked_numbers != rows.masked_numbers).any(axis=1)
    )
    misplaced |= ~in_order(numbers) | ((rows.present != 0) != exists).any(axis=1)
    misplaced |= ((rows.tokens != 0) & ~real).any(axis=1)
    by_number = np.argsort(np.where(used, masked_numbers, slots + 1), axis=1, kind="stable")
    used = np.take_along_axis(used, by_number, axis=1)
    return ragged.batch_of(
        {
            names.SEQ_LENGTHS: _where(lengths, exists),
            names.TOKENS: _where(rows.tokens, real),
            names.SEGMENTS: _where(rows.segments, real),
            names.POSITION_IDS: _where(rows.positions, real),
            names.MASKED_POSITIONS: _where(
                np.take_along_axis(rows.masked_positions, by_number, axis=1), used
            ),
            names.MASKED_IDS: _where(np.take_along_axis(rows.masked_ids, by_number, axis=1), used),
            names.MASKED_LENGTHS: _where(masked, exists),
            names.NEXT_SENTENCE: _where(rows.labels, exists),
            names.MISPLACED: misplaced,
        }
    )


def sequence_starts(numbers: Array, slots: int) -> Array:
    """Where each sequence begins in its row, and 0 for one that is absent."""
    lengths = _count_each(numbers.clip(0, slots).astype(np.int32), slots)
    return np.where(lengths > 0, lengths.cumsum(axis=1) - lengths, 0).astype(np.int32)


def in_order(numbers: Array) -> Array:
    """Per row: whether the numbers never fall, with all the padding at the end."""
    before, after = numbers[:, :-1], numbers[:, 1:]
    return ((after == 0) | ((before != 0) & (after >= before))).all(axis=1)


def matrices(stored: Batch, *groups: tuple[str, ...]) -> list[Array]:
    """The named columns as matrices. Those in one group must have one width."""
    found = []
    for group in groups:
        width = int(ragged.sizes(stored.column(group[0]))[0])
        for name in group:
            values, offsets = ragged.split_numbers(stored.column(name))
            if not width or (np.diff(offsets) != width).any():
                raise ValueError(f"{name} must have {width or 'some'} values in every row")
            found.append(values.reshape(-1, width))
    return found


def _count_each(numbers: Array, slots: int) -> Array:
    cells = numbers + np.arange(len(numbers))[:, None] * (slots + 1)
    return np.bincount(cells.ravel(), minlength=len(numbers) * (slots + 1)).reshape(-1, slots + 1)[
        :, 1:
    ]


def _where(matrix: Array, kept: Array) -> Column:
    return ragged.join(matrix[kept], offsets_from(kept.sum(axis=1)))
