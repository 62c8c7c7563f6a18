"""Text as people save it: UTF-8 or UTF-16, with any line ends."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import webencodings

from mlpack.common.errors import MlpackError
from mlpack.formats.compression import open_decompressed, open_range
from mlpack.formats.input_file import InputFile
from mlpack.formats.part import BOUNDARY_SEARCH_BYTES, Part
from mlpack.storage import PathLike

MAX_LINE_BYTES = 64 << 20  # so that a file with no line ends cannot fill the memory
_BLOCK_BYTES = 4 << 20
_LINE_END = re.compile(rb"[\r\n]")
# Bytes that are not UTF-8 pass through unchanged, so that the parser can refuse them by line.
_KEEP_BAD_BYTES = "surrogateescape"


def decode_head(head: bytes) -> str:
    """The start of a file as text, to recognise it by. It may be binary, or cut anywhere."""
    text, _ = webencodings.decode(head, "utf-8")
    return text


def decoded(block: bytes, path: PathLike, first_line: int = 1) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        line = first_line + block.count(b"\n", 0, error.start)
        place = f"line {line}"
        raise MlpackError("the text is not UTF-8", "Save the file as UTF-8.", path, place) from None


def line_blocks(
    path: str, stop: int | None = None, max_line_bytes: int = MAX_LINE_BYTES
) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines in UTF-8, ended by LF, each with the number of its first line.

    With `stop`, only that many bytes of the file are read.
    """
    return whole_lines(utf8_pieces(path, stop), path, "line", max_line_bytes)


def block_start_near(byte: int, file: InputFile) -> int | None:
    """Where `line_blocks` starts a block of plain UTF-8. A cut there leaves its blocks the same."""
    end = byte - byte % _BLOCK_BYTES
    start = max(0, end - BOUNDARY_SEARCH_BYTES)
    found = file.bytes_at(start, end - start).rfind(b"\n")
    return None if found < 0 else start + found + 1


def lines_in(part: Part) -> Iterator[tuple[int, bytes]]:
    """Like `line_blocks`, for a part that was cut from a file."""
    with open_range(part) as stream:
        blocks = iter(lambda: stream.read(_BLOCK_BYTES - stream.tell() % _BLOCK_BYTES), b"")
        yield from whole_lines(_as_utf8(blocks), part.path, "line")


def utf8_pieces(path: str, stop: int | None = None) -> Iterator[bytes]:
    return _as_utf8(_byte_blocks(path, stop))


def _as_utf8(blocks: Iterable[bytes]) -> Iterator[bytes]:
    pieces, _ = webencodings.iter_decode(blocks, "utf-8", _KEEP_BAD_BYTES)
    for piece in pieces:
        yield piece.encode(errors=_KEEP_BAD_BYTES)


def whole_lines(
    pieces: Iterable[bytes], path: str, unit: str, max_bytes: int = MAX_LINE_BYTES
) -> Iterator[tuple[int, bytes]]:
    """Like `line_blocks`, for text in pieces. `unit` is what an error calls a line."""
    lines = b""  # they wait, so that a last line without an end can join them
    pending = b""
    line = 1
    for piece in pieces:
        pending += piece
        # A piece is far below the limit, so only the line that it goes on with can pass that.
        if len(pending) > max_bytes and not _LINE_END.search(pending, 0, max_bytes + 1):
            line += lines.count(b"\n")
            cause = f"the {unit} is over the limit of {max_bytes:,} bytes"
            raise MlpackError(cause, "Break it up, with one row per line.", path, f"{unit} {line}")
        if end := _end_of_whole_lines(pending):
            if lines:
                yield line, lines
                line += lines.count(b"\n")
            lines = _with_lf(pending[:end])
            pending = pending[end:]
    if pending:
        lines += _with_lf(pending + b"\n")
    if lines:
        yield line, lines


def _byte_blocks(path: str, stop: int | None) -> Iterator[bytes]:
    position = 0
    with open_decompressed(path) as stream:
        while block := stream.read(_BLOCK_BYTES):
            if stop is not None and position + len(block) >= stop:
                yield block[: stop - position]
                return
            yield block
            position += len(block)


def _end_of_whole_lines(text: bytes) -> int:
    last_end = text.rfind(b"\n")
    if last_end < 0:
        last_end = text.rfind(b"\r", 0, -1)  # a CR at the very end may be half of a CRLF
    return last_end + 1


def _with_lf(lines: bytes) -> bytes:
    if b"\r" not in lines:
        return lines
    return lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
