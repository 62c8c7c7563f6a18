"""The ways in which other packers mark where the sequences of a row begin."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from, place_in_row, ranges, row_of_value, row_sums
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import MAX_FIRST_POSITION, SEQ_LENGTHS, Role, has_masked_lm
from mlpack.sequences.ragged import Column
from mlpack.sequences.stored_rows import StoredRows

NEMO_STARTS = "seq_start_id"
_CUMULATIVE = ("cu_seqlens", "cu_seq_lens", "cu_seqlens_q", "cu_seq_lens_q", "cu_seq_lengths")
_CUMULATIVE_TWINS = ("cu_seqlens_k", "cu_seq_lens_k", "cu_seqlens_kv")
# Only packers use these names. Any other name must be borne out by the values.
_SURE_NAMES = (SEQ_LENGTHS, NEMO_STARTS, *_CUMULATIVE)
_LENGTHS = (
    *(SEQ_LENGTHS, "seq_lens", "seqlens", "sequence_lengths", "packed_seq_lens", "lengths"),
    *("doc_lens", "doc_lengths", "document_lengths", "sample_lengths", "segment_lengths"),
    *("seq_len", "seq_length", "length", "attention_mask_in_length"),
)
_PLACES = (
    *(NEMO_STARTS, "seq_starts", "sequence_starts", "doc_starts", "document_starts"),
    *_CUMULATIVE,
    *("seq_boundaries", "seq_offsets", "doc_offsets", "cumulative_lengths", "cu_doc_lens"),
    *_CUMULATIVE_TWINS,
)
_SEGMENTS = (
    *("segment_ids", "sequence_ids", "decoder_segment_ids", "input_ids_segment_ids"),
    *("inputs_segmentation", "targets_segmentation", "inputs_segment_ids", "targets_segment_ids"),
)
_OWNERS = ("seq_idx", "seq_ids", "sequence_id", "doc_ids", "document_ids", "example_ids")
_POSITIONS = (
    *Role.POSITIONS.value,
    *("positions", "pos_ids", "input_pos", "indexes", "decoder_positions"),
    *("input_ids_positions", "inputs_position", "inputs_positions"),
    *("targets_position", "targets_positions"),
)


class MarkedRows(NamedTuple):
    """A batch's rows, if one column is taken to mark their sequences. Padding is left out."""

    lengths: Array
    offsets: Array  # of each row into the lengths
    kept: Array  # each row's tokens. A sound row's lengths sum to this.
    is_sound: Array  # whether the row's marks are well formed
    # Whether the row has the sequences that no unpacked row would seem to have.
    is_telling: Array


class Votes(NamedTuple):
    """Rows, for and against."""

    packed: int = 0
    unpacked: int = 0

    @classmethod
    def of(cls, reading: MarkedRows) -> Votes:
        packed = np.count_nonzero(reading.is_sound & reading.is_telling)
        return cls(int(packed), int(np.count_nonzero(~reading.is_sound)))

    def plus(self, other: Votes) -> Votes:
        return Votes(self.packed + other.packed, self.unpacked + other.unpacked)

    @property
    def say_packed(self) -> bool:
        return self.packed > self.unpacked


@dataclass(frozen=True)
class Mark:
    column: str
    manner: str  # for messages
    _read: Callable[[Column, StoredRows], MarkedRows]

    @property
    def is_sure(self) -> bool:
        return self.column in _SURE_NAMES

    @property
    def description(self) -> str:
        return f"{self.column} {self.manner}"

    @property
    def is_positions(self) -> bool:
        return self.column in _POSITIONS

    def read(self, rows: StoredRows) -> MarkedRows:
        """Raises ValueError if the column does not have this mark's shape."""
        if not self.fits(rows):
            raise ValueError(f"{self.column} must be a list of whole numbers that fits the tokens")
        return self._read(rows.columns[self.column], rows)

    def fits(self, rows: StoredRows) -> bool:
        column = rows.columns.get(self.column)
        if column is None or column.null_count or not ragged.is_number_list(column.type):
            return False
        values, offsets = ragged.split(column)
        is_whole = pa.types.is_integer(values.type) or self.column == rows.mask
        is_per_token = np.array_equal(np.diff(offsets), rows.widths)
        return is_whole and not values.null_count and (is_per_token or is_listing(self.column))

    def vote(self, rows: StoredRows) -> Votes:
        if self.is_sure:
            return Votes(packed=len(rows.widths))
        if self.column == rows.mask and rows.mask_is_ones:
            return Votes()
        # Ordinary data is spared the work of a reading.
        if self.column in _SEGMENTS and ragged.flat_numbers(rows.columns[self.column]).max() < 2:
            return Votes()
        if self.is_positions and rows.first_positions(self.column) is not None:
            return Votes()
        reading = self.read(rows)
        if self.column in _SEGMENTS and _positions_run_through(rows):
            return Votes(unpacked=Votes.of(reading).packed)
        return Votes.of(reading)


