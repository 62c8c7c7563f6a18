"""Keep integers unsigned where a value needs that, as half of all 64-bit hashes do.

JSON is typed a block at a time, and Arrow joins uint64 and int64 as int64.
"""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from mlpack.sequences import ragged
from mlpack.sequences.ragged import Column

FieldPath = list[str]  # the keys that lead to a value inside objects. Lists add none


def unsigned_fields(column: Column, path: FieldPath) -> Iterator[tuple[FieldPath, Column]]:
    """Each field of uint64 in a column that lies at `path`, with its values."""
    if ragged.is_list(column.type):
        yield from unsigned_fields(ragged.split(column)[0], path)
    elif pa.types.is_struct(column.type):
        for name, child in zip(column.type.names, column.flatten(), strict=True):
            yield from unsigned_fields(child, [*path, name])
    elif pa.types.is_uint64(column.type):
        yield path, column


def fields_past_int64(column: Column, name: str) -> list[FieldPath]:
    return [path for path, values in unsigned_fields(column, [name]) if _greatest(values) >= 2**63]


def with_unsigned(kind: pa.DataType, paths: list[FieldPath]) -> pa.DataType:
    """With uint64 for int64 at those paths."""
    if not paths:
        return kind
    if ragged.is_list(kind):
        inner = with_unsigned(kind.value_type, paths)
        return kind if inner == kind.value_type else pa.large_list(inner)
    if pa.types.is_struct(kind):
        fields = []
        for field in kind:
            inside = [path[1:] for path in paths if path[0] == field.name]
            fields.append(field.with_type(with_unsigned(field.type, inside)))
        return pa.struct(fields)
    return pa.uint64() if pa.types.is_int64(kind) else kind


def _greatest(values: Column) -> int:
    return int(ragged.to_numpy(values.drop_null()).max(initial=0))
