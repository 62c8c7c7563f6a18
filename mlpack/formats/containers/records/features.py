"""Decode records that each hold a protobuf map of features, into one column per feature."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.errors import brief
from mlpack.formats.batches import BATCH_CELLS
from mlpack.formats.containers.container import RESTORE
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import INPUT_MASK, MASKED_POSITIONS, SEGMENTS
from mlpack.sequences.ragged import Batch, Column

BYTES = "bytes"
VARINT = "varint"
MAX_FEATURES = 1000  # in a file
_USUALLY_ONE_BYTE = (INPUT_MASK, SEGMENTS)
_SAME_FEATURES = "BERT's records all need the same features: generate the file again."


class BadRecord(Exception):
    """`record` counts from the start of a chunk. The reader knows where in the file that is."""

    def __init__(self, record: int, cause: str, remedy: str = RESTORE) -> None:
        self.record = record
        self.cause = cause
        self.remedy = remedy


class FeatureDecoder:
    """For the records of one file. A feature is null in the records that lack it."""

    def __init__(self, *, nested: bool, list_types: Mapping[int, str]) -> None:
        self._nested = nested
        self._list_types = list_types
        self._names: dict[int, str] = {}  # of all features so far, by their hashes

    def decode(self, chunk: bytes, starts: Array, ends: Array) -> Iterator[Batch]:
        """Record `i` is `chunk[starts[i]:ends[i]]`. The columns are sorted by name."""
        from mlpack.formats.containers.records import wire_decode as wire

        if not len(starts):
            return
        data = np.frombuffer(chunk, np.uint8)
        entries, broken = wire.find_entries(
            data, starts, ends, nested=self._nested, max_features=MAX_FEATURES
        )
        first_entries = np.searchsorted(entries[:, wire.RECORD], np.arange(len(starts) + 1))
        is_empty = np.diff(first_entries) == 0
        if broken >= 0 or is_empty.any():
            cause = f"the record is not a valid example of 1 to {MAX_FEATURES} features"
            raise BadRecord(broken if broken >= 0 else int(np.argmax(is_empty)), cause)
        self._learn_names(chunk, entries, in_first_record=int(first_entries[1]))

        step = BATCH_CELLS // len(self._names)
        for start in range(0, len(starts), step):
            stop = min(len(starts), start + step)
            own = entries[first_entries[start] : first_entries[stop]]
            yield self._batch(data, own, range(start, stop))

    def _learn_names(self, chunk: bytes, entries: Array, in_first_record: int) -> None:
        from mlpack.formats.containers.records import wire_decode as wire

        hashes = entries[:, wire.NAME_HASH].copy()
        if np.isin(hashes, hashes[:in_first_record]).all():  # as in most files
            hashes = hashes[:in_first_record]
        _, firsts = np.unique(hashes, return_index=True)
        was_strict = self._is_strict()
        for entry in entries[np.sort(firsts)].tolist():
            if entry[wire.NAME_HASH] in self._names:
                continue
            try:
                name = chunk[entry[wire.NAME_START] : entry[wire.NAME_END]].decode()
            except UnicodeDecodeError:
                raise BadRecord(entry[wire.RECORD], "a feature's name is not UTF-8") from None
            if was_strict:
                cause = f"the records before this one lack the feature {brief(name)!r}"
                raise BadRecord(entry[wire.RECORD], cause, _SAME_FEATURES)
            if len(self._names) == MAX_FEATURES:
                cause = f"the records up to here have over {MAX_FEATURES:,} different features"
                raise BadRecord(entry[wire.RECORD], cause, "Give the records the same features.")
            self._names[entry[wire.NAME_HASH]] = name

    def _is_strict(self) -> bool:
        """BERT's pretraining records have no optional feature, packed or not."""
        return any(name.endswith(MASKED_POSITIONS) for name in self._names.values())

    def _batch(self, data: Array, entries: Array, records: range) -> Batch:
        from mlpack.formats.containers.records import wire_decode as wire

        hashes = entries[:, wire.NAME_HASH].copy()
        is_strict = self._is_strict()
        columns = {}
        for name_hash, name in self._names.items():
            own = entries.take(np.flatnonzero(hashes == name_hash), axis=0)
            counts = np.bincount(own[:, wire.RECORD] - records.start, minlength=len(records))
            if counts.max() > 1:
                cause = f"the feature {brief(name)!r} is repeated"
                raise BadRecord(records[np.argmax(counts > 1)], cause)
            if is_strict and not counts.all():
                cause = f"the feature {brief(name)!r} is missing"
                raise BadRecord(records[np.argmin(counts)], cause, _SAME_FEATURES)
            if len(own):
                columns[name] = _with_nulls(self._column(name, data, own), is_present=counts == 1)
        return ragged.batch_of(dict(sorted(columns.items())))

    def _column(self, name: str, data: Array, entries: Array) -> Column:
        """With one row for each entry."""
        from mlpack.formats.containers.records import wire_decode as wire

        starts = entries[:, wire.LIST_START].copy()
        ends = entries[:, wire.LIST_END].copy()
        try:
            list_type = _list_type(name, entries[:, wire.LIST_TYPE], self._list_types)
            if list_type == VARINT:
                return _read_integers(name, data, starts, ends)
            return _read_sized(name, data, starts, ends, list_type=list_type)
        except BadRecord as bad:
            bad.record = int(entries[bad.record, wire.RECORD])
            raise


