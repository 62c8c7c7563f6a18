"""One trace file, whatever wrote it, as batches of columns with tidy names."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from mlpack.common.errors import MlpackError, brief
from mlpack.formats.compression import read_head
from mlpack.formats.containers import parquet
from mlpack.formats.containers.json import jsonl
from mlpack.formats.damage import explaining_damage
from mlpack.formats.part import Part
from mlpack.formats.text_files import csv_columns, csv_table
from mlpack.formats.text_files.csv_table import tidy_name
from mlpack.formats.text_files.lines import decode_head
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import SEQ_LENGTHS
from mlpack.sequences.ragged import Batch
from mlpack.storage import is_file

PLANNED = "planned"  # a column, where the file has no metadata
PLANNED_METADATA = {"mlpack.trace": PLANNED, "mlpack.format_version": "1"}
NUMBER_COLUMNS = ("step", "epoch", "rank", "length", "row")
SHAPE = (
    "A trace is a Parquet, CSV or JSON Lines table with the columns step and sample, "
    "or step, file and row."
)
_TEXT_COLUMNS = ("sample", "pack", "file", "offset", PLANNED)  # an offset may be something else
_KNOWN_COLUMNS = NUMBER_COLUMNS + _TEXT_COLUMNS
_ENOUGH_COLUMNS = (("step", "sample"), ("step", "file", "row"))
# In one run. Rows are numbered in four bytes, and each takes tens of bytes of memory.
MAX_ROWS = 2**31 - 1
_ROWS_PER_BATCH = 1 << 20


def looks_like_trace(path: Path) -> bool:
    """Judged by the file's first bytes."""
    if csv_table.is_named_like_prose(path):
        return False
    head, _ = read_head(str(path))
    if jsonl.starts_with_object(head):
        first_line = decode_head(head).lstrip().partition("\n")[0]
        return '"step"' in first_line.lower() or path.suffix.lower() in (".jsonl", ".ndjson")
    return parquet.recognises(head) or _csv_header(head) is not None


def is_planned(path: Path) -> bool:
    """Whether `mlpack order` wrote this file."""
    try:
        return is_file(path) and PLANNED in next(read_batches(path)).schema.names
    except (MlpackError, StopIteration):
        return False


def marked_as_planned(batch: Batch) -> Batch:
    return batch.append_column(PLANNED, ragged.to_arrow(np.ones(batch.num_rows, np.int8)))


def read_batches(
    path: Path, end: int | None = None, extra: Collection[str] = ()
) -> Iterator[Batch]:
    """The known and `extra` columns, in batches that are never empty.

    CSV is read up to the byte `end`.
    """
    wanted = {*_KNOWN_COLUMNS, *extra}
    with explaining_damage(str(path)):
        for stored in _stored_batches(str(path), end, wanted):
            if stored.num_rows > 0:
                yield _wanted_columns(stored, path, wanted)


def stated_rows(path: Path) -> int:
    """What a Parquet file says of itself. Other files say nothing, which counts as 0."""
    with explaining_damage(str(path)):
        if not parquet.recognises(read_head(path)[0]):
            return 0
        with parquet.open_file(path) as file:
            return sum(
                file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)
            )


def _wanted_columns(batch: Batch, path: Path, wanted: set[str]) -> Batch:
    columns = {}
    for stored_name, column in ragged.columns_of(batch).items():
        name = tidy_name(stored_name)
        if name in columns:
            raise MlpackError(f"two columns are both {name!r}", "Remove or rename one.", path)
        has_values = column.null_count < len(column)
        if name in wanted and has_values:
            columns[name] = column
    if not any(set(required) <= set(columns) for required in _ENOUGH_COLUMNS):
        raise MlpackError(_what_is_missing(batch.schema.names, columns), SHAPE, path)
    return ragged.batch_of(columns)


def _what_is_missing(names: list[str], usable: Collection[str]) -> str:
    by_sample, by_row = _ENOUGH_COLUMNS
    required = by_row if "row" in usable and "sample" not in usable else by_sample
    missing = next(name for name in required if name not in usable)
    lack = "values in its column" if missing in map(tidy_name, names) else "column"
    return f"it has no {lack} {missing!r}; its columns are {brief(', '.join(names))}"


def _csv_header(head: bytes) -> csv_table.CsvHeader | None:
    text = decode_head(head)
    for required in _ENOUGH_COLUMNS:
        header = csv_table.find_header(text, required)
        if header is not None:
            return header
    return None


def _stored_batches(path: str, end: int | None, wanted: set[str]) -> Iterator[Batch]:
    head, _ = read_head(path)
    if parquet.recognises(head):
        return _parquet_batches(path, wanted)
    if jsonl.recognises(head):
        return jsonl.read(Part(path, "jsonl", 0))
    header = _csv_header(head)
    if header is not None:
        return csv_columns.read_rows(
            path, header, NUMBER_COLUMNS, wanted, end, fractional=["epoch"]
        )
    if not head or end == 0:  # the run stopped before its first whole step
        return iter(())
    for name in ("step", "sample"):
        if header := csv_table.find_header(decode_head(head), (name,)):
            cause = _what_is_missing(header.names, header.names)
            raise MlpackError(cause, SHAPE, path, f"line {header.line}")
    raise MlpackError("it has no header that names the columns of a trace", SHAPE, path, "line 1")


def _parquet_batches(path: str, wanted: set[str]) -> Iterator[Batch]:
    with parquet.open_file(path) as file:
        schema = file.schema_arrow
        names = [name for name in schema.names if tidy_name(name) in wanted]
        if "step" not in map(tidy_name, names):
            remedy = SHAPE
            if SEQ_LENGTHS in schema.names:
                remedy += " Give packed data as `packed`."
            raise MlpackError(_what_is_missing(schema.names, usable=()), remedy, path)
        metadata = schema.metadata or {}
        needs_mark = metadata.get(b"mlpack.trace") == PLANNED.encode() and PLANNED not in names
        for batch in file.iter_batches(_ROWS_PER_BATCH, columns=names, use_threads=False):
            yield marked_as_planned(batch) if needs_mark else batch
