"""Delimited text as people and spreadsheets save it."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array
from mlpack.errors import MlpackError, brief
from mlpack.formats import numbers
from mlpack.formats.text import line_blocks
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch
from mlpack.storage import PathLike, locate

_DELIMITERS = ",;\t| "
_MAX_TITLE_LINES = 50
_MAX_HEADER_CHARACTERS = 1 << 15  # a longer line is data of some other kind
_SPACES = " \t\u00a0\u202f"
_DOS_END_OF_FILE = "\x1a"
_CELL_WIDTH_SHOWN = 40
_PROSE_NAME = re.compile(r".*\.(md|rst)|readme(\.txt)?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9][-+0-9.,e\s]*", re.IGNORECASE)
_REMEDY = "Correct or remove that row; write numbers as plain digits."


@dataclass(frozen=True)
class Header:
    line: int  # from 1
    delimiter: str
    names: list[str]


def tidy_name(name: str) -> str:
    """A column's name in the form that readers compare: ` "Sample Id"` is `sample_id`."""
    bare = name.strip(_SPACES + "\"'#\ufeff")
    return re.sub(r"[\s-]+", "_", bare.lower())


def is_named_like_prose(path: PathLike) -> bool:
    return _PROSE_NAME.fullmatch(locate(path).name) is not None


def find_header(
    text: str, required: Collection[str], rename: Callable[[str], str] = tidy_name
) -> Header | None:
    """The first line that names all the `required` columns. Titles may stand above it."""
    lines = re.split(r"\r\n|\r|\n", text, maxsplit=2 * _MAX_TITLE_LINES)[: 2 * _MAX_TITLE_LINES]
    found = []
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], start=1):
        for delimiter in _DELIMITERS:
            header = Header(number, delimiter, [rename(cell) for cell in _cells(line, delimiter)])
            if set(required) <= set(header.names) and _heads_a_table(header, required, lines):
                found.append(header)
    # A title can use the same words with spaces between them.
    return min(found, key=lambda header: header.delimiter == " ", default=None)


