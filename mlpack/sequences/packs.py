"""A batch of packs, in the columns of our Parquet form: join it, split it, and find what is wrong with it."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, offsets_from, place_in_row, row_of_value, row_sums, starts_in_row
from mlpack.errors import MlpackError
from mlpack.sequences import layout as names
from mlpack.sequences import ragged
from mlpack.sequences.layout import (
    MASKED_IDS,
    MASKED_LENGTHS,
    MASKED_POSITIONS,
    SEQ_LENGTHS,
    Layout,
)
from mlpack.sequences.ragged import Batch, Column

LENGTHS_DISAGREE = "the lengths disagree with the tokens"
_EMPTY = "a pack or a sequence is empty"
_COUNTS_DISAGREE = "a column has the wrong number of values"
_MASKED_OUTSIDE = "a masked position lies outside its own sequence"
_MARKERS = "[CLS] or [SEP] is not where the lengths say"
_POSITIONS = "the position ids do not restart with each sequence"
_MISPLACED = "the mask, the slots or the [CLS] places do not follow the format"
_FEWEST_FOR_MARKERS = 16


def join_packs(
    sequences: Batch | None, layout: Layout, lengths: Array, offsets: Array
) -> dict[str, Column]:
    """Pack `i` takes the rows `offsets[i]:offsets[i + 1]` of `sequences`. No token is copied."""
    columns = {SEQ_LENGTHS: ragged.join(lengths.astype(np.int32, copy=False), offsets)}
    if sequences is None:
        return columns
    for name in layout.per_token:
        values, ends = ragged.split(sequences.column(name))
        columns[name] = ragged.join(values, ends[offsets])
    if layout.masked_lm:
        positions, ends = ragged.split_numbers(sequences.column(MASKED_POSITIONS))
        shifted = positions + np.repeat(
            starts_in_row(lengths, offsets).astype(np.int32), np.diff(ends)
        )
        columns[MASKED_POSITIONS] = ragged.join(shifted, ends[offsets])
        columns[MASKED_IDS] = ragged.join(
            ragged.split(sequences.column(MASKED_IDS))[0], ends[offsets]
        )
        columns[MASKED_LENGTHS] = ragged.join(np.diff(ends).astype(np.int32), offsets)
    return columns | {
        name: ragged.join(sequences.column(name), offsets) for name in layout.per_sequence
    }


def split_packs(packs: Batch, layout: Layout) -> Batch:
    """One row a sequence. In a damaged pack, each gets what lies where the lengths say, as far as it exists."""
    lengths, offsets = _lengths(packs)
    if layout.tokens is None:
        return ragged.batch_of({"length": lengths})
    columns = {name: _pieces(packs.column(name), lengths, offsets) for name in layout.per_token}
    if layout.masked_lm:
        counts = ragged.to_numpy(_one_each(packs.column(MASKED_LENGTHS), offsets, fill=0)).astype(
            np.int64
        )
        positions, ends = ragged.split_numbers(
            _pieces(packs.column(MASKED_POSITIONS), counts.clip(0), offsets)
        )
        own = positions - np.repeat(starts_in_row(lengths, offsets), np.diff(ends))
        columns[MASKED_POSITIONS] = ragged.join(own.astype(np.int32), ends)
        columns[MASKED_IDS] = _pieces(packs.column(MASKED_IDS), counts.clip(0), offsets)
    return ragged.batch_of(
        columns | {name: _one_each(packs.column(name), offsets) for name in layout.per_sequence}
    )


def sound_sequences(packs: Batch, layout: Layout, file: Path, first_row: int) -> Batch:
    """Like `split_packs`, for those who will use the sequences: a damaged pack is an error."""
    sequences = split_packs(packs, layout)
    for fault, found in structural_faults(packs, layout, sequences).items():
        if found.any():
            remedy = "Run `mlpack audit` on it to see all the damage."
            raise MlpackError(fault, remedy, file, f"row {first_row + np.argmax(found)}")
    return sequences


def structural_faults(packs: Batch, layout: Layout, sequences: Batch) -> dict[str, Array]:
    """For each fault that would spoil unpacking, the packs that have it."""
    stated, offsets = ragged.split_numbers(packs.column(SEQ_LENGTHS))
    counts = np.diff(offsets)
    faults = {_EMPTY: (counts == 0) | (row_sums(stated == 0, offsets) > 0)}
    expected = dict.fromkeys(
        (*layout.per_sequence, *{names.SAMPLE_IDS} & set(packs.schema.names)), counts
    )
    if layout.tokens is not None:
        tokens = ragged.sizes(packs.column(layout.tokens))
        faults[LENGTHS_DISAGREE] = (row_sums(stated, offsets) != tokens) | (
            row_sums(stated < 0, offsets) > 0
        )
        expected |= dict.fromkeys(layout.per_token, tokens)
    if layout.masked_lm:
        masked = row_sums(*ragged.split_numbers(packs.column(MASKED_LENGTHS)))
        expected |= {MASKED_LENGTHS: counts, MASKED_POSITIONS: masked, MASKED_IDS: masked}
        positions, ends = ragged.split_numbers(sequences.column(MASKED_POSITIONS))
        outside = (positions < 0) | (positions >= np.repeat(stated, np.diff(ends)))
        faults[_MASKED_OUTSIDE] = row_sums(outside, ends[offsets]) > 0
    faults[_COUNTS_DISAGREE] = np.zeros(len(counts), bool)
    for name, sizes in expected.items():
        faults[_COUNTS_DISAGREE] |= ragged.sizes(packs.column(name)) != sizes
    if names.MISPLACED in packs.schema.names:
        faults[_MISPLACED] = ragged.to_numpy(packs.column(names.MISPLACED)).astype(bool)
    return faults


def marker_faults(packs: Batch, layout: Layout, sequences: Batch) -> dict[str, Array]:
    """Packs whose [CLS], [SEP] or position ids do not match their lengths."""
    lengths, offsets = _lengths(packs)
    faults = {}
    if layout.is_bert:
        tokens, ends = ragged.split_numbers(sequences.column(layout.tokens))
        wrong = np.diff(ends) < np.maximum(lengths, 1)
        whole = np.flatnonzero(~wrong)
        for marker, places in zip(
            _markers(packs, layout), (ends[whole], ends[whole + 1] - 1), strict=True
        ):
            if marker is not None:
                wrong[whole] |= tokens[places] != marker
        faults[_MARKERS] = row_sums(wrong, offsets) > 0
    if names.POSITION_IDS in packs.schema.names and ragged.is_integer_list(
        packs.column(names.POSITION_IDS).type
    ):
        positions, ends = ragged.split_numbers(
            _pieces(packs.column(names.POSITION_IDS), lengths, offsets)
        )
        first = positions - place_in_row(np.diff(ends))
        # RoBERTa counts from 2; the pack's first sequence shows where this data counts from.
        origin = np.repeat(np.append(first, 0)[ends[offsets[:-1]]], np.diff(ends[offsets]))
        faults[_POSITIONS] = (
            row_sums((first != origin) | (first < 0) | (first > 2), ends[offsets]) > 0
        )
    return faults


def _markers(packs: Batch, layout: Layout) -> tuple[int | None, int | None]:
    """This vocabulary's [CLS] and [SEP]: what most packs start and end with, whatever their lengths say."""
    tokens, ends = ragged.split_numbers(packs.column(layout.tokens))
    filled = np.flatnonzero(np.diff(ends))
    edges = tokens[ends[filled]], tokens[ends[filled + 1] - 1]
    if 2 * max((edges[0] == names.CLS).sum(), (edges[1] == names.SEP).sum()) >= len(filled):
        return names.CLS, names.SEP
    medians = [np.sort(edge)[len(edge) // 2] for edge in edges]
    first, last = (
        int(median) if len(edge) >= _FEWEST_FOR_MARKERS and (edge == median).mean() > 0.9 else None
        for edge, median in zip(edges, medians, strict=True)
    )
    return first, last


def _lengths(packs: Batch) -> tuple[Array, Array]:
    lengths, offsets = ragged.split_numbers(packs.column(SEQ_LENGTHS))
    return lengths.astype(np.int64).clip(0, 2**31 - 1), offsets


def _pieces(column: Column, counts: Array, offsets: Array) -> Column:
    values, ends = ragged.split(column)
    whole = offsets_from(counts)
    if np.array_equal(whole[offsets], ends):
        return ragged.join(values, whole)
    pack = row_of_value(offsets)
    starts = np.minimum(ends[pack] + starts_in_row(counts, offsets), ends[pack + 1])
    return ragged.cut(values, starts, np.minimum(counts, ends[pack + 1] - starts))


def _one_each(column: Column, offsets: Array, fill: int | None = None) -> Column:
    values, ends = ragged.split(column)
    if np.array_equal(ends, offsets):
        return values
    pack = row_of_value(offsets)
    places = ends[pack] + place_in_row(np.diff(offsets))
    found = values.take(pa.array(places, mask=places >= ends[pack + 1]))
    return found if fill is None else found.fill_null(fill)
