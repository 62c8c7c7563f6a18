"""The batch sampler that packs sequences anew in each epoch."""

from __future__ import annotations

from typing import Any

from mlpack.common.arrays import round_up
from mlpack.common.errors import MlpackError, require_range
from mlpack.order.steps import permutation
from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.samplers.epoch_orders import EpochOrder, OnlineOrder
from mlpack.training.samplers.sampler import PackSampler

_MAX_WINDOW = 1 << 16  # each sequence may search the whole window


class OnlinePackSampler(PackSampler):
    """Shuffles the sequences each epoch, and packs them by first fit over `window` open packs.

    How the data set is stored does not matter. The limits default to those that it was packed
    with. Other options are `PackSampler`'s.
    """

    def __init__(
        self,
        dataset: PackedDataset,
        packs_per_batch: int,
        *,
        max_length: int | None = None,
        max_per_pack: int | None = None,
        window: int = 64,
        **options: Any,
    ) -> None:
        if len(dataset.packs_by_set) > 1:
            cause = "a blend mixes stored packs, and this sampler makes new ones"
            raise MlpackError(cause, "Use PackSampler, or give one set.")
        self._lengths = round_up(dataset.stored_lengths(), dataset.multiple_of)
        longest = int(self._lengths.max())
        if max_per_pack is None:
            max_per_pack = dataset.max_per_pack or 0
        self.max_length = max_length or dataset.max_length or longest
        self.max_per_pack = max_per_pack
        self.window = window
        require_range("`window`", window, 1, _MAX_WINDOW)
        require_range("`max_length`", self.max_length, longest)
        require_range("`max_per_pack`", self.max_per_pack, 0)
        super().__init__(dataset, packs_per_batch, **options)

    def _settings(self) -> dict[str, int]:
        return super()._settings() | {
            "window": self.window,
            "max_length": self.max_length,
            "max_per_pack": self.max_per_pack,
        }

    def _packs_in(self, epoch: int) -> int:
        return len(self._order(epoch))

    def _most_packs(self) -> int:
        return self._packs_in(self.epoch)

    def most_batches(self) -> int:
        cause = (
            "packs that are made online differ in number by epoch, and Lightning counts them once"
        )
        raise MlpackError(cause, "Use PackSampler on stored packs.")

    def _make_order(self, epoch: int) -> EpochOrder:
        from mlpack.packing.window import pack_as_they_come  # numba takes time to load

        packs = pack_as_they_come(
            arrivals=permutation(len(self._lengths), self.seed, epoch),
            lengths=self._lengths,
            max_length=self.max_length,
            max_per_pack=self.max_per_pack,
            window=self.window,
        )
        return OnlineOrder(packs)
