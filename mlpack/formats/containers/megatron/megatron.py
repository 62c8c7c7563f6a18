"""Megatron's and FlagAI's indexed data sets: an `.idx` of lengths beside a `.bin` of tokens."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.errors import MlpackError
from mlpack.formats.containers.container import Container
from mlpack.formats.containers.megatron.index import LEGACY_MAGIC, MAGIC, Index, blocks
from mlpack.formats.damage import explaining_damage
from mlpack.formats.input_file import InputFile
from mlpack.formats.part import Part, batch_bounds, parts_by_rows
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import TOKENS
from mlpack.sequences.ragged import Batch, Column
from mlpack.storage import PathLike, is_file, locate, size_of

DOCUMENT = "document"  # a column, where documents have several sequences
MODE = "mode"  # a column, in multimodal data


def recognises(head: bytes) -> bool:
    return head.startswith((MAGIC, LEGACY_MAGIC))


def index_named_by(name: str) -> Path | None:
    """The `.idx` that a user means by naming its `.bin`, or the prefix of both."""
    path = locate(name)
    if not is_file(path):
        index = locate(name + ".idx")
    elif path.suffix == ".bin":
        index = path.with_suffix(".idx")
    else:
        return None
    return index if is_file(index) else None


def parts(path: str) -> list[Part]:
    with _open_index(path) as index:
        file_bytes = _checked_bytes(index, path)
        first_document = 0 if index.longest_document() > 1 else None
    found = parts_by_rows(path, CONTAINER.name, rows=index.sequences, file_bytes=file_bytes)
    return [replace(part, first_document=first_document) for part in found]


def document_parts(path: str) -> list[Part]:
    with _open_index(path) as index:
        file_bytes = _checked_bytes(index, path)
        index.longest_document()
    return parts_by_rows(path, BY_DOCUMENT.name, rows=index.documents, file_bytes=file_bytes)


def number_documents(source_parts: list[Part]) -> list[Part]:
    """Takes all parts of a source, and lets the documents count on from one file to the next."""
    if all(part.first_document is None for part in source_parts):
        return source_parts
    first_documents = {}
    documents = 0
    for part in source_parts:
        if part.container == CONTAINER.name and part.path not in first_documents:
            first_documents[part.path] = documents
            with _open_index(part.path) as index:
                documents += index.documents
    return [replace(part, first_document=first_documents.get(part.path)) for part in source_parts]


def read(part: Part, *, outline: bool = False) -> Iterator[Batch]:
    with _open_index(part.path) as index, InputFile(_tokens_path(part.path)) as file:
        end = index.sequences if part.stop is None else part.stop
        for start, stop in blocks(part.start, end):
            others = {}
            if part.first_document is not None:
                others[DOCUMENT] = part.first_document + index.documents_of(start, stop)
            if index.has_modes:
                others[MODE] = index.modes(start, stop)
            offsets = _token_offsets(index, start, stop)
            for first, last in batch_bounds(offsets):
                tokens = _read_tokens(file, index, offsets[first : last + 1], outline=outline)
                own = {name: values[first:last] for name, values in others.items()}
                yield ragged.batch_of({TOKENS: tokens, **own})


def read_documents(part: Part, *, outline: bool = False) -> Iterator[Batch]:
    """A document can mix modes, so each of its tokens has one."""
    with _open_index(part.path) as index, InputFile(_tokens_path(part.path)) as file:
        end = index.documents if part.stop is None else part.stop
        for start, stop in blocks(part.start, end):
            boundaries = index.boundaries(start, stop)
            sequences = int(boundaries[0]), int(boundaries[-1])
            boundaries = boundaries - boundaries[0]
            sequence_offsets = _token_offsets(index, *sequences)
            modes = index.modes(*sequences) if index.has_modes else None
            offsets = sequence_offsets[boundaries]
            for first, last in batch_bounds(offsets):
                own = offsets[first : last + 1]
                columns = {TOKENS: _read_tokens(file, index, own, outline=outline)}
                if modes is not None:
                    lengths = np.diff(sequence_offsets[boundaries[first] : boundaries[last] + 1])
                    per_token = np.repeat(modes[boundaries[first] : boundaries[last]], lengths)
                    columns[MODE] = ragged.join(per_token, own - own[0])
                yield ragged.batch_of(columns)


def notes(path: Path) -> list[str]:
    """The sentence is the same for all shards, so that the summary has it once."""
    with explaining_damage(path), _open_index(path) as index:
        if index.longest_document() <= 1:
            return []
    return [
        "These Megatron documents have several sequences. Each sequence is packed on its own, "
        f"and the column {DOCUMENT!r} says where it belongs. "
        "With --whole-documents, each document is one sequence."
    ]


@contextmanager
def _open_index(path: PathLike) -> Iterator[Index]:
    with InputFile(path) as file:
        yield Index(file)


def _tokens_path(index: PathLike) -> Path:
    return locate(index).with_suffix(".bin")


def _checked_bytes(index: Index, path: str) -> int:
    """The size of the `.bin`, once the index is known to account for all of it."""
    tokens = _tokens_path(path)
    if not is_file(tokens):
        cause = f"its tokens, {tokens.name}, are missing"
        raise MlpackError(cause, "Put both in one folder.", path)
    file_bytes = size_of(tokens)
    index.require_agreement(tokens.name, file_bytes)
    return file_bytes


def _token_offsets(index: Index, start: int, stop: int) -> Array:
    """Where these sequences lie in the `.bin`, counted in tokens."""
    if start == stop:
        return np.zeros(1, np.int64)
    first_token = index.byte_offsets(start, start + 1)[0] // index.token_type.itemsize
    return first_token + offsets_from(index.lengths(start, stop))


def _read_tokens(file: InputFile, index: Index, offsets: Array, *, outline: bool) -> Column:
    count = offsets[-1] - offsets[0]
    if outline:
        values = np.empty(count, index.token_type)
    else:
        values = file.array_at(offsets[0] * index.token_type.itemsize, count, index.token_type)
    return ragged.join(values, offsets - offsets[0])


BY_DOCUMENT = Container(
    name="megatron_documents",
    title="Megatron .idx",
    companions=lambda index: [_tokens_path(index)],
    split=document_parts,
    read=read_documents,
    read_outline=partial(read_documents, outline=True),
)
CONTAINER = Container(
    name="megatron",
    title="Megatron .idx",
    has_signature=recognises,
    companions=lambda index: [_tokens_path(index)],
    split=parts,
    read=read,
    read_outline=partial(read, outline=True),
    notes=notes,
    by_document=BY_DOCUMENT,
)
