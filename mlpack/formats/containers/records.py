"""What TFRecord and OFRecord share: size-prefixed records that each hold a map of features."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array
from mlpack.errors import MlpackError, brief
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch, Column

MAX_RECORD_BYTES = 64 << 20
MAX_FEATURES = 1000
_CHUNK_BYTES = 4 << 20
_NARROW = ("input_mask", "segment_ids")  # these nearly always fit one byte a token
RESTORE = "The file is damaged: copy or generate it again."


@dataclass(frozen=True)
class Dialect:
    header: int
    footer: int
    nested: bool  # whether a Features message wraps the entries
    kinds: Mapping[int, str]  # a list's field number, to "bytes", "varint" or a float type
    find_bad_checksum: Callable[[bytes, Array], tuple[int, str] | None]


class _BadRecord(Exception):
    def __init__(self, record: int, cause: str, remedy: str = RESTORE) -> None:
        self.record, self.cause, self.remedy = record, cause, remedy


def read_records(stream: IO[bytes], path: str, dialect: Dialect) -> Iterator[Batch]:
    from mlpack.formats.containers.wire import frame

    pending, records, position, wanted = b"", 0, 0, _CHUNK_BYTES
    names: list[str] = []
    while True:
        fresh = stream.read(wanted)
        chunk = pending + fresh
        offsets, next_size = frame(np.frombuffer(chunk, np.uint8), dialect.header, dialect.footer)
        count, pending = len(offsets) - 1, chunk[offsets[-1] :]
        try:
            if not 0 <= next_size <= MAX_RECORD_BYTES:
                claim = f"{next_size % 2**64:,} bytes, and the limit is {MAX_RECORD_BYTES:,}"
                raise _BadRecord(count, f"the record claims a size of {claim}")
            if bad := dialect.find_bad_checksum(chunk, offsets):
                raise _BadRecord(*bad)
            if pending and not fresh:
                raise _BadRecord(
                    count, f"the file is cut off {len(pending):,} bytes into this record"
                )
            batch = _decode(chunk, offsets, dialect, names) if count else None
        except _BadRecord as bad_record:
            place = f"record {records + bad_record.record} (byte {position + offsets[bad_record.record]})"
            raise MlpackError(bad_record.cause, bad_record.remedy, path, place) from None
        if batch is not None:
            names = batch.schema.names
            yield batch
        if not fresh:
            return
        if (
            count and stream.seekable()
        ):  # reading a few bytes again is cheaper than joining them to a chunk
            stream.seek(-len(pending), os.SEEK_CUR)
            pending = b""
        records, position, wanted = (
            records + count,
            position + offsets[-1],
            max(_CHUNK_BYTES, next_size),
        )


def _decode(chunk: bytes, offsets: Array, dialect: Dialect, known: list[str]) -> Batch:
    from mlpack.formats.containers import wire

    data, count = np.frombuffer(chunk, np.uint8), len(offsets) - 1
    starts, ends = offsets[:-1] + dialect.header, offsets[1:] - dialect.footer
    entries, broken = wire.find_entries(data, starts, ends, dialect.nested, MAX_FEATURES)
    if broken >= 0 or not len(entries):
        raise _BadRecord(
            max(broken, 0), f"the record is not a valid example of 1 to {MAX_FEATURES} features"
        )
    name_hashes = entries[:, wire.NAME_HASH].copy()
    columns = {}
    for first in _first_of_each(name_hashes, count):
        name = chunk[entries[first, wire.NAME_START] : entries[first, wire.NAME_END]].decode(
            errors="replace"
        )
        own = entries.take(np.flatnonzero(name_hashes == name_hashes[first]), axis=0)
        _require_once_a_record(name, np.bincount(own[:, wire.RECORD], minlength=count))
        columns[name] = _read_feature(data, own, dialect, name)
    for name in set(known) - set(columns):
        _require_once_a_record(name, np.zeros(1, int))
    if known and (extra := set(columns) - set(known)):
        raise _BadRecord(0, f"the records before this one lack the feature {brief(min(extra))!r}")
    return ragged.batch_of(dict(sorted(columns.items())))


def _first_of_each(name_hashes: Array, records: int) -> Array:
    """Where each name first occurs. In a sound file the first record has them all."""
    first_record = name_hashes[: len(name_hashes) // records]
    usual = np.isin(name_hashes, first_record).all()
    return np.unique(first_record if usual else name_hashes, return_index=True)[1]


def _require_once_a_record(name: str, counts: Array) -> None:
    if (counts != 1).any():
        record = int(np.argmax(counts != 1))
        cause = f"the feature {brief(name)!r} is {'repeated' if counts[record] else 'missing'}"
        raise _BadRecord(
            record, cause, "Every record needs the same features: generate the file again."
        )


def _read_feature(data: Array, entries: Array, dialect: Dialect, name: str) -> Column:
    from mlpack.formats.containers import wire

    numbers = entries[:, wire.KIND]
    number = int(numbers[np.argmax(numbers != 0)])  # an empty feature may have no type
    kind = dialect.kinds.get(number) if number else "varint"
    odd = (numbers != number) & (numbers != 0)
    starts, ends, broken = (
        entries[:, wire.START].copy(),
        entries[:, wire.END].copy(),
        int(np.argmax(odd)),
    )
    if kind == "varint" and not odd.any():
        for width in (np.int8, np.int32, np.int64)[name not in _NARROW :]:
            values = ragged.empty(int((ends - starts).sum()), width)
            offsets, status, broken = wire.read_integers(data, starts, ends, values)
            if status == 0:
                return ragged.join(values[: offsets[-1]], offsets)
    elif kind is not None and not odd.any():
        found, sizes, offsets, broken = wire.find_fields(data, starts, ends)
        itemsize = 1 if kind == "bytes" else np.dtype(kind).itemsize
        if broken < 0 and (sizes % itemsize).any():
            broken = int(np.searchsorted(offsets, np.argmax(sizes % itemsize != 0), "right")) - 1
        if broken < 0:
            return _from_fields(ragged.cut(ragged.to_arrow(data), found, sizes), offsets, kind)
    raise _BadRecord(broken, f"the feature {brief(name)!r} is malformed, or changes its type")


def _from_fields(fields: Column, offsets: Array, kind: str) -> Column:
    content, ends = ragged.split_numbers(fields)
    if kind != "bytes":
        return ragged.join(content.view(kind), ends[offsets] // np.dtype(kind).itemsize)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(content)]
    return ragged.join(pa.Array.from_buffers(pa.large_binary(), len(fields), buffers), offsets)
