"""Arrow files and streams, as Hugging Face's `save_to_disk` writes them. Memory-mapped."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array
from mlpack.formats.containers.container import Container
from mlpack.formats.mapping import Mapped, map_file, release_pages
from mlpack.formats.part import Part, batch_bounds
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch

_FILE_MAGIC = b"ARROW1"
_STREAM_MAGIC = b"\xff\xff\xff\xff"
_ROWS_CHECKED_AT_ONCE = 1 << 16  # a stored batch can be the whole file


def recognises(head: bytes) -> bool:
    return head.startswith((_FILE_MAGIC, _STREAM_MAGIC))


def read(part: Part) -> Iterator[Batch]:
    mapped = map_file(part.path)
    for stored in _stored_batches(mapped):
        stored.validate()
        for first in range(0, stored.num_rows, _ROWS_CHECKED_AT_ONCE):
            rows = stored.slice(first, _ROWS_CHECKED_AT_ONCE)
            rows.validate(full=True)  # offsets come straight from the file
            for start, stop in batch_bounds(_value_offsets(rows)):
                yield rows.slice(start, stop - start)
                release_pages(mapped)


def _stored_batches(mapped: Mapped) -> Iterator[Batch]:
    content = pa.py_buffer(mapped)
    if mapped[: len(_FILE_MAGIC)] == _FILE_MAGIC:
        reader = pa.ipc.open_file(content)
        return map(reader.get_batch, range(reader.num_record_batches))
    return iter(pa.ipc.open_stream(content))


def _value_offsets(rows: Batch) -> Array:
    """Offsets in which a row counts one, plus the values in all its lists."""
    total = np.arange(rows.num_rows + 1)
    for column in rows.columns:
        if ragged.is_list(column.type):
            _, offsets = ragged.split(column)
            total += offsets
    return total


CONTAINER = Container(name="arrow_ipc", title="Arrow", has_signature=recognises, read=read)
