"""Batch samplers: stored packs in the order of `mlpack order`, or sequences packed as they come."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import Sampler

from mlpack.arrays import Array
from mlpack.errors import MlpackError, require_range
from mlpack.packing.problem import Packs
from mlpack.seeds import seed_or_fresh
from mlpack.traces.order import permutation, places_of_rank, steps_in_epoch
from mlpack.training.dataset import OnlinePack, PackedDataset
from mlpack.training.ranks import gather, is_distributed, rank_and_size, require_agreement
from mlpack.training.rows import EMPTY

_STATE_VERSION = 1


class PackSampler(Sampler[list]):
    """A `batch_sampler` that gives each rank `accumulation` batches of `packs_per_batch` packs a step.

    Rank and size are those of the data-parallel `group`, by default the world, unless `rank` and `ranks` say.
    Every process of `seed_group`, by default the world, must build its sampler, since they agree on the seed.
    """

    def __init__(
        self,
        dataset: PackedDataset,
        packs_per_batch: int,
        *,
        accumulation: int = 1,
        seed: int | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        group: Any = None,
        seed_group: Any = None,
    ) -> None:
        require_range("packs_per_batch", packs_per_batch, 1)
        require_range("accumulation", accumulation, 1)
        self.dataset, self.packs_per_batch, self.accumulation = (
            dataset,
            packs_per_batch,
            accumulation,
        )
        self.rank, self.ranks = rank_and_size(rank, ranks, group)
        if seed is None and self.ranks > 1 and not is_distributed():
            raise MlpackError(
                "the ranks cannot agree on a seed",
                "Initialise torch.distributed first, or give a seed.",
            )
        self._given_seed, self._seed_group = seed, seed_group
        drawn = gather([seed_or_fresh(seed)], seed_group)[0][0]
        self.seed = drawn if seed is None else int(seed)
        self.epoch = 0
        self._epoch_start = 0  # optimizer steps in earlier epochs
        self._skipped = 0  # steps of this epoch that were done before a resume
        self.consumed: int | None = 0  # batches since then; None while only the caller knows
        self._held: tuple[tuple[int, int], Any] | None = None
        require_agreement({"seed": self.seed, **self._settings()}, seed_group)

    @property
    def packs_per_step(self) -> int:
        return self.ranks * self.accumulation * self.packs_per_batch

    @property
    def ratio(self) -> float:
        """Sequences a pack, in this epoch."""
        return self.dataset.sequences / self._packs(self.epoch)

    @property
    def batch_size(self) -> float:
        """Sequences in a full optimizer step, on average: the batch size to report."""
        return min(self.packs_per_step, self._packs(self.epoch)) * self.ratio

    @property
    def step(self) -> int:
        """The optimizer steps, over all epochs, whose batches a `PackLoader` has handed out."""
        if self.consumed is None:
            raise MlpackError(
                "a plain DataLoader fetches ahead, so its place is unknown",
                "Pass steps_done, or use PackLoader.",
            )
        return self._epoch_start + self._skipped + self.consumed // self.accumulation

    def set_epoch(self, epoch: int) -> None:
        """Setting the epoch that a loaded state is in keeps the place in it."""
        require_range("the epoch", epoch, 0)
        if epoch != self.epoch:
            known, start = (self.epoch, self._epoch_start) if epoch > self.epoch else (0, 0)
            self._epoch_start = start + sum(self._steps(earlier) for earlier in range(known, epoch))
            self.epoch, self._skipped, self.consumed = epoch, 0, 0

    def __len__(self) -> int:
        return (self._steps(self.epoch) - self._skipped) * self.accumulation

    def __iter__(self) -> Iterator[list]:
        order, self.consumed = self._order(self.epoch), None
        for step in range(self._skipped, self._steps(self.epoch)):
            places = places_of_rank(step, self.rank, self.ranks, self.packs_per_step)
            for batch in places.reshape(self.accumulation, self.packs_per_batch):
                yield self._indices(order, batch)

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """The same on every rank. `steps_done` counts over all epochs; a `PackLoader` knows it by itself."""
        steps_done = self.step if steps_done is None else steps_done
        require_range(
            "steps_done", steps_done, self._epoch_start, self._epoch_start + self._steps(self.epoch)
        )
        place = {"epoch": self.epoch, "epoch_start": self._epoch_start, "step": int(steps_done)}
        return {
            "version": _STATE_VERSION,
            "seed": self.seed,
            **place,
            **self._settings(),
            "checksum": self._checksum(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The number of ranks may differ from the saved run's, as long as the packs in a step do not."""
        if state.get("version") != _STATE_VERSION:
            raise MlpackError(
                f"the sampler state has version {state.get('version')!r}",
                "Upgrade mlpack, if it wrote that.",
            )
        expected = self._settings() | (
            {} if self._given_seed is None else {"seed": self._given_seed}
        )
        for name, value in expected.items():
            if state[name] != value:
                raise MlpackError(
                    f"{name} is {value}, but was {state[name]} in the saved run",
                    "Resume with the same.",
                )
        require_agreement(
            {name: state[name] for name in ("seed", "epoch", "step")}, self._seed_group
        )
        self.seed, self.epoch, self._epoch_start = (
            state["seed"],
            state["epoch"],
            state["epoch_start"],
        )
        self._skipped, self.consumed = state["step"] - state["epoch_start"], 0
        if self._checksum() != state["checksum"]:
            remedy = "Resume with the same packed data, and the same version of NumPy."
            raise MlpackError("this sampler would not continue the saved run's order", remedy)

    def _settings(self) -> dict[str, int]:
        return {
            "packs_per_step": self.packs_per_step,
            "sequences": self.dataset.sequences,
            "window": 0,
        }

    def _steps(self, epoch: int) -> int:
        return steps_in_epoch(self._packs(epoch), self.packs_per_step)

    def _order(self, epoch: int) -> Any:
        if self._held is None or self._held[0] != (self.seed, epoch):
            self._held = (self.seed, epoch), self._make_order(epoch)
        return self._held[1]

    def _packs(self, epoch: int) -> int:
        return len(self.dataset)

    def _make_order(self, epoch: int) -> Any:
        return permutation(len(self.dataset), self.seed, epoch)

    def _indices(self, order: Any, places: Array) -> list:
        return np.where(places < len(order), order[places.clip(max=len(order) - 1)], EMPTY).tolist()

    def _checksum(self) -> int:
        return zlib.crc32(self._order(self.epoch), zlib.crc32(self.dataset.stored_ids().data))