def is_listing(name: str) -> bool:
    """Whether a column of this name would list lengths or places, and not go with the tokens."""
    return name in _LENGTHS or name in _PLACES


def possible_marks(rows: StoredRows) -> Iterator[Mark]:
    """The most explicit first. Their votes say whether they do mark anything."""
    if not rows.widths.any():
        return
    is_bert = has_masked_lm(rows.columns) or Role.NEXT_SENTENCE_LABEL.find(rows.columns)
    for mark in _MARKS:
        if mark.fits(rows) and not (is_bert and mark.column in _SEGMENTS):
            yield mark


def winning_mark(votes: Mapping[str, Votes]) -> Mark | None:
    """`votes` are by each mark's description."""
    return next((mark for mark in _MARKS if votes.get(mark.description, Votes()).say_packed), None)


def _positions_run_through(rows: StoredRows) -> bool:
    """Then the segments are parts of one sequence."""
    name = Role.POSITIONS.find(rows.columns)
    return name is not None and rows.first_positions(name) is not None


def _from_lengths(column: Column, rows: StoredRows) -> MarkedRows:
    stated, offsets = ragged.split_numbers(column)
    stated = stated.astype(np.int64)
    # A list of lengths may itself be padded, with zeros or negative numbers.
    counts = _through_last(stated > 0, offsets)
    lengths = stated[ranges(offsets[:-1], counts)]
    return _from_listed(lengths, offsets_from(counts), rows)


def _from_places(column: Column, rows: StoredRows, *, has_end: bool) -> MarkedRows:
    """Starts, ends or both. Without `has_end`, the last sequence may run to the row's end."""
    stated, offsets = ragged.split_numbers(column)
    stated = stated.astype(np.int64)
    is_new = stated > 0
    is_new[1:] &= (stated[1:] != stated[:-1]) | (np.diff(row_of_value(offsets)) != 0)
    counts = row_sums(is_new, offsets)  # without the 0 in front, and the list's own padding
    ends = stated[is_new]
    if not has_end:
        last = np.zeros(len(counts), np.int64)
        last[counts > 0] = ends[offsets_from(counts)[1:][counts > 0] - 1]
        is_open = last < rows.lengths
        ends = np.insert(ends, offsets_from(counts)[1:][is_open], rows.lengths[is_open])
        counts = counts + is_open
    lengths = np.where(place_in_row(counts) == 0, ends, np.diff(ends, prepend=0))
    reading = _from_listed(lengths, offsets_from(counts), rows)
    if has_end:
        return reading
    # Without the 0, these may be any places in the row.
    return reading._replace(is_sound=reading.is_sound & (row_sums(stated == 0, offsets) > 0))


def _from_listed(lengths: Array, offsets: Array, rows: StoredRows) -> MarkedRows:
    totals = row_sums(lengths, offsets)
    # Some packers count the padding in: as one more sequence, or as the end of the last.
    counts_padding = (totals == rows.widths) & (rows.lengths < rows.widths)
    if counts_padding.any():
        row = row_of_value(offsets)
        ends = np.cumsum(lengths) - offsets_from(lengths)[offsets[row]] - rows.leading[row]
        inside = ends.clip(0, rows.lengths[row]) - (ends - lengths).clip(0, rows.lengths[row])
        lengths = np.where(counts_padding[row], inside, lengths)
        is_kept = ~counts_padding[row] | (lengths != 0)
        lengths = lengths[is_kept]
        offsets = offsets_from(row_sums(is_kept, offsets))
        totals = row_sums(lengths, offsets)

    kept = rows.lengths
    if rows.mask is None and rows.widths.min() == rows.widths.max():
        kept = _without_filler(rows, stated=totals.clip(0, kept))
    is_sound = (totals == kept) & (row_sums(lengths <= 0, offsets) == 0)
    return MarkedRows(lengths, offsets, kept, is_sound, is_telling=np.diff(offsets) > 1)


