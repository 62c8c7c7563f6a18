"""Read one stored Arrow batch a few rows at a time, since it can be the whole file.

Arrow loads a batch whole, and Feather puts 65,536 rows in one. On such a batch of up to 2,048
tokens a row, `pack --memory 512MB` peaks at 0.4 GB with this, and at 2.1 GB without.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, distinct
from mlpack.formats.batches import BATCH_BYTES, offset_type
from mlpack.formats.containers.arrow.messages import Body
from mlpack.formats.input_file import InputFile
from mlpack.sequences.casting import child_types, is_view
from mlpack.sequences.ragged import BATCH_VALUES, Batch, Column

_SIZE_BYTES = 8  # a compressed buffer starts with its decoded size
_LEFT_PLAIN = -1  # in place of that size
_VIEW = np.dtype([("size", "<i4"), ("prefix", "<i4"), ("buffer", "<i4"), ("offset", "<i4")])
_MAX_INLINE_BYTES = 12  # a shorter value lies in its view


def can_slice(kind: pa.DataType) -> bool:
    """All types but those that Parquet cannot store, and dictionaries within dictionaries."""
    if isinstance(kind, pa.BaseExtensionType):
        return can_slice(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return can_slice(kind.value_type) and not dictionary_types([kind.value_type])
    if not kind.num_fields:
        return not pa.types.is_union(kind)
    is_plain = pa.types.is_struct(kind) or pa.types.is_fixed_size_list(kind)
    return (is_plain or offset_type(kind) is not None) and all(map(can_slice, child_types(kind)))


def dictionary_types(kinds: list[pa.DataType]) -> list[pa.DataType]:
    """The type of each dictionary's values, depth first."""
    found = []
    for kind in kinds:
        if isinstance(kind, pa.BaseExtensionType):
            found += dictionary_types([kind.storage_type])
        elif pa.types.is_dictionary(kind):
            found.append(kind.value_type)
        else:
            found += dictionary_types(child_types(kind))
    return found


def decoded_bytes(file: InputFile, body: Body) -> int:
    return sum(_Buffer(file, start, size, body.codec).size for start, size in body.buffers)


def read_dictionary(file: InputFile, body: Body, kind: pa.DataType) -> Column:
    values = _Array(kind, _Pieces.of(file, body, [])).take(0, body.rows)
    values.validate(full=True)
    return values


def read_slices(
    file: InputFile, body: Body, wanted: range, schema: pa.Schema, dictionaries: list[Column]
) -> Iterator[Batch]:
    pieces = _Pieces.of(file, body, dictionaries)
    arrays = [_Array(kind, pieces) for kind in schema.types]
    if any(array.length != body.rows for array in arrays):
        raise ValueError("a column does not have the rows that its batch states")
    start = wanted.start
    rows = BATCH_VALUES
    while start < wanted.stop:
        rows = min(2 * rows, BATCH_VALUES, wanted.stop - start)
        while rows > 1 and sum(array.cost(start, start + rows) for array in arrays) > BATCH_BYTES:
            rows //= 2
        columns = [array.take(start, start + rows) for array in arrays]
        yield pa.RecordBatch.from_arrays(columns, schema=schema)
        start += rows


class _Range(io.RawIOBase):
    """Part of a file, with a position of its own."""

    def __init__(self, file: InputFile, start: int, stop: int) -> None:
        self._file = file
        self._position = start
        self._stop = stop

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content = self._file.bytes_at(self._position, min(size, self._stop - self._position))
        self._position += len(content)
        return content


