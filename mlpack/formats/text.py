"""Text as people save it: any Unicode encoding, any line ends."""

from __future__ import annotations

import codecs
from collections.abc import Iterator

from mlpack.errors import MlpackError
from mlpack.formats.compression import open_decompressed

MAX_LINE_BYTES = 64 << 20
_BLOCK_BYTES = 4 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def encoding_of(head: bytes) -> str:
    return next(
        (encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), "utf-8-sig"
    )


def decode_head(head: bytes) -> str:
    return head.decode(encoding_of(head), errors="replace")


def line_blocks(path: str, stop: int | None = None) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines in UTF-8, ended by LF, each with the number of its first line."""
    pending, line = b"", 1
    for block in _utf8_blocks(path):
        if stop is not None:
            block, stop = block[:stop], max(0, stop - len(block))
        pending += block
        end = pending.rfind(b"\n") + 1 or pending.rfind(b"\r", 0, -1) + 1
        if not end and len(pending) > MAX_LINE_BYTES:
            cause = f"the line is over the limit of {MAX_LINE_BYTES:,} bytes"
            raise MlpackError(cause, "Write one row a line.", path, f"line {line}")
        if end:
            lines, pending = _with_lf(pending[:end]), pending[end:]
            yield line, lines
            line += lines.count(b"\n")
    if pending:
        yield line, _with_lf(pending + b"\n")


def _with_lf(lines: bytes) -> bytes:
    return lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in lines else lines


def _utf8_blocks(path: str) -> Iterator[bytes]:
    with open_decompressed(path) as stream:
        block = stream.read(_BLOCK_BYTES)
        encoding = encoding_of(block)
        decoder = (
            None if encoding == "utf-8-sig" else codecs.getincrementaldecoder(encoding)("replace")
        )
        block = block.removeprefix(codecs.BOM_UTF8)
        while block:
            yield decoder.decode(block).encode() if decoder else block
            block = stream.read(_BLOCK_BYTES)