def _from_numbers(column: Column, rows: StoredRows, *, first: int | None) -> MarkedRows:
    """Each token has the number of its sequence. They rise from `first`, or from anything."""
    numbers, offsets = ragged.split_numbers(rows.without_padding(column))
    is_filled = rows.lengths > 0
    leads = np.zeros(len(rows.lengths), np.int64)
    leads[is_filled] = numbers[offsets[:-1][is_filled]]

    kept = rows.lengths
    if rows.mask is None:  # then 0 or -1 after the last sequence is the padding
        kept = _through_last(numbers > 0, offsets)
        kept = np.where(kept == 0, _through_last(numbers == 0, offsets), kept)
        numbers = numbers[ranges(offsets[:-1], kept)]
        offsets = offsets_from(kept)
    changes = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
    lengths, piece_offsets = _pieces(changes, offsets)

    place = place_in_row(np.diff(piece_offsets))
    own_numbers = numbers[offsets_from(lengths)[:-1]].astype(np.int64)
    # 0 and 1 are BERT's two segments. A 2 on one last token is XLNet's or Longformer's [CLS].
    is_telling = row_sums((place >= (2 if first == 0 else 1)) & (lengths > 1), piece_offsets) > 0
    if first is None:
        # A column of such a name may hold a document's tokens, which change at every step.
        is_telling &= 2 * np.diff(piece_offsets) <= kept
        is_telling &= row_sums((place > 0) & (own_numbers <= 0), piece_offsets) == 0
        return MarkedRows(lengths, piece_offsets, kept, np.ones(len(kept), bool), is_telling)
    falls = (place > 0) & (np.diff(own_numbers, prepend=0) < 0)
    is_sound = (row_sums(falls, piece_offsets) == 0) & ((leads > 0) == (first > 0))
    return MarkedRows(lengths, piece_offsets, kept, is_sound, is_telling)


def _from_positions(column: Column, rows: StoredRows) -> MarkedRows:
    positions, offsets = ragged.split_numbers(rows.without_padding(column))
    positions = positions.astype(np.int64)
    kept = rows.lengths
    if rows.mask is None and rows.widths.min() == rows.widths.max():
        counts_up = (np.diff(positions, prepend=0) == 1) & (place_in_row(kept) > 0)
        kept = _without_filler(rows, stated=_through_last(counts_up, offsets).clip(1, kept))
        positions = positions[ranges(offsets[:-1], kept)]
        offsets = offsets_from(kept)
    lengths, piece_offsets = _pieces(np.flatnonzero(np.diff(positions) != 1) + 1, offsets)

    firsts = positions[offsets_from(lengths)[:-1]]
    last_firsts = firsts[piece_offsets[row_of_value(piece_offsets) + 1] - 1]
    is_odd = (firsts != last_firsts) | (firsts < 0) | (firsts > MAX_FIRST_POSITION)
    # A row's first piece may go on with a document that the row before it began.
    is_odd &= (place_in_row(np.diff(piece_offsets)) > 0) | (firsts <= last_firsts)
    is_sound = row_sums(is_odd, piece_offsets) == 0
    # Padding that stands at 0 looks like sequences of one token, so those prove nothing.
    is_telling = row_sums(lengths > 1, piece_offsets) > 1
    return MarkedRows(lengths, piece_offsets, kept, is_sound, is_telling)


def _pieces(changes: Array, offsets: Array) -> tuple[Array, Array]:
    """The lengths of the pieces between changes and rows' ends, and the rows' offsets into them."""
    bounds = np.union1d(changes, offsets)
    return np.diff(bounds), np.searchsorted(bounds, offsets)


def _through_last(flags: Array, offsets: Array) -> Array:
    """For each row, the number of values up to and with its last flagged one."""
    ends = np.concatenate([[0], np.flatnonzero(flags) + 1])
    last_ends = ends[np.searchsorted(ends, offsets[1:], "right") - 1]
    return (last_ends - offsets[:-1]).clip(0)


def _without_filler(rows: StoredRows, *, stated: Array) -> Array:
    """For rows of one width and no mask: `stated` where only one pad token follows, else all."""
    tokens, offsets = ragged.split_numbers(rows.columns[rows.tokens])
    spare = rows.widths - stated
    rest = tokens[ranges(offsets[:-1] + stated, spare)]
    if not len(rest):
        return rows.widths
    values, counts = np.unique(rest, return_counts=True)
    pad = values[np.argmax(counts)]
    is_padded = row_sums(rest != pad, offsets_from(spare)) == 0
    # One last token, or a row that has no other, is as likely to follow a wrong length.
    is_shown = (spare > 1) & (row_sums(tokens != pad, offsets) > 0)
    if pad != 0 and not (is_padded & is_shown).any():
        return rows.widths
    return np.where(is_padded, stated, rows.widths)


def _places_mark(name: str) -> Mark:
    read = partial(_from_places, has_end=name.startswith("cu"))
    return Mark(name, "lists the boundaries of each row's sequences", read)


def _numbers_marks(names: Iterable[str], manner: str, first: int | None) -> list[Mark]:
    return [Mark(name, manner, partial(_from_numbers, first=first)) for name in names]


_MARKS = (
    *(Mark(name, "lists the lengths of each row's sequences", _from_lengths) for name in _LENGTHS),
    *map(_places_mark, _PLACES),
    *_numbers_marks((*Role.PADDING_MASK.value, *_SEGMENTS), "numbers each row's sequences", 1),
    *_numbers_marks(_OWNERS, "names each token's sequence", None),
    *(Mark(name, "restarts within rows", _from_positions) for name in _POSITIONS),
    *_numbers_marks(_SEGMENTS, "numbers each row's sequences from 0", 0),
)
