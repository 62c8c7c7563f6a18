"""Read the protobuf wire format of TFRecord and OFRecord examples, compiled.

Every read is bounded by the end of the field that holds it. Indices are cast to `uint64` in the
hottest loops, which spares numba's check for negative ones.
"""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array
from mlpack.compiled import compiled, compiled_leaf

# The columns of the table that `find_entries` returns.
RECORD, NAME_HASH, NAME_START, NAME_END, LIST_TYPE, LIST_START, LIST_END = range(7)
_ENTRY_COLUMNS = 7
_USUAL_FEATURES = 8  # per record; the table grows if there are more

# These stand in for a position or a count.
SOUND = 0
BROKEN = -1
TOO_WIDE = -2  # for the type that the values are read into

# Protobuf's wire types.
_VARINT = 0
_FIXED64 = 1
_SIZED = 2
_FIXED32 = 5

# Field numbers.
_ENTRY = 1  # in Features; also Features in Example
_NAME = 1  # in an entry
_FEATURE = 2  # in an entry
_VALUES = 1  # in a list

# Each byte of a varint has seven bits of the value. Its top bit says that more follow.
_MORE = 0x80
_BITS = 0x7F
_MORE_IN_WORD = np.uint64(0x8080808080808080)
_MAX_VARINT_BITS = 70
_HASH_MULTIPLIER = 1099511628211  # a large prime


@compiled
def find_records(data: Array, header_bytes: int, footer_bytes: int) -> tuple[Array, int]:
    """The offsets of the whole records at the start of `data`, and the size of the next one."""
    offsets = [0]
    while offsets[-1] + header_bytes <= len(data):
        start = offsets[-1]
        size = 0
        for index in range(8):
            size |= np.int64(data[start + index]) << (8 * index)
        if size < 0 or size > len(data) - start - header_bytes - footer_bytes:
            return np.array(offsets), size
        offsets.append(start + header_bytes + size + footer_bytes)
    return np.array(offsets), 0


@compiled_leaf
def _varint(data: Array, at: int, end: int) -> tuple[int, int]:
    """The value, and the position after it or BROKEN."""
    value = 0
    shift = 0
    while 0 <= at < end and shift < _MAX_VARINT_BITS:
        byte = data[at]
        value |= np.int64(byte & _BITS) << shift
        shift += 7
        at += 1
        if byte < _MORE:
            return value, at
    return 0, BROKEN


@compiled_leaf
def _field(data: Array, at: int, end: int) -> tuple[int, int, int, int]:
    """A field's number and wire type, where its value starts, and where it ends or BROKEN."""
    tag, start = _varint(data, at, end)
    wire_type = tag & 7
    size = BROKEN
    if wire_type == _VARINT:
        size = _varint(data, start, end)[1] - start
    elif wire_type == _SIZED:
        size, start = _varint(data, start, end)
    elif wire_type == _FIXED32:
        size = 4
    elif wire_type == _FIXED64:
        size = 8
    if start < 0 or size < 0 or size > end - start:
        return 0, 0, 0, BROKEN
    return tag >> 3, wire_type, start, start + size


@compiled_leaf
def _read_entry(data: Array, at: int, end: int, entry: Array) -> bool:
    """Fill one row of the table of entries. Returns whether the entry is sound."""
    while at < end:
        number, wire_type, start, at = _field(data, at, end)
        if at == BROKEN or (number <= _FEATURE and wire_type != _SIZED):
            return False
        if number == _NAME:
            name_hash = 0
            for byte in data[start:at]:
                name_hash = name_hash * _HASH_MULTIPLIER + np.int64(byte) + 1
            entry[NAME_HASH] = name_hash
            entry[NAME_START] = start
            entry[NAME_END] = at
        elif number == _FEATURE and start < at:
            list_type, wire_type, list_start, list_end = _field(data, start, at)
            if list_end != at or wire_type != _SIZED:
                return False
            entry[LIST_TYPE] = list_type
            entry[LIST_START] = list_start
            entry[LIST_END] = list_end
    return True