class _Buffer:
    """A compressed one is decoded front to back, and keeps what was last asked for."""

    def __init__(self, file: InputFile, start: int, size: int, codec: str | None) -> None:
        self._file = file
        self._start = start
        self._stop = start + size
        self._codec = codec if size else None
        self.size = size
        if self._codec is not None:
            self.size = int(file.array_at(start, 1, "<i8")[0])
            self._start += _SIZE_BYTES
            if self.size == _LEFT_PLAIN:
                self.size = size - _SIZE_BYTES
                self._codec = None
        self._stream: Any = None
        self._kept = b""
        self._kept_start = 0

    def values(self, start: int, stop: int, dtype: Any = np.uint8) -> Array:
        itemsize = np.dtype(dtype).itemsize
        first = start * itemsize
        count = (stop - start) * itemsize
        if not 0 <= first <= first + count <= self.size:
            raise ValueError("a row lies outside its column's buffer")
        if self._codec is None:
            return self._file.array_at(self._start + first, stop - start, dtype)
        return np.frombuffer(self._decode(first, count), dtype)

    def bits(self, start: int, stop: int) -> Array:
        whole_bytes = self.values(start // 8, (stop + 7) // 8)
        flags = np.unpackbits(whole_bytes, bitorder="little")[start % 8 :][: stop - start]
        return np.packbits(flags, bitorder="little")

    def close(self) -> None:
        self._stream = None
        self._kept = b""

    def _decode(self, first: int, count: int) -> bytes:
        if self._stream is None or first < self._kept_start:
            source = _Range(self._file, self._start, self._stop)
            self._stream = pa.CompressedInputStream(source, self._codec)
            self._kept = b""
            self._kept_start = 0
        while (decoded := self._kept_start + len(self._kept)) < first:
            self._kept = self._read(min(first - decoded, BATCH_BYTES))
            self._kept_start = decoded
        self._kept = self._kept[first - self._kept_start :]
        self._kept_start = first
        if len(self._kept) < count:
            self._kept += self._read(count - len(self._kept))
        return self._kept[:count]

    def _read(self, count: int) -> bytes:
        content = self._stream.read(count)
        if len(content) < count:
            raise EOFError("a compressed buffer is shorter than it says")
        return content


@dataclass(frozen=True)
class _Pieces:
    """What a batch's arrays take their shares from, one after another."""

    nodes: list[list[int]]
    buffers: list[_Buffer]
    view_buffer_counts: list[int]
    dictionaries: list[Column]

    @classmethod
    def of(cls, file: InputFile, body: Body, dictionaries: list[Column]) -> _Pieces:
        buffers = [_Buffer(file, start, size, body.codec) for start, size in body.buffers]
        return cls(list(body.nodes), buffers, list(body.view_buffer_counts), list(dictionaries))


class _Array:
    """A stored column, or the values inside one."""

    def __init__(self, kind: pa.DataType, pieces: _Pieces) -> None:
        self._stated_type = kind
        if isinstance(kind, pa.BaseExtensionType):
            kind = kind.storage_type
        self._type = kind
        self._offset_type = offset_type(kind)
        self.length, self._nulls = pieces.nodes.pop(0)
        count = 0 if pa.types.is_null(kind) else kind.num_buffers
        if is_view(kind):
            count = 2 + pieces.view_buffer_counts.pop(0)
        # The first marks the nulls, and the second has the values or their offsets.
        self._buffers = [pieces.buffers.pop(0) for _ in range(count)]
        self._dictionary = pieces.dictionaries.pop(0) if pa.types.is_dictionary(kind) else None
        self._children = [_Array(child, pieces) for child in child_types(kind)]

    def cost(self, start: int, stop: int) -> int:
        """The bytes of these rows. It stops counting once they are more than a batch holds."""
        kind = self._type
        count = stop - start
        if self._offset_type is not None:
            own = count * self._offset_type.itemsize
            if not 0 < own <= BATCH_BYTES:
                return own
            first, last = self._offsets(start, stop)[[0, -1]].tolist()
            return own + (self._children[0].cost(first, last) if self._children else last - first)
        if is_view(kind):
            own = count * _VIEW.itemsize
            return own if own > BATCH_BYTES else own + int(self._views(start, stop)["size"].sum())
        if pa.types.is_fixed_size_list(kind):
            return self._children[0].cost(start * kind.list_size, stop * kind.list_size)
        if pa.types.is_struct(kind):
            return sum(child.cost(start, stop) for child in self._children)
        return count if pa.types.is_null(kind) else count * kind.bit_width // 8

    def take(self, start: int, stop: int) -> Column:
        if not 0 <= start <= stop <= self.length:
            raise ValueError("a row lies outside its column")
        if start == stop or pa.types.is_null(self._type):
            return pa.nulls(stop - start, self._stated_type)
        contents, children = self._contents(start, stop)
        valid = pa.py_buffer(self._buffers[0].bits(start, stop)) if self._nulls else None
        buffers = [valid, *map(pa.py_buffer, contents)]
        if self._dictionary is not None:
            column = pa.DictionaryArray.from_buffers(
                self._type, stop - start, buffers, self._dictionary
            )
        else:
            column = pa.Array.from_buffers(self._type, stop - start, buffers, children=children)
        if self._stated_type is self._type:
            return column
        return pa.ExtensionArray.from_storage(self._stated_type, column)

    def _contents(self, start: int, stop: int) -> tuple[list[Array], list[Column] | None]:
        """The buffers after the first, and the children."""
        kind = self._type
        if self._offset_type is not None:
            offsets = self._offsets(start, stop)
            first, last = offsets[[0, -1]].tolist()
            if self._children:
                return [offsets - first], [self._children[0].take(first, last)]
            return [offsets - first, self._buffers[2].values(first, last)], None
        if is_view(kind):
            return self._view_contents(start, stop), None
        if pa.types.is_fixed_size_list(kind):
            return [], [self._children[0].take(start * kind.list_size, stop * kind.list_size)]
        if pa.types.is_struct(kind):
            return [], [child.take(start, stop) for child in self._children]
        if pa.types.is_boolean(kind):
            return [self._buffers[1].bits(start, stop)], None
        width = kind.bit_width // 8
        return [self._buffers[1].values(start * width, stop * width)], None

    def _offsets(self, start: int, stop: int) -> Array:
        return self._buffers[1].values(start, stop + 1, self._offset_type)

    def _views(self, start: int, stop: int) -> Array:
        views = self._buffers[1].values(start, stop, _VIEW).copy()
        if self._nulls:  # any bytes can stand under a null
            valid = np.unpackbits(self._buffers[0].bits(start, stop), bitorder="little")
            views[valid[: len(views)] == 0] = 0
        return views

    def _view_contents(self, start: int, stop: int) -> list[Array]:
        """The views, made to point at just the stretch of each buffer that they use."""
        views = self._views(start, stop)
        sources = np.where(views["size"] > _MAX_INLINE_BYTES, views["buffer"], -1)
        used = distinct(sources[sources >= 0]).tolist()
        stretches: list[Array] = []
        for source in used:
            own = np.flatnonzero(sources == source)
            offsets = views["offset"][own].astype(np.int64)
            first = int(offsets.min())
            last = int((offsets + views["size"][own]).max())
            views["offset"][own] -= first
            views["buffer"][own] = len(stretches)
            stretches.append(self._buffers[2 + source].values(first, last))
            if source != used[-1]:
                self._buffers[2 + source].close()
        return [views.view(np.uint8), *stretches]
