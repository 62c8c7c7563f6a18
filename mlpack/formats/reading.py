"""Recognise a file by its content, and read it through the module for that container."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from mlpack.common.errors import MlpackError, brief
from mlpack.formats.batches import bounded
from mlpack.formats.compression import is_compressed, read_head
from mlpack.formats.containers import generated, lengths, memory, npy, parquet
from mlpack.formats.containers.arrow import arrow_ipc
from mlpack.formats.containers.container import Container
from mlpack.formats.containers.hdf5 import hdf5
from mlpack.formats.containers.json import jsonl
from mlpack.formats.containers.megatron import megatron
from mlpack.formats.containers.records import ofrecord, tfrecord
from mlpack.formats.damage import explaining_damage
from mlpack.formats.part import Part
from mlpack.formats.text_files.csv_table import is_named_like_prose
from mlpack.sequences.casting import is_storable
from mlpack.sequences.ragged import Batch
from mlpack.storage import PathLike

# Where a file resembles several, the first wins.
CONTAINERS = (
    parquet.CONTAINER,
    hdf5.CONTAINER,
    arrow_ipc.CONTAINER,
    megatron.CONTAINER,
    npy.CONTAINER,
    ofrecord.CONTAINER,
    tfrecord.CONTAINER,
    jsonl.CONTAINER,
    lengths.CONTAINER,
)
KNOWN = ", ".join(container.title for container in CONTAINERS)
_BY_NAME = {
    container.name: container
    for container in (*CONTAINERS, megatron.BY_DOCUMENT, generated.CONTAINER, memory.BATCHES)
}


def recognise(path: PathLike) -> Container | None:
    head = _head_of(path)
    for container in CONTAINERS:
        if container.has_signature(head):
            return container
    if is_named_like_prose(path):  # it may quote a table or a row
        return None
    for container in CONTAINERS:
        if container.resembles(head):
            return container
    return None


def explain_unknown(path: PathLike) -> str | None:
    """Why a file that is nearly in a known format is not, as the cause of an error."""
    head = _head_of(path)
    return jsonl.explain_preamble(head) or lengths.explain_missing_column(head)


def _head_of(path: PathLike) -> bytes:
    with explaining_damage(path, "byte 0"):
        return read_head(path)[0]


def container_of(part: Part) -> Container:
    return _BY_NAME[part.container]


def parts(path: str, container: Container) -> list[Part]:
    with explaining_damage(path):
        if container.is_file and not container.may_be_compressed and is_compressed(path):
            cause = f"{container.title} is read by ranges, but this file is compressed as a whole"
            raise MlpackError(cause, "Decompress it first.", path)
        return container.parts(path)


def cut(part: Part, count: int) -> list[Part]:
    """About `count` parts, if this is a whole file that can be cut by bytes. See `Part.is_cut`."""
    container = container_of(part)
    if count < 2 or container.cut is None:
        return [part]
    with explaining_damage(part.path):
        return [part] if is_compressed(part.path) else container.cut(part, count)


def read(
    part: Part, columns: Sequence[str] | None = None, *, outline: bool = False
) -> Iterator[tuple[int, Batch]]:
    """Decoded batches of a bounded size, none empty, each with the number of its first row.

    `columns` is only a hint, which lets a columnar file leave the others unread. So is `outline`,
    which says that the caller needs the tokens' lengths and not their values.
    """
    container = container_of(part)
    if outline and container.read_outline is not None:
        stored = container.read_outline(part)
    elif columns is not None and container.read_columns is not None:
        stored = container.read_columns(part, columns)
    else:
        stored = container.read(part)
    return checked(stored, part.path, first_row=part.first_row, columns=columns)


def checked(
    stored: Iterable[Batch], path: str, *, first_row: int = 0, columns: Sequence[str] | None = None
) -> Iterator[tuple[int, Batch]]:
    """What `read` gives, from batches as they are stored."""
    batches = (piece for batch in stored for piece in bounded(_storable(batch, path, columns)))
    row = first_row
    while True:
        with explaining_damage(path, f"from row {row}"):
            batch = next(batches, None)
            if batch is None:
                return
            if len(set(batch.schema.names)) < batch.num_columns:
                raise MlpackError("two columns have the same name", "Rename one.", path)
        if batch.num_rows:
            yield row, batch
        row += batch.num_rows


def _storable(batch: Batch, path: str, columns: Sequence[str] | None) -> Batch:
    for field in batch.schema:
        if (columns is None or field.name in columns) and not is_storable(field.type):
            cause = f"column {brief(field.name)!r} has the type {brief(field.type)}"
            remedy = "Packs cannot hold that. Save it as numbers, text, lists or structs."
            raise MlpackError(cause, remedy, path)
    return batch