@compiled
def find_entries(
    data: Array, starts: Array, ends: Array, nested: bool, max_features: int
) -> tuple[Array, int]:
    """One row for each feature of each record, and the first record that is broken or -1."""
    entries = np.zeros((_USUAL_FEATURES * len(starts), _ENTRY_COLUMNS), np.int64)
    count = 0
    for record in range(len(starts)):
        count_before = count
        unread = starts[record]
        while unread < ends[record]:  # protobuf lets a record repeat its Features message
            at = unread
            end = ends[record]
            if nested:
                number, wire_type, at, end = _field(data, unread, ends[record])
                if end == BROKEN or number != _ENTRY or wire_type != _SIZED:
                    return entries, record
            unread = end
            while at < end:
                number, wire_type, start, at = _field(data, at, end)
                if at == BROKEN or number != _ENTRY or wire_type != _SIZED:
                    return entries, record
                if count - count_before == max_features:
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
    """Returns the count of values, or BROKEN or TOO_WIDE."""
    # Masks and padding take one byte per value. Find such a tail a word at a time, and copy it.
    words = packed[len(packed) % 8 :].view(np.uint64)
    plain_words = 0
    while plain_words < len(words):
        if words[np.uint64(len(words) - 1 - plain_words)] & _MORE_IN_WORD:
            break
        plain_words += 1
    # The tail's first byte may end a longer value.
    head = packed[: min(len(packed) - 8 * plain_words + 1, len(packed))]

    count = BROKEN
    if values.itemsize >= 4 and len(head) > 2:
        count = _unpack_short(head, values)
    if count < 0:
        count = _unpack_any(head, values)
    if count < 0:
        return count
    tail = packed[len(head) :]
    rest = values[count:]
    for index in range(len(tail)):
        rest[index] = tail[index]
    return count + len(tail)


@compiled_leaf
def _unpack_short(packed: Array, values: Array) -> int:
    """For values of up to three bytes, as token ids are. Others give BROKEN.

    Every byte gets the value that would end at it, in SIMD lanes. Those that do end one are kept.
    """
    values[0] = packed[0]
    values[1] = packed[1] if packed[0] < _MORE else packed[1] << 7 | packed[0] & _BITS
    three_in_a_row = np.uint8(0)  # its top bit is set if three bytes in a row all go on
    for index in range(len(packed) - 2):
        first = packed[index]
        second = packed[np.uint64(index + 1)]
        third = packed[np.uint64(index + 2)]
        three_in_a_row |= first & second & third
        of_two = np.int32(third << 7 | second & _BITS)
        longer = of_two if first < _MORE else np.int32(of_two << 7 | first & _BITS)
        values[np.uint64(index + 2)] = np.int32(third) if second < _MORE else longer
    count = 0
    for index in range(len(packed)):
        values[np.uint64(count)] = values[index]
        count += packed[index] < _MORE
    if three_in_a_row >= _MORE or packed[-1] >= _MORE:
        return BROKEN
    return count


@compiled_leaf
def _unpack_any(packed: Array, values: Array) -> int:
    count = 0
    value = 0
    shift = 0
    bits_used = 0
    for byte in packed:
        value |= np.int64(byte & _BITS) << shift
        shift += 7
        if byte < _MORE:
            values[count] = value
            bits_used |= value
            count += 1
            value = 0
            shift = 0
        elif shift >= _MAX_VARINT_BITS:
            return BROKEN
    if shift:
        return BROKEN
    if values.itemsize < 8 and bits_used >> (8 * values.itemsize - 1):
        return TOO_WIDE
    return count


@compiled
def read_integers(data: Array, starts: Array, ends: Array, values: Array) -> tuple[Array, int, int]:
    """Fill `values`, which has room for one per byte.

    Returns the offsets, a status, and the record at fault if the status is not SOUND.
    """
    offsets = np.zeros(len(starts) + 1, np.int64)
    count = 0
    for record in range(len(starts)):
        at = starts[record]
        while at < ends[record]:
            number, wire_type, start, at = _field(data, at, ends[record])
            if at == BROKEN or number != _VALUES or wire_type not in (_VARINT, _SIZED):
                return offsets, BROKEN, record
            added = _unpack_varints(data[start:at], values[count:])
            if added < 0:
                return offsets, added, record
            count += added
        offsets[record + 1] = count
    return offsets, SOUND, 0


@compiled
def find_fields(data: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array, int]:
    """For lists of floats or bytes: the start and size of each field, and each list's offset.

    The last value is the first record that is broken, or -1.
    """
    field_starts = [0]  # the first items only tell numba the type
    field_sizes = [0]
    offsets = np.zeros(len(starts) + 1, np.int64)
    broken = -1
    for record in range(len(starts)):
        at = starts[record]
        while at < ends[record] and broken < 0:
            number, wire_type, start, at = _field(data, at, ends[record])
            if at == BROKEN or number != _VALUES or wire_type == _VARINT:
                broken = record
            field_starts.append(start)
            field_sizes.append(at - start)
        offsets[record + 1] = len(field_starts) - 1
    return np.array(field_starts)[1:], np.array(field_sizes)[1:], offsets, broken