class OnlinePackSampler(PackSampler):
    """Shuffles the sequences each epoch, and packs them as they come by first fit over `window` open packs.

    How the data set is stored does not matter. The limits default to those that it was packed with.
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
        self._lengths, self.window = dataset.stored_lengths(), window
        self.max_length = max_length or dataset.max_length or int(self._lengths.max())
        self.max_per_pack = (dataset.max_per_pack or 0) if max_per_pack is None else max_per_pack
        require_range("window", window, 1, 1 << 16)
        require_range("max_length", self.max_length, int(self._lengths.max()))
        require_range("max_per_pack", self.max_per_pack, 0)
        super().__init__(dataset, packs_per_batch, **options)

    def _settings(self) -> dict[str, int]:
        return super()._settings() | {
            "window": self.window,
            "max_length": self.max_length,
            "max_per_pack": self.max_per_pack,
        }

    def _packs(self, epoch: int) -> int:
        return len(self._order(epoch).offsets) - 1

    def _make_order(self, epoch: int) -> Packs:
        from mlpack.packing.window import pack_as_they_come

        arrivals = permutation(len(self._lengths), self.seed, epoch)
        return pack_as_they_come(
            arrivals, self._lengths, self.max_length, self.max_per_pack, self.window
        )

    def _indices(self, order: Packs, places: Array) -> list:
        count = len(order.offsets) - 1
        starts, stops = (
            order.offsets[places.clip(max=count)],
            order.offsets[(places + 1).clip(max=count)],
        )
        members = map(order.ids.__getitem__, map(slice, starts, stops))
        return list(map(OnlinePack, np.where(places < count, places, EMPTY).tolist(), members))

    def _checksum(self) -> int:
        order = self._order(self.epoch)
        return zlib.crc32(order.offsets, zlib.crc32(self.dataset.stored_ids()[order.ids].data))
