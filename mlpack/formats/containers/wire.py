"""The protobuf wire format of TFRecord and OFRecord examples, compiled.

Every read is bounded by the end of the field that holds it, and a position of -1 means a broken field.
"""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array
from mlpack.compiled import compiled, compiled_leaf

RECORD, NAME_HASH, NAME_START, NAME_END, KIND, START, END = range(7)
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_CONTINUES = np.uint64(0x8080808080808080)


@compiled
def frame(data: Array, header: int, footer: int) -> tuple[Array, int]:
    """The offsets of the whole records at the start of `data`, and the size that the next one claims."""
    offsets = [0]
    while offsets[-1] + header <= len(data):
        size = 0
        for index in range(8):
            size |= np.int64(data[offsets[-1] + index]) << (8 * index)
        if size < 0 or size > len(data) - offsets[-1] - header - footer:
            return np.array(offsets), size
        offsets.append(offsets[-1] + header + size + footer)
    return np.array(offsets), 0


@compiled_leaf
def _varint(data: Array, at: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while 0 <= at < end and shift < 70:
        value |= np.int64(data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at
    return 0, -1


@compiled_leaf
def _field(data: Array, at: int, end: int) -> tuple[int, int, int, int]:
    """A field's number and wire type, and where its value starts and ends."""
    tag, start = _varint(data, at, end)
    wire_type, size = tag & 7, -1
    if wire_type == _VARINT:
        size = _varint(data, start, end)[1] - start
    elif wire_type == _SIZED:
        size, start = _varint(data, start, end)
    elif wire_type in (_FIXED32, _FIXED64):
        size = 4 if wire_type == _FIXED32 else 8
    if start < 0 or size < 0 or size > end - start:
        return 0, 0, 0, -1
    return tag >> 3, wire_type, start, start + size


@compiled_leaf
def _read_entry(data: Array, at: int, end: int, entry: Array) -> bool:
    while at < end:
        number, wire_type, start, at = _field(data, at, end)
        if at < 0 or (number <= 2 and wire_type != _SIZED):
            return False
        if number == 1:
            name_hash = 0
            for byte in data[start:at]:
                name_hash = name_hash * 1099511628211 + np.int64(byte) + 1
            entry[NAME_START], entry[NAME_END], entry[NAME_HASH] = start, at, name_hash
        elif number == 2 and start < at:
            entry[KIND], wire_type, entry[START], entry[END] = _field(data, start, at)
            if entry[END] != at or wire_type != _SIZED:
                return False
    return True


@compiled
def find_entries(
    data: Array, starts: Array, ends: Array, nested: bool, most: int
) -> tuple[Array, int]:
    """One row for each feature of each record, and the first record that is broken or -1."""
    entries, count = np.zeros((8 * len(starts), 7), np.int64), 0
    for record in range(len(starts)):
        outer, first = starts[record], count
        while outer < ends[record]:
            at, end = outer, ends[record]
            if nested:
                number, wire_type, at, end = _field(data, outer, ends[record])
                if end < 0 or number != 1 or wire_type != _SIZED:
                    return entries, record
            outer = end
            while at < end:
                number, wire_type, start, at = _field(data, at, end)
                if at < 0 or number != 1 or wire_type != _SIZED or count - first == most:
                    return entries, record
                if count == len(entries):
                    entries = np.concatenate((entries, np.zeros_like(entries)))
                entries[count, RECORD] = record
                if not _read_entry(data, start, at, entries[count]):
                    return entries, record
                count += 1
    return entries[:count], -1


@compiled_leaf
def _unpack_varints(packed: Array, values: Array) -> int:
    """Returns the count; -1 if the bytes are broken, -2 if a value is too wide for `values`."""
    words = packed[len(packed) % 8 :].view(np.uint64)
    plain = 0  # masks and padding take one byte a value, and are passed over a word at a time
    while plain < len(words) and not words[np.uint64(len(words) - 1 - plain)] & _CONTINUES:
        plain += 1
    head = min(len(packed) - 8 * plain + 1, len(packed))
    count = _unpack_short(packed[:head], values) if values.itemsize >= 4 and head > 2 else -1
    if count < 0:
        count = _unpack_any(packed[:head], values)
    if count < 0:
        return count
    tail, rest = packed[head:], values[count:]
    for index in range(len(tail)):
        rest[index] = tail[index]
    return count + len(tail)


@compiled_leaf
def _unpack_short(packed: Array, values: Array) -> int:
    """For values of up to three bytes, as token ids are; -1 for others.

    Every byte gets the value that would end at it, in SIMD lanes. Those that do end one are then kept.
    """
    values[0] = packed[0]
    values[1] = packed[1] if packed[0] < 128 else packed[1] << 7 | packed[0] & 127
    too_long = np.uint8(0)
    for index in range(len(packed) - 2):
        first, second, third = (
            packed[index],
            packed[np.uint64(index + 1)],
            packed[np.uint64(index + 2)],
        )
        too_long |= first & second & third
        two = np.int32(third << 7 | second & 127)
        longer = two if first < 128 else np.int32(two << 7 | first & 127)
        values[np.uint64(index + 2)] = np.int32(third) if second < 128 else longer
    count = 0
    for index in range(len(packed)):
        values[np.uint64(count)] = values[index]
        count += packed[index] < 128
    return -1 if too_long >= 128 or packed[-1] >= 128 else count


@compiled_leaf
def _unpack_any(packed: Array, values: Array) -> int:
    count = value = shift = bits = 0
    for byte in packed:
        value |= np.int64(byte & 127) << shift
        shift += 7
        if byte < 128:
            values[count], bits = value, bits | value
            count, value, shift = count + 1, 0, 0
        elif shift > 63:
            return -1
    return (
        -1 if shift else -2 if values.itemsize < 8 and bits >> (8 * values.itemsize - 1) else count
    )


@compiled
def read_integers(data: Array, starts: Array, ends: Array, values: Array) -> tuple[Array, int, int]:
    """Fill `values`, which has room for one a byte. Returns offsets, a status as above, and its record."""
    offsets, count = np.zeros(len(starts) + 1, np.int64), 0
    for record in range(len(starts)):
        at = starts[record]
        while at < ends[record]:
            number, wire_type, start, at = _field(data, at, ends[record])
            if at < 0 or number != 1 or wire_type not in (_VARINT, _SIZED):
                return offsets, -1, record
            added = _unpack_varints(data[start:at], values[count:])
            if added < 0:
                return offsets, added, record
            count += added
        offsets[record + 1] = count
    return offsets, 0, 0


@compiled
def find_fields(data: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array, int]:
    """The starts and sizes of the values of float or bytes lists, offsets into those, and a broken record."""
    found, sizes, offsets, broken = [0], [0], np.zeros(len(starts) + 1, np.int64), -1
    for record in range(len(starts)):
        at = starts[record]
        while 0 <= at < ends[record]:
            number, wire_type, start, at = _field(data, at, ends[record])
            if broken < 0 and (at < 0 or number != 1 or wire_type == _VARINT):
                broken = record
            found.append(start)
            sizes.append(at - start)
        offsets[record + 1] = len(found) - 1
    return np.array(found)[1:], np.array(sizes)[1:], offsets, broken


@compiled
def _varint_size(value: int) -> int:
    return 1 + (value >= 1 << 7) + (value >= 1 << 14) + (value >= 1 << 21) + (value >= 1 << 28)


@compiled_leaf
def _put(out: Array, at: int, tag: int, value: int) -> int:
    """Write a tag, unless it is 0, and a varint."""
    out[at] = tag
    at += tag != 0
    while value >= 128:
        out[at], value, at = value & 127 | 128, value >> 7, at + 1
    out[at] = value
    return at + 1


@compiled
def _wrapped(size: int) -> int:
    return 1 + _varint_size(size) + size


@compiled
def write_examples(
    cells: Array, columns: Array, is_float: Array, names: Array, name_ends: Array
) -> tuple[Array, Array]:
    """Frame each row of `cells` (int32, not negative; floats as their bits) as a TFRecord, less checksums."""
    features, tags = len(is_float), np.array([0x0A, 0x12, 0x1A])
    out = np.empty(len(cells) * (5 * cells.shape[1] + len(names) + 32 * features + 24), np.uint8)
    offsets, payload = np.zeros(len(cells) + 1, np.int64), np.zeros(features, np.int64)
    entry = np.zeros(features, np.int64)
    for row in range(len(cells)):
        total = 0
        for feature in range(features):
            values, size = cells[row, columns[feature] : columns[feature + 1]], 0
            for index in range(len(values)):
                size += _varint_size(np.int64(values[index]))
            payload[feature] = 4 * len(values) if is_float[feature] else size
            name = name_ends[feature + 1] - name_ends[feature]
            entry[feature] = _wrapped(name) + _wrapped(_wrapped(_wrapped(payload[feature])))
            total += _wrapped(entry[feature])
        for index in range(8):
            out[offsets[row] + index] = _wrapped(total) >> (8 * index)
        at = _put(out, offsets[row] + 12, tags[0], total)
        for feature in range(features):
            at = _put(out, at, tags[0], entry[feature])
            at = _put(out, at, tags[0], name_ends[feature + 1] - name_ends[feature])
            for index in range(name_ends[feature], name_ends[feature + 1]):
                out[at], at = names[index], at + 1
            at = _put(out, at, tags[1], _wrapped(_wrapped(payload[feature])))
            at = _put(out, at, tags[2 - is_float[feature]], _wrapped(payload[feature]))
            at = _put(out, at, tags[0], payload[feature])
            for value in cells[row, columns[feature] : columns[feature + 1]]:
                if is_float[feature]:
                    for index in range(4):
                        out[at], at = value >> (8 * index), at + 1
                else:
                    at = _put(out, at, np.int64(0), np.int64(value))
        offsets[row + 1] = at + 4
    return out[: offsets[-1]], offsets
