"""From rows as they are stored, perhaps padded, to bare sequences."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.errors import MlpackError, brief
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import (
    BERT_COLUMNS,
    INPUT_MASK,
    MASKED_IDS,
    MASKED_POSITIONS,
    MASKED_WEIGHTS,
    NEXT_SENTENCE,
    RESERVED,
    SEGMENTS,
    TOKENS,
    Layout,
    Role,
    has_masked_lm,
)
from mlpack.sequences.ragged import Batch, Column

_BERT_RECORD_FEATURES = (*BERT_COLUMNS, INPUT_MASK, MASKED_WEIGHTS)
_PRETRAINING_FEATURES = (MASKED_POSITIONS, MASKED_IDS, MASKED_WEIGHTS, NEXT_SENTENCE)
_MAX_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class BatchOrigin:
    """Where a batch was read, so that an error can point at one of its rows."""

    path: str
    first_row: int
    is_records: bool  # TFRecord or OFRecord

    def error(self, cause: str, remedy: str, row: int = 0) -> MlpackError:
        unit = "record" if self.is_records else "row"
        return MlpackError(cause, remedy, self.path, f"{unit} {self.first_row + row}")


class Trimmed(NamedTuple):
    batch: Batch
    cut: set[str]  # the columns that lost their padding
    left_out: set[str]


@dataclass(frozen=True)
class StoredRows:
    """One stored batch, checked, with the place of the real tokens in each row."""

    columns: dict[str, Column]  # masked positions are already unpadded
    tokens: str  # the name of their column
    widths: Array  # with padding
    leading: Array  # the padding before the first token
    lengths: Array
    mask: str | None  # the column that marks the padding
    mask_is_ones: bool  # between the first token and the last
    is_unmarked: Array  # for each row, whether it has no mask
    masked_slots: int  # the padded width of the masked positions; 0 if they were ragged

    @classmethod
    def of_trimmed(cls, batch: Batch, tokens: str) -> StoredRows:
        lengths = ragged.sizes(batch.column(tokens))
        return cls(
            columns=ragged.columns_of(batch),
            tokens=tokens,
            widths=lengths,
            leading=np.zeros_like(lengths),
            lengths=lengths,
            mask=None,
            mask_is_ones=True,
            is_unmarked=np.zeros(len(lengths), bool),
            masked_slots=0,
        )

    def is_redundant(self, name: str) -> bool:
        """Whether the column only marks padding, as far as these rows show."""
        if name == MASKED_WEIGHTS:
            return has_masked_lm(self.columns)
        return name == self.mask and self.mask_is_ones

    def trimmed(self) -> Trimmed:
        """What `unpad` will most likely want, before the layout is known."""
        columns = {}
        cut = set()
        for name, column in self.columns.items():
            if not self.is_redundant(name):
                columns[name] = self.without_padding(column) if self.is_padded else column
                if columns[name] is not column:
                    cut.add(name)
        return Trimmed(ragged.batch_of(columns), cut=cut, left_out=set(self.columns) - set(columns))

    def unpad(self, layout: Layout) -> Batch:
        """One bare sequence per row, with the layout's columns."""
        columns = {}
        for name in layout.columns:
            if name not in self.columns:  # a shard or a stretch of JSON Lines may lack it
                columns[name] = pa.nulls(len(self.lengths))
            elif name in layout.per_token:
                columns[name] = self.without_padding(self.columns[name])
            else:
                columns[name] = self.columns[name]
        return ragged.batch_of(columns)

    def without_padding(self, column: Column) -> Column:
        """A column that is not as long as the tokens is handed back itself."""
        if not ragged.is_list(column.type):
            return column
        values, offsets = ragged.split(column)
        if not np.array_equal(np.diff(offsets), self.widths):
            return column
        return ragged.cut(values, offsets[:-1] + self.leading, self.lengths)

    @property
    def is_padded(self) -> bool:
        return not np.array_equal(self.lengths, self.widths)

    def padding_of(self, column: Column) -> Column:
        """The values that `without_padding` takes out, end to end."""
        values, offsets = ragged.split(column)
        ends = offsets[:-1] + self.leading + self.lengths
        starts = np.column_stack([offsets[:-1], ends])
        counts = np.column_stack([self.leading, offsets[1:] - ends])
        return ragged.split(ragged.cut(values, starts.ravel(), counts.ravel()))[0]

    @property
    def pad_tokens(self) -> Array:
        return ragged.to_numpy(self.padding_of(self.columns[self.tokens]))

    def some_pad_tokens(self) -> Array:
        """Those at both ends of each stretch of padding, which costs nothing per token."""
        tokens, offsets = ragged.split_numbers(self.columns[self.tokens])
        starts = offsets[:-1] + self.leading
        ends = starts + self.lengths
        left = self.leading > 0
        right = ends < offsets[1:]
        places = [offsets[:-1][left], starts[left] - 1, ends[right], offsets[1:][right] - 1]
        return tokens[np.concatenate(places)]

    def first_positions(self, name: str) -> Array | None:
        """Where each sequence starts to count. None unless all of them count up by one."""
        column = self.without_padding(self.columns[name])
        if not ragged.is_integer_list(column.type):
            return None
        positions, offsets = ragged.split_numbers(column)
        starts = offsets[:-1][np.diff(offsets) > 0]
        counts_up = positions[1:] == positions[:-1] + 1
        counts_up[starts[1:] - 1] = True
        return positions[starts] if counts_up.all() else None


