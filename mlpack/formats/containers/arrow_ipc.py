"""Arrow files and streams, as Hugging Face's `save_to_disk` writes them. Memory-mapped."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mlpack.formats.part import Part, batch_bounds, map_file, release_pages, whole_file
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch

_FILE_MAGIC, _STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"
_ROWS_SIZED_AT_ONCE = 1 << 16


def recognises(head: bytes) -> bool:
    return head.startswith((_FILE_MAGIC, _STREAM_MAGIC))


def parts(path: str) -> list[Part]:
    return whole_file(path, "arrow_ipc")


def read(part: Part) -> Iterator[Batch]:
    mapped = map_file(part.path)
    for stored in _stored_batches(pa.py_buffer(mapped), mapped[:6] == _FILE_MAGIC):
        stored.validate()
        for first in range(0, stored.num_rows, _ROWS_SIZED_AT_ONCE):
            rows = stored.slice(first, _ROWS_SIZED_AT_ONCE)
            rows.validate(full=True)  # offsets come straight from the file
            lists = [
                ragged.split(column)[1] for column in rows.columns if ragged.is_list(column.type)
            ]
            for start, stop in batch_bounds(sum(lists, np.arange(rows.num_rows + 1))):
                yield rows.slice(start, stop - start)
                release_pages(mapped)


def _stored_batches(content: pa.Buffer, is_file: bool) -> Iterator[Batch]:
    if is_file:
        reader = pa.ipc.open_file(content)
        return map(reader.get_batch, range(reader.num_record_batches))
    return iter(pa.ipc.open_stream(content))
