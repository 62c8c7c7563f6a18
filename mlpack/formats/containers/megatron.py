"""Megatron's and FlagAI's indexed data sets: an `.idx` of lengths beside a `.bin` of tokens."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.errors import MlpackError
from mlpack.formats.containers.container import RESTORE, Container
from mlpack.formats.mapping import map_file, release_pages
from mlpack.formats.part import Part, batch_bounds, parts_by_rows
from mlpack.sequences import ragged
from mlpack.sequences.layout import TOKENS
from mlpack.sequences.ragged import Batch

_MAGIC = b"MMIDIDX\0\0"
_LEGACY_MAGIC = b"TNTIDX"
_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type code, sequences, document boundaries
_TOKEN_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}  # by type code
_LENGTH_TYPE = np.dtype("<i4")
_OFFSET_TYPE = np.dtype("<i8")  # of byte offsets, and of document boundaries


class _Index(NamedTuple):
    token_type: np.dtype
    lengths: Array
    byte_offsets: Array


def recognises(head: bytes) -> bool:
    return head.startswith((_MAGIC, _LEGACY_MAGIC))


def index_named_by(name: str) -> Path | None:
    """The `.idx` that a user means by naming its `.bin`, or the prefix of both."""
    path = Path(name)
    if not path.exists():
        index = Path(name + ".idx")
    elif path.suffix == ".bin":
        index = path.with_suffix(".idx")
    else:
        return None
    return index if index.is_file() else None


def parts(path: str) -> list[Part]:
    rows = len(_read_index(path).lengths)
    tokens = _tokens_path(path)
    if not tokens.is_file():
        cause = f"its tokens, {tokens.name}, are missing"
        raise MlpackError(cause, "Put both in one folder.", path)
    return parts_by_rows(path, CONTAINER.name, rows=rows, file_bytes=tokens.stat().st_size)


def read(part: Part) -> Iterator[Batch]:
    """Batches are views of the mapped file, so a pass that needs only lengths reads no token."""
    index = _read_index(part.path)
    rows = slice(part.start, part.stop)
    lengths = index.lengths[rows].astype(np.int64)
    starts, misaligned = np.divmod(index.byte_offsets[rows], index.token_type.itemsize)
    tokens_path = _tokens_path(part.path)
    mapped = map_file(str(tokens_path))
    tokens = np.frombuffer(mapped, index.token_type, len(mapped) // index.token_type.itemsize)

    outside = (lengths < 0) | (starts < 0) | (misaligned != 0) | (starts > len(tokens) - lengths)
    if outside.any():
        cause = f"its place in the index lies outside {tokens_path.name} ({len(mapped):,} bytes)"
        raise MlpackError(cause, RESTORE, part.path, f"sequence {part.start + np.argmax(outside)}")
    for start, stop in batch_bounds(offsets_from(lengths)):
        first = starts[start:stop].min()
        values = ragged.to_arrow(tokens[first:])
        column = ragged.cut(values, starts[start:stop] - first, lengths[start:stop])
        yield ragged.batch_of({TOKENS: column})
        release_pages(mapped)


def _tokens_path(index: str | Path) -> Path:
    return Path(index).with_suffix(".bin")


def _read_index(path: str) -> _Index:
    content = map_file(path)
    if content[: len(_LEGACY_MAGIC)] == _LEGACY_MAGIC:
        remedy = "Write it again with Megatron's --dataset-impl mmap."
        raise MlpackError("this is the legacy TNTIDX layout", remedy, path)
    if len(content) < _HEADER.size:
        raise MlpackError("the header is cut off", RESTORE, path, f"byte {len(content)}")
    _, version, code, rows, boundaries = _HEADER.unpack_from(content)
    if version != 1 or code not in _TOKEN_TYPES:
        cause = f"version {version} with type code {code} is not an index of integer tokens"
        raise MlpackError(cause, "Give a version 1 index of token ids.", path, "header")

    offsets_start = _HEADER.size + rows * _LENGTH_TYPE.itemsize
    expected = offsets_start + (rows + boundaries) * _OFFSET_TYPE.itemsize
    if len(content) not in (expected, expected + rows):  # multimodal files add a byte per sequence
        cause = (
            f"{rows:,} sequences need an index of {expected:,} bytes, but it has {len(content):,}"
        )
        raise MlpackError(cause, RESTORE, path, "header")
    return _Index(
        token_type=np.dtype(_TOKEN_TYPES[code]),
        lengths=np.frombuffer(content, _LENGTH_TYPE, rows, _HEADER.size),
        byte_offsets=np.frombuffer(content, _OFFSET_TYPE, rows, offsets_start),
    )


CONTAINER = Container(
    name="megatron",
    title="Megatron .idx",
    has_signature=recognises,
    companions=lambda index: [_tokens_path(index)],
    split=parts,
    read=read,
)
