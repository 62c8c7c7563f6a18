"""The messages of an Arrow file or stream, found from their headers alone.

Arrow's own readers lose rows without an error where files were joined: they stop at a stream's
first end marker, and heed only the last footer. `arrow_slices` also needs each buffer's place.

This follows the columnar format's "IPC" section, and the tables in its Message.fbs, Schema.fbs and
File.fbs.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError
from mlpack.formats.containers.container import RESTORE
from mlpack.formats.input_file import InputFile

FILE_MAGIC = b"ARROW1"
CONTINUATION = b"\xff\xff\xff\xff"  # opens each message
END_MARKER = CONTINUATION + bytes(4)
_SIZE_BYTES = 4
_CODECS = ("lz4", "zstd")  # by their number in the format
_BLOCK_WORDS = 3  # a footer's entry has an offset and two sizes


class MessageKind(IntEnum):
    END = 0  # the marker, which has no header
    SCHEMA = 1
    DICTIONARY = 2
    BATCH = 3


@dataclass(frozen=True)
class _Table:
    """A FlatBuffers table, whose fields are known by their place in its definition."""

    content: bytes
    start: int

    @classmethod
    def pointed_at(cls, content: bytes, pointer: int = 0) -> _Table:
        return cls(content, pointer + _unpack("<I", content, pointer))

    def number(self, field: int, code: str) -> int:
        at = self._place(field)
        return _unpack(code, self.content, at) if at else 0

    def table(self, field: int) -> _Table:
        return _Table.pointed_at(self.content, self._place(field))

    def has(self, field: int) -> bool:
        return bool(self._place(field))

    def tables(self, field: int) -> list[_Table]:
        first, count = self._vector(field)
        return [_Table.pointed_at(self.content, first + 4 * item) for item in range(count)]

    def words(self, field: int, width: int) -> Array:
        """A vector of structs, each of `width` 64-bit numbers."""
        first, count = self._vector(field)
        return np.frombuffer(self.content, "<i8", count * width, first).reshape(count, width)

    def _vector(self, field: int) -> tuple[int, int]:
        if not self.has(field):
            return 0, 0
        start = self.table(field).start
        return start + _SIZE_BYTES, _unpack("<I", self.content, start)

    def _place(self, field: int) -> int:
        """0 for a field that is left out."""
        directory = self.start - _unpack("<i", self.content, self.start)
        entry = 4 + 2 * field  # after the sizes of the directory and of the table
        if entry >= _unpack("<H", self.content, directory):
            return 0
        offset = _unpack("<H", self.content, directory + entry)
        return self.start + offset if offset else 0


@dataclass(frozen=True, kw_only=True)
class Body:
    """Where the columns of one batch lie. Both lists go through the types depth first."""

    rows: int
    nodes: list[list[int]]  # each array's length and number of nulls
    buffers: list[list[int]]  # each buffer's place in the file, and its size there
    view_buffer_counts: list[int]
    codec: str | None


@dataclass(frozen=True, kw_only=True)
class Message:
    kind: MessageKind
    start: int
    body_start: int
    end: int
    header: _Table

    def body(self) -> Body:
        """Of a batch or a dictionary."""
        batch = self.header.table(1) if self.kind is MessageKind.DICTIONARY else self.header
        buffers = batch.words(2, width=2)
        if (buffers < 0).any() or (buffers.sum(axis=1) > self.end - self.body_start).any():
            raise ValueError(f"a buffer lies outside the batch at byte {self.start:,}")
        return Body(
            rows=batch.number(0, "<q"),
            nodes=batch.words(1, width=2).tolist(),
            buffers=(buffers + np.array([self.body_start, 0])).tolist(),
            view_buffer_counts=batch.words(4, width=1).ravel().tolist(),
            codec=_CODECS[batch.table(3).number(0, "<B")] if batch.has(3) else None,
        )

    @property
    def dictionary_id(self) -> int:
        return self.header.number(0, "<q")

    @property
    def extends_dictionary(self) -> bool:
        return bool(self.header.number(2, "<B"))


@dataclass(frozen=True)
class Columns:
    schema: pa.Schema
    dictionary_ids: list[int]  # depth first


def read_messages(file: InputFile) -> Iterator[Columns | Message]:
    """The columns, and then the dictionaries and batches that have them, up to the last byte."""
    is_stream = file.bytes_at(0, len(CONTINUATION)) == CONTINUATION
    return _stream_messages(file) if is_stream else _file_messages(file)


def lacks_end_marker(file: InputFile) -> bool:
    tail = file.bytes_at(max(0, file.size - len(END_MARKER)), min(file.size, len(END_MARKER)))
    return tail != END_MARKER and not tail.endswith(FILE_MAGIC)


def _stream_messages(file: InputFile) -> Iterator[Columns | Message]:
    """Streams that were joined end to end are all read."""
    position = 0
    is_open = False
    while position < file.size:
        if file.bytes_at(position, min(len(CONTINUATION), file.size - position)) != CONTINUATION:
            raise _damage("these bytes are no part of an Arrow stream", file, position)
        message = _message_at(file, position)
        if is_open == (message.kind is MessageKind.SCHEMA):
            raise _damage("a stream lacks its start or its end here", file, position)
        is_open = message.kind is not MessageKind.END
        if message.kind is MessageKind.SCHEMA:
            schema = pa.ipc.read_schema(
                pa.py_buffer(file.bytes_at(position, message.end - position))
            )
            yield _columns(schema, message.header)
        elif is_open:
            yield message
        position = message.end


def _file_messages(file: InputFile) -> Iterator[Columns | Message]:
    footer_end = file.size - len(FILE_MAGIC) - _SIZE_BYTES
    if file.bytes_at(footer_end + _SIZE_BYTES, len(FILE_MAGIC)) != FILE_MAGIC:
        raise _damage("the file does not end with its footer", file, file.size)
    footer_bytes = _unpack("<i", file.bytes_at(footer_end, _SIZE_BYTES), 0)
    footer_start = footer_end - footer_bytes
    ending = file.bytes_at(footer_start, file.size - footer_start)
    # Arrow verifies the footer and takes the schema from it, without looking at the batches.
    without_batches = pa.BufferOutputStream()
    without_batches.write(FILE_MAGIC + bytes(2) + ending)
    schema = pa.ipc.open_file(without_batches.getvalue()).schema
    footer = _Table.pointed_at(ending)
    yield _columns(schema, footer.table(1))

    blocks = np.concatenate([footer.words(field, _BLOCK_WORDS) for field in (2, 3)])
    # Without batches, only a copy of the footer's schema stands before it.
    end = 0 if len(blocks) else min(footer_start, 2 * footer_bytes + 2 * len(END_MARKER))
    for start in blocks[:, 0].tolist():
        message = _message_at(file, start)
        if message.kind not in (MessageKind.DICTIONARY, MessageKind.BATCH):
            raise _damage("the footer lists a batch that is not here", file, start)
        end = max(end, message.end)
        yield message
    rest = file.bytes_at(end, min(footer_start - end, len(END_MARKER)))
    if footer_start - end > len(END_MARKER) or rest.removeprefix(CONTINUATION).strip(b"\0"):
        cause = f"its footer leaves out {footer_start - end:,} bytes, as when files are joined"
        raise _damage(cause, file, end)


def _message_at(file: InputFile, start: int) -> Message:
    position = start
    size = _unpack("<i", file.bytes_at(position, _SIZE_BYTES), 0)
    if size == -1:  # the continuation, which old files do not have
        position += len(CONTINUATION)
        size = _unpack("<i", file.bytes_at(position, _SIZE_BYTES), 0)
    position += _SIZE_BYTES
    if size == 0:
        nothing = _Table(b"", 0)
        return Message(
            kind=MessageKind.END, start=start, body_start=position, end=position, header=nothing
        )
    message = _Table.pointed_at(file.bytes_at(position, size))
    kind = MessageKind(message.number(1, "<B"))
    body_start = position + size
    end = body_start + message.number(3, "<q")
    if kind is MessageKind.END or not body_start <= end <= file.size:
        raise _damage("the file is cut off in this batch", file, start)
    return Message(kind=kind, start=start, body_start=body_start, end=end, header=message.table(2))


def _columns(schema: pa.Schema, table: _Table) -> Columns:
    if table.number(0, "<h"):
        raise ValueError("its numbers are big-endian")
    return Columns(schema, list(_dictionary_ids(table.tables(1))))


def _dictionary_ids(fields: list[_Table]) -> Iterator[int]:
    for field in fields:
        if field.has(4):
            yield field.table(4).number(0, "<q")
        else:
            yield from _dictionary_ids(field.tables(5))


def _unpack(code: str, content: bytes, at: int) -> int:
    if not 0 <= at <= len(content) - struct.calcsize(code):
        raise ValueError("a header points outside itself")
    return struct.unpack_from(code, content, at)[0]


def _damage(cause: str, file: InputFile, byte: int) -> MlpackError:
    return MlpackError(cause, RESTORE, file.path, f"byte {byte}")
