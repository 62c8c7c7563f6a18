"""Delimited text as people and spreadsheets save it: the one reader for lengths, traces and text.

Cells are split here, since Python's reader needs a limit of the whole process raised for long
ones, and Arrow's takes a quote that never closes for a cell and cannot name a line.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain

from mlpack.common.errors import MlpackError, brief
from mlpack.formats.compression import read_head
from mlpack.formats.text_files.lines import MAX_LINE_BYTES, decode_head, decoded, utf8_pieces
from mlpack.storage import PathLike, locate

SPACES = " \t\u00a0\u202f"

_DELIMITERS = ",\t;| "
_MAX_TITLE_LINES = 50
_MAX_HEADER_CHARACTERS = 1 << 15  # a longer line is data of some other kind
_LINE_END = re.compile(r"\r\n|\r|\n")
_PROSE_NAME = re.compile(r".*\.(md|rst)|readme(\.txt)?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9][-+0-9.,e\s]*", re.IGNORECASE)
_QUOTING = (
    "Put quotes around cells with delimiters, quotes or line breaks, and double their quotes."
)

Record = tuple[int, list[str]]  # the number of its first line, and its cells


@dataclass(frozen=True)
class CsvHeader:
    line: int  # from 1
    delimiter: str
    names: list[str]
    cells: list[str]  # the names as they are written, without spaces
    is_spaced: bool  # then the spaces around cells only line them up


def tidy_name(name: str) -> str:
    """A column's name in the form that readers compare: ` "Sample Id"` is `sample_id`."""
    bare = name.strip(SPACES + "\"'#\ufeff")
    return re.sub(r"[\s-]+", "_", bare.lower())


def is_named_like_prose(path: PathLike) -> bool:
    return _PROSE_NAME.fullmatch(locate(path).name) is not None


def find_header(
    text: str,
    required: Collection[str],
    rename: Callable[[str], str] = tidy_name,
    delimiters: str = _DELIMITERS,
) -> CsvHeader | None:
    """The first line that names all the `required` columns. Titles may stand above it."""
    lines = _LINE_END.split(text, maxsplit=2 * _MAX_TITLE_LINES)[: 2 * _MAX_TITLE_LINES]
    found = []
    for delimiter in delimiters:
        rows = [_cells_of(line, delimiter) for line in lines]
        for place, cells in enumerate(rows[:_MAX_TITLE_LINES]):
            names = list(map(rename, cells))
            while names and not names[-1]:  # a spreadsheet's empty columns
                names.pop()
            is_spaced = any(cell != cell.lstrip(SPACES) for cell in cells)
            header = CsvHeader(
                place + 1,
                delimiter,
                names,
                _bare(cells[: len(names)]),
                is_spaced or delimiter == " ",
            )
            if set(required) <= set(names) and _heads_a_table(header, required, rows):
                found.append(header)
                break
    # A title can use the same words with spaces between them.
    return min(
        found, key=lambda each: (each.delimiter == " ", each.line, -len(each.names)), default=None
    )


