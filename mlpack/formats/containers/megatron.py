"""Megatron's and FlagAI's indexed data sets: an `.idx` of lengths and offsets beside a `.bin` of tokens."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.errors import MlpackError
from mlpack.formats.containers.records import RESTORE
from mlpack.formats.part import Part, batch_bounds, map_file, parts_by_rows, release_pages
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch

_MAGIC, _LEGACY_MAGIC = b"MMIDIDX\0\0", b"TNTIDX"
_HEADER = struct.Struct("<9sQBQQ")
_TOKEN_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


def recognises(head: bytes) -> bool:
    return head.startswith((_MAGIC, _LEGACY_MAGIC))


def tokens_path(index: str | Path) -> Path:
    return Path(index).with_suffix(".bin")


def parts(path: str) -> list[Part]:
    rows = len(_read_index(path)[1])
    if not tokens_path(path).is_file():
        raise MlpackError(
            f"its tokens, {tokens_path(path).name}, are missing", "Put both in one folder.", path
        )
    return parts_by_rows(path, "megatron", rows, os.path.getsize(tokens_path(path)))


def read(part: Part) -> Iterator[Batch]:
    """Batches are views of the mapped file, so a pass that needs only lengths reads no token."""
    kind, lengths, starts = _read_index(part.path)
    lengths, starts = (
        lengths[part.start : part.stop].astype(np.int64),
        starts[part.start : part.stop].copy(),
    )
    mapped = map_file(str(tokens_path(part.path)))
    tokens = np.frombuffer(mapped, kind, len(mapped) // kind.itemsize)
    starts, misaligned = np.divmod(starts, kind.itemsize)
    outside = (lengths < 0) | (starts < 0) | (misaligned != 0) | (starts > len(tokens) - lengths)
    if outside.any():
        cause = f"its place in the index lies outside {tokens_path(part.path).name} ({len(mapped):,} bytes)"
        raise MlpackError(cause, RESTORE, part.path, f"sequence {part.start + np.argmax(outside)}")
    for start, stop in batch_bounds(offsets_from(lengths)):
        first = starts[start:stop].min()
        rows = ragged.cut(
            ragged.to_arrow(tokens[first:]), starts[start:stop] - first, lengths[start:stop]
        )
        yield ragged.batch_of({"input_ids": rows})
        release_pages(mapped)


def _read_index(path: str) -> tuple[np.dtype, Array, Array]:
    index = map_file(path)
    if index[:6] == _LEGACY_MAGIC:
        raise MlpackError(
            "this is the legacy TNTIDX layout", "Write it again with --dataset-impl mmap.", path
        )
    if len(index) < _HEADER.size:
        raise MlpackError("the header is cut off", RESTORE, path, f"byte {len(index)}")
    _, version, code, rows, boundaries = _HEADER.unpack_from(index)
    if version != 1 or code not in _TOKEN_TYPES:
        cause = f"version {version} with type code {code} is not an index of integer tokens"
        raise MlpackError(cause, "Give a version 1 index of token ids.", path, "header")
    expected = _HEADER.size + 12 * rows + 8 * boundaries
    if len(index) not in (expected, expected + rows):  # multimodal files add one byte a sequence
        cause = f"{rows:,} sequences need an index of {expected:,} bytes, but it has {len(index):,}"
        raise MlpackError(cause, RESTORE, path, "header")
    lengths = np.frombuffer(index, "<i4", rows, _HEADER.size)
    return (
        np.dtype(_TOKEN_TYPES[code]),
        lengths,
        np.frombuffer(index, "<i8", rows, _HEADER.size + 4 * rows),
    )
