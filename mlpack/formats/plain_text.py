"""A text file as documents: its paragraphs, its lines, or the whole of it."""

from __future__ import annotations

from collections.abc import Iterator

from mlpack.choices import Document
from mlpack.errors import MlpackError
from mlpack.formats.text import line_blocks

MAX_DOCUMENT_BYTES = 16 << 20  # a tokenizer needs over a hundred times a text's size
_BOM = "\ufeff"  # it starts a line where files were joined
_DOS_END_OF_FILE = "\x1a"


def documents(path: str, unit: str) -> Iterator[tuple[int, bytes]]:
    """Each with the number of its first line, and without blank lines at its ends."""
    first = 0
    last = 0
    gathered = bytearray()
    blanks = bytearray()  # they belong to the document only if more of it follows
    for number, line in lines(path):
        if not line.strip():
            if unit == Document.FILE and gathered:
                blanks += f"\n{line}".encode()
            continue
        continues = unit == Document.FILE or (unit == Document.PARAGRAPH and number == last + 1)
        if gathered and continues:
            gathered += blanks + b"\n"
            blanks.clear()
        else:
            if gathered:
                yield first, bytes(gathered)
            gathered.clear()
            first = number
        gathered += line.encode()
        last = number
        if len(gathered) > MAX_DOCUMENT_BYTES:
            cause = f"the {unit} that starts here is over the limit of {MAX_DOCUMENT_BYTES:,} bytes"
            remedy = 'Break it up, or if each line is a document, pass `document="line"`.'
            raise MlpackError(cause, remedy, path, f"line {first}")
    if gathered:
        yield first, bytes(gathered)


def lines(path: str) -> Iterator[tuple[int, str]]:
    for first, block in line_blocks(path):
        try:
            text = block.decode()
        except UnicodeDecodeError as error:
            line = first + block.count(b"\n", 0, error.start)
            remedy = "Save the file as UTF-8."
            raise MlpackError("the text is not UTF-8", remedy, path, f"line {line}") from None
        for number, content in enumerate(text.split("\n")[:-1], start=first):
            yield number, "" if content == _DOS_END_OF_FILE else content.removeprefix(_BOM)
