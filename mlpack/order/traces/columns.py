"""A trace's stored columns as checked arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError, brief
from mlpack.formats.text_files import numbers
from mlpack.order.traces.files import SHAPE
from mlpack.sequences import ragged
from mlpack.sequences.hashing import hash_sequences
from mlpack.sequences.ragged import Column

_NUMBER_LIMIT = 2**40  # far past any run, and leaves room for arithmetic in 64 bits
_EXACT_FLOAT_LIMIT = 2**53
_NAMED = np.int64(-(2**63))  # the sign bit marks an id that is the hash of a name
_THOUSANDS_OR_DECIMALS = r"^[-+]?[1-9][0-9]{0,2},[0-9]{3}$"


class Ids(NamedTuple):
    values: Array
    text: Column | None = None  # as they were written, if some may be names


@dataclass(frozen=True)
class StoredColumn:
    """One column of one batch, which knows its place for error messages."""

    name: str
    cells: Column
    file: Path
    first_row: int  # from 0

    def require_no_nulls(self) -> None:
        if self.cells.null_count:
            raise self._missing(ragged.to_numpy(self.cells.is_null()))

    def as_numbers(self) -> Array:
        """For steps, epochs, ranks, lengths and rows."""
        values = self._as_any_numbers()
        lowest = -_NUMBER_LIMIT if self.name == "step" else 0
        is_sound = (values >= lowest) & (values < _NUMBER_LIMIT)
        if values.dtype.kind == "f":
            if self.name == "epoch":  # trainers often log the fraction of an epoch done
                values = np.floor(values)
            is_sound &= np.floor(values) == values
        if not is_sound.all():
            row = int(np.argmin(is_sound))
            raise self._error(f"is {values[row]}", "Give a whole number from 0 to 2**40.", row)
        return _narrow(values)

    def as_ids(self) -> Ids:
        """Ids that read as whole numbers are those numbers, in any type. Other text is hashed."""
        kind = self.cells.type
        if pa.types.is_uint64(kind):
            return Ids(_narrow(ragged.to_numpy(self.cells).view(np.int64)))
        if pa.types.is_nested(kind):
            raise self._error(f"holds {brief(kind)}", "Write one row per sequence.")
        if pa.types.is_floating(kind):
            is_exact = abs(ragged.to_numpy(self.cells)) < _EXACT_FLOAT_LIMIT
            if not is_exact.all():
                fault = "holds numbers too large to be exact"
                raise self._error(fault, "Write ids as integers or text.")
        try:
            return Ids(_narrow(ragged.to_numpy(self.cells.cast(pa.int64()))))
        except pa.ArrowException:
            text = self.cells.cast(pa.large_string(), safe=False)
        return Ids(self._ids_from_text(text), text)

    def as_offsets(self) -> Array | None:
        """None for a column that holds something else, since the name is a common one."""
        try:
            self.require_no_nulls()
            return self.as_numbers()
        except MlpackError:
            return None

    def as_covariate(self) -> Array:
        self.require_no_nulls()
        is_text = pa.types.is_string(self.cells.type) or pa.types.is_large_string(self.cells.type)
        column = replace(self, cells=self._with_decimal_points()) if is_text else self
        values = column._as_any_numbers()
        if np.isnan(values).any():
            raise self._missing(np.isnan(values))
        return values

    def _with_decimal_points(self) -> Column:
        """Spreadsheets in much of the world write 0,5 for a half."""
        import pyarrow.compute as pc

        is_empty = ragged.to_numpy(pc.binary_length(self.cells)) == 0
        if is_empty.any():
            raise self._missing(is_empty)
        has_comma = ragged.to_numpy(pc.match_substring(self.cells, ",")).astype(bool)
        is_ambiguous = ragged.to_numpy(pc.match_substring_regex(self.cells, _THOUSANDS_OR_DECIMALS))
        if has_comma.any() and is_ambiguous[has_comma].all():
            row = int(np.argmax(has_comma))
            cell = self.cells[row].as_py()
            fault = f"{cell!r} is ambiguous: the comma may mark thousands or decimals"
            raise self._error(fault, "Write decimals with a point, and no other mark.", row)
        return pc.replace_substring(pc.utf8_trim_whitespace(self.cells), ",", ".")

    def _as_any_numbers(self) -> Array:
        if pa.types.is_integer(self.cells.type):
            return ragged.to_numpy(self.cells)
        try:
            return ragged.to_numpy(self.cells.cast(pa.float64()))
        except pa.ArrowException as error:
            cause = f"{self.name} does not hold numbers ({brief(error)})"
            raise MlpackError(cause, SHAPE, self.file, f"from row {self.first_row + 1}") from None

    def _ids_from_text(self, text: Column) -> Array:
        import pyarrow.compute as pc

        trimmed = pc.utf8_trim_whitespace(text)
        is_empty = ragged.to_numpy(pc.binary_length(trimmed)) == 0
        if is_empty.any():
            raise self._missing(is_empty)
        parsed = numbers.parse_whole_numbers(trimmed, numbers.IDS)
        # Among names, or among its like, 1.234 is a name. Only among numbers is it in doubt.
        all_look_numeric = (parsed.is_whole | parsed.is_ambiguous).all()
        if all_look_numeric and parsed.is_ambiguous.any() and not parsed.is_ambiguous.all():
            row = int(np.argmax(parsed.is_ambiguous))
            fault = f"{text[row].as_py()!r} is ambiguous: the point may mark thousands or decimals"
            raise self._error(fault, "Write ids as plain digits.", row)
        hashes = hash_sequences(ragged.batch_of({"id": text})).view(np.int64)
        return np.where(parsed.is_whole, parsed.values, hashes | _NAMED)

    def _missing(self, is_missing: Array) -> MlpackError:
        return self._error("has no value", "Give it one in every row.", int(np.argmax(is_missing)))

    def _error(self, fault: str, remedy: str, row: int | None = None) -> MlpackError:
        place = None if row is None else f"row {self.first_row + row + 1}"
        return MlpackError(f"{self.name} {fault}", remedy, self.file, place)


def _narrow(values: Array) -> Array:
    """In 32 bits where they fit, which halves the memory that a trace takes."""
    limits = np.iinfo(np.int32)
    fits = values.min() >= limits.min and values.max() <= limits.max
    return values.astype(np.int32 if fits else np.int64)
