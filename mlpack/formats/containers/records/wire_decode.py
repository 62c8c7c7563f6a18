"""Read the protobuf wire format of TFRecord and OFRecord examples, compiled.

Every read is bounded by the end of the field that holds it. Indices are cast to `uint64` in the
hottest loops, which spares numba's check for negative ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.compiled import compiled_leaf, helper

# The columns of the table that `find_entries` returns.
RECORD, NAME_HASH, NAME_START, NAME_END, LIST_TYPE, LIST_START, LIST_END = range(7)
_ENTRY_COLUMNS = 7
_USUAL_FEATURES = 16  # per record, at most; more take a second pass

BROKEN = -1  # stands in for a position

# Protobuf's wire types.
_VARINT = 0
_FIXED64 = 1
_SIZED = 2
_FIXED32 = 5

# The wire types that the fields of each kind of list may have, as sets of bits.
MESSAGES = 1 << _SIZED
INTEGERS = MESSAGES | 1 << _VARINT
FLOATS_OR_BYTES = MESSAGES | 1 << _FIXED32 | 1 << _FIXED64

# Field numbers.
_NAME = 1  # in an entry
_FEATURE = 2  # in an entry
_ITEM = 1  # Features in Example, an entry in Features, and values in a list

# Each byte of a varint has seven bits of the value. Its top bit says that more follow.
_MORE = 0x80
_BITS = 0x7F
_STRETCH = 16  # bytes that SIMD lanes test at once
_MAX_VARINT_BITS = 70
_HASH_MULTIPLIER = 1099511628211  # a large prime


def find_records(data: Array, header_bytes: int, footer_bytes: int) -> tuple[Array, int]:
    """The offsets of the whole records at the start of `data`, and the size of the next one."""
    count, next_size = _find_records(data, header_bytes, footer_bytes, np.empty(0, np.int64))
    offsets = np.zeros(count + 1, np.int64)
    _find_records(data, header_bytes, footer_bytes, offsets[1:])
    return offsets, next_size


@compiled_leaf
def _find_records(
    data: Array, header_bytes: int, footer_bytes: int, ends: Array
) -> tuple[int, int]:
    """Count the records, and note the ends of as many as there is room for."""
    count = 0
    start = 0
    while start + header_bytes <= len(data):
        size = 0
        for index in range(8):
            size |= np.int64(data[start + index]) << (8 * index)
        if size < 0 or size > len(data) - start - header_bytes - footer_bytes:
            return count, size
        start += header_bytes + size + footer_bytes
        if count < len(ends):
            ends[count] = start
        count += 1
    return count, 0


@helper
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


@helper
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


class Fields(NamedTuple):
    """The fields of some messages, up to the first fault."""

    starts: Array
    ends: Array
    offsets: Array  # of each message's fields
    broken: int  # the message at fault, or -1

    def message_of(self, field: int) -> int:
        return int(np.searchsorted(self.offsets, field, "right")) - 1


def find_fields(
    data: Array, starts: Array, ends: Array, wire_types: int, usual_count: int = 1
) -> Fields:
    """For messages that only repeat one field, about `usual_count` times each."""
    offsets = np.zeros(len(starts) + 1, np.int64)
    room = usual_count * len(starts)
    while True:
        field_starts = np.empty(room, np.int64)
        field_ends = np.empty(room, np.int64)
        count, broken = _find_fields(
            data, starts, ends, wire_types, field_starts, field_ends, offsets
        )
        if count <= room:
            break
        room = count
    if broken >= 0:
        offsets[broken + 1 :] = count
    return Fields(field_starts[:count], field_ends[:count], offsets, broken)


@compiled_leaf
def _find_fields(
    data: Array,
    starts: Array,
    ends: Array,
    wire_types: int,
    field_starts: Array,
    field_ends: Array,
    offsets: Array,
) -> tuple[int, int]:
    """Count the fields, and note as many as there is room for."""
    count = 0
    for message in range(len(starts)):
        at = starts[message]
        while at < ends[message]:
            number, wire_type, start, at = _field(data, at, ends[message])
            if at == BROKEN or number != _ITEM or not wire_types >> wire_type & 1:
                return count, message
            if count < len(field_starts):
                field_starts[count] = start
                field_ends[count] = at
            count += 1
        offsets[message + 1] = count
    return count, -1


def find_entries(
    data: Array, starts: Array, ends: Array, nested: bool, max_features: int
) -> tuple[Array, int]:
    """One row for each feature of each record, and the first record that is broken or -1."""
    if nested:  # protobuf lets a record repeat its Features message
        maps = find_fields(data, starts, ends, MESSAGES)
    else:
        maps = Fields(starts, ends, np.arange(len(starts) + 1), broken=-1)
    fields = find_fields(data, maps.starts, maps.ends, MESSAGES, _USUAL_FEATURES)
    counts = np.diff(fields.offsets[maps.offsets])

    at_fault = counts > max_features
    if maps.broken >= 0:
        at_fault[maps.broken] = True
    if fields.broken >= 0:
        at_fault[maps.message_of(fields.broken)] = True
    broken = int(np.argmax(at_fault)) if at_fault.any() else -1
    if broken >= 0:  # an entry before it may be broken too
        counts = counts[:broken]

    entries = np.zeros((counts.sum(), _ENTRY_COLUMNS), np.int64)
    entries[:, RECORD] = np.repeat(np.arange(len(counts)), counts)
    broken_entry = _read_entries(data, fields.starts, fields.ends, entries)
    return entries, int(entries[broken_entry, RECORD]) if broken_entry >= 0 else broken


@compiled_leaf
def _read_entries(data: Array, starts: Array, ends: Array, entries: Array) -> int:
    """Fill the table of entries. Returns the first that is broken, or -1."""
    for entry in range(len(entries)):
        at = starts[entry]
        while at < ends[entry]:
            number, wire_type, start, at = _field(data, at, ends[entry])
            if at == BROKEN or (number <= _FEATURE and wire_type != _SIZED):
                return entry
            if number == _NAME:
                name_hash = 0
                for index in range(start, at):
                    name_hash = name_hash * _HASH_MULTIPLIER + np.int64(data[np.uint64(index)]) + 1
                entries[entry, NAME_HASH] = name_hash
                entries[entry, NAME_START] = start
                entries[entry, NAME_END] = at
            elif number == _FEATURE and start < at:
                list_type, wire_type, list_start, list_end = _field(data, start, at)
                if list_end != at or wire_type != _SIZED:
                    return entry
                entries[entry, LIST_TYPE] = list_type
                entries[entry, LIST_START] = list_start
                entries[entry, LIST_END] = list_end
    return -1


def read_integers(data: Array, fields: Fields, values: Array) -> tuple[Array, int]:
    """Fill `values`, which are of 32 or 64 bits and have room for one per byte.

    Returns the offsets, and the first list that is broken or too wide for `values`, or -1.
    """
    offsets = np.zeros(len(fields.starts) + 1, np.int64)
    if not _unpack_short(data, fields.starts, fields.ends, values, offsets):
        field = _unpack_any(data, fields.starts, fields.ends, values, offsets)
        if field >= 0:
            return offsets, fields.message_of(field)
    return offsets[fields.offsets], fields.broken


@compiled_leaf
def _unpack_short(data: Array, starts: Array, ends: Array, values: Array, offsets: Array) -> bool:
    """For values of up to three bytes, as token ids are. Returns false on meeting anything else.

    Every byte gets the value that would end at it, in SIMD lanes. Those that do end one are kept.
    """
    for field in range(len(starts)):
        packed = data[starts[field] : ends[field]]
        unpacked = values[offsets[field] :]

        # Padding takes one byte per value. Find such a tail a stretch at a time, to copy it.
        head = len(packed)
        while head >= _STRETCH:
            bits = np.uint8(0)
            for index in range(_STRETCH):
                bits |= packed[np.uint64(head - _STRETCH + index)]
            if bits >= _MORE:
                break
            head -= _STRETCH
        head += head < len(packed)  # the tail's first byte may end a longer value

        if head > 0:
            unpacked[0] = packed[0]
        if head > 1:
            unpacked[1] = packed[1] if packed[0] < _MORE else packed[1] << 7 | packed[0] & _BITS
        three_in_a_row = np.uint8(0)  # its top bit is set if three bytes in a row all go on
        for index in range(head - 2):
            first = packed[np.uint64(index)]
            second = packed[np.uint64(index + 1)]
            third = packed[np.uint64(index + 2)]
            three_in_a_row |= first & second & third
            of_two = np.int32(third << 7 | second & _BITS)
            longer = of_two if first < _MORE else np.int32(of_two << 7 | first & _BITS)
            unpacked[np.uint64(index + 2)] = np.int32(third) if second < _MORE else longer
        if three_in_a_row >= _MORE or (head > 0 and packed[head - 1] >= _MORE):
            return False

        count = 0
        for index in range(head):
            unpacked[np.uint64(count)] = unpacked[np.uint64(index)]
            count += packed[np.uint64(index)] < _MORE
        for index in range(len(packed) - head):
            unpacked[np.uint64(count + index)] = packed[np.uint64(head + index)]
        offsets[field + 1] = offsets[field] + count + len(packed) - head
    return True


@compiled_leaf
def _unpack_any(data: Array, starts: Array, ends: Array, values: Array, offsets: Array) -> int:
    """Returns the first field that is broken or too wide for `values`, or -1."""
    count = 0
    for field in range(len(starts)):
        value = 0
        shift = 0
        bits_used = 0
        for byte in data[starts[field] : ends[field]]:
            value |= np.int64(byte & _BITS) << shift
            shift += 7
            if byte < _MORE:
                values[np.uint64(count)] = value
                bits_used |= value
                count += 1
                value = 0
                shift = 0
            elif shift >= _MAX_VARINT_BITS:
                return field
        if shift or (values.itemsize < 8 and bits_used >> (8 * values.itemsize - 1)):
            return field
        offsets[field + 1] = count
    return -1
