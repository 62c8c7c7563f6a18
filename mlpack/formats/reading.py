"""Recognise a file by its content, and read it through the module for that container."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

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
from mlpack.formats.containers.records import RESTORE
from mlpack.formats.part import Part
from mlpack.sequences.ragged import Batch

KNOWN = (
    "TFRecord, OFRecord, HDF5, Parquet, Arrow, JSON Lines (one object a line), "
    "Megatron .idx, a length,count table or a .npy"
)
# Magic numbers come first, and guesses from shape last.
_BY_CONTENT = (parquet, hdf5, arrow_ipc, megatron, ofrecord, tfrecord, jsonl, lengths)
_MODULES: dict[str, ModuleType] = {
    m.__name__.rpartition(".")[2]: m for m in (*_BY_CONTENT, generated)
}


def recognise(path: str) -> str | None:
    with explaining_os_errors(path):
        head = read_head(path)[0]
    if tfrecord.has_header(head):
        return "tfrecord"
    return next(
        (name for name, m in _MODULES.items() if m in _BY_CONTENT and m.recognises(head)), None
    )


def parts(path: str, container: str) -> list[Part]:
    with explaining_damage(path):
        return _MODULES[container].parts(path)


def read(part: Part) -> Iterator[tuple[int, Batch]]:
    """The batches as they are stored, none empty, each with the number of its first row in the file."""
    row, batches = part.first_row, _MODULES[part.container].read(part)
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
    """Libraries report a damaged file with all kinds of exceptions."""
    try:
        yield
    except MlpackError:
        raise
    except (
        pa.ArrowException,
        OSError,
        ValueError,
        TypeError,
        LookupError,
        RuntimeError,
        EOFError,
        OverflowError,
        zlib.error,
    ) as error:
        raise MlpackError(f"it cannot be read ({brief(error)})", RESTORE, path, place) from error
