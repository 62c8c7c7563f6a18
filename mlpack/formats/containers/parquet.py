"""Parquet, read a page at a time so that one huge row group costs no memory."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mlpack.common.arrays import offsets_from
from mlpack.common.errors import MlpackError
from mlpack.formats.batches import BATCH_BYTES, bounded
from mlpack.formats.containers.container import RESTORE, Container
from mlpack.formats.damage import explaining_damage
from mlpack.formats.input_file import InputFile
from mlpack.formats.part import Part, even_ranges
from mlpack.sequences.casting import cast
from mlpack.sequences.columns.layout import PACK, SAMPLE_IDS
from mlpack.sequences.ragged import BATCH_VALUES, Batch
from mlpack.storage import PathLike

_BYTES_PER_VALUE = 8  # at most, for numbers
_FIRST_BATCH_ROWS = 256
_FIRST_TEXT_ROWS = 16  # text and bytes can be far larger than their pages
_MAX_BATCH_ROWS = 1 << 17
_MAX_GROWTH = 4  # from one batch to the next, in case rows get longer
_READ_BUFFER_BYTES = 1 << 20
_MAX_INDEX_BYTES = 4  # of a value that a page takes from its dictionary
_PAGE_HEADER_BYTES = 1 << 13  # with statistics
_TAIL_BYTES = 8  # after the footer: its size, and the magic
# The magic, and then the header of a page of data or of a dictionary.
_START_OF_FILE = re.compile(rb"PAR1\x15[\x00\x04\x06]\x15")
_START_BYTES = 7
# Arrow follows the last page with a page index, a Bloom filter or a column's description.
_FIRST_BYTES_AFTER_PAGES = b"\x15\x19\x26"
# Nothing repeats in these, so they are packed as differences. A trace calls its ids `sample`.
_ID_COLUMNS = (PACK, SAMPLE_IDS, "sample")


def recognises(head: bytes) -> bool:
    return head.startswith(b"PAR1")


def read_metadata(file: InputFile) -> pq.FileMetaData:
    """The footer, once it is known to describe the whole file."""
    metadata = pq.read_metadata(file)
    chunks = _chunks(metadata, range(metadata.num_row_groups))
    ends = [_first_page(chunk) + chunk.total_compressed_size for chunk in chunks]
    pages_end = max([len(b"PAR1"), *ends])
    unexplained = file.size - _TAIL_BYTES - metadata.serialized_size - pages_end
    if unexplained <= 0:
        return metadata
    # Indexes can fill that gap. If another file does, the footer's own starts that far in at most.
    for start in range(1, unexplained + 1, _READ_BUFFER_BYTES):
        count = min(_READ_BUFFER_BYTES, unexplained + 1 - start) + _START_BYTES - 1
        if found := _START_OF_FILE.search(file.bytes_at(start, count)):
            cause = "another Parquet file starts here, so several were joined end to end"
            remedy = "Give the files as they were, in one folder."
            raise MlpackError(cause, remedy, file.path, f"byte {start + found.start()}")
    is_arrows = (metadata.created_by or "").startswith("parquet-cpp")
    if is_arrows and (not ends or file.bytes_at(pages_end, 1) not in _FIRST_BYTES_AFTER_PAGES):
        cause = f"its footer leaves out {unexplained:,} bytes"
        raise MlpackError(cause, RESTORE, file.path, f"byte {pages_end}")
    return metadata


@contextmanager
def open_file(path: PathLike) -> Iterator[pq.ParquetFile]:
    with InputFile(path) as file:
        yield _reader(file, read_metadata(file))


def count_rows(path: PathLike) -> int:
    with explaining_damage(path), InputFile(path) as file:
        return read_metadata(file).num_rows


def parts(path: str) -> list[Part]:
    """A part's `start` and `stop` count row groups."""
    with InputFile(path) as file:
        metadata = read_metadata(file)
    group_rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    first_rows = offsets_from(np.array(group_rows, np.int64)).tolist()
    group_ranges = even_ranges(len(group_rows), file.size)
    size = file.size // len(group_ranges)
    return [
        Part(path, CONTAINER.name, size=size, start=start, stop=stop, first_row=first_rows[start])
        for start, stop in group_ranges
    ]


def read(part: Part, columns: Sequence[str] | None = None) -> Iterator[Batch]:
    with InputFile(part.path) as file:
        metadata = pq.read_metadata(file)
        stop = metadata.num_row_groups if part.stop is None else part.stop
        plain = _reader(file, metadata)
        for group in range(part.start, stop):
            chunks = _chunks(metadata, [group])
            shared = [chunk.path_in_schema for chunk in chunks if _is_shared(chunk)]
            if not shared:
                yield from _read_group(plain, group, columns)
                continue
            # Left encoded, these columns show their decoded size before they take it.
            stored = plain.schema_arrow
            for batch in _read_group(_reader(file, metadata, shared), group, columns):
                yield from bounded(batch, pa.schema(map(stored.field, batch.schema.names)))


