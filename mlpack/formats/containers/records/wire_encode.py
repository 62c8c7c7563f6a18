"""Write `tf.train.Example` records in the protobuf wire format, compiled.

An example is nested as Example, Features, entry, Feature, list, values. Each level starts with its
size, so the sizes are worked out first, from the inside.
"""

from __future__ import annotations

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled, compiled_leaf

# The tags of sized fields 1, 2 and 3. As NumPy integers they share one compiled `_put_header`.
_FIRST_FIELD = np.int64(0x0A)
_FEATURE = np.int64(0x12)
_FLOAT_LIST = np.int64(0x12)
_INT64_LIST = np.int64(0x1A)

_HEADER_BYTES = 12  # of a TFRecord: its size, and a checksum
_FOOTER_BYTES = 4
_MAX_BYTES_PER_VALUE = 5
_MAX_OVERHEAD_PER_FEATURE = 32  # five tags and sizes
_MAX_OVERHEAD_PER_RECORD = 24


@compiled
def _varint_size(value: int) -> int:
    return 1 + (value >= 1 << 7) + (value >= 1 << 14) + (value >= 1 << 21) + (value >= 1 << 28)


@compiled
def _field_size(content_size: int) -> int:
    """With its tag and its size in front."""
    return 1 + _varint_size(content_size) + content_size


@compiled_leaf
def _put_varint(out: Array, at: int, value: int) -> int:
    while value >= 0x80:
        out[at] = value & 0x7F | 0x80
        value >>= 7
        at += 1
    out[at] = value
    return at + 1


@compiled_leaf
def _put_header(out: Array, at: int, tag: int, content_size: int) -> int:
    out[at] = tag
    return _put_varint(out, at + 1, content_size)


@compiled_leaf
def _values_size(values: Array, is_float: bool) -> int:
    if is_float:
        return 4 * len(values)
    size = 0
    for index in range(len(values)):
        size += _varint_size(np.int64(values[index]))
    return size


@compiled
def _entry_size(name_size: int, values_size: int) -> int:
    list_size = _field_size(values_size)
    feature_size = _field_size(list_size)
    return _field_size(name_size) + _field_size(feature_size)


@compiled_leaf
def _put_entry(
    out: Array, at: int, name: Array, values: Array, values_size: int, is_float: bool
) -> int:
    at = _put_header(out, at, _FIRST_FIELD, _entry_size(len(name), values_size))
    at = _put_header(out, at, _FIRST_FIELD, len(name))
    for byte in name:
        out[at] = byte
        at += 1
    list_size = _field_size(values_size)
    at = _put_header(out, at, _FEATURE, _field_size(list_size))
    at = _put_header(out, at, _FLOAT_LIST if is_float else _INT64_LIST, list_size)
    at = _put_header(out, at, _FIRST_FIELD, values_size)
    for value in values:
        if is_float:
            for index in range(4):
                out[at + index] = value >> (8 * index)
            at += 4
        else:
            at = _put_varint(out, at, np.int64(value))
    return at


@compiled
def write_examples(
    cells: Array, cell_offsets: Array, is_float: Array, names: Array, name_offsets: Array
) -> tuple[Array, Array]:
    """Frame each row of `cells` as a TFRecord, with room left for its checksums.

    Cells are int32 and not negative, or the bits of float32. Returns the bytes and their offsets.
    """
    features = len(is_float)
    overhead = len(names) + _MAX_OVERHEAD_PER_FEATURE * features + _MAX_OVERHEAD_PER_RECORD
    out = np.empty(len(cells) * (_MAX_BYTES_PER_VALUE * cells.shape[1] + overhead), np.uint8)
    offsets = np.zeros(len(cells) + 1, np.int64)
    values_sizes = np.zeros(features, np.int64)
    for row in range(len(cells)):
        features_size = 0
        for feature in range(features):
            values = cells[row, cell_offsets[feature] : cell_offsets[feature + 1]]
            values_sizes[feature] = _values_size(values, is_float[feature])
            name_size = name_offsets[feature + 1] - name_offsets[feature]
            features_size += _field_size(_entry_size(name_size, values_sizes[feature]))

        record_size = _field_size(features_size)
        for index in range(8):
            out[offsets[row] + index] = record_size >> (8 * index)
        at = _put_header(out, offsets[row] + _HEADER_BYTES, _FIRST_FIELD, features_size)
        for feature in range(features):
            name = names[name_offsets[feature] : name_offsets[feature + 1]]
            values = cells[row, cell_offsets[feature] : cell_offsets[feature + 1]]
            at = _put_entry(out, at, name, values, values_sizes[feature], is_float[feature])
        offsets[row + 1] = at + _FOOTER_BYTES
    return out[: offsets[-1]], offsets
