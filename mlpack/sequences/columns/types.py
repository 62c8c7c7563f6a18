"""One type for a column that shards store in several, without a change to any value."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import pyarrow as pa

from mlpack.common.errors import brief
from mlpack.sequences import ragged
from mlpack.sequences.casting import cast_column
from mlpack.sequences.ragged import Column


def merge_schemas(first: pa.Schema, second: pa.Schema, unsigned: Collection[str] = ()) -> pa.Schema:
    """With the columns of both. Raises ValueError, which names the column, if there is none.

    Signed and unsigned integers join as signed, except in the columns that must stay `unsigned`.
    """
    types = dict(zip(first.names, first.types, strict=True))
    for field in second:
        earlier = types.get(field.name, field.type)
        merged = _merge_types(earlier, field.type, stays_unsigned=field.name in unsigned)
        if merged is None:
            raise ValueError(f"{field.name} holds both {brief(earlier)} and {brief(field.type)}")
        types[field.name] = merged
    return pa.schema(types)


def exceeds_int64(column: Column) -> bool:
    """At any depth, as half of all 64-bit hashes do."""
    if ragged.is_list(column.type):
        return exceeds_int64(ragged.split(column)[0])
    if pa.types.is_struct(column.type):
        return any(map(exceeds_int64, column.flatten()))
    if not pa.types.is_uint64(column.type):
        return False
    return int(ragged.to_numpy(column.drop_null()).max(initial=0)) >= 2**63


def widened(column: Column, kind: pa.DataType) -> Column:
    """As `kind`, if packing beside other shards could have made it that. Else as it is."""
    own = ragged.plain_type(column.type)
    kind = ragged.plain_type(kind)
    # Numbers hash alike in any type, so they are spared the copy.
    if own == kind or ragged.is_number(ragged.leaf_type(own)):
        return column
    if kind not in (_merge_types(kind, own, stays_unsigned=stays) for stays in (False, True)):
        return column
    try:
        return cast_column(column, kind)
    except pa.ArrowException:  # then it was not packed from these values
        return column


def _merge_types(
    first: pa.DataType, second: pa.DataType, *, stays_unsigned: bool
) -> pa.DataType | None:
    """Integers may become floats: the cast refuses each one that a float cannot hold."""
    if first == second:
        return first
    schemas = [pa.schema({"column": kind}) for kind in (first, second)]
    try:
        merged = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None
    if stays_unsigned:
        merged = _unsigned_like(first, _unsigned_like(second, merged))
    changes = (*_changes(first, merged), *_changes(second, merged))
    return None if any(changes) else merged


def _unsigned_like(own: pa.DataType, merged: pa.DataType) -> pa.DataType:
    """`merged`, with uint64 again wherever Arrow made int64 of it."""
    if ragged.is_list(own):
        inner = _unsigned_like(own.value_type, merged.value_type)
        return merged if inner == merged.value_type else pa.large_list(inner)
    if pa.types.is_struct(own):
        types = {field.name: field.type for field in own}
        return pa.struct(
            field.with_type(_unsigned_like(types.get(field.name, field.type), field.type))
            for field in merged
        )
    return own if pa.types.is_uint64(own) and pa.types.is_int64(merged) else merged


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
