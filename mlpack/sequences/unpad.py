"""From rows as they are stored, perhaps padded, to bare sequences."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array
from mlpack.errors import MlpackError, brief
from mlpack.sequences import ragged
from mlpack.sequences.layout import (
    BERT_COLUMNS,
    INPUT_MASK,
    MASKED_IDS,
    MASKED_POSITIONS,
    MASKED_WEIGHTS,
    NEXT_SENTENCE,
    RESERVED,
    TOKENS,
    Layout,
    Role,
    has_masked_lm,
)
from mlpack.sequences.ragged import Batch, Column

_BERT_RECORD_FEATURES = (*BERT_COLUMNS, INPUT_MASK, MASKED_WEIGHTS)
_MAX_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class Origin:
    """Where a batch was read, so that an error can point at one of its rows."""

    path: str
    first_row: int
    is_records: bool  # TFRecord or OFRecord

    def error(self, cause: str, remedy: str, row: int = 0) -> MlpackError:
        unit = "record" if self.is_records else "row"
        return MlpackError(cause, remedy, self.path, f"{unit} {self.first_row + row}")


@dataclass(frozen=True)
class StoredRows:
    """One stored batch, checked, with the place of the real tokens in each row."""

    columns: dict[str, Column]  # masked positions are already unpadded
    widths: Array  # with padding
    leading: Array  # the padding before the first token
    lengths: Array
    mask: str | None  # the column that marks the padding
    mask_is_ones: bool  # between the first token and the last
    masked_slots: int  # the padded width of the masked positions; 0 if they were ragged

    def unpad(self, layout: Layout) -> Batch:
        """One bare sequence per row, with the layout's columns."""
        columns = {}
        for name in layout.columns:
            if name not in self.columns:  # JSON Lines may leave a key out for a long stretch
                columns[name] = pa.nulls(len(self.lengths))
            elif name in layout.per_token:
                columns[name] = self._without_padding(self.columns[name])
            else:
                columns[name] = self.columns[name]
        return ragged.batch_of(columns)

    def _without_padding(self, column: Column) -> Column:
        if not ragged.is_list(column.type):
            return column
        values, offsets = ragged.split(column)
        if not np.array_equal(np.diff(offsets), self.widths):
            return column
        return ragged.cut(values, offsets[:-1] + self.leading, self.lengths)


def inspect_rows(batch: Batch, tokens: str, origin: Origin) -> StoredRows:
    """Check a stored batch, and find its padding. A token's value never decides what is padding."""
    checked = _CheckedColumns(ragged.columns_of(batch), origin)
    checked.require_names(tokens)
    _, offsets = checked.whole_numbers(tokens)
    widths = np.diff(offsets)

    mask = Role.PADDING_MASK.find(checked.columns)
    if mask is None:
        leading = np.zeros_like(widths)
        lengths = widths
        mask_is_ones = True
    else:
        from mlpack.sequences.kernels import mask_extents

        values, mask_offsets = checked.numbers(mask)
        checked.require(np.diff(mask_offsets) == widths, f"{mask} and {tokens} differ in length")
        leading, lengths, mask_is_ones = mask_extents(values, offsets)

    masked_slots = 0
    if has_masked_lm(checked.columns):
        masked_slots = checked.unpad_masked_positions(leading, lengths)
        checked.flatten_next_sentence()
    return StoredRows(
        columns=checked.columns,
        widths=widths,
        leading=leading,
        lengths=lengths,
        mask=mask,
        mask_is_ones=mask_is_ones,
        masked_slots=masked_slots,
    )


