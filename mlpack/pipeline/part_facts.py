"""What the scan learns about one part of a file, besides its lengths."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array
from mlpack.errors import MlpackError, brief
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Column
from mlpack.sequences.unpad import StoredRows

_OFFSET_BYTES = 8
_NOT_INTEGERS = [-(2**63), 2**63]  # a range that no format can hold


@dataclass
class PartFacts:
    """Plain values only, since they wait in a file for the other parts."""

    rows: int = 0
    content_bytes: int = 0  # in memory, without padding
    width_range: list[int] = field(default_factory=list)  # the least and greatest stored width
    masked_slots: int = 0
    mask_is_ones: bool = True
    # For each column that is not always as long as the tokens: how often, and where first.
    mismatch_counts: dict[str, int] = field(default_factory=dict)
    first_mismatches: dict[str, int] = field(default_factory=dict)
    value_ranges: dict[str, list[int]] = field(default_factory=dict)
    columns_with_gaps: list[str] = field(default_factory=list)  # absent from a stretch of rows
    encoded_schema: str = ""

    @property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(self.encoded_schema)))


class FactCollector:
    def __init__(self, path: str, ranged_columns: Collection[str]) -> None:
        self._path = path
        self._ranged_columns = ranged_columns
        self._facts = PartFacts()
        self._schema: pa.Schema | None = None

    def add(self, rows: StoredRows) -> None:
        facts = self._facts
        facts.width_range = _widened_range(facts.width_range, rows.widths)
        facts.masked_slots = max(facts.masked_slots, rows.masked_slots)
        facts.mask_is_ones &= rows.mask_is_ones
        real_share = rows.lengths.sum() / max(rows.widths.sum(), 1)
        for name, column in rows.columns.items():
            is_per_token = self._note_mismatches(name, column, rows.widths)
            is_left_out = name == rows.mask and rows.mask_is_ones
            if not is_left_out:
                kept_share = real_share if is_per_token else 1
                facts.content_bytes += int(column.nbytes * kept_share) + _OFFSET_BYTES * len(column)
            if name in self._ranged_columns:
                self._note_range(name, column)
        self._widen_schema(rows)
        facts.rows += len(rows.lengths)

    def finish(self) -> PartFacts:
        if self._schema is not None:
            self._facts.encoded_schema = self._schema.serialize().to_pybytes().hex()
        return self._facts

    def _note_mismatches(self, name: str, column: Column, widths: Array) -> bool:
        """Returns whether the column is as long as the tokens in all these rows."""
        if ragged.is_list(column.type):
            differs = ragged.sizes(column) != widths
        else:
            differs = np.ones(len(column), bool)
        if column.null_count:
            differs |= ragged.to_numpy(column.is_null()).astype(bool)
        if not differs.any():
            return True
        facts = self._facts
        facts.first_mismatches.setdefault(name, facts.rows + int(np.argmax(differs)))
        facts.mismatch_counts[name] = facts.mismatch_counts.get(name, 0) + int(differs.sum())
        return False

    def _note_range(self, name: str, column: Column) -> None:
        ranges = self._facts.value_ranges
        values = ragged.split(column)[0] if ragged.is_list(column.type) else column
        if pa.types.is_integer(values.type) and not values.null_count:
            ranges[name] = _widened_range(ranges.get(name, []), ragged.to_numpy(values))
        elif len(values):
            ranges[name] = _NOT_INTEGERS

    def _widen_schema(self, rows: StoredRows) -> None:
        types = {name: ragged.plain_type(column.type) for name, column in rows.columns.items()}
        fresh = pa.schema(types)
        if self._schema is None or fresh == self._schema:
            self._schema = fresh
            return
        # A key that a stretch of JSON Lines leaves out is null there, so it cannot be per token.
        changed = set(self._schema.names) ^ set(fresh.names)
        self._facts.columns_with_gaps = sorted({*self._facts.columns_with_gaps, *changed})
        try:
            self._schema = pa.unify_schemas([self._schema, fresh], promote_options="permissive")
        except pa.ArrowException as error:
            cause = f"a column changes its type ({brief(error)})"
            place = f"from row {self._facts.rows}"
            raise MlpackError(cause, "Give each column one type.", self._path, place) from None


def _widened_range(bounds: list[int], values: Array) -> list[int]:
    """`bounds` is the least and greatest value so far, or empty."""
    if not len(values):
        return bounds
    found = [*bounds, int(values.min()), int(values.max())]
    return [min(found), max(found)]