def inspect_rows(
    batch: Batch, tokens: str, origin: BatchOrigin, pad_token: int | None
) -> StoredRows:
    """Check a stored batch of unpacked data, and find its padding."""
    _CheckedColumns(ragged.columns_of(batch), origin).require_names(tokens)
    rows = find_padding(batch, tokens, origin, pad_token)
    if not has_masked_lm(rows.columns):
        return rows
    checked = _CheckedColumns(rows.columns, origin)
    masked_slots = checked.unpad_masked_positions(rows.leading, rows.lengths)
    checked.flatten_next_sentence()
    return replace(rows, columns=checked.columns, masked_slots=masked_slots)


def require_token_ids(rows: StoredRows, origin: BatchOrigin) -> None:
    """No embedding has a negative row. Only padding may be below 0."""
    column = rows.columns[rows.tokens]
    if ragged.flat_numbers(column).min(initial=0) >= 0:
        return
    tokens, offsets = ragged.split_numbers(rows.without_padding(column))
    if len(places := np.flatnonzero(tokens < 0)):
        token = tokens[places[0]]
        remedy = f"Give it an id of the vocabulary. If it is padding, pass `pad_token={token}`."
        row = int(np.searchsorted(offsets, places[0], "right")) - 1
        raise origin.error(f"{rows.tokens} holds {token}, which is no token id", remedy, row)


def find_padding(
    batch: Batch, tokens: str, origin: BatchOrigin, pad_token: int | None = None
) -> StoredRows:
    """By the mask. Only in a row without one does the `pad_token` decide."""
    checked = _CheckedColumns(ragged.columns_of(batch), origin)
    ids, offsets = checked.whole_numbers(tokens)
    widths = np.diff(offsets)
    leading = np.zeros_like(widths)
    lengths = widths
    mask_is_ones = True
    has_mask = np.zeros(len(widths), bool)

    mask = Role.PADDING_MASK.find(checked.columns)
    if mask is not None and checked.columns[mask].null_count < len(widths):
        from mlpack.sequences.kernels import mask_extents

        has_mask = ragged.is_present(checked.columns[mask])
        values, mask_offsets = checked.numbers(mask, may_lack=True)
        lines_up = ~has_mask | (np.diff(mask_offsets) == widths)
        checked.require(lines_up, f"{mask} and {tokens} differ in length")
        leading, lengths, mask_is_ones = mask_extents(values, mask_offsets)
        lengths = np.where(has_mask, lengths, widths)
    if pad_token is not None:
        from mlpack.sequences.kernels import mask_extents

        own_leading, own_lengths, _ = mask_extents((ids != pad_token).view(np.int8), offsets)
        leading = np.where(has_mask, leading, own_leading)
        lengths = np.where(has_mask, lengths, own_lengths)
    return StoredRows(
        columns=checked.columns,
        tokens=tokens,
        widths=widths,
        leading=leading,
        lengths=lengths,
        mask=mask,
        mask_is_ones=mask_is_ones,
        is_unmarked=~has_mask,
        masked_slots=0,
    )


@dataclass
class _CheckedColumns:
    """A batch's columns, which are tidied as they are checked."""

    columns: dict[str, Column]
    origin: BatchOrigin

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

    def numbers(self, name: str, *, may_lack: bool = False) -> tuple[Array, Array]:
        """The values and offsets of a column that must hold lists of numbers, with no nulls.

        With `may_lack`, a whole row may be null, and counts as empty.
        """
        column = self.columns[name]
        if column.null_count and not may_lack:
            self.require(ragged.to_numpy(column.is_valid()), f"{name} is null or missing")
        if not ragged.is_number_list(column.type):
            cause = f"{name} holds {brief(column.type)}"
            raise self.origin.error(cause, "It must be a list of whole numbers.")
        values, offsets = ragged.split(column)
        if column.null_count:
            sizes = np.diff(offsets) * ragged.is_present(column)
            values, offsets = column.flatten(), offsets_from(sizes)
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
        missing = [name for name in _BERT_RECORD_FEATURES if name not in self.columns]
        if missing and any(name in self.columns for name in _PRETRAINING_FEATURES):
            remedy = f"BERT's pretraining records need all of {', '.join(_BERT_RECORD_FEATURES)}."
            raise self.origin.error(f"the feature {missing[0]!r} is missing", remedy)
        if SEGMENTS in self.columns and not Role.PADDING_MASK.find(self.columns):
            segments, _ = self.numbers(SEGMENTS)
            if not segments[:1].any():  # from 1, they number the sequences of packs
                remedy = "BERT's fine-tuning records need it, to tell tokens from padding."
                raise self.origin.error(f"the feature {INPUT_MASK!r} is missing", remedy)