def _cells(line: str, delimiter: str) -> list[str]:
    if len(line) >= _MAX_HEADER_CHARACTERS or "\0" in line:
        return []
    (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return cells


def _heads_a_table(header: Header, required: Collection[str], lines: list[str]) -> bool:
    """A sentence can use the columns' names too, but has no numbers below them."""
    if header.line == 1 and header.delimiter != " ":
        return True
    if len(header.names) == len(required) > 1:
        return True
    places = [header.names.index(name) for name in required]
    for line in lines[header.line :]:
        cells = _cells(line, header.delimiter)
        if max(places) >= len(cells) or any(cells[len(header.names) :]):
            continue
        # Between spaces, any sentence with a number in it would pass for a row.
        is_whole = header.delimiter != " " or len(cells) >= len(header.names)
        if is_whole and any(_NUMBER.fullmatch(cells[place].strip()) for place in places):
            return True
    return False


def read_rows(
    path: str,
    header: Header,
    whole: Collection[str],
    text: Collection[str] = (),
    end: int | None = None,
) -> Iterator[Batch]:
    """Batches of the `whole` number columns and the `text` columns that the header has.

    With `end`, the file is read only up to that byte.
    """
    wanted = [name for name in header.names if name in whole or name in text]
    if len(set(wanted)) < len(wanted):
        cause = f"two columns are both {max(wanted, key=wanted.count)!r}"
        raise MlpackError(cause, "Remove or rename one.", path, f"line {header.line}")
    parser = _BlockParser(path=path, header=header, wanted=wanted, whole=whole)
    for first_line, block in _blocks_below(header, path, end):
        if not block.strip():
            continue
        try:
            yield from parser.parse_clean(block)
        except pa.ArrowException:
            yield parser.parse_untidy(block, first_line)


def _blocks_below(header: Header, path: str, end: int | None) -> Iterator[tuple[int, bytes]]:
    for first_line, block in line_blocks(path, end):
        lines_to_skip = header.line + 1 - first_line
        if lines_to_skip <= 0:
            yield first_line, block
        else:
            rest = block.split(b"\n", lines_to_skip)[lines_to_skip:]
            yield header.line + 1, b"".join(rest)


@dataclass(frozen=True)
class _BlockParser:
    path: str
    header: Header
    wanted: list[str]
    whole: Collection[str]

    def parse_clean(self, block: bytes) -> list[Batch]:
        """The fast way, for a block as a program would write it."""
        import pyarrow.compute as pc
        from pyarrow import csv as arrow_csv

        # The other columns' names may be empty or repeated.
        names = [
            name if name in self.wanted else f"_{place}"
            for place, name in enumerate(self.header.names)
        ]
        types = {name: pa.int64() if name in self.whole else pa.string() for name in self.wanted}
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
            arrow_csv.ParseOptions(delimiter=self.header.delimiter),
            arrow_csv.ConvertOptions(
                column_types=types, include_columns=self.wanted, null_values=[]
            ),
        )
        columns = [
            column if name in self.whole else pc.utf8_trim(column, _SPACES)
            for name, column in ragged.columns_of(table).items()
        ]
        return pa.Table.from_arrays(columns, names=self.wanted).to_batches()

    def parse_untidy(self, block: bytes, first_line: int) -> Batch:
        """The slow way, for blank rows, comments, formatted numbers or a mistake to point at."""
        rows = self._data_rows(block, first_line)
        columns = {}
        for name in self.wanted:
            place = self.header.names.index(name)
            text = pa.array([cells[place] for cells in rows.values()], pa.string())
            columns[name] = self._numbers(name, text, list(rows)) if name in self.whole else text
        return ragged.batch_of(columns)

    def _data_rows(self, block: bytes, first_line: int) -> dict[int, list[str]]:
        """The cells of each row that holds data, by its line."""
        lines = block.decode(errors="replace").replace("\0", "\ufffd").split("\n")
        reader = csv.reader(lines, delimiter=self.header.delimiter, skipinitialspace=True)
        width = len(self.header.names)
        last_wanted = self.header.names.index(self.wanted[-1])
        rows = {}
        try:
            for row in reader:
                line = first_line + reader.line_num - 1
                cells = [cell.strip(_SPACES + _DOS_END_OF_FILE) for cell in row]
                if not any(cells) or self._is_comment(cells) or self._repeats_header(cells):
                    continue
                if len(cells) <= last_wanted or any(cells[width:]):
                    cause = f"the header has {width} cells, but this row has {len(cells)}"
                    raise self._error(cause, line)
                rows[line] = cells
        except csv.Error as error:
            raise self._error(str(error), first_line + reader.line_num - 1) from None
        return rows

    def _is_comment(self, cells: list[str]) -> bool:
        """A full row that starts with #N/A, or with an id like #12, is data."""
        is_lone_cell = len(cells) == 1 and len(self.header.names) > 1
        return cells[0].startswith("#" if is_lone_cell else "# ")

    def _repeats_header(self, cells: list[str]) -> bool:
        """As where files were joined end to end."""
        first_name = self.header.names[0]
        if not first_name or tidy_name(cells[0]) != first_name:
            return False
        return not any(cell.isdigit() for cell in cells)

    def _numbers(self, name: str, text: pa.Array, lines: list[int]) -> Array:
        has_commas = self.header.delimiter == ","
        notation = numbers.COMMA_SEPARATED if has_commas else numbers.OTHERWISE_SEPARATED
        parsed = numbers.parse_whole_numbers(text, notation)
        is_refused = parsed.is_ambiguous | parsed.is_rounded | ~parsed.is_whole
        if not is_refused.any():
            return parsed.values
        row = int(np.argmax(is_refused))
        cell = brief(text[row].as_py(), _CELL_WIDTH_SHOWN)
        if parsed.is_ambiguous[row]:
            mark = cell.strip("+0123456789")
            fault = f"is ambiguous: {mark!r} may mark thousands or decimals"
        elif parsed.is_rounded[row]:
            fault = "may have been rounded by a spreadsheet"
        else:
            fault = "is not a whole number"
        raise self._error(f"{name} {cell!r} {fault}", lines[row])

    def _error(self, cause: str, line: int) -> MlpackError:
        return MlpackError(cause, _REMEDY, self.path, f"line {line}")
