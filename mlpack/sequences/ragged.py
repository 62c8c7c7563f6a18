"""Arrow list columns as (values, offsets), without copies where none is needed."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, offsets_from, ranges

Batch = Any  # pyarrow.RecordBatch; pyarrow ships no types
Column = Any  # pyarrow.Array
BATCH_VALUES = 1 << 20  # readers aim at this many values a column in each batch


def is_list(kind: pa.DataType) -> bool:
    return (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def is_integer_list(kind: pa.DataType) -> bool:
    """Lists that are all empty have no type of their own, and count too."""
    return is_list(kind) and (
        pa.types.is_integer(kind.value_type) or pa.types.is_null(kind.value_type)
    )


def is_plain(column: Column) -> bool:
    return (
        pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    ) and not column.null_count


def to_numpy(column: Column) -> Array:
    """A read-only view. Arrow's own conversions import pandas, which costs a third of a second."""
    if pa.types.is_boolean(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.int8())
    if not is_plain(column):
        return column.to_numpy(zero_copy_only=False)
    letter = (
        "f"
        if pa.types.is_floating(column.type)
        else "i"
        if pa.types.is_signed_integer(column.type)
        else "u"
    )
    return _view(
        column.buffers()[1], f"<{letter}{column.type.byte_width}", column.offset, len(column)
    )


def to_arrow(values: Array | Column) -> Column:
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype == bool:
        return to_arrow(values.view(np.int8)).cast(pa.bool_())
    native, kind = _types_for(values.dtype)
    return pa.Array.from_buffers(
        kind, len(values), [None, pa.py_buffer(np.ascontiguousarray(values, native))]
    )


@cache
def _types_for(given: np.dtype) -> tuple[np.dtype, pa.DataType]:
    native = given.newbyteorder("=")
    return native, pa.from_numpy_dtype(native)


def _view(buffer: pa.Buffer, kind: str, skip: int, count: int) -> Array:
    view = (
        np.frombuffer(buffer, kind, count, skip * np.dtype(kind).itemsize)
        if count
        else np.zeros(0, kind)
    )
    view.flags.writeable = False
    return view


def empty(count: int, kind: type) -> Array:
    """From Arrow's pool, which keeps freed pages; fresh ones from the system cost more than filling them."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(kind).itemsize), kind)


def split(column: Column) -> tuple[Column, Array]:
    """A list column's values, and 64-bit offsets that start at 0."""
    if pa.types.is_fixed_size_list(column.type):
        offsets = (np.arange(len(column) + 1) + column.offset) * column.type.list_size
    elif len(column):
        kind = "<i8" if pa.types.is_large_list(column.type) else "<i4"
        offsets = _view(column.buffers()[1], kind, column.offset, len(column) + 1).astype(np.int64)
    else:
        offsets = np.zeros(1, np.int64)
    first = int(offsets[0])
    return column.values.slice(
        first, int(offsets[-1]) - first
    ), offsets - first if first else offsets


def split_numbers(column: Column) -> tuple[Array, Array]:
    values, offsets = split(column)
    return to_numpy(values), offsets


def sizes(column: Column) -> Array:
    return np.diff(split(column)[1])


def join(values: Array | Column, offsets: Array) -> Column:
    return pa.LargeListArray.from_arrays(
        to_arrow(offsets.astype(np.int64, copy=False)), to_arrow(values)
    )


def from_matrix(matrix: Array) -> Column:
    return join(matrix.reshape(-1), np.arange(len(matrix) + 1) * matrix.shape[1])


def to_matrix(values: Array, offsets: Array, width: int, kind: type = np.int32) -> Array:
    """Rows padded on the right with 0."""
    matrix: Array = np.zeros((len(offsets) - 1, width), kind)
    matrix[np.arange(width) < np.diff(offsets)[:, None]] = values
    return matrix


def cut(values: Column, starts: Array, counts: Array) -> Column:
    """The list column whose row `i` is `values[starts[i]:starts[i] + counts[i]]`."""
    offsets = offsets_from(counts)
    if len(starts) and (
        starts.min() < 0 or counts.min() < 0 or (starts + counts).max() > len(values)
    ):
        raise IndexError("a row lies outside its column")
    if np.array_equal(starts, offsets[:-1]):
        return join(values.slice(0, offsets[-1]), offsets)
    if not is_plain(values):
        return join(values.take(to_arrow(ranges(starts, counts))), offsets)
    from mlpack.sequences.kernels import copy_rows

    source, width = to_numpy(values), values.type.byte_width
    copied = empty(int(offsets[-1]) * width, np.uint8)
    copy_rows(source.view(np.uint8), starts.astype(np.int64) * width, offsets * width, copied)
    return join(copied.view(source.dtype), offsets)


def take(batch: Batch, rows: Array) -> Batch:
    """Like `batch.take`, but lists of numbers are copied a row at a time and not a value at a time."""
    taken = {}
    for name, column in columns_of(batch).items():
        if pa.types.is_large_list(column.type) and not column.null_count:
            values, offsets = split(column)
            taken[name] = cut(values, offsets[rows], offsets[rows + 1] - offsets[rows]).cast(
                column.type
            )
        else:
            taken[name] = column.take(to_arrow(rows))
    return batch_of(taken)


def columns_of(batch: Batch) -> dict[str, Column]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def batch_of(columns: Mapping[str, Array | Column]) -> Batch:
    return pa.RecordBatch.from_arrays(
        [to_arrow(column) for column in columns.values()], names=list(columns)
    )
