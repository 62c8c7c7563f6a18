"""Parquet, read a page at a time so that one huge row group costs no memory."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mlpack.formats.part import PART_BYTES, Part
from mlpack.sequences.ragged import BATCH_VALUES, Batch

_MOST_ROWS_A_BATCH = 1 << 16
_FIRST_ROWS = 256


def recognises(head: bytes) -> bool:
    return head.startswith(b"PAR1")


def parts(path: str) -> list[Part]:
    metadata = pq.read_metadata(path)
    groups, size = metadata.num_row_groups, os.path.getsize(path)
    count = max(1, min(groups, size // PART_BYTES))
    found, first_row = [], 0
    for index in range(count):
        start, stop = groups * index // count, groups * (index + 1) // count
        found.append(Part(path, "parquet", size // count, start, stop, first_row))
        first_row += sum(metadata.row_group(group).num_rows for group in range(start, stop))
    return found


def read(part: Part, columns: Sequence[str] | None = None) -> Iterator[Batch]:
    options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
    with pq.ParquetFile(part.path, **options) as file:
        for group in range(part.start, file.num_row_groups if part.stop is None else part.stop):
            most_rows = _rows_a_batch(file.metadata.row_group(group))
            rows = min(most_rows, _FIRST_ROWS)
            for batch in file.iter_batches(rows, [group], columns, use_threads=False):
                yield batch
                # Rows may be sorted by length, so the size follows what was just read.
                fitting = 8 * BATCH_VALUES * batch.num_rows // max(batch.get_total_buffer_size(), 1)
                rows = max(1, min(most_rows, fitting, 4 * rows))
                file.reader.set_batch_size(rows)


def _rows_a_batch(group: pq.RowGroupMetaData) -> int:
    chunks = [group.column(index) for index in range(group.num_columns)]
    values = max(
        (max(chunk.num_values, chunk.total_uncompressed_size // 8) for chunk in chunks), default=1
    )
    return max(1, min(_MOST_ROWS_A_BATCH, BATCH_VALUES * group.num_rows // max(values, 1)))


def write(path: Path, batches: Iterable[Batch], metadata: dict[str, str] | None = None) -> None:
    """One row group a batch. There must be at least one batch."""
    batches = iter(batches)
    first = next(batches)
    schema = pa.schema(
        [field.with_type(_small_lists(field.type)) for field in first.schema], metadata
    )
    # A dictionary only slows down columns in which nothing repeats.
    leaves = [
        name
        for name in _leaves(schema)
        if name.split(".")[0] not in ("pack", "sample", "sample_ids")
    ]
    options = {"use_dictionary": leaves, "write_statistics": False, "compression": "snappy"}
    with pq.ParquetWriter(
        path, schema, write_page_checksum=True, write_batch_size=1 << 14, **options
    ) as writer:
        writer.write_batch(first.cast(schema))
        del first
        for batch in batches:
            writer.write_batch(batch.cast(schema))


def _leaves(schema: pa.Schema) -> list[str]:
    return [
        field.name + (".list.element" if pa.types.is_list(field.type) else "") for field in schema
    ]


def _small_lists(kind: pa.DataType) -> pa.DataType:
    """Every reader knows plain lists, and a row group is far below their limit of 2**31 values."""
    return pa.list_(_small_lists(kind.value_type)) if pa.types.is_large_list(kind) else kind
