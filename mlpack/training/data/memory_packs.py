"""The result of `pack_dataset`, served as a `PackedDataset` is, with no copy on disk."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array, offsets_from, ranges, row_sums
from mlpack.errors import MlpackError
from mlpack.sequences import ragged
from mlpack.sequences.layout import PACK, PIECE_OFFSETS, SAMPLE_IDS, SEQ_LENGTHS, TOKENS, is_served
from mlpack.training.data.dataset import PackedDataset
from mlpack.training.data.pack_batch import EMPTY, Joined, PackBatch
from mlpack.training.data.served import as_numbers, as_objects

_ROWS_AT_ONCE = 4096


class MemoryPacks(PackedDataset):
    """`rows` is a Hugging Face `Dataset` of packs, and `name` stands for it in messages."""

    def __init__(self, rows: Any, name: str) -> None:
        stored: Any = _MemorySet(rows, name)
        self._sets = [stored]
        self._stored = stored
        self.max_length = int(stored.pack_lengths.max())
        self.max_per_pack = None
        self.checksum: int = stored.checksum  # of which sequences share each pack


class _MemorySet:
    """Does what `StoredSet` does."""

    tokenizer = None

    def __init__(self, rows: Any, name: str) -> None:
        if rows.format["type"] == "custom":
            cause = "it has a transform, which changes its rows only as each is read"
            remedy = "Apply it with `map`, or remove it with `with_format(None)`."
            raise MlpackError(cause, remedy, name)
        if TOKENS not in rows.column_names:
            raise MlpackError(f"it has no {TOKENS}", "Give the tokens that name.", name)
        if not len(rows):
            raise MlpackError("it has no packs", "Give data that has some.", name)
        self._rows = rows.with_format("arrow")
        index = _read_index(self._rows)
        self.lengths = index[SEQ_LENGTHS].values
        self._offsets = index[SEQ_LENGTHS].offsets
        self.ids = index[SAMPLE_IDS].values if SAMPLE_IDS in index else np.arange(len(self.lengths))
        self.piece_offsets = index[PIECE_OFFSETS].values if PIECE_OFFSETS in index else None
        self.pack_lengths = np.diff(index[TOKENS].offsets)
        _require_whole(self.pack_lengths, row_sums(self.lengths, self._offsets), name)
        self.checksum = zlib.crc32(np.concatenate([self._offsets, self.ids, self.lengths]).data)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def fetch(self, indices: Sequence[int]) -> PackBatch:
        numbers = np.asarray(indices, np.int64)
        is_real = numbers != EMPTY
        table = self._rows[numbers[is_real].tolist() or slice(0)]
        columns = {}
        for name in table.column_names:
            column = table[name].combine_chunks()
            if name != PACK and (joined := _join(name, column)) is not None:
                # An empty row starts where it ends.
                columns[name] = Joined(joined.values, joined.offsets[offsets_from(is_real)])
        members = self._members(numbers)
        columns[SAMPLE_IDS] = Joined(self.ids[members.values], members.offsets)
        return PackBatch(numbers, columns)

    def lengths_in(self, indices: Sequence[int]) -> Joined:
        members = self._members(np.asarray(indices, np.int64))
        return Joined(self.lengths[members.values], members.offsets)

    def _members(self, numbers: Array) -> Joined:
        starts = self._offsets[numbers]
        sizes = np.where(numbers == EMPTY, 0, self._offsets[numbers + 1] - starts)
        return Joined(ranges(starts, sizes), offsets_from(sizes))


def _read_index(rows: Any) -> dict[str, Joined]:
    """The lengths and the ids. Of the tokens, only the offsets."""
    wanted = (SEQ_LENGTHS, SAMPLE_IDS, PIECE_OFFSETS, TOKENS)
    names = [name for name in wanted if name in rows.column_names]
    values: dict[str, list[Array]] = {name: [np.zeros(0, np.int64)] for name in names}
    sizes: dict[str, list[Array]] = {name: [] for name in names}
    for table in rows.select_columns(names).iter(_ROWS_AT_ONCE):
        for name in names:
            for chunk in table[name].chunks:
                sizes[name].append(ragged.sizes(chunk))
                if name != TOKENS:
                    values[name].append(ragged.flat_numbers(chunk).astype(np.int64))
    return {
        name: Joined(np.concatenate(values[name]), offsets_from(np.concatenate(sizes[name])))
        for name in names
    }


def _require_whole(tokens: Array, expected: Array, name: str) -> None:
    wrong = np.flatnonzero(tokens != expected)
    if len(wrong):
        first = wrong[0]
        cause = f"it has {tokens[first]:,} tokens, but {SEQ_LENGTHS} sums to {expected[first]:,}"
        remedy = "Do not cut or pad packs. In SFTConfig, set `max_length=None`."
        raise MlpackError(cause, remedy, name, f"pack {first}")


def _join(name: str, column: pa.Array) -> Joined | None:
    """None for a column that is not served."""
    values, offsets = column, np.arange(len(column) + 1)
    if ragged.is_list(column.type):
        values, offsets = ragged.split(column)
    if ragged.is_number(values.type):
        return Joined(as_numbers(name, values), offsets)
    if is_served(name, values.type):
        return Joined(as_objects(values.to_pylist()), offsets)
    return None
