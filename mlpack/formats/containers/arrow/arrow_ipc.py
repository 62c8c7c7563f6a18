"""Arrow files and streams, as Hugging Face's `save_to_disk` writes them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import orjson
import pyarrow as pa

from mlpack.common.errors import MlpackError
from mlpack.formats.batches import BATCH_BYTES
from mlpack.formats.containers.arrow import messages as arrow_messages, slices
from mlpack.formats.containers.arrow.messages import Body, Columns, Message, MessageKind
from mlpack.formats.containers.container import Container
from mlpack.formats.damage import explaining_damage
from mlpack.formats.input_file import InputFile
from mlpack.formats.part import Part, cut_by_bytes
from mlpack.sequences.ragged import Batch, Column
from mlpack.storage import is_on_disk, read_small

_MAX_PARTS = 32
_MAX_INFO_BYTES = 64 << 20


def recognises(head: bytes) -> bool:
    return head.startswith((arrow_messages.FILE_MAGIC, arrow_messages.CONTINUATION))


def cut(whole: Part, count: int) -> list[Part]:
    """Anywhere, since each part walks all headers to find its rows. In a store that is too slow."""
    if not is_on_disk(whole.path):
        return [whole]
    return cut_by_bytes(whole, min(count, _MAX_PARTS), lambda byte: byte)


def read(part: Part) -> Iterator[Batch]:
    with InputFile(part.path) as file:
        for found in arrow_messages.read_messages(file):
            if isinstance(found, Columns):
                decoder = _Decoder(file, found)
            elif found.kind is MessageKind.DICTIONARY:
                decoder.add_dictionary(found)
            elif found.end > part.start and (part.stop is None or found.start < part.stop):
                for batch in decoder.batches(found, part):
                    batch.validate(full=True)  # offsets come straight from the file
                    yield batch


def doubts(paths: list[Path]) -> Iterator[str]:
    """A writer may leave the end marker out, as older releases of `datasets` did."""
    for folder, group in groupby(paths, key=lambda path: path.parent):
        shards = list(group)
        unended = next(filter(_lacks_end_marker, shards), None)
        if unended and sum(map(_count_rows, shards)) not in _stated_rows(folder):
            yield f"{unended.name} has no end marker, so it may be cut off"


def _lacks_end_marker(path: Path) -> bool:
    with explaining_damage(path), InputFile(path) as file:
        return arrow_messages.lacks_end_marker(file)


def _count_rows(path: Path) -> int:
    with explaining_damage(path), InputFile(path) as file:
        messages = (
            each for each in arrow_messages.read_messages(file) if isinstance(each, Message)
        )
        return sum(message.body().rows for message in messages if message.kind is MessageKind.BATCH)


def _stated_rows(folder: Path) -> list[int]:
    """Those of each split, as `datasets` records them beside its files."""
    try:
        splits = orjson.loads(read_small(folder / "dataset_info.json", _MAX_INFO_BYTES))["splits"]
        return [split["num_examples"] for split in splits.values()]
    except (OSError, MlpackError, ValueError, LookupError, TypeError, AttributeError):
        return []


class _Decoder:
    """For the messages of one stream."""

    def __init__(self, file: InputFile, columns: Columns) -> None:
        self._file = file
        self._schema = columns.schema
        self._can_slice = all(map(slices.can_slice, columns.schema.types))
        self._ids = columns.dictionary_ids
        value_types = slices.dictionary_types(columns.schema.types)
        self._value_types = dict(zip(self._ids, value_types, strict=True))
        self._dictionaries: dict[int, Column] = {
            key: pa.nulls(0, kind) for key, kind in self._value_types.items()
        }

    def add_dictionary(self, message: Message) -> None:
        key = message.dictionary_id
        values = slices.read_dictionary(self._file, message.body(), self._value_types[key])
        if message.extends_dictionary:
            values = pa.concat_arrays([self._dictionaries[key], values])
        self._dictionaries[key] = values

    def batches(self, message: Message, part: Part) -> Iterator[Batch]:
        """Parts share a large batch by its rows. Any other goes to the part that it starts in."""
        body = message.body()
        is_large = slices.decoded_bytes(self._file, body) > 2 * BATCH_BYTES
        rows = range(body.rows)
        if part.stop is not None and self._can_slice and is_large:
            rows = rows[_row_at(part.start, message, body) : _row_at(part.stop, message, body)]
        elif message.start < part.start:
            return
        # Arrow's function for a single message cannot be given dictionaries.
        if self._can_slice and (is_large or self._ids):
            dictionaries = [self._dictionaries[key] for key in self._ids]
            yield from slices.read_slices(self._file, body, rows, self._schema, dictionaries)
        else:
            content = self._file.array_at(message.start, message.end - message.start)
            yield pa.ipc.read_record_batch(pa.py_buffer(content), self._schema)


def _row_at(byte: int, message: Message, body: Body) -> int:
    """As far into the batch's rows as the byte is into its message."""
    return max(0, byte - message.start) * body.rows // (message.end - message.start)


CONTAINER = Container(
    name="arrow_ipc", title="Arrow", has_signature=recognises, cut=cut, read=read, doubts=doubts
)
