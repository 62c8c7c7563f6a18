"""Decode records that each hold a protobuf map of features, into one column per feature."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array
from mlpack.errors import brief
from mlpack.formats.containers.container import RESTORE
from mlpack.sequences import ragged
from mlpack.sequences.layout import INPUT_MASK, SEGMENTS
from mlpack.sequences.ragged import Batch, Column

BYTES = "bytes"
VARINT = "varint"
MAX_FEATURES = 1000
_USUALLY_ONE_BYTE = (INPUT_MASK, SEGMENTS)
_SAME_FEATURES = "Every record needs the same features: generate the file again."


class BadRecord(Exception):
    """`record` counts from the start of a chunk. The reader knows where in the file that is."""

    def __init__(self, record: int, cause: str, remedy: str = RESTORE) -> None:
        self.record = record
        self.cause = cause
        self.remedy = remedy


def decode_features(
    chunk: bytes, *, starts: Array, ends: Array, nested: bool, list_types: Mapping[int, str]
) -> Batch:
    """Record `i` is `chunk[starts[i]:ends[i]]`. The columns are sorted by name."""
    from mlpack.formats.containers import wire_decode as wire

    data = np.frombuffer(chunk, np.uint8)
    entries, broken = wire.find_entries(
        data, starts, ends, nested=nested, max_features=MAX_FEATURES
    )
    if broken >= 0 or not len(entries):
        cause = f"the record is not a valid example of 1 to {MAX_FEATURES} features"
        raise BadRecord(max(broken, 0), cause)

    name_hashes = entries[:, wire.NAME_HASH].copy()
    columns = {}
    for first in entries[_first_of_each(name_hashes, len(starts))]:
        name = chunk[first[wire.NAME_START] : first[wire.NAME_END]].decode(errors="replace")
        own = entries.take(np.flatnonzero(name_hashes == first[wire.NAME_HASH]), axis=0)
        _require_once_per_record(name, np.bincount(own[:, wire.RECORD], minlength=len(starts)))
        list_type = _list_type(name, own[:, wire.LIST_TYPE], list_types)
        list_starts = own[:, wire.LIST_START].copy()
        list_ends = own[:, wire.LIST_END].copy()
        if list_type == VARINT:
            columns[name] = _read_integers(name, data, list_starts, list_ends)
        else:
            columns[name] = _read_sized(name, data, list_starts, list_ends, list_type=list_type)
    return ragged.batch_of(dict(sorted(columns.items())))


def require_same_features(names: list[str], earlier: list[str]) -> None:
    if missing := set(earlier) - set(names):
        raise BadRecord(0, f"the feature {brief(min(missing))!r} is missing", _SAME_FEATURES)
    if extra := set(names) - set(earlier):
        raise BadRecord(0, f"the records before this one lack the feature {brief(min(extra))!r}")


def _first_of_each(name_hashes: Array, records: int) -> Array:
    """Where each name first occurs. In a sound file the first record has them all."""
    in_first_record = name_hashes[: len(name_hashes) // records]
    if np.isin(name_hashes, in_first_record).all():
        name_hashes = in_first_record
    _, firsts = np.unique(name_hashes, return_index=True)
    return firsts


def _require_once_per_record(name: str, counts: Array) -> None:
    if (counts != 1).any():
        record = int(np.argmax(counts != 1))
        fault = "repeated" if counts[record] else "missing"
        raise BadRecord(record, f"the feature {brief(name)!r} is {fault}", _SAME_FEATURES)


def _list_type(name: str, field_numbers: Array, list_types: Mapping[int, str]) -> str:
    """An empty feature may have no list at all, which shows as field number 0."""
    number = int(field_numbers[np.argmax(field_numbers != 0)])
    if number == 0:
        return VARINT
    differs = (field_numbers != number) & (field_numbers != 0)
    if differs.any() or number not in list_types:
        raise _malformed(name, int(np.argmax(differs)))
    return list_types[number]


def _read_integers(name: str, data: Array, starts: Array, ends: Array) -> Column:
    """In the narrowest type that holds them, of those worth trying."""
    from mlpack.formats.containers import wire_decode as wire

    dtypes = (np.int8, np.int32, np.int64) if name in _USUALLY_ONE_BYTE else (np.int32, np.int64)
    for dtype in dtypes:
        values = ragged.empty(int((ends - starts).sum()), dtype)
        offsets, status, record = wire.read_integers(data, starts, ends, values)
        if status == wire.SOUND:
            return ragged.join(values[: offsets[-1]], offsets)
    raise _malformed(name, record)


def _read_sized(name: str, data: Array, starts: Array, ends: Array, *, list_type: str) -> Column:
    """Lists of floats or of bytes. A record may spread its list over several fields."""
    from mlpack.formats.containers import wire_decode as wire

    field_starts, field_sizes, offsets, broken = wire.find_fields(data, starts, ends)
    if broken >= 0:
        raise _malformed(name, broken)
    fields = ragged.cut(ragged.to_arrow(data), field_starts, field_sizes)
    content, byte_offsets = ragged.split_numbers(fields)
    if list_type == BYTES:
        buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(content)]
        return ragged.join(pa.Array.from_buffers(pa.large_binary(), len(fields), buffers), offsets)

    itemsize = np.dtype(list_type).itemsize
    partial = field_sizes % itemsize != 0
    if partial.any():
        raise _malformed(name, int(np.searchsorted(offsets, np.argmax(partial), "right")) - 1)
    return ragged.join(content.view(list_type), byte_offsets[offsets] // itemsize)


def _malformed(name: str, record: int) -> BadRecord:
    return BadRecord(record, f"the feature {brief(name)!r} is malformed, or changes its type")
