"""A trace's `file` column, which says what stored file each sample came from."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Column
from mlpack.storage import natural_key

# With more, the files are as good as single samples, such as one for each image.
_MAX_FILES = 200_000


class FileColumn(NamedTuple):
    codes: Array  # each row's place in `names`
    names: tuple[str, ...]


def encode_files(cells: Column) -> FileColumn | None:
    """None for a column that names no shards."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if cells.null_count or pa.types.is_nested(cells.type):
        return None
    encoded = cells.dictionary_encode()
    if len(encoded.dictionary) > _MAX_FILES:
        return None
    try:
        names = encoded.dictionary.cast(pa.string()).to_pylist()
    except pa.ArrowException:  # bytes that are not text
        return None
    return FileColumn(ragged.to_numpy(encoded.indices), tuple(names))


def join_files(parts: list[FileColumn]) -> FileColumn | None:
    """One column with the names in natural order, which is how a loader lists its files."""
    names = sorted({name for part in parts for name in part.names}, key=natural_key)
    if len(names) > _MAX_FILES:
        return None
    place_of = {name: place for place, name in enumerate(names)}
    codes = [
        np.array([place_of[name] for name in part.names], np.int32)[part.codes] for part in parts
    ]
    return FileColumn(np.concatenate(codes), _without_common_folder(names))


def _without_common_folder(names: list[str]) -> tuple[str, ...]:
    """Each run may read its own copy of the data, in another folder."""
    folders = [name.rpartition("/")[0].split("/") for name in names]
    levels = zip(*folders, strict=False)
    shared = list(itertools.takewhile(lambda level: len(set(level)) == 1, levels))
    return tuple(name.split("/", len(shared))[-1] for name in names)
