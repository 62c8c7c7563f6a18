"""One trace file, whatever wrote it, as batches of columns with tidy names."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from mlpack.errors import MlpackError, brief
from mlpack.formats import csv_table
from mlpack.formats import reading as containers
from mlpack.formats.compression import read_head
from mlpack.formats.containers import jsonl, parquet
from mlpack.formats.csv_table import tidy_name
from mlpack.formats.part import Part
from mlpack.formats.text import decode_head
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch

PLANNED = "planned"  # a column, where the file has no metadata
PLANNED_METADATA = {"mlpack.trace": PLANNED, "mlpack.format_version": "1"}
NUMBERS, NAMES = ("step", "epoch", "rank", "length", "row"), ("sample", "pack", "file", PLANNED)
SHAPE = "A trace is a Parquet, CSV or JSON Lines table with the columns step and sample, or step, file and row."
_ROWS_A_BATCH = 1 << 20


def looks_like_trace(path: Path) -> bool:
    head = read_head(str(path))[0]
    if jsonl.recognises(head):
        first_line = decode_head(head).lstrip().partition("\n")[0].lower()
        return '"step"' in first_line or path.suffix.lower() in (".jsonl", ".ndjson")
    return parquet.recognises(head) or _header(head) is not None


def is_planned(path: Path) -> bool:
    try:
        return path.is_file() and PLANNED in next(read_batches(path)).schema.names
    except (MlpackError, StopIteration):
        return False


def read_batches(path: Path, end: int | None = None) -> Iterator[Batch]:
    """A CSV file is read up to the byte `end`."""
    with containers.explaining_damage(str(path)):
        for batch in _stored(str(path), end):
            columns = {}
            for name, column in ragged.columns_of(batch).items():
                if (tidy := tidy_name(name)) in columns:
                    raise MlpackError(
                        f"two columns are both {tidy!r}", "Remove or rename one.", path
                    )
                if tidy in NUMBERS + NAMES and column.null_count < len(column):
                    columns[tidy] = column
            if not batch.num_rows:
                continue
            if "step" not in columns or not (
                "sample" in columns or {"file", "row"} <= set(columns)
            ):
                raise MlpackError(
                    f"its columns are {brief(', '.join(batch.schema.names))}", SHAPE, path
                )
            yield ragged.batch_of(columns)


def _header(head: bytes) -> csv_table.Header | None:
    text = decode_head(head)
    return csv_table.find_header(text, ("step", "sample")) or csv_table.find_header(
        text, ("step", "file", "row")
    )


def _stored(path: str, end: int | None) -> Iterator[Batch]:
    head = read_head(path)[0]
    if parquet.recognises(head):
        yield from _parquet(path)
    elif jsonl.recognises(head):
        yield from jsonl.read(Part(path, "jsonl", 0))
    elif (header := _header(head)) is not None:
        yield from csv_table.read_rows(path, header, NUMBERS, NAMES, end)
    elif head and end != 0:
        raise MlpackError(
            "it has no header that names the columns of a trace", SHAPE, path, "line 1"
        )


def _parquet(path: str) -> Iterator[Batch]:
    with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
        schema = file.schema_arrow
        wanted = [name for name in schema.names if tidy_name(name) in NUMBERS + NAMES]
        if "step" not in map(tidy_name, wanted):
            hint = " Packed data goes after --packed." if "seq_lengths" in schema.names else ""
            raise MlpackError(
                f"its columns are {brief(', '.join(schema.names))}", SHAPE + hint, path
            )
        planned = (schema.metadata or {}).get(
            b"mlpack.trace"
        ) == PLANNED.encode() and PLANNED not in wanted
        for batch in file.iter_batches(_ROWS_A_BATCH, columns=wanted):
            yield (
                batch.append_column(PLANNED, ragged.to_arrow(np.ones(batch.num_rows, "i1")))
                if planned
                else batch
            )
