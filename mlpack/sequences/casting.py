"""Give columns the types that Parquet is to store, also where they have nothing in them."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch, Column

_UNSTORABLE = (
    pa.types.is_union,
    pa.types.is_run_end_encoded,
    pa.types.is_list_view,
    pa.types.is_large_list_view,
    pa.types.is_interval,
)


def child_types(kind: pa.DataType) -> list[pa.DataType]:
    return [kind.field(index).type for index in range(kind.num_fields)]


def cast(batch: Batch, schema: pa.Schema) -> Batch:
    """Like `batch.cast`, which breaks lists of nulls, and cannot decode a dictionary of views."""
    if not any(map(_trips_arrow, batch.schema.types)):
        return batch.cast(schema)
    columns = [cast_column(*pair) for pair in zip(batch.columns, schema.types, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def storable_type(kind: pa.DataType) -> pa.DataType:
    """Without dictionaries and views, since packs hold a shared value once for each row.

    Parquet cannot store a struct without fields, such as JSON's `{}`, so that becomes null.
    """
    if pa.types.is_dictionary(kind):
        return storable_type(kind.value_type)
    if isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) == 1:
        return kind.storage_type  # a list, which may be the tokens or line up with them
    if is_view(kind):
        return ragged.plain_type(kind)
    if ragged.is_list(kind) and storable_type(kind.value_type) != kind.value_type:
        return pa.large_list(storable_type(kind.value_type))
    if pa.types.is_struct(kind):
        fields = [field.with_type(storable_type(field.type)) for field in kind]
        return pa.struct(fields) if fields else pa.null()
    return kind


def is_storable(kind: pa.DataType) -> bool:
    """Whether `storable_type` gives a type that Arrow can take rows from and write to Parquet."""
    if isinstance(kind, pa.BaseExtensionType):
        return is_storable(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return is_storable(kind.value_type)
    return not any(is_kind(kind) for is_kind in _UNSTORABLE) and all(
        map(is_storable, child_types(kind))
    )


def is_view(kind: pa.DataType) -> bool:
    return pa.types.is_string_view(kind) or pa.types.is_binary_view(kind)


def _is_untyped(kind: pa.DataType) -> bool:
    """The types of values that were all `null`, or all `{}`."""
    return pa.types.is_null(kind) or (pa.types.is_struct(kind) and not kind.num_fields)


def _trips_arrow(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_view(kind.value_type)
    return _is_untyped(kind) or any(map(_trips_arrow, child_types(kind)))


def cast_column(column: Column, kind: pa.DataType) -> Column:
    """Like `column.cast`, with the same repairs as `cast`."""
    if column.type == kind:
        return column
    if not _trips_arrow(column.type) and not _trips_arrow(kind):
        return column.cast(kind)
    if pa.types.is_null(column.type) or (_is_untyped(column.type) and pa.types.is_null(kind)):
        return pa.nulls(len(column), kind)
    if pa.types.is_dictionary(column.type):
        return column.dictionary.cast(kind).take(column.indices)
    mask = column.is_null() if column.null_count else None
    if pa.types.is_struct(column.type) and pa.types.is_struct(kind):
        stored = {field.name: column.field(place) for place, field in enumerate(column.type)}
        absent = pa.nulls(len(column))
        children = [cast_column(stored.get(field.name, absent), field.type) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    if ragged.is_list(column.type) and (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
        values, offsets = ragged.split(column)
        is_large = pa.types.is_large_list(kind)
        array_type = pa.LargeListArray if is_large else pa.ListArray
        starts = ragged.to_arrow(offsets if is_large else offsets.astype(np.int32))
        values = cast_column(values, kind.value_type)
        return array_type.from_arrays(starts, values, type=kind, mask=mask)
    return column.cast(kind)
