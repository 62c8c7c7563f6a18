"""What the scan learns about one part of a file, besides its lengths."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError, brief
from mlpack.formats import reading
from mlpack.formats.part import Part
from mlpack.sequences import ragged
from mlpack.sequences.columns.boundaries import possible_marks
from mlpack.sequences.columns.facts import ColumnFacts, widened_range
from mlpack.sequences.columns.layout import Layout, Role, has_masked_lm
from mlpack.sequences.columns.padding_signs import PaddingSigns
from mlpack.sequences.columns.targets import Shift
from mlpack.sequences.columns.types import merge_schemas
from mlpack.sequences.columns.unsigned import FieldPath, fields_past_int64
from mlpack.sequences.narrowing import bits_needed, most_bits, narrowed
from mlpack.sequences.ragged import Batch, Column
from mlpack.sequences.stored_rows import StoredRows

_OFFSET_BYTES = 8
_NOT_INTEGERS = [-(2**63), 2**63]  # a range that no format can hold
_NO_FIRST_POSITION = -1  # stands for positions that do not count up


@dataclass
class PartFacts:
    """Plain values only, since they wait in a file for the other parts."""

    rows: int = 0
    content_bytes: int = 0  # in memory, without padding
    masked_slots: int = 0
    mask_is_ones: bool = True
    is_padded_left: bool = False
    columns: dict[str, ColumnFacts] = field(default_factory=dict)
    padding: PaddingSigns = field(default_factory=PaddingSigns)
    # Each range is the least and the greatest value, or empty.
    width_range: list[int] = field(default_factory=list)
    value_ranges: dict[str, list[int]] = field(default_factory=dict)
    pad_token_range: list[int] = field(default_factory=list)
    first_position_range: list[int] = field(default_factory=list)
    first_token_range: list[int] = field(default_factory=list)  # these two, of masked examples
    last_token_range: list[int] = field(default_factory=list)
    votes: dict[str, list[int]] = field(default_factory=dict)  # the Votes on each mark
    shifts: dict[str, list[int]] = field(default_factory=dict)  # the Shift of each kind of labels
    encoded_schema: str = ""
    past_int64: list[FieldPath] = field(default_factory=list)
    # How the rows that were offered to the cache differ from the stored ones.
    rows_trimmed: int = 0
    bits_needed: dict[str, int] = field(default_factory=dict)
    cut_in_cache: list[str] = field(default_factory=list)
    left_out_of_cache: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> PartFacts:
        columns = {name: ColumnFacts(**facts) for name, facts in entry["columns"].items()}
        return replace(cls(**entry), columns=columns, padding=PaddingSigns(**entry["padding"]))

    def is_cached_as(self, layout: Layout) -> bool:
        """Whether the cached rows still hold all that this layout takes from them."""
        wanted = set(layout.columns)
        wanted_whole = wanted - set(layout.per_token)
        return wanted.isdisjoint(self.left_out_of_cache) and wanted_whole.isdisjoint(
            self.cut_in_cache
        )

    @property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(self.encoded_schema)))


class FactCollector:
    def __init__(self, part: Part, ranged_columns: Collection[str]) -> None:
        self._path = part.path
        # An index of lengths leaves no room for padding, and its tokens may stay unread.
        self._may_be_padded = reading.container_of(part).read_outline is None
        self._ranged_columns = ranged_columns
        self._facts = PartFacts()
        self._schema: pa.Schema | None = None

    def add(self, rows: StoredRows) -> None:
        facts = self._facts
        facts.width_range = widened_range(facts.width_range, rows.widths)
        facts.masked_slots = max(facts.masked_slots, rows.masked_slots)
        facts.mask_is_ones &= rows.mask_is_ones
        facts.is_padded_left |= bool(rows.leading[rows.lengths > 0].any())
        facts.pad_token_range = widened_range(facts.pad_token_range, rows.some_pad_tokens())
        if self._may_be_padded:
            facts.padding.extend(PaddingSigns.of(rows))
        for name in rows.columns:
            self._note_column(name, rows)
        for mark in possible_marks(rows):
            add_counts(facts.votes, mark.description, mark.vote(rows))
        self._note_edges(rows)
        self._widen_schema(rows)
        facts.rows += len(rows.lengths)

    def trim(self, stored: StoredRows, *, narrows: bool) -> Batch:
        """The rows as the cache takes them."""
        facts = self._facts
        rows = stored.trimmed()
        bits = bits_needed(rows.batch) if narrows else {}
        facts.rows_trimmed += rows.batch.num_rows
        facts.bits_needed = most_bits([facts.bits_needed, bits])
        facts.cut_in_cache = sorted(rows.cut.union(facts.cut_in_cache))
        facts.left_out_of_cache = sorted(rows.left_out.union(facts.left_out_of_cache))
        return narrowed(rows.batch, bits)

    def finish(self) -> PartFacts:
        if self._schema is not None:
            self._facts.encoded_schema = self._schema.serialize().to_pybytes().hex()
        return self._facts

    def _note_column(self, name: str, rows: StoredRows) -> None:
        facts = self._facts
        column = rows.columns[name]
        own = facts.columns.setdefault(name, ColumnFacts())
        own.add(name, rows, first_row=facts.rows)
        is_aligned = own.first_odd_row is None

        if not rows.is_redundant(name):
            kept_share = 1.0
            if is_aligned and not own.has_content_in_padding(name):
                kept_share = rows.lengths.sum() / max(rows.widths.sum(), 1)
            facts.content_bytes += int(column.nbytes * kept_share) + _OFFSET_BYTES * len(column)
        if fields_past_int64(column, name):  # only then is it worth taking out the padding
            paths = fields_past_int64(rows.without_padding(column), name)
            facts.past_int64 += [path for path in paths if path not in facts.past_int64]
        if name in self._ranged_columns:
            self._note_range(name, column)
        if name in Role.LABELS.value and is_aligned and ragged.is_number_list(column.type):
            tokens = ragged.flat_numbers(rows.columns[rows.tokens])
            add_counts(facts.shifts, name, Shift.of(ragged.flat_numbers(column), tokens))

    def _note_range(self, name: str, column: Column) -> None:
        ranges = self._facts.value_ranges
        values = ragged.split(column)[0] if ragged.is_list(column.type) else column
        if pa.types.is_integer(values.type) and not values.null_count:
            ranges[name] = widened_range(ranges.get(name, []), ragged.to_numpy(values))
        elif name in Role.LOSS_MASK.value and _is_ones_and_zeros(values):
            ranges[name] = widened_range(ranges.get(name, []), np.arange(2))
        elif len(values):
            ranges[name] = _NOT_INTEGERS

    def _note_edges(self, rows: StoredRows) -> None:
        """How sequences begin and end, which an audit takes for signs of their boundaries."""
        facts = self._facts
        if name := Role.POSITIONS.find(rows.columns):
            firsts: Array | None = rows.first_positions(name)
            if firsts is None:
                firsts = np.array([_NO_FIRST_POSITION])
            facts.first_position_range = widened_range(facts.first_position_range, firsts)
        if has_masked_lm(rows.columns):
            tokens, offsets = ragged.split_numbers(rows.columns[rows.tokens])
            is_filled = rows.lengths > 0
            starts = (offsets[:-1] + rows.leading)[is_filled]
            lasts = starts + rows.lengths[is_filled] - 1
            facts.first_token_range = widened_range(facts.first_token_range, tokens[starts])
            facts.last_token_range = widened_range(facts.last_token_range, tokens[lasts])

    def _widen_schema(self, rows: StoredRows) -> None:
        types = {name: ragged.plain_type(column.type) for name, column in rows.columns.items()}
        fresh = pa.schema(types)
        if self._schema is None or fresh == self._schema:
            self._schema = fresh
            return
        try:
            self._schema = merge_schemas(self._schema, fresh)
        except ValueError as error:
            cause = f"a column changes its type ({brief(error, 300)})"
            place = f"from row {self._facts.rows}"
            raise MlpackError(cause, "Give each column one type.", self._path, place) from None


def _is_ones_and_zeros(values: Column) -> bool:
    return ragged.is_number(values.type) and bool(np.isin(ragged.to_numpy(values), (0, 1)).all())


def add_counts(totals: dict[str, list[int]], name: str, counts: Collection[int]) -> None:
    earlier = totals.get(name, [0] * len(counts))
    totals[name] = [total + count for total, count in zip(earlier, counts, strict=True)]