@dataclass
class _CheckedColumns:
    """A batch's columns, which are tidied as they are checked."""

    columns: dict[str, Column]
    origin: Origin

    def require(self, sound: Array, cause: str, offsets: Array | None = None) -> None:
        """`sound` has one item per row or, with `offsets`, one per value."""
        if sound.all():
            return
        row = int(np.argmin(sound))
        if offsets is not None:
            row = int(np.searchsorted(offsets, row, "right")) - 1
        raise self.origin.error(cause, "Correct that row, or generate the file again.", row)

    def require_names(self, tokens: str) -> None:
        for name in RESERVED:
            if name in self.columns:
                cause = f"packed data needs the column name {name!r}"
                raise self.origin.error(cause, "Rename that column.")
        if tokens not in self.columns:
            cause = f"{tokens!r} is missing; there are {brief(', '.join(self.columns), 300)}"
            raise self.origin.error(cause, "Name the column of token ids with `column`.")
        if self.origin.is_records and tokens == TOKENS:
            self._require_whole_bert_record()

    def numbers(self, name: str) -> tuple[Array, Array]:
        """The values and offsets of a column that must hold lists of numbers, with no nulls."""
        column = self.columns[name]
        if column.null_count:
            self.require(ragged.to_numpy(column.is_valid()), f"{name} is null or missing")
        if not ragged.is_number_list(column.type):
            cause = f"{name} holds {brief(column.type)}"
            raise self.origin.error(cause, "It must be a list of whole numbers.")
        values, offsets = ragged.split(column)
        if values.null_count:
            self.require(ragged.to_numpy(values.is_valid()), f"{name} holds a null", offsets)
        return ragged.to_numpy(values), offsets

    def whole_numbers(self, name: str) -> tuple[Array, Array]:
        """Like `numbers`. Floats that are all whole become integers."""
        values, offsets = self.numbers(name)
        if values.dtype.kind == "f":
            is_whole = (np.floor(values) == values) & (abs(values) < _MAX_EXACT_FLOAT)
            self.require(is_whole, f"{name} holds a fraction", offsets)
            values = values.astype(np.int64)
            self.columns[name] = ragged.join(values, offsets)
        return values, offsets

    def unpad_masked_positions(self, leading: Array, lengths: Array) -> int:
        """Take out the unused slots. Returns the slots per row, or 0 if rows were not padded."""
        positions, offsets = self.whole_numbers(MASKED_POSITIONS)
        ids, id_offsets = self.whole_numbers(MASKED_IDS)
        slots = np.diff(offsets)
        cause = f"{MASKED_IDS} and {MASKED_POSITIONS} differ in length"
        self.require(np.diff(id_offsets) == slots, cause)
        if MASKED_WEIGHTS in self.columns:
            used = self._weighted_slots(slots)
        else:
            used = (positions != 0) | (ids != 0)

        kept = np.flatnonzero(used)
        offsets = np.searchsorted(kept, offsets)
        counts = np.diff(offsets)
        positions = positions[kept]
        if leading.any():
            positions = positions - np.repeat(leading, counts).astype(positions.dtype)
        inside = (positions >= 0) & (positions < np.repeat(lengths, counts))
        self.require(inside, "a masked position lies outside the sequence", offsets)
        positions = positions.astype(np.int32, copy=False)
        self.columns[MASKED_POSITIONS] = ragged.join(positions, offsets)
        self.columns[MASKED_IDS] = ragged.join(ids[kept], offsets)

        was_padded = slots.min() == slots.max() and len(kept) < len(used)
        return int(slots[0]) if was_padded else 0

    def flatten_next_sentence(self) -> None:
        """Records hold the label as a list of one."""
        if NEXT_SENTENCE in self.columns and ragged.is_list(self.columns[NEXT_SENTENCE].type):
            labels, offsets = self.whole_numbers(NEXT_SENTENCE)
            self.require(np.diff(offsets) == 1, f"{NEXT_SENTENCE} must have one value")
            self.columns[NEXT_SENTENCE] = ragged.to_arrow(labels)

    def _weighted_slots(self, slots: Array) -> Array:
        weights, offsets = self.numbers(MASKED_WEIGHTS)
        cause = f"{MASKED_WEIGHTS} and its positions differ in length"
        self.require(np.diff(offsets) == slots, cause)
        used = weights == 1
        self.require(used | (weights == 0), f"{MASKED_WEIGHTS} is neither 0 nor 1", offsets)
        return used

    def _require_whole_bert_record(self) -> None:
        """Records are always padded. Without their mask and weights, padding passes for content."""
        has_some = any(name in self.columns for name in BERT_COLUMNS if name != TOKENS)
        missing = [name for name in _BERT_RECORD_FEATURES if name not in self.columns]
        if has_some and missing:
            remedy = f"BERT records need all of {', '.join(_BERT_RECORD_FEATURES)}."
            raise self.origin.error(f"the feature {missing[0]!r} is missing", remedy)
