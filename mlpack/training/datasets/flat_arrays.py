"""Packed data as flat memory-mapped arrays, so that fetching a pack decodes nothing."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import (
    MASKED_POSITIONS,
    PIECE_OFFSETS,
    SAMPLE_IDS,
    SEQ_LENGTHS,
    Layout,
    Role,
    changes_training,
    is_served,
)
from mlpack.sequences.columns.targets import count_targets
from mlpack.sequences.faults import sound_sequences
from mlpack.sequences.ragged import Batch, Column
from mlpack.sources.packed.data import PackedData
from mlpack.storage import CacheEntry, PathLike, cached, sync, write_whole
from mlpack.training.datasets.column_values import as_numbers
from mlpack.training.datasets.object_columns import ObjectWriter

# Offsets, under names that no column of a user's has.
PACK_OFFSETS = "\0packs"  # of each pack into the sequences
TOKEN_OFFSETS = "\0tokens"  # of each sequence into the tokens
MASKED_OFFSETS = "\0masked"  # of each sequence into the masked positions
TARGETS = "\0targets"  # one count, if labels or a loss mask say which tokens they are
FORM = 3  # of what is built; a folder of another form is passed over
_CONTENTS = "contents.json"


class StoredPacks(NamedTuple):
    """A batch of packs, and where it is from."""

    packs: Batch
    file: Path
    row: int


def cached_arrays(data: PackedData, root: PathLike | None) -> CacheEntry:
    """The folder with the arrays of `data`, which is built if it is not there."""
    if not data.layout.has_tokens:
        raise MlpackError("it has lengths but no tokens", "Pack data that has tokens.", data.name)
    require_servable(data.per_pack_columns, data.name)
    identity = data.manifest.shards if data.manifest else data.source.fingerprint()
    batches = (
        StoredPacks(packs, file, row) for file in data.files for row, packs in data.batches(file)
    )

    def build(folder: Path) -> None:
        write_arrays(folder, data.layout, batches, data.index.ids, data.index.piece_offsets)

    return cached((FORM, identity, data.layout), build, root)


def require_servable(per_pack_columns: dict[str, pa.DataType], path: str) -> None:
    for name, kind in per_pack_columns.items():
        if changes_training(name, kind):
            cause = f"{name} has one value per pack, and none for each sequence"
            raise MlpackError(cause, "Remove or rename that column.", path)


def open_arrays(folder: Path) -> dict[str, Array]:
    """One array per column of numbers, and the offsets. Sequences are in stored order."""
    arrays = {}
    dtypes = json.loads((folder / _CONTENTS).read_text())
    for number, (name, dtype) in enumerate(dtypes.items()):
        path = _array_path(folder, number)
        if path.stat().st_size:
            arrays[name] = np.asarray(np.memmap(path, dtype, "r"))
        else:  # an empty file cannot be mapped
            arrays[name] = np.zeros(0, dtype)
    return arrays


def _array_path(folder: Path, number: int) -> Path:
    """By number, since a column's name must not choose a path."""
    return folder / f"{number}.bin"


class _ArrayWriter:
    """Appends to one file per array."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.dtypes: dict[str, str] = {}
        self._folder = folder
        self._stack = stack
        self._files: dict[str, BinaryIO] = {}
        self._last_offsets: dict[str, int] = {}

    def append(self, name: str, values: Array) -> None:
        if name not in self._files:
            path = _array_path(self._folder, len(self._files))
            self._files[name] = self._stack.enter_context(path.open("wb"))
            self.dtypes[name] = values.dtype.str
        self._files[name].write(values.astype(self.dtypes[name], casting="safe").data)

    def append_offsets(self, name: str, lists: Column) -> None:
        """Those of `lists`, going on from the ones that are already there."""
        _, offsets = ragged.split(lists)
        if name in self._last_offsets:
            offsets = offsets[1:] + self._last_offsets[name]
        self.append(name, offsets)
        self._last_offsets[name] = int(offsets[-1])


def write_arrays(
    folder: Path,
    layout: Layout,
    batches: Iterable[StoredPacks],
    ids: Array,
    piece_offsets: Array | None,
) -> None:
    with ExitStack() as stack:
        writer = _ArrayWriter(folder, stack)
        objects = ObjectWriter(folder, stack)
        targets = []
        writer.append(SAMPLE_IDS, ids)
        if piece_offsets is not None:
            writer.append(PIECE_OFFSETS, piece_offsets)
        for packs, file, row in batches:
            sequences = sound_sequences(packs, layout, file, row)
            writer.append_offsets(PACK_OFFSETS, packs.column(SEQ_LENGTHS))
            writer.append_offsets(TOKEN_OFFSETS, sequences.column(layout.tokens))
            if layout.masked_lm:
                writer.append_offsets(MASKED_OFFSETS, sequences.column(MASKED_POSITIONS))
            numbers = _number_columns(sequences, layout, file)
            for name, values in numbers.items():
                writer.append(name, values)
            objects.append(sequences.select(_object_names(sequences, numbers)))
            if not layout.masked_lm and (counts := count_targets(sequences, layout)) is not None:
                targets.append(counts.sum())
        if targets:
            writer.append(TARGETS, np.array([sum(targets)]))
    for path in folder.iterdir():
        sync(path)
    write_whole(folder / _CONTENTS, json.dumps(writer.dtypes))


def _object_names(sequences: Batch, numbers: Collection[str]) -> list[str]:
    """A model has no use for the other columns that are no plain numbers."""
    return [
        field.name
        for field in sequences.schema
        if field.name not in numbers and is_served(field.name, field.type)
    ]


def _number_columns(sequences: Batch, layout: Layout, file: Path) -> dict[str, Array]:
    arrays = {}
    for name, column in ragged.columns_of(sequences).items():
        values = column
        if name not in layout.per_sequence:
            values, _ = ragged.split(column)
        elif name in Role.NEXT_SENTENCE_LABEL.value and ragged.is_list(column.type):
            values = _only_values(column, name, file)
        if ragged.is_number(values.type):
            arrays[name] = as_numbers(name, values)
    return arrays


def _only_values(column: Column, name: str, file: Path) -> Column:
    """A label per sequence is often stored as a list of one."""
    values, offsets = ragged.split(column)
    if (np.diff(offsets) != 1).any():
        cause = f"{name} does not have one value per sequence"
        raise MlpackError(cause, "Correct the source, and pack it again.", file)
    return values
