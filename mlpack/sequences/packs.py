"""Join sequences into packs, and split them again. A batch of packs has our Parquet columns."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from, place_in_row, row_of_value, starts_in_row
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import (
    LENGTH,
    MASKED_IDS,
    MASKED_LENGTHS,
    MASKED_POSITIONS,
    SEQ_LENGTHS,
    Layout,
)
from mlpack.sequences.ragged import Batch, Column


def join_packs(
    sequences: Batch | None, layout: Layout, lengths: Array, offsets: Array
) -> dict[str, Column]:
    """Pack `i` takes the rows `offsets[i]:offsets[i + 1]` of `sequences`. No token is copied."""
    columns = {SEQ_LENGTHS: ragged.join(lengths.astype(np.int32, copy=False), offsets)}
    if sequences is None:
        return columns
    for name in layout.per_token:
        values, token_offsets = ragged.split(sequences.column(name))
        columns[name] = ragged.join(values, token_offsets[offsets])
    if layout.masked_lm:
        columns |= _join_masked(sequences, lengths, offsets)
    for name in layout.per_sequence:
        columns[name] = ragged.join(sequences.column(name), offsets)
    return columns


def _join_masked(sequences: Batch, lengths: Array, offsets: Array) -> dict[str, Column]:
    positions, slot_offsets = ragged.split_numbers(sequences.column(MASKED_POSITIONS))
    ids, _ = ragged.split(sequences.column(MASKED_IDS))
    counts = np.diff(slot_offsets)
    shifts = np.repeat(starts_in_row(lengths, offsets).astype(np.int32), counts)
    return {
        MASKED_POSITIONS: ragged.join(positions + shifts, slot_offsets[offsets]),
        MASKED_IDS: ragged.join(ids, slot_offsets[offsets]),
        MASKED_LENGTHS: ragged.join(counts.astype(np.int32), offsets),
    }


def split_packs(packs: Batch, layout: Layout) -> Batch:
    """One row per sequence.

    In a damaged pack, each gets what lies where the lengths say, as far as it exists.
    """
    lengths, offsets = usable_lengths(packs)
    if not layout.has_tokens:
        return ragged.batch_of({LENGTH: lengths})
    columns = {}
    for name in layout.per_token:
        columns[name] = split_rows(packs.column(name), lengths, offsets)
    if layout.masked_lm:
        columns |= _split_masked(packs, lengths, offsets)
    for name in layout.per_sequence:
        columns[name] = _one_per_sequence(packs.column(name), offsets)
    return ragged.batch_of(columns)


def _split_masked(packs: Batch, lengths: Array, offsets: Array) -> dict[str, Column]:
    stated = _one_per_sequence(packs.column(MASKED_LENGTHS), offsets)
    if stated.null_count:
        stated = stated.fill_null(0)
    counts = ragged.to_numpy(stated).astype(np.int64).clip(0)
    in_pack = split_rows(packs.column(MASKED_POSITIONS), counts, offsets)
    positions, slot_offsets = ragged.split_numbers(in_pack)
    shifts = np.repeat(starts_in_row(lengths, offsets), np.diff(slot_offsets))
    return {
        MASKED_POSITIONS: ragged.join((positions - shifts).astype(np.int32), slot_offsets),
        MASKED_IDS: split_rows(packs.column(MASKED_IDS), counts, offsets),
    }


def usable_lengths(packs: Batch) -> tuple[Array, Array]:
    """The stated lengths, clipped so that sums of them are safe, and the packs' offsets."""
    lengths, offsets = ragged.split_numbers(packs.column(SEQ_LENGTHS))
    return lengths.astype(np.int64).clip(0, np.iinfo(np.int32).max), offsets


def split_rows(column: Column, counts: Array, offsets: Array) -> Column:
    """Cut row `i` into pieces of `counts[offsets[i]:offsets[i + 1]]` values, as far as it goes."""
    values, row_offsets = ragged.split(column)
    piece_offsets = offsets_from(counts)
    if np.array_equal(piece_offsets[offsets], row_offsets):
        return ragged.join(values, piece_offsets)
    row = row_of_value(offsets)
    row_ends = row_offsets[row + 1]
    starts = np.minimum(row_offsets[row] + starts_in_row(counts, offsets), row_ends)
    return ragged.cut(values, starts, np.minimum(counts, row_ends - starts))


def _one_per_sequence(column: Column, offsets: Array) -> Column:
    """A pack that has too few values gives nulls."""
    values, row_offsets = ragged.split(column)
    if np.array_equal(row_offsets, offsets):
        return values
    row = row_of_value(offsets)
    places = row_offsets[row] + place_in_row(np.diff(offsets))
    return values.take(pa.array(places, mask=places >= row_offsets[row + 1]))
