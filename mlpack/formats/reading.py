"""Recognise a file by its content, and read it through the module for that container."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from mlpack.errors import MlpackError, brief
from mlpack.files import explaining_os_errors
from mlpack.formats.compression import read_head
from mlpack.formats.containers import (
    arrow_ipc,
    generated,
    hdf5,
    jsonl,
    lengths,
    megatron,
    ofrecord,
    parquet,
    tfrecord,
)
from mlpack.formats.containers.container import RESTORE, Container
from mlpack.formats.part import Part
from mlpack.sequences.ragged import Batch

# Where a file resembles several, the first wins.
CONTAINERS = (
    parquet.CONTAINER,
    hdf5.CONTAINER,
    arrow_ipc.CONTAINER,
    megatron.CONTAINER,
    ofrecord.CONTAINER,
    tfrecord.CONTAINER,
    jsonl.CONTAINER,
    lengths.CONTAINER,
)
KNOWN = ", ".join(container.title for container in CONTAINERS)
_BY_NAME = {container.name: container for container in (*CONTAINERS, generated.CONTAINER)}

# Libraries report a damaged file with all kinds of exceptions.
_DAMAGE_ERRORS = (
    pa.ArrowException,
    zlib.error,
    EOFError,
    LookupError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


def recognise(path: str) -> Container | None:
    with explaining_os_errors(path):
        head, _ = read_head(path)
    for container in CONTAINERS:
        if container.has_signature(head):
            return container
    for container in CONTAINERS:
        if container.resembles(head):
            return container
    return None


def container_of(part: Part) -> Container:
    return _BY_NAME[part.container]


def parts(path: str, container: Container) -> list[Part]:
    with explaining_damage(path):
        return container.parts(path)


def read(part: Part, columns: Sequence[str] | None = None) -> Iterator[tuple[int, Batch]]:
    """The batches as they are stored, none empty, each with the number of its first row.

    `columns` is only a hint, which lets a columnar file leave the others unread.
    """
    container = container_of(part)
    if columns is not None and container.read_columns is not None:
        batches = container.read_columns(part, columns)
    else:
        batches = container.read(part)
    row = part.first_row
    while True:
        with explaining_damage(part.path, f"from row {row}"):
            batch = next(batches, None)
            if batch is None:
                return
            if len(set(batch.schema.names)) < batch.num_columns:
                raise MlpackError("two columns have the same name", "Rename one.", part.path)
        if batch.num_rows:
            yield row, batch
        row += batch.num_rows


@contextmanager
def explaining_damage(path: str, place: str | None = None) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into an error that names the file."""
    try:
        yield
    except MlpackError:
        raise
    except _DAMAGE_ERRORS as error:
        raise MlpackError(f"it cannot be read ({brief(error)})", RESTORE, path, place) from error
