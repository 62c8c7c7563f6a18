"""What every packed format offers, so that no caller needs to know which one it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from mlpack.common.arrays import Array, ceil_div
from mlpack.sequences.columns.layout import Layout
from mlpack.sequences.faults import PackFault
from mlpack.sequences.ragged import Batch

_SLOTS_PER_SHARD = 1 << 26
_SLOTS_PER_SMALL_SHARD = 1 << 24
_FEW_SHARDS = 8
_BYTES_PER_ID_AND_LENGTH = 12


@dataclass(frozen=True, kw_only=True)
class ShardShape:
    """What a writer must know before its first row."""

    packs: int
    max_length: int
    max_per_pack: int
    masked_slots: int  # of one unpacked example
    multiple_of: int = 1


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What a job is about to store, for a format to accept or refuse."""

    path: str  # of the source
    layout: Layout
    max_length: int
    max_per_pack: int
    value_ranges: Mapping[str, tuple[int, int]]  # of the columns in `Format.value_limits`
    schema: pa.Schema
    labels_are_tokens: bool  # each label is its own token, or none
    inherited_faults: Collection[PackFault]


@dataclass(frozen=True, kw_only=True)
class Totals:
    """The counts of a whole output."""

    sequences: int
    tokens: int
    packs: int
    max_length: int
    dropped: int


@dataclass(frozen=True)
class ImpliedLimits:
    """The limits that a format implies when no manifest states them, and why."""

    max_length: int | None = None
    max_per_pack: int | None = None
    origin: str = ""
    assumed: bool = False  # as opposed to shown by the files


class StatedRatio(NamedTuple):
    """The sequences per pack that a sidecar tells the trainer, as it is written there."""

    path: Path
    key: str
    value: object


@dataclass(frozen=True, kw_only=True)
class Format(ABC):
    """A subclass gives `write` and `decode`, and overrides what else differs.

    Both work on batches of packs in the columns of our Parquet form.
    """

    name: str
    shard_name: str  # a template for the shard's number
    mark: str  # a stored column that no other format has
    required_columns: tuple[str, ...] = ()
    # The only layout that it holds. None if it holds any.
    layout: Layout | None = None
    # The least and greatest value that each of these columns can hold.
    value_limits: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    # Whether it has a place for sample ids. If not, they go into a sidecar.
    stores_ids: bool = True
    # Whether `decode` changes nothing, so that a reader may take only some columns.
    stores_packs_as_they_are: bool = False
    # Whether its packer keeps only a loss mask, in place of the source's labels and masks.
    merges_targets: bool = False
    # The tokens of each sequence that a row may store beyond its limit, since no model sees them.
    unseen_per_sequence: int = 0
    # Whether `write_metadata` writes any.
    has_metadata: bool = False
    # What one who unpacks it should know.
    notes: tuple[str, ...] = ()
    # Whether its trainer deals whole files to ranks.
    one_file_per_rank: bool = False
    # Whether its trainer opens every file in the folder, so that only shards may lie there.
    wants_only_shards: bool = False

    @abstractmethod
    def write(self, path: Path, blocks: Iterable[Batch], shape: ShardShape) -> None:
        """Write one shard. Other files written beside `path` become its sidecars."""

    @abstractmethod
    def decode(self, stored: Batch) -> Batch:
        """Packs, from a batch as its container read it. Raises ValueError if it cannot be."""

    def recognises(self, columns: Collection[str]) -> bool:
        return self.mark in columns

    def require_storable(self, contents: Contents) -> None:
        """Refuse what the format cannot hold, before anything is written."""
        return

    def masked_budget(self, masked_slots: int, max_per_pack: int) -> int | None:
        """The most masked positions in one pack, or None if there is no limit."""
        return None

    def default_shards(self, packs: int, slots_per_pack: int) -> int:
        """One worker writes a shard, so data of middling size gets 2, 4 or 8 smaller ones."""
        slots = packs * slots_per_pack
        few = 1 << (slots // _SLOTS_PER_SMALL_SHARD).bit_length()
        return min(packs, max(min(few, _FEW_SHARDS), ceil_div(slots, _SLOTS_PER_SHARD)))

    def estimated_bytes(self, totals: Totals, *, content_bytes: int, source_bytes: int) -> int:
        """For the check of free space. Packs compress about as well as their source did."""
        return _BYTES_PER_ID_AND_LENGTH * totals.sequences + min(content_bytes, 2 * source_bytes)

    def implied_limits(self, stored: Batch) -> ImpliedLimits:
        return ImpliedLimits()

    def write_metadata(
        self, folder: Path, lengths: Array, offsets: Array, shape: ShardShape
    ) -> None:
        """Write a sidecar on the whole output, given the lengths in all its packs."""
        return

    def require_room_for_sidecars(self, folder: Path) -> None:
        """Refuse, before any work, if `write_outer_sidecars` would replace someone's file."""
        return

    def write_outer_sidecars(self, folder: Path, totals: Totals) -> None:
        """Write the files that the trainer expects outside a finished folder."""
        return

    def stated_ratio(self, folder: Path) -> StatedRatio | None:
        return None
