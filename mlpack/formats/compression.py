"""Files that are wrapped whole in gzip, zlib, zstd, bzip2 or xz, recognised by content."""

from __future__ import annotations

import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

import pyarrow as pa

from mlpack.formats.input_file import InputFile
from mlpack.formats.part import Part
from mlpack.storage import HEAD_BYTES, PathLike, head_of, remembered

_XZ = "xz"
_SIGNATURES = {  # by Arrow's name for the codec
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # or a skippable frame
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),  # then a block, or the end
    _XZ: re.compile(rb"\xfd7zXZ\0"),
}
_ZLIB_FIRST_BYTE = b"\x78"
_XZ_READ_BYTES = 1 << 16


def read_head(path: PathLike) -> tuple[bytes, bool]:
    """The first bytes of the content, and whether the file is compressed."""
    if not is_compressed(path):
        return head_of(path), False

    def decompressed() -> bytes:
        with open_decompressed(path) as stream:
            return stream.read(HEAD_BYTES)

    return remembered((read_head, str(path)), decompressed), True


def is_compressed(path: PathLike) -> bool:
    return _codec_of(path) is not None


@contextmanager
def open_decompressed(path: PathLike) -> Iterator[IO[bytes]]:
    """Joined streams are all read. One that is cut, or followed by other bytes, is an error."""
    with InputFile(path) as file, _decompressed(file, _codec_of(path)) as stream:
        yield stream


@contextmanager
def open_range(part: Part) -> Iterator[IO[bytes]]:
    """The content of a whole file, or the bytes that were cut from a plain one."""
    if not part.is_cut:
        with open_decompressed(part.path) as stream:
            yield stream
        return
    with InputFile(part.path, stop=part.stop) as file:
        file.seek(part.start)
        yield cast(IO[bytes], file)


def _decompressed(file: InputFile, codec: str | None) -> IO[bytes]:
    if codec is None:
        return cast(IO[bytes], file)
    if codec == _XZ:
        return io.BufferedReader(_XzStreams(file))
    return pa.CompressedInputStream(file, codec)


def _codec_of(path: PathLike) -> str | None:
    return remembered((_codec_of, str(path)), lambda: _codec_in(head_of(path)))


def _codec_in(head: bytes) -> str | None:
    for codec, signature in _SIGNATURES.items():
        if signature.match(head):
            return codec
    return "gzip" if _is_zlib(head) else None  # Arrow's gzip takes either header


def _is_zlib(head: bytes) -> bool:
    # The size that opens a record can start like zlib's header, but its upper bytes are zero.
    if not head.startswith(_ZLIB_FIRST_BYTE) or head[3:8] == bytes(5):
        return False
    try:
        return bool(zlib.decompressobj().decompress(head, HEAD_BYTES))
    except zlib.error:
        return False


class _XzStreams(io.RawIOBase):
    """Arrow has no xz, and `lzma.open` silently stops at a later stream that it cannot read."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._stream = lzma.LZMADecompressor(lzma.FORMAT_XZ)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content:
            packed = b""
            if self._stream.eof:
                packed = self._start_of_next_stream()
                if not packed:
                    return 0
                self._stream = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            elif self._stream.needs_input:
                packed = self._file.read(_XZ_READ_BYTES)
                if not packed:
                    raise EOFError("the xz stream is cut off")
            content = self._stream.decompress(packed, len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _start_of_next_stream(self) -> bytes:
        """The format lets zeros pad a stream."""
        packed = self._stream.unused_data.lstrip(b"\0")
        while not packed and self._file.tell() < self._file.size:
            packed = self._file.read(_XZ_READ_BYTES).lstrip(b"\0")
        return packed
