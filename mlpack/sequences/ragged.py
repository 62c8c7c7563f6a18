"""Arrow list columns as (values, offsets), without copies where none is needed.

Row `i` is `values[offsets[i]:offsets[i + 1]]`.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from, ranges

Batch = Any  # pyarrow.RecordBatch; pyarrow ships no types
Column = Any  # pyarrow.Array
BATCH_VALUES = 1 << 20  # readers aim at this many values per column in each batch


def is_list(kind: pa.DataType) -> bool:
    return (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def is_integer_list(kind: pa.DataType) -> bool:
    """Lists that are all empty have no type of their own, and count too."""
    if not is_list(kind):
        return False
    return pa.types.is_integer(kind.value_type) or pa.types.is_null(kind.value_type)


def is_number_list(kind: pa.DataType) -> bool:
    return is_integer_list(kind) or (is_list(kind) and is_number(kind.value_type))


def leaf_type(kind: pa.DataType) -> pa.DataType:
    """What is inside all the lists."""
    return leaf_type(kind.value_type) if is_list(kind) else kind


def is_present(column: Column) -> Array:
    if not column.null_count:
        return np.ones(len(column), bool)
    return to_numpy(column.is_valid()).astype(bool)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """One spelling for types that hold the same values."""
    if is_list(kind):
        return pa.large_list(plain_type(kind.value_type))
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    views = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return views.get(kind, kind)


def _is_bare_buffer(column: Column) -> bool:
    """Whether the column is only fixed-width numbers, which NumPy can view as they are."""
    is_fixed_width = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    return is_fixed_width and not column.null_count


def to_numpy(column: Column) -> Array:
    """A read-only view. Arrow's own conversions import pandas, which costs a third of a second."""
    if pa.types.is_boolean(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.int8())
    if not _is_bare_buffer(column):
        return column.to_numpy(zero_copy_only=False)
    dtype = numpy_type(column.type)
    return _view(column.buffers()[1], dtype, skip=column.offset, count=len(column))


def numpy_type(kind: pa.DataType) -> np.dtype:
    """Of one of Arrow's number types."""
    if pa.types.is_boolean(kind):
        return np.dtype(bool)
    if pa.types.is_floating(kind):
        return np.dtype(f"<f{kind.byte_width}")
    if pa.types.is_signed_integer(kind):
        return np.dtype(f"<i{kind.byte_width}")
    return np.dtype(f"<u{kind.byte_width}")


def to_arrow(values: Array | Column) -> Column:
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype == bool:
        return to_arrow(values.view(np.int8)).cast(pa.bool_())
    native, kind = _native_and_arrow_types(values.dtype)
    buffer = pa.py_buffer(np.ascontiguousarray(values, native))
    return pa.Array.from_buffers(kind, len(values), [None, buffer])


@cache
def _native_and_arrow_types(dtype: np.dtype) -> tuple[np.dtype, pa.DataType]:
    native = dtype.newbyteorder("=")
    return native, pa.from_numpy_dtype(native)


def _view(buffer: pa.Buffer, dtype: np.dtype, *, skip: int, count: int) -> Array:
    if count:
        view = np.frombuffer(buffer, dtype, count, offset=skip * dtype.itemsize)
    else:  # an empty column may have no buffer
        view = np.zeros(0, dtype)
    view.flags.writeable = False
    return view


def empty(count: int, dtype: type) -> Array:
    """From Arrow's pool, which keeps freed pages. Fresh ones cost more than filling them does."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def split(column: Column) -> tuple[Column, Array]:
    """A list column's values, and 64-bit offsets that start at 0."""
    offsets = _stored_offsets(column)
    first = int(offsets[0])
    values = column.values.slice(first, int(offsets[-1]) - first)
    if first:
        offsets -= first
    return values, offsets


