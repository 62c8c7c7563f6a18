"""Files that are wrapped whole in gzip or zlib, recognised by content."""

from __future__ import annotations

import zlib
from typing import IO

import pyarrow as pa

HEAD_BYTES = 1 << 16
_EITHER_WRAPPER = 32 + zlib.MAX_WBITS


def _inflated(head: bytes) -> bytes | None:
    # The size that opens a record can look like a wrapper, but its upper half is zero and has no stream after.
    if head[:3] != b"\x1f\x8b\x08" and (head[:1] != b"\x78" or head[3:8] == bytes(5)):
        return None
    try:
        return zlib.decompressobj(_EITHER_WRAPPER).decompress(head, HEAD_BYTES)
    except zlib.error:
        return None


def read_head(path: str) -> tuple[bytes, bool]:
    """The first bytes of the content, and whether the file is compressed."""
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    inflated = _inflated(head)
    return (inflated, True) if inflated else (head, False)


def open_decompressed(path: str) -> IO[bytes]:
    if read_head(path)[1]:
        return pa.CompressedInputStream(open(path, "rb"), "gzip")
    return open(path, "rb")
