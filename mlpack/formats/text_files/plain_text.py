"""A text file as documents: its paragraphs, its lines, or the whole of it."""

from __future__ import annotations

from collections.abc import Iterator

from mlpack.common.choices import Document
from mlpack.common.errors import MlpackError
from mlpack.formats.text_files.lines import decoded, line_blocks

MAX_DOCUMENT_BYTES = 16 << 20  # a tokenizer needs over a hundred times a text's size
MANY_LINES = 20  # with no blank one among them, they are more likely documents than a paragraph

_BOM = "\ufeff"  # it starts a line where files were joined
_DOS_END_OF_FILE = "\x1a"
_BY_PARAGRAPH = (None, Document.PARAGRAPH)
_MAX_PARAGRAPH_LINES = 1000
_MAX_MEAN_LINES = 100
_ALL_BUT_A_TITLE = 0.9  # of a file's lines


def documents(path: str, unit: str | None, end_token: str | None) -> Iterator[tuple[int, bytes]]:
    """Each with the number of its first line, and without blank lines at its ends.

    Without a `unit` they are paragraphs, unless the text suggests another.
    """
    lines = _lines(path, unit, end_token)
    if unit is None:
        lines = _unless_in_doubt(lines, path, end_token)
    first = 0
    gathered = bytearray()
    for number, line in lines:
        is_blank = line is None or not line.strip()
        ends = line is None or unit == Document.LINE or (is_blank and unit in _BY_PARAGRAPH)
        if gathered and ends:
            yield first, _without_last_blanks(gathered)
            gathered.clear()
        if line is None or (is_blank and not gathered):
            continue
        first = first if gathered else number
        gathered += f"{line}\n".encode()
        if len(gathered) > MAX_DOCUMENT_BYTES + 1:
            cause = (
                f"the document that starts here is over the limit of {MAX_DOCUMENT_BYTES:,} bytes"
            )
            remedy = 'Break it up, or if each line is a document, pass `document="line"`.'
            raise MlpackError(cause, remedy, path, f"line {first}")
    if gathered:
        yield first, _without_last_blanks(gathered)


def _without_last_blanks(text: bytearray) -> bytes:
    return bytes(text[: text.index(b"\n", len(text.rstrip()))])


def _lines(path: str, unit: str | None, end_token: str | None) -> Iterator[tuple[int, str | None]]:
    """None stands where the end token parts two documents."""
    for first, block in line_blocks(path, max_line_bytes=MAX_DOCUMENT_BYTES):
        for number, line in enumerate(decoded(block, path, first).split("\n")[:-1], start=first):
            line = "" if line == _DOS_END_OF_FILE else line.removeprefix(_BOM)
            if unit == Document.END_TOKEN and end_token:
                *ended, line = line.split(end_token)
                yield from ((number, each) for piece in ended for each in (piece, None))
            yield number, line


def _unless_in_doubt(
    lines: Iterator[tuple[int, str | None]], path: str, end_token: str | None
) -> Iterator[tuple[int, str | None]]:
    def doubt(cause: str, units: str, line: int) -> MlpackError:
        remedy = f'Say what a document is: {units}, or `document="paragraph"`.'
        return MlpackError(cause, remedy, path, f"line {line}")

    filled = 0  # lines, in all
    unbroken = 0  # since the last blank one
    longest = 0
    paragraphs = 0
    for number, line in lines:
        if line and end_token and end_token in line:
            cause = f"the end token {end_token!r} may part the documents, and not blank lines"
            raise doubt(cause, '`document="end-token"`', number)
        unbroken = unbroken + 1 if line and line.strip() else 0
        filled += unbroken > 0
        paragraphs += unbroken == 1
        longest = max(longest, unbroken)
        if longest >= _MAX_PARAGRAPH_LINES:
            break
        yield number, line
    is_one_paragraph = longest >= MANY_LINES and longest > _ALL_BUT_A_TITLE * filled
    if is_one_paragraph or longest >= _MAX_PARAGRAPH_LINES or filled > _MAX_MEAN_LINES * paragraphs:
        cause = f"{longest:,} lines or more follow each other with no blank one between them"
        raise doubt(cause, '`document="line"`, `document="file"`', number)