def _reader(
    file: InputFile, metadata: pq.FileMetaData, as_dictionaries: Sequence[str] = ()
) -> pq.ParquetFile:
    return pq.ParquetFile(
        file,
        metadata=metadata,
        read_dictionary=as_dictionaries,
        buffer_size=_READ_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _chunks(metadata: pq.FileMetaData, groups: Iterable[int]) -> Iterator[pq.ColumnChunkMetaData]:
    for group in map(metadata.row_group, groups):
        yield from map(group.column, range(group.num_columns))


def _first_page(chunk: pq.ColumnChunkMetaData) -> int:
    """Writers give 0 for a page that they do not have."""
    offsets = (chunk.dictionary_page_offset, chunk.data_page_offset)
    return min((offset for offset in offsets if offset), default=0)


def _is_shared(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether it holds text or bytes, and its rows only point into a small dictionary."""
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.has_dictionary_page:
        return False
    if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
        return False  # Arrow cannot read such pages into a dictionary
    index_bytes = _MAX_INDEX_BYTES * chunk.num_values + _PAGE_HEADER_BYTES
    if chunk.total_uncompressed_size > index_bytes + BATCH_BYTES:
        return False  # each batch would get a copy of the dictionary
    return _first_page(chunk) + chunk.total_compressed_size - chunk.data_page_offset <= index_bytes


def _read_group(file: pq.ParquetFile, group: int, columns: Sequence[str] | None) -> Iterator[Batch]:
    described = file.metadata.row_group(group)
    max_rows = _rows_per_batch(described)
    rows = min(max_rows, _first_batch_rows(list(_chunks(file.metadata, [group]))))
    rows_read = 0
    for batch in file.iter_batches(rows, row_groups=[group], columns=columns, use_threads=False):
        yield batch
        rows_read += batch.num_rows
        # Rows may be sorted by length, so the size follows what was just read.
        fitting = BATCH_BYTES * batch.num_rows // max(batch.get_total_buffer_size(), 1)
        rows = max(1, min(max_rows, fitting, _MAX_GROWTH * rows))
        file.reader.set_batch_size(rows)
    if rows_read != described.num_rows:
        raise ValueError(f"row group {group} has {rows_read:,} of its {described.num_rows:,} rows")


def _first_batch_rows(chunks: list[pq.ColumnChunkMetaData]) -> int:
    """Few, since the size of a row is not known yet, unless the whole group is sure to be small."""
    types = {chunk.physical_type for chunk in chunks}
    if "BYTE_ARRAY" in types:
        return _FIRST_TEXT_ROWS
    values = sum(chunk.num_values for chunk in chunks)
    is_small = "FIXED_LEN_BYTE_ARRAY" not in types and values * _BYTES_PER_VALUE <= BATCH_BYTES
    return _MAX_BATCH_ROWS if is_small else _FIRST_BATCH_ROWS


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
    fields = with_plain_lists(first.schema)
    schema = pa.schema(fields, metadata)
    ids = [field for field in fields if _holds_ids(field)]
    # Arrow would take a name with a colon for a URL, and refuse one that is not UTF-8.
    with (
        pa.OSFile(os.fsencode(path), "wb") as file,
        pq.ParquetWriter(
            file,
            schema,
            compression="snappy",
            use_dictionary=[_leaf_path(field) for field in fields if field not in ids],
            column_encoding=dict.fromkeys(map(_leaf_path, ids), "DELTA_BINARY_PACKED"),
            write_statistics=False,
            write_page_checksum=True,
            write_batch_size=1 << 14,
        ) as writer,
    ):
        writer.write_batch(cast(first, schema))
        del first  # or it would stay in memory to the end
        for batch in batches:
            writer.write_batch(cast(batch, schema))


def _holds_ids(field: pa.Field) -> bool:
    kind = field.type.value_type if pa.types.is_list(field.type) else field.type
    return field.name in _ID_COLUMNS and pa.types.is_integer(kind)


def _leaf_path(field: pa.Field) -> str:
    return f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name


def with_plain_lists(schema: pa.Schema) -> pa.Schema:
    """Every reader knows plain lists, and a row group is far below their limit of 2**31 values."""
    return pa.schema([field.with_type(_as_plain_list(field.type)) for field in schema])


def _as_plain_list(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_large_list(kind):
        return pa.list_(_as_plain_list(kind.value_type))
    return kind


CONTAINER = Container(
    name="parquet",
    title="Parquet",
    has_signature=recognises,
    split=parts,
    read=read,
    read_columns=read,
)
