"""CSV whose cells are prose: they may span lines, and their spaces count."""

from __future__ import annotations

import csv
from collections.abc import Collection, Iterator
from itertools import chain, islice

from mlpack.errors import MlpackError, brief
from mlpack.formats.csv_table import Header, tidy_name
from mlpack.formats.plain_text import MAX_DOCUMENT_BYTES, lines

_DELIMITERS = ",\t;|"
_MAX_TITLE_LINES = 20
_REMEDY = "Put quotes around cells with delimiters, quotes or line breaks, and double their quotes."


def rows(path: str, columns: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each with the number of its first line. The header must name one of `columns`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
    texts = (f"{line}\n" for _, line in lines(path))
    head = list(islice(texts, _MAX_TITLE_LINES))
    if not "".join(head).strip():
        return
    header = _find_header(head, columns, path)
    width = len(header.names)
    reader = csv.reader(
        chain(head[header.line :], texts),
        delimiter=header.delimiter,
        skipinitialspace=f"{header.delimiter} " in head[header.line - 1],  # as in the header
        strict=True,
    )
    while True:
        line = header.line + reader.line_num + 1
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise MlpackError(f"not valid CSV: {error}", _REMEDY, path, f"line {line}") from None
        if cells is None:
            return
        if not any(map(str.strip, cells)) or _repeats(header, cells):
            continue
        if len(cells) < width or any(cells[width:]):
            cause = f"the header has {width} cells, but this row has {len(cells)}"
            raise MlpackError(cause, _REMEDY, path, f"line {line}")
        if header.delimiter == "\t" and any(_holds_rows(cell, width) for cell in cells):
            cause = "this is ambiguous: a quote here may open one cell of many lines, or be text"
            raise MlpackError(cause, f"{_REMEDY} Or save the table as JSON.", path, f"line {line}")
        yield line, dict(zip(header.names, cells, strict=False))


def _find_header(head: list[str], columns: Collection[str], path: str) -> Header:
    """Titles may stand above it."""
    wanted = {tidy_name(name): name for name in columns}
    for number, line in enumerate(head, start=1):
        found = []
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter), [])
            names = [wanted.get(name, name) for name in map(tidy_name, cells)]
            if set(names) & set(columns):
                found.append(Header(number, delimiter, names))
        if not found:
            continue
        header = max(found, key=lambda each: len(each.names))
        while not header.names[-1]:  # a spreadsheet's empty columns
            header.names.pop()
        if twice := [name for name in columns if header.names.count(name) > 1]:
            raise MlpackError(
                f"two columns are {twice[0]!r}", "Rename one.", path, f"line {number}"
            )
        return header
    cause = f"it has no column {' or '.join(map(repr, columns))}: it starts {brief(head[0])!r}"
    raise MlpackError(cause, "Name the column with `column`, or add a header.", path, "line 1")


def _holds_rows(cell: str, width: int) -> bool:
    """Many writers of TSV never quote, and then a stray quote would swallow the next rows."""
    _, *later_lines = cell.split("\n")
    tabs = [line.count("\t") for line in later_lines]
    # The closing quote may come before the last row's other cells.
    return (
        width > 1 and cell.count("\t") >= width - 1 and any(tabs) and set(tabs[:-1]) <= {width - 1}
    )


def _repeats(header: Header, cells: list[str]) -> bool:
    """As where files were joined end to end. With one column, it may be a text."""
    pairs = zip(cells, header.names, strict=False)
    same = (tidy_name(cell) == tidy_name(name) for cell, name in pairs)
    return len(cells) >= len(header.names) > 1 and all(same)
