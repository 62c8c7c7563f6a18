"""The length of every sequence of a source, and where its files begin."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.errors import MlpackError
from mlpack.formats import reading
from mlpack.formats.containers.lengths import LengthTable, read_lengths, read_table
from mlpack.sources.source import Source, SourceFile, read_unpacked


class StoredLengths(NamedTuple):
    lengths: Array  # in stored order
    file_offsets: Array


def lengths_of(source: Source, tokens: str) -> StoredLengths | LengthTable:
    """A `length,count` table stays one, since it does not say which sequence has which length."""
    table = _only_table(source)
    if table is not None:
        found: StoredLengths | LengthTable = table
    else:
        by_file = [_lengths_in(file, tokens) for file in source.files]
        sizes = np.array([len(lengths) for lengths in by_file])
        # One file may be most of the job's memory, so it is not copied.
        lengths = by_file[0] if len(by_file) == 1 else np.concatenate(by_file)
        found = StoredLengths(lengths, offsets_from(sizes))
    if not len(found.lengths):
        raise MlpackError("it holds no sequences", "Check the path.", source.name)
    return found


def _only_table(source: Source) -> LengthTable | None:
    if source.has_tokens or len(source.files) > 1:
        return None
    path = str(source.files[0].path)
    with reading.explaining_damage(path):
        return read_table(path)


def _lengths_in(file: SourceFile, tokens: str) -> Array:
    if not file.container.has_tokens:
        with reading.explaining_damage(str(file.path)):
            return read_lengths(str(file.path))
    pieces = [np.zeros(0, np.int32)]
    for part in file.parts():
        batches = read_unpacked(part, tokens, outline=True)
        pieces += [rows.lengths.astype(np.int32) for _, rows in batches]
    return np.concatenate(pieces)
