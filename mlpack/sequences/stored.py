"""From rows as they are stored, perhaps padded, to bare sequences."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, offsets_from, row_sums
from mlpack.errors import MlpackError, brief
from mlpack.formats.part import Part
from mlpack.sequences import layout as names
from mlpack.sequences import ragged
from mlpack.sequences.layout import (
    MASKED_IDS,
    MASKED_POSITIONS,
    MASKED_WEIGHTS,
    NEXT_SENTENCE,
    Layout,
)
from mlpack.sequences.ragged import Batch, Column

_RECORD_FEATURES = (*names.BERT_COLUMNS, "input_mask", MASKED_WEIGHTS)
_PACKED_MARKS = (
    names.SEQ_LENGTHS,
    "packed_input_len",
    "packed_input_ids",
    "next_sentence_positions",
)
_MEND = "Correct that row, or generate the file again."


@dataclass(frozen=True)
class Rows:
    """One stored batch, checked, with the place of the real tokens in each row."""

    columns: dict[str, Column]  # masked positions are already unpadded
    widths: Array
    leading: Array
    lengths: Array
    mask: str | None
    mask_is_ones: bool
    masked_slots: int  # the padded width of the masked positions; 0 if they were ragged


class _Checker:
    def __init__(self, part: Part, first_row: int) -> None:
        self.part, self.first_row = part, first_row

    def refuse(self, cause: str, remedy: str, row: int = 0) -> MlpackError:
        unit = "record" if self.part.container.endswith("record") else "row"
        return MlpackError(cause, remedy, self.part.path, f"{unit} {self.first_row + row}")

    def require(self, sound: Array, cause: str, offsets: Array | None = None) -> None:
        """`sound` has one item a row or, with `offsets`, one a value."""
        if not sound.all():
            first = int(np.argmin(sound))
            row = first if offsets is None else int(np.searchsorted(offsets, first, "right")) - 1
            raise self.refuse(cause, _MEND, row)

    def numbers(
        self, columns: dict[str, Column], name: str, whole: bool = True
    ) -> tuple[Array, Array]:
        column = columns[name]
        if column.null_count:
            self.require(ragged.to_numpy(column.is_valid()), f"{name} is null or missing")
        kind = column.type.value_type if ragged.is_list(column.type) else pa.string()
        if not (
            pa.types.is_floating(kind)
            or pa.types.is_boolean(kind)
            or ragged.is_integer_list(column.type)
        ):
            raise self.refuse(
                f"{name} holds {brief(column.type)}", "It must be a list of whole numbers."
            )
        values, offsets = ragged.split(column)
        if values.null_count:
            self.require(ragged.to_numpy(values.is_valid()), f"{name} holds a null", offsets)
        numbers = ragged.to_numpy(values)
        if whole and numbers.dtype.kind == "f":
            self.require(
                (np.floor(numbers) == numbers) & (abs(numbers) < 2**53),
                f"{name} holds a fraction",
                offsets,
            )
            numbers = numbers.astype(np.int64)
            columns[name] = ragged.join(numbers, offsets)
        return numbers, offsets


def inspect_rows(batch: Batch, tokens: str, part: Part, first_row: int) -> Rows:
    checker, columns = _Checker(part, first_row), ragged.columns_of(batch)
    _require_columns(columns, tokens, checker)
    offsets = checker.numbers(columns, tokens)[1]
    widths = np.diff(offsets)
    leading, lengths, ones = np.zeros_like(widths), widths, True
    if mask := next((name for name in names.PADDING_MASKS if name in columns), None):
        from mlpack.sequences.kernels import mask_extents

        values, mask_offsets = checker.numbers(columns, mask, whole=False)
        checker.require(np.diff(mask_offsets) == widths, f"{mask} and {tokens} differ in length")
        leading, lengths, ones = mask_extents(values, offsets)
    slots = 0
    if names.has_masked_lm(columns):
        slots = _unpad_masked(columns, leading, lengths, checker)
        _flatten_next_sentence(columns, checker)
    return Rows(columns, widths, leading, lengths, mask, ones, slots)


def unpad(rows: Rows, layout: Layout) -> Batch:
    columns = {}
    for name in layout.columns:
        column = rows.columns.get(name)
        if column is None:  # JSON Lines may leave a key out for a long stretch
            column = pa.nulls(len(rows.lengths))
        elif name in layout.per_token and ragged.is_list(column.type):
            values, offsets = ragged.split(column)
            if np.array_equal(np.diff(offsets), rows.widths):
                column = ragged.cut(values, offsets[:-1] + rows.leading, rows.lengths)
        columns[name] = column
    return ragged.batch_of(columns)


def _require_columns(columns: dict[str, Column], tokens: str, checker: _Checker) -> None:
    if any(mark in columns for mark in _PACKED_MARKS):
        raise checker.refuse(
            "this data is already packed", "Use `mlpack audit`, or `mlpack unpack` it first."
        )
    if reserved := [name for name in names.RESERVED if name in columns]:
        raise checker.refuse(
            f"packed data needs the column name {reserved[0]!r}", "Rename that column."
        )
    if tokens not in columns:
        cause = f"{tokens!r} is missing; there are {brief(', '.join(columns), 300)}"
        raise checker.refuse(cause, "Name the column of token ids with --column.")
    # Records are always padded, so without their mask and weights padding would pass for content.
    is_bert = any(name in columns for name in _RECORD_FEATURES[1:5])
    missing = [name for name in _RECORD_FEATURES if name not in columns]
    if checker.part.container.endswith("record") and tokens == names.TOKENS and is_bert and missing:
        remedy = f"BERT records need all of {', '.join(_RECORD_FEATURES)}."
        raise checker.refuse(f"the feature {missing[0]!r} is missing", remedy)


def _unpad_masked(
    columns: dict[str, Column], leading: Array, lengths: Array, checker: _Checker
) -> int:
    positions, offsets = checker.numbers(columns, MASKED_POSITIONS)
    ids, id_offsets = checker.numbers(columns, MASKED_IDS)
    slots = np.diff(offsets)
    checker.require(
        np.diff(id_offsets) == slots, f"{MASKED_IDS} and {MASKED_POSITIONS} differ in length"
    )
    if MASKED_WEIGHTS in columns:
        weights, weight_offsets = checker.numbers(columns, MASKED_WEIGHTS, whole=False)
        checker.require(
            np.diff(weight_offsets) == slots, f"{MASKED_WEIGHTS} and its positions differ in length"
        )
        used = weights == 1
        checker.require(used | (weights == 0), f"{MASKED_WEIGHTS} is neither 0 nor 1", offsets)
    else:
        used = (positions != 0) | (ids != 0)
    kept = np.flatnonzero(used)
    offsets = np.searchsorted(kept, offsets)
    positions, counts = positions[kept], np.diff(offsets)
    if leading.any():
        positions = positions - np.repeat(leading, counts).astype(positions.dtype)
    inside = (positions >= 0) & (positions < np.repeat(lengths, counts))
    checker.require(inside, "a masked position lies outside the sequence", offsets)
    columns[MASKED_POSITIONS] = ragged.join(positions.astype(np.int32, copy=False), offsets)
    columns[MASKED_IDS] = ragged.join(ids[kept], offsets)
    return int(slots[0]) if slots.min() == slots.max() and len(kept) < len(used) else 0


def _flatten_next_sentence(columns: dict[str, Column], checker: _Checker) -> None:
    if NEXT_SENTENCE in columns and ragged.is_list(columns[NEXT_SENTENCE].type):
        labels, offsets = checker.numbers(columns, NEXT_SENTENCE)
        checker.require(np.diff(offsets) == 1, f"{NEXT_SENTENCE} must have one value")
        columns[NEXT_SENTENCE] = ragged.to_arrow(labels)


def truncate(batch: Batch, layout: Layout, max_length: int) -> tuple[Batch, int]:
    """Cut sequences to `max_length`; BERT's keep their last token, the [SEP].

    Also returns the supervised tokens that were lost: labels and masked positions.
    """
    lengths = ragged.sizes(batch.column(layout.tokens))
    too_long = lengths > max_length
    if not too_long.any():
        return batch, 0
    columns, tail = ragged.columns_of(batch), too_long * int(layout.is_bert)
    head = np.minimum(lengths, max_length) - tail
    for name in layout.per_token:
        values, offsets = ragged.split(columns[name])
        starts, counts = (
            np.column_stack([offsets[:-1], offsets[1:] - tail]),
            np.column_stack([head, tail]),
        )
        columns[name] = ragged.join(
            ragged.cut(values, starts.ravel(), counts.ravel()).values, offsets_from(head + tail)
        )
    if layout.masked_lm:
        positions, offsets = ragged.split_numbers(columns[MASKED_POSITIONS])
        kept = positions < np.repeat(head, np.diff(offsets))
        for name in (MASKED_POSITIONS, MASKED_IDS):
            values = ragged.split_numbers(columns[name])[0]
            columns[name] = ragged.join(values[kept], offsets_from(row_sums(kept, offsets)))
    truncated = ragged.batch_of(columns)
    return truncated, _supervised(batch, layout) - _supervised(truncated, layout)


def _supervised(batch: Batch, layout: Layout) -> int:
    total = int(ragged.sizes(batch.column(MASKED_POSITIONS)).sum()) if layout.masked_lm else 0
    if names.LABELS in layout.per_token:
        total += int(
            (ragged.split_numbers(batch.column(names.LABELS))[0] != names.IGNORED_LABEL).sum()
        )
    return total
