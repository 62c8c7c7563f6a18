"""Traces that name packs by file and row, which is all that a vendor's loader knows."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, ranges
from mlpack.common.errors import MlpackError, brief
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Column
from mlpack.sources.packed.data import PackedData


def pack_numbers(files: Column, rows: Array, packed: PackedData, trace: Path) -> Array:
    """The number, over all shards, of the pack at each file and row."""
    encoded = files.cast(pa.string()).dictionary_encode()
    names = encoded.dictionary.to_pylist()
    shard_of_name = np.array([_shard_number(name, packed, trace) for name in names])
    shards = shard_of_name[ragged.to_numpy(encoded.indices)]
    first_packs = packed.index.file_offsets
    packs = first_packs[shards] + rows
    is_outside = packs >= first_packs[shards + 1]
    if is_outside.any():
        first = int(np.argmax(is_outside))
        cause = f"{packed.files[shards[first]].name} has no row {rows[first]}"
        remedy = "Count rows from 0, and give the packed data that the run read."
        raise MlpackError(cause, remedy, trace)
    return packs


def one_row_per_sample(columns: dict[str, Array], packed: PackedData) -> dict[str, Array]:
    """Repeat each row for every sample of its `pack`. A pack's length is not its samples'."""
    index = packed.index
    starts = index.offsets[columns["pack"]]
    sizes = index.offsets[columns["pack"] + 1] - starts
    expanded = {
        name: np.repeat(values, sizes) for name, values in columns.items() if name != "length"
    }
    members = ranges(starts, sizes)
    expanded["sample"] = index.ids[members]
    if index.piece_offsets is not None:
        expanded["offset"] = index.piece_offsets[members]
    return expanded


def _shard_number(name: str, packed: PackedData, trace: Path) -> int:
    """By its name, wherever the run had the folder; or by its number in natural order."""
    wanted = PurePosixPath(name.replace("\\", "/"))
    shards = packed.numbers_by_name.get(wanted.name, [])
    if len(shards) > 1:
        folder = wanted.parent.name
        shards = [shard for shard in shards if packed.files[shard].parent.name == folder]
    if len(shards) == 1:
        return shards[0]
    if not shards and re.fullmatch(r"[0-9]{1,9}", name) and int(name) < len(packed.files):
        return int(name)
    cause = f"it names the file {brief(name)!r}, which is not one of {packed.name}"
    raise MlpackError(cause, "Give the packed data that the run read.", trace)
