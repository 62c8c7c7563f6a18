"""Parquet, read a page at a time so that one huge row group costs no memory."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mlpack.arrays import offsets_from
from mlpack.formats.containers.container import Container
from mlpack.formats.part import Part, even_ranges
from mlpack.sequences.layout import PACK, SAMPLE_IDS
from mlpack.sequences.ragged import BATCH_VALUES, Batch

_BYTES_PER_VALUE = 8  # at most, for numbers
_FIRST_BATCH_ROWS = 256  # before the size of a row is known
_MAX_BATCH_ROWS = 1 << 16
_MAX_GROWTH = 4  # from one batch to the next, in case rows get longer
_READ_BUFFER_BYTES = 1 << 20
# A dictionary only slows down columns in which nothing repeats. A trace calls its ids `sample`.
_ID_COLUMNS = (PACK, SAMPLE_IDS, "sample")


def recognises(head: bytes) -> bool:
    return head.startswith(b"PAR1")


def parts(path: str) -> list[Part]:
    """A part's `start` and `stop` count row groups."""
    metadata = pq.read_metadata(path)
    group_rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    first_rows = offsets_from(np.array(group_rows, np.int64)).tolist()
    file_bytes = os.path.getsize(path)
    group_ranges = even_ranges(len(group_rows), file_bytes)
    size = file_bytes // len(group_ranges)
    return [
        Part(path, CONTAINER.name, size=size, start=start, stop=stop, first_row=first_rows[start])
        for start, stop in group_ranges
    ]


def read(part: Part, columns: Sequence[str] | None = None) -> Iterator[Batch]:
    with pq.ParquetFile(
        part.path,
        buffer_size=_READ_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    ) as file:
        stop = file.num_row_groups if part.stop is None else part.stop
        for group in range(part.start, stop):
            yield from _read_group(file, group, columns)


def _read_group(file: pq.ParquetFile, group: int, columns: Sequence[str] | None) -> Iterator[Batch]:
    max_rows = _rows_per_batch(file.metadata.row_group(group))
    rows = min(max_rows, _FIRST_BATCH_ROWS)
    for batch in file.iter_batches(rows, row_groups=[group], columns=columns, use_threads=False):
        yield batch
        # Rows may be sorted by length, so the size follows what was just read.
        batch_bytes = max(batch.get_total_buffer_size(), 1)
        fitting = _BYTES_PER_VALUE * BATCH_VALUES * batch.num_rows // batch_bytes
        rows = max(1, min(max_rows, fitting, _MAX_GROWTH * rows))
        file.reader.set_batch_size(rows)


def _rows_per_batch(group: pq.RowGroupMetaData) -> int:
    values = 1  # in the largest column
    for index in range(group.num_columns):
        chunk = group.column(index)
        values = max(values, chunk.num_values, chunk.total_uncompressed_size // _BYTES_PER_VALUE)
    return max(1, min(_MAX_BATCH_ROWS, BATCH_VALUES * group.num_rows // values))


def write(path: Path, batches: Iterable[Batch], metadata: dict[str, str] | None = None) -> None:
    """One row group per batch. There must be at least one batch."""
    batches = iter(batches)
    first = next(batches)
    fields = [field.with_type(_with_plain_lists(field.type)) for field in first.schema]
    schema = pa.schema(fields, metadata)
    with pq.ParquetWriter(
        path,
        schema,
        compression="snappy",
        use_dictionary=[_leaf_path(field) for field in fields if field.name not in _ID_COLUMNS],
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=1 << 14,
    ) as writer:
        writer.write_batch(first.cast(schema))
        del first  # or it would stay in memory to the end
        for batch in batches:
            writer.write_batch(batch.cast(schema))


def _leaf_path(field: pa.Field) -> str:
    return f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name


def _with_plain_lists(kind: pa.DataType) -> pa.DataType:
    """Every reader knows plain lists, and a row group is far below their limit of 2**31 values."""
    if pa.types.is_large_list(kind):
        return pa.list_(_with_plain_lists(kind.value_type))
    return kind


CONTAINER = Container(
    name="parquet",
    title="Parquet",
    has_signature=recognises,
    split=parts,
    read=read,
    read_columns=read,
)
