"""Batch samplers: stored packs in the order of `mlpack order`, or sequences packed as they come."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch.distributed as dist
from torch.utils.data import Sampler

from mlpack.arrays import Array
from mlpack.errors import MlpackError, require_range
from mlpack.seeds import seed_or_fresh
from mlpack.traces.order import permutation, places_of_rank, steps_in_epoch
from mlpack.traces.pack_order import PackOrder
from mlpack.training.data.dataset import PackedDataset
from mlpack.training.loading.accelerate_guards import refuse_rewind, refuse_second_sharding
from mlpack.training.loading.epoch_orders import EpochOrder, OnlineOrder, StoredOrder
from mlpack.training.ranks import from_first_rank, is_distributed, rank_and_size, require_agreement

_STATE_VERSION = 1
_MAX_WINDOW = 1 << 16  # each sequence may search the whole window


class PackSampler(Sampler[list]):
    """A `batch_sampler`. In a step, each rank gets `accumulation` batches of `packs_per_batch`.

    Rank and size are those of the data-parallel `group`, by default the world, unless `rank` and
    `ranks` say. Every process of `seed_group`, by default the world, must build its sampler, since
    they agree on the seed.

    A data set of several sets is blended. `weights` are their shares of the packs, and by default
    each set counts by its size.

    With `balance`, each step's packs are dealt to the ranks by their cost, and not in turn. A step
    keeps its packs, so a state resumes with or without it.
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
        group: dist.ProcessGroup | None = None,
        seed_group: dist.ProcessGroup | None = None,
        weights: Iterable[float] | None = None,
        balance: bool = False,
    ) -> None:
        require_range("`packs_per_batch`", packs_per_batch, 1)
        require_range("`accumulation`", accumulation, 1)
        self.dataset = dataset
        self.packs_per_batch = packs_per_batch
        self.accumulation = accumulation
        self.balance = bool(balance)
        self.rank, self.ranks = rank_and_size(rank, ranks, group)
        self._assumes_one_process = rank is None and not is_distributed()
        self._given_seed = seed
        self._seed_group = seed_group
        self.seed = self._choose_seed()
        self._stored = PackOrder(dataset.packs_by_set, weights)

        self.epoch = 0
        self._epoch_start = 0  # optimizer steps in earlier epochs
        self._skipped = 0  # steps of this epoch that were done before a resume
        self.consumed: int | None = 0  # batches since then; None while only the caller knows
        self._ran_out = False  # the last pass gave out all its batches
        self._moves_on = False  # to the next epoch, without waiting for `set_epoch`
        self._last_order: dict[tuple[int, int], EpochOrder] = {}  # by seed and epoch
        facts = {"seed": self.seed, "balance": int(self.balance), **self._settings()}
        require_agreement(facts, seed_group)

    @property
    def packs_per_step(self) -> int:
        """Over all ranks."""
        return self.ranks * self.accumulation * self.packs_per_batch

    @property
    def ratio(self) -> float:
        """Sequences per pack, in this epoch."""
        if not self._stored.is_blend:
            return self.dataset.sequences / self._packs_in(self.epoch)
        ratios = np.divide(self.dataset.sequences_by_set, self.dataset.packs_by_set)
        return float(ratios @ self._stored.shares)

    @property
    def batch_size(self) -> float:
        """Sequences in a full optimizer step, on average: the batch size to report."""
        refuse_second_sharding()
        return min(self.packs_per_step, self._packs_in(self.epoch)) * self.ratio

    @property
    def step(self) -> int:
        """The optimizer steps, over all epochs, whose batches a `PackLoader` has handed out."""
        if self.consumed is None:
            cause = "a plain DataLoader fetches ahead, so its place is unknown"
            raise MlpackError(cause, "Pass `steps_done`, or use PackLoader.")
        return self._epoch_start + self._skipped + self.consumed // self.accumulation

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`. Setting the epoch of a loaded state keeps the place in it."""
        require_range("`epoch`", epoch, 0)
        has_moved_on = self._moves_on and self._is_pass_over()
        refuse_rewind(epoch, self.epoch + 1 if has_moved_on else self.epoch)
        if epoch != self.epoch:
            self._go_to(epoch)
        elif has_moved_on:  # it was served before it was asked for
            self._skipped = self._steps_in(epoch)
            self.consumed = 0
        self._moves_on = False

    def begin_pass(self) -> None:
        """Settle where the next pass starts. Iterating does this by itself."""
        if self._assumes_one_process and is_distributed() and dist.get_world_size() > 1:
            cause = "this sampler was made before the ranks met, so each would serve every pack"
            remedy = (
                "Make it after init_process_group or the Accelerator, or give `rank` and `ranks`."
            )
            raise MlpackError(cause, remedy)
        if self._is_pass_over():
            if self._moves_on:
                self._go_to(self.epoch + 1)
            elif self._batches_in_pass():
                self._skipped = 0  # only the first pass after a resume is short
        self.consumed = 0

    def items_in(self, step: int) -> list:
        """What all ranks together fetch in `step`. Empty if that is not in this epoch."""
        step_in_epoch = step - self._epoch_start
        if not 0 <= step_in_epoch < self._steps_in(self.epoch):
            return []
        places = step_in_epoch * self.packs_per_step + np.arange(self.packs_per_step)
        return self._order(self.epoch).at(places)

    if not TYPE_CHECKING:  # or any name would pass for an attribute

        def __getattr__(self, name: str) -> Any:
            if name == "sampler":  # Accelerate looks for one before it rebuilds a loader
                refuse_second_sharding()
            return object.__getattribute__(self, name)

    def __len__(self) -> int:
        if self._moves_on and not self._batches_in_pass():
            return self._steps_in(self.epoch + 1) * self.accumulation
        return self._batches_in_pass()

    def __iter__(self) -> Iterator[list]:
        self.begin_pass()
        order = self._order(self.epoch)
        self.consumed = None
        self._ran_out = False
        for step in range(self._skipped, self._steps_in(self.epoch)):
            places = places_of_rank(step, self.rank, self.ranks, self.packs_per_step)
            if self.balance:
                places = self._balanced(order, step, places)
            for batch in places.reshape(self.accumulation, self.packs_per_batch):
                yield order.at(batch)
        self._ran_out = True
        if not self._batches_in_pass():
            self._moves_on = True

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """The same on every rank. `steps_done` counts over all epochs; a `PackLoader` knows it."""
        if steps_done is None:
            steps_done = self.step
        epoch_end = self._epoch_start + self._steps_in(self.epoch)
        require_range("`steps_done`", steps_done, self._epoch_start, epoch_end)
        return {
            "version": _STATE_VERSION,
            "seed": self.seed,
            "epoch": self.epoch,
            "epoch_start": self._epoch_start,
            "step": int(steps_done),
            **self._settings(),
            "checksum": self._checksum(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The number of ranks may differ from the saved run's, if the packs in a step do not."""
        self._require_same_settings(state)
        place = {name: state[name] for name in ("seed", "epoch", "step")}
        require_agreement(place, self._seed_group)
        self.seed = state["seed"]
        self.epoch = state["epoch"]
        self._epoch_start = state["epoch_start"]
        self._skipped = state["step"] - state["epoch_start"]
        self.consumed = 0
        self._moves_on = not self._batches_in_pass()
        if self._checksum() != state["checksum"]:
            remedy = "Resume with the same packed data, and the same version of NumPy."
            raise MlpackError("this sampler would not continue the saved run's order", remedy)

    def _balanced(self, order: EpochOrder, step: int, places: Array) -> Array:
        """The places whose packs are dealt to these. Those past the epoch's end stay empty."""
        from mlpack.traces.balance import balanced_deal, pack_costs  # numba takes time to load

        start = step * self.packs_per_step
        filled = np.arange(start, min(start + self.packs_per_step, len(order)))
        costs = pack_costs(*self.dataset.lengths_in(order.at(filled)))
        deal = np.arange(self.packs_per_step)
        deal[: len(costs)] = balanced_deal(costs, self.ranks, self.packs_per_step)
        return start + deal[places - start]

    def _go_to(self, epoch: int) -> None:
        if epoch > self.epoch:
            self._epoch_start += sum(map(self._steps_in, range(self.epoch, epoch)))
        else:
            self._epoch_start = sum(map(self._steps_in, range(epoch)))
        self.epoch = epoch
        self._skipped = 0
        self.consumed = 0

    def _batches_in_pass(self) -> int:
        return (self._steps_in(self.epoch) - self._skipped) * self.accumulation

    def _is_pass_over(self) -> bool:
        if self.consumed is None:
            return self._ran_out
        return self.consumed >= self._batches_in_pass()

    def _choose_seed(self) -> int:
        if self._given_seed is None and self.ranks > 1 and not is_distributed():
            remedy = "Initialise torch.distributed first, or give a `seed`."
            raise MlpackError("the ranks cannot agree on a seed", remedy)
        own = seed_or_fresh(self._given_seed)
        # Every rank takes part, even one that was given a seed, so that none waits for ever.
        shared = from_first_rank(own, self._seed_group)
        return shared if self._given_seed is None else own

    def _require_same_settings(self, state: dict[str, Any]) -> None:
        if state.get("version") != _STATE_VERSION:
            cause = f"the sampler state has version {state.get('version')!r}"
            raise MlpackError(cause, "Upgrade mlpack, if it wrote that.")
        expected = self._settings()
        if self._given_seed is not None:
            expected["seed"] = self._given_seed
        for name, value in expected.items():
            saved = state.get(name, 0)  # the first release had no weights
            if saved != value and name == "weights":
                raise MlpackError(
                    "the saved run blended other sets or `weights`", "Resume with the same."
                )
            if saved != value:
                cause = f"{name} is {value}, but was {saved} in the saved run"
                raise MlpackError(cause, "Resume with the same.")

    def _steps_in(self, epoch: int) -> int:
        return steps_in_epoch(self._packs_in(epoch), self.packs_per_step)

    def _order(self, epoch: int) -> EpochOrder:
        key = (self.seed, epoch)
        if key not in self._last_order:
            self._last_order = {key: self._make_order(epoch)}
        return self._last_order[key]

    def _checksum(self) -> int:
        return self._order(self.epoch).checksum(self.dataset.stored_ids())

    # The online sampler replaces the methods from here on.

    def _settings(self) -> dict[str, int]:
        """What decides the order, besides the seed. A window of 0 stands for stored packs."""
        return {
            "packs_per_step": self.packs_per_step,
            "sequences": self.dataset.sequences,
            "window": 0,
            "weights": self._stored.weights_checksum,
        }

    def _packs_in(self, epoch: int) -> int:
        return self._stored.packs_in(epoch)

    def _make_order(self, epoch: int) -> EpochOrder:
        return StoredOrder(self._stored, self.seed, epoch)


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
        self._lengths = dataset.stored_lengths()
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
