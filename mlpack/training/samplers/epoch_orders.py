"""One epoch's order, as a sampler asks for it: what to fetch at each place."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from mlpack.common.arrays import Array
from mlpack.order.pack_order import PackOrder
from mlpack.packing.problem import Packs
from mlpack.training.datasets.pack_batch import EMPTY
from mlpack.training.datasets.stored_set import OnlinePack

_BLENDED_PACKS_CHECKED = 1 << 16  # a blend's epoch may be far longer than all its sets


@dataclass(frozen=True)
class StoredOrder:
    """One epoch of stored packs."""

    order: PackOrder
    seed: int
    epoch: int

    def __len__(self) -> int:
        return self.order.packs_in(self.epoch)

    def at(self, places: Array) -> list[int]:
        """One past the end of the epoch gets an empty pack."""
        start = int(places.min())
        packs = self.order.packs(self.seed, self.epoch, start, int(places.max()) + 1)
        is_inside = places - start < len(packs)
        items = np.full(len(places), EMPTY)
        items[is_inside] = packs[places[is_inside] - start]
        return items.tolist()

    def checksum(self, sample_ids: Array) -> int:
        checked = _BLENDED_PACKS_CHECKED if self.order.is_blend else len(self)
        packs = self.order.packs(self.seed, self.epoch, 0, checked)
        return zlib.crc32(packs.data, zlib.crc32(sample_ids.data))


@dataclass(frozen=True)
class OnlineOrder:
    """One epoch of packs that were made for it. Their ids are places in the stored data."""

    packs: Packs

    def __len__(self) -> int:
        return len(self.packs.offsets) - 1

    def at(self, places: Array) -> list[OnlinePack]:
        numbers = np.where(places < len(self), places, EMPTY).tolist()
        starts = self.packs.offsets[places.clip(max=len(self))]
        stops = self.packs.offsets[(places + 1).clip(max=len(self))]
        return [
            OnlinePack(number, self.packs.ids[start:stop])
            for number, start, stop in zip(numbers, starts, stops, strict=True)
        ]

    def checksum(self, sample_ids: Array) -> int:
        return zlib.crc32(self.packs.offsets.data, zlib.crc32(sample_ids[self.packs.ids].data))


EpochOrder = StoredOrder | OnlineOrder
