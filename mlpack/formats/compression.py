"""Files that are wrapped whole in gzip or zlib, recognised by content."""

from __future__ import annotations

import zlib
from typing import IO

import pyarrow as pa

HEAD_BYTES = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b\x08"
_ZLIB_FIRST_BYTE = b"\x78"
_EITHER_WRAPPER = 32 + zlib.MAX_WBITS  # tells zlib to take either header


def read_head(path: str) -> tuple[bytes, bool]:
    """The first bytes of the content, and whether the file is compressed."""
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    if inflated := _inflate(head):
        return inflated, True
    return head, False


def open_decompressed(path: str) -> IO[bytes]:
    _, is_compressed = read_head(path)
    if is_compressed:
        return pa.CompressedInputStream(open(path, "rb"), "gzip")
    return open(path, "rb")


def _inflate(head: bytes) -> bytes | None:
    # The size that opens a record can start like zlib's header, but its upper bytes are zero.
    is_zlib = head.startswith(_ZLIB_FIRST_BYTE) and head[3:8] != bytes(5)
    if not (is_zlib or head.startswith(_GZIP_MAGIC)):
        return None
    try:
        return zlib.decompressobj(_EITHER_WRAPPER).decompress(head, HEAD_BYTES)
    except zlib.error:
        return None
