"""One type for a column that shards store in several, without a change to any value."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from mlpack.common.errors import brief
from mlpack.sequences import ragged
from mlpack.sequences.casting import cast_column
from mlpack.sequences.columns.unsigned import unsigned_fields, with_unsigned
from mlpack.sequences.ragged import Column


def merge_schemas(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    """With the columns of both. Raises ValueError, which names the column, if there is none."""
    types = dict(zip(first.names, first.types, strict=True))
    for field in second:
        earlier = types.get(field.name, field.type)
        merged = _merge_types(earlier, field.type)
        if merged is None:
            raise ValueError(f"{field.name} holds both {brief(earlier)} and {brief(field.type)}")
        types[field.name] = merged
    return pa.schema(types)


def widened(column: Column, kind: pa.DataType) -> Column:
    """As `kind`, if packing beside other shards could have made it that. Else as it is."""
    own = ragged.plain_type(column.type)
    kind = ragged.plain_type(kind)
    # Integers and floats hash alike, so they are spared the copy.
    if own == kind or all(ragged.is_number(ragged.leaf_type(each)) for each in (own, kind)):
        return column
    merged = _merge_types(kind, own)
    if merged is None:
        return column
    # Packing may have kept a field unsigned, which the merge makes signed.
    unsigned = [path for path, _ in unsigned_fields(pa.nulls(0, kind), [])]
    if with_unsigned(merged, unsigned) != kind:
        return column
    try:
        return cast_column(column, kind)
    except pa.ArrowException:  # then it was not packed from these values
        return column


def _merge_types(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """Integers may become floats: the cast refuses each one that a float cannot hold."""
    if first == second:
        return first
    schemas = [pa.schema({"column": kind}) for kind in (first, second)]
    try:
        merged = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None
    changes = (*_changes(first, merged), *_changes(second, merged))
    return None if any(changes) else merged


def _changes(own: pa.DataType, merged: pa.DataType) -> Iterator[bool]:
    """For each innermost type, whether text would become bytes, or a decimal a float."""
    if ragged.is_list(own):
        yield from _changes(own.value_type, merged.value_type)
    elif pa.types.is_struct(own):
        for field in own:
            yield from _changes(field.type, merged.field(field.name).type)
    elif pa.types.is_decimal(own):
        yield not pa.types.is_decimal(merged)
    else:
        yield _is_text(own) and not _is_text(merged)


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)