def _stored_offsets(column: Column) -> Array:
    if pa.types.is_fixed_size_list(column.type):
        return (np.arange(len(column) + 1) + column.offset) * column.type.list_size
    if not len(column):
        return np.zeros(1, np.int64)
    dtype = np.dtype("<i8" if pa.types.is_large_list(column.type) else "<i4")
    stored = _view(column.buffers()[1], dtype, skip=column.offset, count=len(column) + 1)
    return stored.astype(np.int64)


def split_numbers(column: Column) -> tuple[Array, Array]:
    values, offsets = split(column)
    return to_numpy(values), offsets


def flat_numbers(column: Column) -> Array:
    """The values of all rows, end to end."""
    values, _ = split_numbers(column)
    return values


def sizes(column: Column) -> Array:
    return np.diff(_stored_offsets(column))


def count_in_rows(flags: Array, offsets: Array) -> Array:
    """Like `row_sums`, and several times quicker on long rows."""
    counts = np.zeros(len(offsets) - 1, np.int64)
    is_filled = offsets[1:] > offsets[:-1]
    counts[is_filled] = np.add.reduceat(flags, offsets[:-1][is_filled], dtype=np.int32)
    return counts


def join(values: Array | Column, offsets: Array) -> Column:
    offsets = offsets.astype(np.int64, copy=False)
    return pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(values))


def from_matrix(matrix: Array) -> Column:
    rows, width = matrix.shape
    return join(matrix.reshape(-1), np.arange(rows + 1) * width)


def to_matrix(
    values: Array, offsets: Array, width: int, dtype: type = np.int32, filler: int = 0
) -> Array:
    """Rows padded on the right with `filler`."""
    matrix: Array = np.full((len(offsets) - 1, width), filler, dtype)
    matrix[np.arange(width) < np.diff(offsets)[:, None]] = values
    return matrix


def cut(values: Column, starts: Array, counts: Array) -> Column:
    """The list column whose row `i` is `values[starts[i]:starts[i] + counts[i]]`."""
    _require_inside(len(values), starts, counts)
    offsets = offsets_from(counts)
    if np.array_equal(starts, offsets[:-1]):
        return join(values.slice(0, offsets[-1]), offsets)
    if not _is_bare_buffer(values):
        return join(values.take(to_arrow(ranges(starts, counts))), offsets)
    from mlpack.sequences.kernels import copy_rows

    # Copying bytes lets one compiled loop serve every type.
    source = to_numpy(values)
    width = source.itemsize
    copied = empty(int(offsets[-1]) * width, np.uint8)
    copy_rows(source.view(np.uint8), starts.astype(np.int64) * width, offsets * width, copied)
    return join(copied.view(source.dtype), offsets)


def _require_inside(size: int, starts: Array, counts: Array) -> None:
    if not len(starts):
        return
    if starts.min() < 0 or counts.min() < 0 or (starts + counts).max() > size:
        raise IndexError("a row lies outside its column")


def take(batch: Batch, rows: Array) -> Batch:
    """Like `batch.take`, but lists of numbers are copied by the row and not by the value."""
    taken = {}
    for name, column in columns_of(batch).items():
        is_plain = pa.types.is_list(column.type)
        if (is_plain or pa.types.is_large_list(column.type)) and not column.null_count:
            values, offsets = split(column)
            starts = offsets[rows]
            lists = cut(values, starts, offsets[rows + 1] - starts)
            # The type keeps the name of its inner field. A cast would spoil lists of nulls.
            own_offsets = lists.offsets.cast(pa.int32()) if is_plain else lists.offsets
            taken[name] = type(column).from_arrays(own_offsets, lists.values, column.type)
        else:
            taken[name] = column.take(to_arrow(rows))
    return batch_of(taken)


def columns_of(batch: Batch) -> dict[str, Column]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def batch_of(columns: Mapping[str, Array | Column]) -> Batch:
    arrays = [to_arrow(column) for column in columns.values()]
    return pa.RecordBatch.from_arrays(arrays, names=list(columns))
