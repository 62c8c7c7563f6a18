"""The columns of a CSV table as batches, with numbers as people write them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError, brief
from mlpack.formats.text_files import csv_table, numbers
from mlpack.formats.text_files.csv_table import SPACES, CsvHeader
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch

_CELL_WIDTH_SHOWN = 40


def read_rows(
    path: str,
    header: CsvHeader,
    whole: Collection[str],
    text: Collection[str] = (),
    end: int | None = None,
    fractional: Collection[str] = (),
) -> Iterator[Batch]:
    """Batches of the `whole` number columns and the `text` columns that the header has.

    Those that are `fractional` too need not be whole. With `end`, it reads only up to that byte.
    """
    wanted = [name for name in header.names if name in whole or name in text]
    csv_table.require_distinct(wanted, header, path)
    parser = _BlockParser(path, header, wanted, whole, fractional)
    for first_line, block in csv_table.blocks_below(header, path, end):
        try:
            yield from parser.parse_clean(block)
        except pa.ArrowException:
            yield parser.parse_untidy(block, first_line)


@dataclass(frozen=True)
class _BlockParser:
    path: str
    header: CsvHeader
    wanted: list[str]
    whole: Collection[str]
    fractional: Collection[str]

    def parse_clean(self, block: bytes) -> list[Batch]:
        """The fast way, for a block as a program would write it."""
        from pyarrow import csv as arrow_csv

        if self.header.is_spaced or block.count(b'"') % 2:
            raise pa.ArrowInvalid("Arrow would keep the spaces, or let the quote pass")
        # The other columns' names may be empty or repeated.
        names = [
            name if name in self.wanted else f"_{place}"
            for place, name in enumerate(self.header.names)
        ]
        types = {name: pa.int64() if name in self.whole else pa.string() for name in self.wanted}
        types |= {name: pa.float64() for name in self.fractional if name in types}
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
            arrow_csv.ParseOptions(delimiter=self.header.delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                column_types=types, include_columns=self.wanted, null_values=[]
            ),
        )
        return table.to_batches()

    def parse_untidy(self, block: bytes, first_line: int) -> Batch:
        """The slow way, for blank rows, comments, formatted numbers or a mistake to point at."""
        needed = 1 + self.header.names.index(self.wanted[-1])
        rows = dict(csv_table.data_rows(block, first_line, self.header, self.path, needed))
        columns = {}
        for name in self.wanted:
            place = self.header.names.index(name)
            text = pa.array([cells[place] for cells in rows.values()], pa.string())
            columns[name] = self._numbers(name, text, list(rows)) if name in self.whole else text
        return ragged.batch_of(columns)

    def _numbers(self, name: str, text: pa.Array, lines: list[int]) -> Array:
        import pyarrow.compute as pc

        text = pc.utf8_trim(text, SPACES + "\x1a")
        if name in self.fractional:
            try:
                return ragged.to_numpy(pc.replace_substring(text, ",", ".").cast(pa.float64()))
            except pa.ArrowException:
                pass  # what follows names the line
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
        remedy = "Correct or remove that row; write numbers as plain digits."
        raise MlpackError(f"{name} {cell!r} {fault}", remedy, self.path, f"line {lines[row]}")
