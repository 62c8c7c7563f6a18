"""Cut stored batches by the bytes that they take once decoded, and decode them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from
from mlpack.formats.part import batch_bounds
from mlpack.sequences import ragged
from mlpack.sequences.casting import cast, is_view, storable_type
from mlpack.sequences.ragged import BATCH_VALUES, Batch, Column

BATCH_BYTES = 8 * BATCH_VALUES  # over all columns; a worker holds a few copies of a batch
# Where rows differ in their keys, every row pays for every key.
BATCH_CELLS = BATCH_VALUES
_VIEW_BYTES = 16  # of which the first four are the value's size


def bounded(batch: Batch, schema: pa.Schema | None = None) -> Iterator[Batch]:
    """The same rows in decoded batches of about `BATCH_BYTES`, with the types of `schema`."""
    stored = batch.schema if schema is None else schema
    decoded = pa.schema([field.with_type(storable_type(field.type)) for field in stored])
    is_decoded = decoded == batch.schema
    # A batch that is only a little over is not worth cutting.
    if is_decoded and batch.get_total_buffer_size() <= 2 * BATCH_BYTES:
        yield batch
        return
    offsets = sum(map(_byte_offsets, batch.columns), np.arange(batch.num_rows + 1))
    for start, stop in batch_bounds(offsets, BATCH_BYTES):
        rows = batch.slice(start, stop - start)
        # Without a copy, Arrow would cast all the values under a slice's lists.
        yield rows if is_decoded else cast(pa.concat_batches([rows]), decoded)


def offset_type(kind: pa.DataType) -> np.dtype | None:
    """For text, bytes, lists and maps, whose rows are found by offsets."""
    if kind in (pa.string(), pa.binary()) or pa.types.is_list(kind) or pa.types.is_map(kind):
        return np.dtype("<i4")
    if kind in (pa.large_string(), pa.large_binary()) or pa.types.is_large_list(kind):
        return np.dtype("<i8")
    return None


def _byte_offsets(column: Column) -> Array:
    """Offsets in which each row counts its decoded bytes."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return _byte_offsets(column.storage)
    if not len(column):
        return np.zeros(1, np.int64)
    if pa.types.is_dictionary(kind):
        sizes = np.append(np.diff(_byte_offsets(column.dictionary)), 0)
        # Any number can stand under a null.
        indices = _second_buffer(column, ragged.numpy_type(kind.index_type), len(column))
        return offsets_from(sizes.take(indices.astype(np.int64), mode="clip"))
    if is_view(kind):
        views = _second_buffer(column, np.dtype(("<i4", _VIEW_BYTES // 4)), len(column))
        return offsets_from(np.maximum(views[:, 0], 0))
    if pa.types.is_struct(kind):
        fields = [column.field(index) for index in range(kind.num_fields)]
        return sum(map(_byte_offsets, fields), np.zeros(len(column) + 1, np.int64))
    if pa.types.is_map(kind):
        return _byte_offsets(column.view(pa.list_(kind.field(0))))
    if ragged.is_list(kind):
        values, offsets = ragged.split(column)
        if pa.types.is_primitive(values.type):  # spares an offset for each token
            return offsets * _fixed_bytes(values.type)
        return _byte_offsets(values)[offsets]
    if (dtype := offset_type(kind)) is not None:
        offsets = _second_buffer(column, dtype, len(column) + 1).astype(np.int64)
        return offsets - offsets[0]
    return np.arange(len(column) + 1) * _fixed_bytes(kind)


def _fixed_bytes(kind: pa.DataType) -> int:
    if pa.types.is_null(kind) or pa.types.is_boolean(kind) or kind.num_fields:
        return 1
    return kind.byte_width


def _second_buffer(column: Column, dtype: np.dtype, count: int) -> Array:
    """The first is the one that marks nulls."""
    return np.frombuffer(column.buffers()[1], dtype, count, column.offset * dtype.itemsize)
