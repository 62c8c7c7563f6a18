"""Delimited text as people and spreadsheets save it."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa

from mlpack.errors import MlpackError, brief
from mlpack.formats.text import line_blocks
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch, Column

_DELIMITERS = ",;\t| "
_MOST_TITLE_LINES, _LONGEST_HEADER = 50, 1 << 15
_SPACES = " \t\u00a0\u202f"
_GROUPED = re.compile(r"\+?[0-9]{1,3}([,.'_ \u00a0\u202f\u2019])[0-9]{3}(\1[0-9]{3})*")
_DECIMAL = re.compile(r"[-+]?[0-9]{1,19}(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")


@dataclass(frozen=True)
class Header:
    line: int  # from 1
    delimiter: str
    names: list[str]


def tidy_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip(_SPACES + "\"'#\ufeff").lower())


def find_header(
    text: str, required: Collection[str], rename: Callable[[str], str] = tidy_name
) -> Header | None:
    """The first line that names all the `required` columns. Titles may stand above it."""
    lines = re.split(r"\r\n|\r|\n", text, maxsplit=_MOST_TITLE_LINES)[:_MOST_TITLE_LINES]
    found = []
    for (number, line), delimiter in itertools.product(enumerate(lines, 1), _DELIMITERS):
        if len(line) < _LONGEST_HEADER and "\0" not in line:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if set(required) <= set(names := [rename(cell) for cell in cells]):
                found.append(Header(number, delimiter, names))
    # A title can use the same words with spaces between them.
    return min(found, key=lambda header: header.delimiter == " ", default=None)


def read_rows(
    path: str,
    header: Header,
    whole: Collection[str],
    text: Collection[str] = (),
    end: int | None = None,
) -> Iterator[Batch]:
    """Batches of the `whole` number columns and the `text` columns that the header has."""
    wanted = [name for name in header.names if name in whole or name in text]
    if len(set(wanted)) < len(wanted):
        cause = f"two columns are both {max(wanted, key=wanted.count)!r}"
        raise MlpackError(cause, "Remove or rename one.", path, f"line {header.line}")
    for line, block in line_blocks(path, end):
        if (titles := header.line + 1 - line) > 0:
            block, line = b"".join(block.split(b"\n", titles)[titles:]), header.line + 1
        try:
            if block.strip():
                yield from _read_clean(block, header, {name: name in whole for name in wanted})
        except pa.ArrowException:
            yield _read_untidy(block, line, path, header, {name: name in whole for name in wanted})


def _read_clean(block: bytes, header: Header, is_whole: dict[str, bool]) -> list[Batch]:
    import pyarrow.compute as pc
    from pyarrow import csv as arrow_csv

    names = [name if name in is_whole else f"_{index}" for index, name in enumerate(header.names)]
    types = {name: pa.int64() if whole else pa.string() for name, whole in is_whole.items()}
    table = arrow_csv.read_csv(
        pa.BufferReader(block),
        arrow_csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
        arrow_csv.ParseOptions(delimiter=header.delimiter),
        arrow_csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[]),
    )
    trimmed = [
        c if is_whole[name] else pc.utf8_trim(c, _SPACES)
        for name, c in ragged.columns_of(table).items()
    ]
    return pa.table(trimmed, names=table.schema.names).to_batches()


def _read_untidy(
    block: bytes, first_line: int, path: str, header: Header, is_whole: dict[str, bool]
) -> Batch:
    """The slow way, for a block with blank rows, comments, formatted numbers or a mistake to point at."""
    lines = block.decode(errors="replace").replace("\0", "\ufffd").split("\n")
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    places = {name: header.names.index(name) for name in is_whole}
    columns: dict[str, list] = {name: [] for name in is_whole}
    try:
        for row in rows:
            cells = [cell.strip(_SPACES + "\x1a") for cell in row]
            if not any(cells) or _is_comment(cells, header) or _repeats_header(cells, header):
                continue
            if len(cells) <= max(places.values()) or any(cells[len(header.names) :]):
                raise ValueError(
                    f"the header has {len(header.names)} cells, but this row has {len(cells)}"
                )
            for name, place in places.items():
                cell = cells[place]
                columns[name].append(
                    _whole_number(cell, name, header.delimiter) if is_whole[name] else cell
                )
    except (ValueError, csv.Error) as error:
        remedy = "Correct or remove that row; write numbers as plain digits."
        raise MlpackError(
            str(error), remedy, path, f"line {first_line + rows.line_num - 1}"
        ) from None
    return ragged.batch_of(
        {name: _to_column(cells, is_whole[name]) for name, cells in columns.items()}
    )


def _is_comment(cells: list[str], header: Header) -> bool:
    """A full row that starts with #N/A, or with an id like #12, is data."""
    return cells[0].startswith("# ") or (
        cells[0].startswith("#") and len(cells) == 1 < len(header.names)
    )


def _repeats_header(cells: list[str], header: Header) -> bool:
    return tidy_name(cells[0]) == header.names[0] != "" and not any(
        cell.isdigit() for cell in cells
    )


def _to_column(cells: list, whole: bool) -> Column:
    return ragged.to_arrow(np.array(cells, np.int64)) if whole else pa.array(cells, pa.string())


def _whole_number(cell: str, name: str, delimiter: str) -> int:
    digits = cell
    if grouped := _GROUPED.fullmatch(cell):
        if not grouped[2] and (grouped[1] == "." or (grouped[1] == "," and delimiter != ",")):
            raise ValueError(
                f"{name} {cell!r} is ambiguous: {grouped[1]!r} may mark thousands or decimals"
            )
        digits = cell.replace(grouped[1], "")
    digits = digits.replace(",", ".")
    if not _DECIMAL.fullmatch(digits) or abs(value := Decimal(digits)) >= 2**63 or value % 1:
        raise ValueError(f"{name} {brief(cell, 40)!r} is not a whole number")
    if "e" in digits.lower() and value.as_tuple().exponent not in range(-30, 1):
        raise ValueError(f"{name} {cell!r} may have been rounded by a spreadsheet")
    return int(value)
