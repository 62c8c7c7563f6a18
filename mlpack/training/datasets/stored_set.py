"""Random access to the packs of one set, through its cached arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from mlpack.common.arrays import Array, offsets_from, ranges, starts_in_row
from mlpack.sequences.columns.layout import (
    MASKED_IDS,
    MASKED_LENGTHS,
    MASKED_POSITIONS,
    PIECE_OFFSETS,
    SAMPLE_IDS,
    SEQ_LENGTHS,
    TOKENS,
    Layout,
    Role,
)
from mlpack.sources.manifest import TokenizerRecord
from mlpack.sources.packed.data import PackedData
from mlpack.storage import CacheEntry, PathLike
from mlpack.training.datasets.column_values import as_objects
from mlpack.training.datasets.flat_arrays import (
    MASKED_OFFSETS,
    PACK_OFFSETS,
    TARGETS,
    TOKEN_OFFSETS,
    cached_arrays,
    open_arrays,
)
from mlpack.training.datasets.object_columns import ObjectColumns
from mlpack.training.datasets.pack_batch import EMPTY, Joined, PackBatch

_MAPPED = ("_arrays", "_objects")


class OnlinePack(NamedTuple):
    """An index for a pack that is not stored."""

    number: int  # in this epoch
    members: Array  # the stored places of its sequences


@dataclass(kw_only=True, eq=False)
class StoredSet:
    entry: CacheEntry
    name: str
    layout: Layout
    tokenizer: TokenizerRecord | None = None
    max_length: int | None = None
    max_per_pack: int | None = None
    multiple_of: int = 1

    @classmethod
    def of(cls, data: PackedData, cache_dir: PathLike | None) -> StoredSet:
        stored = cls(entry=cached_arrays(data, cache_dir), name=data.name, layout=data.layout)
        if data.manifest is not None:
            stored.tokenizer = data.manifest.tokenizer
            stored.max_length = data.manifest.max_length
            stored.max_per_pack = data.manifest.max_per_pack
            stored.multiple_of = data.manifest.options.multiple_of
        elif not data.implied_limits.assumed:
            stored.max_length = data.implied_limits.max_length
            stored.max_per_pack = data.implied_limits.max_per_pack
        return stored

    @property
    def has_pieces(self) -> bool:
        return self.piece_offsets is not None

    def __len__(self) -> int:
        return len(self._arrays[PACK_OFFSETS]) - 1

    @property
    def ids(self) -> Array:
        return self._arrays[SAMPLE_IDS]

    @property
    def piece_offsets(self) -> Array | None:
        return self._arrays.get(PIECE_OFFSETS)

    @property
    def lengths(self) -> Array:
        return np.diff(self._arrays[TOKEN_OFFSETS]).astype(np.int32)

    @property
    def pack_lengths(self) -> Array:
        return np.diff(self._arrays[TOKEN_OFFSETS][self._arrays[PACK_OFFSETS]])

    def fetch(self, indices: Sequence[Any]) -> PackBatch:
        """With one gather per column."""
        arrays = self._arrays
        numbers, members = self._members(indices)
        lengths, tokens = _places_of(members, arrays[TOKEN_OFFSETS])
        columns = {
            SEQ_LENGTHS: Joined(lengths, members.offsets),
            SAMPLE_IDS: _gather(arrays[SAMPLE_IDS], members),
        }
        if self.has_pieces:
            columns[PIECE_OFFSETS] = _gather(arrays[PIECE_OFFSETS], members)
        for name in self.layout.columns:
            if name not in arrays:  # it does not hold plain numbers
                continue
            if name in self.layout.per_token:
                columns[name] = _gather(arrays[name], tokens)
            elif name in self.layout.per_sequence:
                columns[name] = _gather(arrays[name], members)
        for name in self._objects.names:
            columns[name] = self._object_column(name, members, tokens)
        # Models and collators look for the tokens under their usual name.
        columns[TOKENS] = columns[self.layout.tokens or TOKENS]
        if self.layout.masked_lm:
            columns |= self._masked_columns(members, lengths)
        return PackBatch(numbers, columns)

    def lengths_in(self, indices: Sequence[Any]) -> Joined:
        """The lengths of each pack's sequences. No token is read."""
        _, members = self._members(indices)
        offsets = self._arrays[TOKEN_OFFSETS]
        return Joined(offsets[members.values + 1] - offsets[members.values], members.offsets)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker maps the files again instead of receiving their content."""
        return {name: value for name, value in vars(self).items() if name not in _MAPPED}

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        return open_arrays(self.entry.folder)

    @cached_property
    def _objects(self) -> ObjectColumns:
        return ObjectColumns(self.entry.folder)

    def has_targets(self) -> bool:
        has_classes = Role.LABELS.find(self.layout.per_sequence) is not None
        return has_classes or TARGETS not in self._arrays or bool(self._arrays[TARGETS][0])

    def _object_column(self, name: str, members: Joined, tokens: Joined) -> Joined:
        values: list[Any] = self._objects.take(name, members.values)
        if name in self.layout.per_token:
            return Joined(as_objects(chain.from_iterable(values)), tokens.offsets)
        return Joined(as_objects(values), members.offsets)

    def _members(self, indices: Sequence[Any]) -> tuple[Array, Joined]:
        """The packs' numbers, and the stored places of their sequences."""
        if len(indices) and isinstance(indices[0], OnlinePack):
            places = [pack.members for pack in indices]
            offsets = offsets_from(np.array([len(own) for own in places]))
            numbers = np.array([pack.number for pack in indices])
            return numbers, Joined(np.concatenate(places), offsets)
        numbers = np.asarray(indices, np.int64)
        stored = self._arrays[PACK_OFFSETS]
        sizes = np.where(numbers == EMPTY, 0, stored[numbers + 1] - stored[numbers])
        return numbers, Joined(ranges(stored[numbers], sizes), offsets_from(sizes))

    def _masked_columns(self, members: Joined, lengths: Array) -> dict[str, Joined]:
        counts, slots = _places_of(members, self._arrays[MASKED_OFFSETS])
        shifts = np.repeat(starts_in_row(lengths, members.offsets), counts)
        positions = self._arrays[MASKED_POSITIONS][slots.values] + shifts
        return {
            MASKED_POSITIONS: Joined(positions, slots.offsets),
            MASKED_IDS: _gather(self._arrays[MASKED_IDS], slots),
            MASKED_LENGTHS: Joined(counts, members.offsets),
        }


def _places_of(members: Joined, stored_offsets: Array) -> tuple[Array, Joined]:
    """How many values each member has, and where those are stored."""
    starts = stored_offsets[members.values]
    counts = stored_offsets[members.values + 1] - starts
    return counts, Joined(ranges(starts, counts), offsets_from(counts)[members.offsets])


def _gather(stored: Array, places: Joined) -> Joined:
    return Joined(stored[places.values], places.offsets)