def _with_nulls(column: Column, is_present: Array) -> Column:
    if len(column) == len(is_present):
        return column
    values, offsets = ragged.split(column)
    spread = offsets[offsets_from(is_present.astype(np.int64))]
    return pa.LargeListArray.from_arrays(
        ragged.to_arrow(spread), values, mask=ragged.to_arrow(~is_present)
    )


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
    from mlpack.formats.containers.records import wire_decode as wire

    fields = wire.find_fields(data, starts, ends, wire.INTEGERS)
    may_be_narrow = name in _USUALLY_ONE_BYTE
    if may_be_narrow and fields.broken < 0:
        content, byte_offsets = _contents(data, fields.starts, fields.ends)
        values = content.view(np.int8)
        if values.min(initial=0) >= 0:  # no byte says that more follow, so each is a value
            return ragged.join(values, byte_offsets[fields.offsets])
    for dtype in (np.int32, np.int64):
        values = ragged.empty(int((ends - starts).sum()), dtype)
        offsets, broken = wire.read_integers(data, fields, values)
        if broken < 0:
            values = values[: offsets[-1]]
            if may_be_narrow and not (values >> 7).any():  # written in more bytes than it needs
                values = values.astype(np.int8)
            return ragged.join(values, offsets)
    raise _malformed(name, broken)


def _contents(data: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """The bytes of the fields, one after another, and each field's offset in them."""
    return ragged.split_numbers(ragged.cut(ragged.to_arrow(data), starts, ends - starts))


def _read_sized(name: str, data: Array, starts: Array, ends: Array, *, list_type: str) -> Column:
    """Lists of floats or of bytes. A record may spread its list over several fields."""
    from mlpack.formats.containers.records import wire_decode as wire

    fields = wire.find_fields(data, starts, ends, wire.FLOATS_OR_BYTES)
    if fields.broken >= 0:
        raise _malformed(name, fields.broken)
    content, byte_offsets = _contents(data, fields.starts, fields.ends)
    if list_type == BYTES:
        buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(content)]
        strings = pa.Array.from_buffers(pa.large_binary(), len(fields.starts), buffers)
        return ragged.join(strings, fields.offsets)

    itemsize = np.dtype(list_type).itemsize
    partial = np.diff(byte_offsets) % itemsize != 0
    if partial.any():
        raise _malformed(name, fields.message_of(int(np.argmax(partial))))
    return ragged.join(content.view(list_type), byte_offsets[fields.offsets] // itemsize)


def _malformed(name: str, record: int) -> BadRecord:
    return BadRecord(record, f"the feature {brief(name)!r} is malformed, or changes its type")
