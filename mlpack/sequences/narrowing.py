"""Hold lists of integers in fewer bits while they wait. BERT's tokens need only 16."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pyarrow as pa

from mlpack.sequences import ragged
from mlpack.sequences.casting import cast_column
from mlpack.sequences.ragged import Batch, Column

_NARROW_TYPES = {16: pa.int16(), 32: pa.int32()}
_ANY_BITS = 64


def bits_needed(batch: Batch) -> dict[str, int]:
    """For each column of lists of integers."""
    columns = ragged.columns_of(batch).items()
    return {name: _bits_of(column) for name, column in columns if _holds_integers(column.type)}


def most_bits(needs: Iterable[Mapping[str, int]]) -> dict[str, int]:
    most: dict[str, int] = {}
    for need in needs:
        most |= {name: max(bits, most.get(name, 0)) for name, bits in need.items()}
    return most


def narrowed(batch: Batch, bits: Mapping[str, int]) -> Batch:
    """`bits` must be enough for its values."""
    columns = ragged.columns_of(batch)
    for name, column in columns.items():
        if (kind := _narrow_type(column.type, bits.get(name))) and not column.null_count:
            values, offsets = ragged.split_numbers(column)
            narrow = ragged.empty(len(values), ragged.numpy_type(kind).type)
            narrow[:] = values
            columns[name] = ragged.join(narrow, offsets)
    return ragged.batch_of(columns)


def narrowed_schema(
    schema: pa.Schema, bits: Mapping[str, int], names: Collection[str]
) -> pa.Schema:
    """With narrow types for the columns in `names`."""
    types = dict(zip(schema.names, schema.types, strict=True))
    for name in names:
        if kind := _narrow_type(types[name], bits.get(name)):
            types[name] = pa.large_list(kind)
    return pa.schema(types)


def widened_to(batch: Batch, schema: pa.Schema) -> Batch:
    pairs = zip(schema.names, schema.types, strict=True)
    return ragged.batch_of({name: cast_column(batch.column(name), kind) for name, kind in pairs})


def _holds_integers(kind: pa.DataType) -> bool:
    return ragged.is_list(kind) and pa.types.is_integer(kind.value_type)


def _narrow_type(kind: pa.DataType, bits: int | None) -> pa.DataType | None:
    if bits in _NARROW_TYPES and _holds_integers(kind) and bits < kind.value_type.bit_width:
        return _NARROW_TYPES[bits]
    return None


def _bits_of(column: Column) -> int:
    values, _ = ragged.split(column)
    if values.null_count:
        return _ANY_BITS
    numbers = ragged.to_numpy(values)
    least = int(numbers.min(initial=0))
    greatest = int(numbers.max(initial=0))
    for bits, kind in _NARROW_TYPES.items():
        limits = np.iinfo(ragged.numpy_type(kind))
        if limits.min <= least and greatest <= limits.max:
            return bits
    return _ANY_BITS