def text_rows(path: str, columns: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each with the number of its first line. The header must name one of `columns`."""
    head = decode_head(read_head(path)[0])
    if not head.strip():
        return
    wanted = {tidy_name(name): name for name in columns}
    # A header of one column shows no delimiter, so the file's name must.
    delimiters = "\t,;|" if ".tsv" in path.lower() else ",\t;|"

    def rename(name: str) -> str:
        has_humps = re.search("[a-z][A-Z]", name)  # which part its words
        return wanted.get(tidy_name(name), name.strip(SPACES) if has_humps else tidy_name(name))

    headers = filter(None, (find_header(head, [name], rename, delimiters) for name in columns))
    header = min(headers, key=lambda each: each.line, default=None)
    if header is None:
        start = brief(_LINE_END.split(head, maxsplit=1)[0])
        cause = f"it has no column {' or '.join(map(repr, columns))}: it starts {start!r}"
        raise MlpackError(cause, "Name the column with `column`, or add a header.", path, "line 1")
    require_distinct(filter(None, header.names), header, path)
    for first_line, block in blocks_below(header, path):
        for line, cells in data_rows(block, first_line, header, path, needed=len(header.names)):
            yield line, dict(zip(header.names, cells, strict=False))


def require_distinct(names: Iterable[str], header: CsvHeader, path: str) -> None:
    for name in names:
        if header.names.count(name) > 1:
            cause = f"two columns are both {name!r}"
            raise MlpackError(cause, "Remove or rename one.", path, f"line {header.line}")


def blocks_below(
    header: CsvHeader, path: str, end: int | None = None
) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole rows, each with the number of its first line. No quoted cell is cut.

    With `end`, the file is read only up to that byte.
    """
    line = 1
    pending = b""
    is_below = False
    for piece in chain(utf8_pieces(path, end), [None]):
        pending += b"\n" if piece is None else piece
        if not is_below:
            above = re.match(rb"(?:[^\r\n]*(?:\r\n|\r(?=[^\n])|\n)){%d}" % header.line, pending)
            if above is None:
                continue
            is_below, line, pending = True, header.line + 1, pending[above.end() :]
        stop = len(pending) if piece is None else _end_of_rows(pending, header)
        block, pending = pending[:stop], pending[stop:]
        if len(pending) > MAX_LINE_BYTES:
            cause = (
                f"the row is over the limit of {MAX_LINE_BYTES:,} bytes, or a quote never closes"
            )
            raise MlpackError(cause, _QUOTING, path, f"line {line}")
        if block.strip():
            yield line, block
        line += block.count(b"\n") + block.count(b"\r") - block.count(b"\r\n")


def data_rows(
    block: bytes, first_line: int, header: CsvHeader, path: str, needed: int
) -> Iterator[Record]:
    """Without blank rows, comments and repeats of the header. Each has `needed` cells or more."""
    width = len(header.names)
    for line, cells in _records(decoded(block, path, first_line), first_line, header, path):
        if not any(cell.strip(SPACES + "\x1a") for cell in cells) or _repeats(header, cells):
            continue
        if len(cells) < needed or any(map(str.strip, cells[width:])):
            if cells[0].startswith("#") and len(cells) == 1:
                continue
            cause = f"the header has {width} cells, but this row has {len(cells)}"
            raise MlpackError(cause, _QUOTING, path, f"line {line}")
        if header.delimiter == "\t" and any(_holds_rows(cell, width) for cell in cells):
            cause = "this is ambiguous: a quote here may open one cell of many lines, or be text"
            raise MlpackError(cause, f"{_QUOTING} Or save the table as JSON.", path, f"line {line}")
        yield line, cells


@cache
def _cell_pattern(delimiter: str, is_spaced: bool) -> str:
    """A quoted cell's text or else a bare one, and then what ends it."""
    mark = re.escape(delimiter)
    spaces = " *+" if is_spaced else ""
    after = "" if delimiter == " " else spaces
    return rf'{spaces}(?:"((?:[^"]++|"")*+)"{after}|(?!")([^{mark}\r\n]*+))({mark}|\r\n|\r|\n)'


def _records(text: str, line: int, header: CsvHeader, path: str) -> Iterator[Record]:
    cell = re.compile(_cell_pattern(header.delimiter, header.is_spaced))
    at = 0
    while at < len(text):
        start = at
        cells = []
        ending = header.delimiter
        while ending == header.delimiter:
            if (match := cell.match(text, at)) is None:
                cause = "not valid CSV: a quote does not close, or text follows where it does"
                raise MlpackError(cause, _QUOTING, path, f"line {line}")
            quoted, bare, ending = match.groups()
            if quoted is not None:
                cells.append(quoted.replace('""', '"'))
            else:
                cells.append(bare.strip(SPACES) if header.is_spaced else bare)
            at = match.end()
        yield line, cells
        line += len(_LINE_END.findall(text, start, at))


def _end_of_rows(pending: bytes, header: CsvHeader) -> int:
    """A CR at the very end may be half of a CRLF, so it ends no row yet."""
    end = 1 + max(pending.rfind(b"\n"), pending.rfind(b"\r", 0, -1))
    if b'"' not in pending:
        return end
    # A row is whole quoted cells and any other text. The match stops at a cell that is still open.
    opening = rf'(?<![^{re.escape(header.delimiter)}\r\n]){" *" if header.is_spaced else ""}"'
    rows = rf'(?:(?:{opening}(?:[^"]++|"")*+"|(?!{opening})[^\r\n][^" \r\n]*+)*+(?:\r\n|\r|\n))*+'
    return re.compile(rows.encode()).match(pending, 0, end).end()  # type: ignore[union-attr]


def _cells_of(line: str, delimiter: str) -> list[str]:
    """Of a line that may be a header, with the spaces around them."""
    if len(line) >= _MAX_HEADER_CHARACTERS or "\0" in line:
        return []
    found = re.findall(_cell_pattern(delimiter, delimiter == " "), line + "\n")
    return [quoted or bare for quoted, bare, _ in found]


def _heads_a_table(header: CsvHeader, required: Collection[str], rows: list[list[str]]) -> bool:
    """A sentence or a row of data can use the columns' names too."""
    width = len(header.names)
    if width == len(required) > 1 or (header.line == 1 and header.delimiter != " "):
        return True
    places = [header.names.index(name) for name in required]
    for cells in rows[header.line :]:
        fits = width <= len(cells) and not any(cells[width:])
        if fits and len(places) > 1 and any(_NUMBER.fullmatch(cells[at].strip()) for at in places):
            return True
    # Otherwise nothing above may be a header itself. Of one column, a blank line must show that.
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows[: header.line - 1]]
    is_titled = max(filled, default=0) < width or (width == 1 and not filled[-1])
    return len(required) == 1 and header.delimiter != " " and is_titled


def _holds_rows(cell: str, width: int) -> bool:
    """Many writers of TSV never quote, and then a stray quote would swallow the next rows."""
    _, *later_lines = cell.split("\n")
    tabs = [line.count("\t") for line in later_lines]
    # The closing quote may come before the last row's other cells.
    return (
        width > 1 and cell.count("\t") >= width - 1 and any(tabs) and set(tabs[:-1]) <= {width - 1}
    )


def _repeats(header: CsvHeader, cells: list[str]) -> bool:
    """As where files were joined end to end. With one column, it may be a text."""
    width = len(header.cells)
    return width > 1 and _bare(cells[:width]) == header.cells


def _bare(cells: list[str]) -> list[str]:
    return [cell.strip(SPACES + '"\ufeff') for cell in cells]
