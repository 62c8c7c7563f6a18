"""The batch sampler that serves stored packs in the order of `mlpack order`."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch.distributed as dist
from torch.utils.data import Sampler

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError, require_range
from mlpack.common.seeds import seed_or_fresh
from mlpack.order.pack_order import PackOrder
from mlpack.order.steps import places_of_rank, steps_in_epoch
from mlpack.sources.packed.blend import weights_of_packs
from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.ranks import from_first_rank, is_distributed, rank_and_size, require_agreement
from mlpack.training.samplers.accelerate_guards import refuse_rewind, refuse_second_sharding
from mlpack.training.samplers.callers import LIGHTNING, TORCHDATA, is_called_by
from mlpack.training.samplers.course import (
    CHANGED_VERSION,
    FIRST_VERSION,
    CourseStart,
    course_fields,
    saved_course,
)
from mlpack.training.samplers.epoch_orders import EpochOrder, StoredOrder
from mlpack.training.samplers.lightning import AlreadyDistributed

_CHANGEABLE = ("packs_per_step", "weights", "sequences")


class PackSampler(Sampler[list]):
    """A `batch_sampler`. In a step, each rank gets `accumulation` batches of `packs_per_batch`.

    Rank and size are those of the data-parallel `group`, by default the world, unless `rank` and
    `ranks` say. Every process of `seed_group`, by default the world, must build its sampler, since
    they agree on the seed.

    A data set of several sets is blended. `weights` are their shares of the packs or, with
    `weights_of="tokens"`, of the tokens. By default each set counts by its size.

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
        weights_of: str = "packs",
        balance: bool = False,
    ) -> None:
        require_range("`packs_per_batch`", packs_per_batch, 1)
        require_range("`accumulation`", accumulation, 1)
        self.dataset = dataset
        self.packs_per_batch = packs_per_batch
        self.accumulation = accumulation
        self.balance = bool(balance)
        self.rank, self.ranks = rank_and_size(rank, ranks, group)
        self.packs_per_step = self.ranks * accumulation * packs_per_batch  # over all ranks
        self._assumes_one_process = rank is None and not is_distributed()
        self._given_seed = seed
        self._seed_group = seed_group
        self.seed = self._choose_seed()
        weights = weights_of_packs(weights, weights_of, dataset.tokens_per_pack)
        self._stored = PackOrder(dataset.packs_by_set, weights)
        self._origin = CourseStart()
        self.for_lightning = AlreadyDistributed(self)

        self.epoch = 0
        self._was_told_epoch = False
        self._epoch_start = 0  # optimizer steps in earlier epochs
        self._skipped = 0  # steps of this epoch that were done before a resume
        self.consumed: int | None = 0  # batches since then; None while only the caller knows
        self._fetched = 0  # of those, by any loader
        self._skipped_batches = 0  # of the first step, where torchdata resumes inside one
        self._ran_out = False  # the last pass gave out all its batches
        self._moves_on = False  # to the next epoch, without waiting for `set_epoch`
        self._last_order: dict[tuple[int, int], EpochOrder] = {}  # by seed and epoch
        self._last_checksum: dict[tuple[int, int, PackOrder], int] = {}
        facts = {"seed": self.seed, "balance": int(self.balance), **self._settings()}
        require_agreement(facts, seed_group)

    @property
    def token_shares(self) -> list[float]:
        """Each set's share of the tokens, in the long run."""
        tokens = self._stored.shares * self.dataset.tokens_per_pack()
        return list(map(float, tokens / tokens.sum()))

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
        return min(self.packs_per_step, self._most_packs()) * self.ratio

    @property
    def step(self) -> int:
        """The optimizer steps, over all epochs, whose batches a `PackLoader` has handed out."""
        if self.consumed is None:
            cause = "a plain DataLoader fetches ahead, so its place is unknown"
            raise MlpackError(cause, "Pass `steps_done`, or use PackLoader.")
        return self._epoch_start + self._skipped + self.consumed // self.accumulation

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`. Setting the epoch of a loaded state keeps the place in it."""
        require_range("`epoch`", epoch, self._origin.epoch)
        has_moved_on = self._moves_on and self.is_pass_over()
        refuse_rewind(epoch, self.epoch + 1 if has_moved_on else self.epoch)
        if epoch != self.epoch:
            self._go_to(epoch)
        elif has_moved_on:  # it was served before it was asked for
            self._skipped = self._steps_in(epoch)
            self.consumed = 0
        self._moves_on = False
        self._was_told_epoch = True

    def begin_pass(self) -> None:
        """Settle where the next pass starts. Iterating does this by itself."""
        if self._assumes_one_process and is_distributed() and dist.get_world_size() > 1:
            cause = "this sampler was made before the ranks met, so each would serve every pack"
            remedy = (
                "Make it after init_process_group or the Accelerator, or give `rank` and `ranks`."
            )
            raise MlpackError(cause, remedy)
        if self.is_pass_over():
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
        places = self._first_place(step_in_epoch) + np.arange(self.packs_per_step)
        return self._order(self.epoch).at(places)

    if not TYPE_CHECKING:  # or any name would pass for an attribute

        def __getattr__(self, name: str) -> Any:
            if name == "sampler" and is_called_by(LIGHTNING):  # which sets the epoch there
                return self.for_lightning
            if name == "sampler":  # Accelerate looks for one before it rebuilds a loader
                refuse_second_sharding()
            return object.__getattribute__(self, name)

    def __len__(self) -> int:
        if self._moves_on and not self._batches_in_pass():
            return self._steps_in(self.epoch + 1) * self.accumulation
        return self._batches_in_pass() - self._skipped_batches

    def most_batches(self) -> int:
        """No epoch has more."""
        return steps_in_epoch(self._most_packs(), self.packs_per_step) * self.accumulation

    def __iter__(self) -> Iterator[list]:
        self.begin_pass()
        order = self._order(self.epoch)
        self.consumed = None
        self._ran_out = False
        self._fetched, self._skipped_batches = self._skipped_batches, 0
        own_places = places_of_rank(0, self.rank, self.ranks, self.packs_per_step)
        for step in range(self._skipped, self._steps_in(self.epoch)):
            start = self._first_place(step)
            places = self._balanced(order, start)[own_places] if self.balance else own_places
            batches = (start + places).reshape(self.accumulation, self.packs_per_batch)
            for batch in batches[self._fetched % self.accumulation :]:
                self._fetched += 1
                yield order.at(batch)
        self._ran_out = True
        if not self._batches_in_pass():
            self._moves_on = True

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """The same on every rank. `steps_done` counts over all epochs; a `PackLoader` knows it."""
        inside_step = {}
        if steps_done is None and is_called_by(TORCHDATA):
            # It asks as it fetches each batch, and keeps the answer with that batch.
            fetched = self._skipped_batches if self.consumed == 0 else self._fetched
            steps, inside_step["batch"] = divmod(fetched, self.accumulation)
            steps_done = self._epoch_start + self._skipped + steps
        if steps_done is None:
            steps_done = self.step
        epoch_end = self._epoch_start + self._steps_in(self.epoch)
        require_range("`steps_done`", steps_done, self._epoch_start, epoch_end)
        return {
            **course_fields(self._stored, self._origin),
            "seed": self.seed,
            "epoch": self.epoch,
            "epoch_start": self._epoch_start,
            "step": int(steps_done),
            **inside_step,
            **self._settings(),
            "checksum": self._checksum(),
        }

    def load_state_dict(self, state: dict[str, Any], *, allow_change: bool = False) -> None:
        """The number of ranks may differ from the saved run's, if the packs in a step do not.

        With `allow_change`, those may differ too, and so may the weights, and sets may be added.
        Each set then goes on where it was.
        """
        self._require_same_settings(state, _CHANGEABLE if allow_change else ())
        place = {name: state[name] for name in ("seed", "epoch", "step")}
        require_agreement(place, self._seed_group)
        # torchdata loads as a pass begins, so its caller has already said which epoch that is.
        stays_in_epoch = is_called_by(TORCHDATA) and self.epoch == state["epoch"]
        if is_called_by(TORCHDATA) and self._was_told_epoch and self.epoch < state["epoch"]:
            cause = f"the loop is in epoch {self.epoch}, and would serve the saved epoch twice"
            raise MlpackError(cause, f"Start the loop at epoch {state['epoch']}.")
        saved = self._of_saved_run(state)
        wanted = (self._stored, self.packs_per_step)
        vars(self).update(vars(saved))
        self._change_course(*wanted)
        self._skipped_batches = state.get("batch", 0) if self._skipped == saved._skipped else 0
        self._moves_on = not self._batches_in_pass() and not stays_in_epoch

    def _of_saved_run(self, state: dict[str, Any]) -> PackSampler:
        saved = copy.copy(self)
        saved._stored, saved._origin = saved_course(state, self._stored)
        saved._last_order = {}
        saved.packs_per_step = state["packs_per_step"]
        saved.seed = state["seed"]
        saved.epoch = state["epoch"]
        saved._epoch_start = state["epoch_start"]
        if saved._checksum() != state["checksum"]:
            remedy = "Resume with the same packed data, and the same version of NumPy."
            raise MlpackError("this sampler would not continue the saved run's order", remedy)
        while state["step"] > saved._epoch_start + saved._steps_in(saved.epoch):
            saved._go_to(saved.epoch + 1)
        saved._skipped = state["step"] - saved._epoch_start
        saved.consumed = 0
        return saved

    def _change_course(self, blend: PackOrder, packs_per_step: int) -> None:
        is_same_blend = blend.weights_checksum == self._stored.weights_checksum
        if is_same_blend and packs_per_step == self.packs_per_step:
            return
        place = min(self._first_place(self._skipped), self._packs_in(self.epoch))
        if not is_same_blend:
            start = self._stored.start_after(self.epoch, place) if self.step else None
            self._stored = PackOrder(blend.sizes, None, parts=blend.parts, start=start)
            self._last_order = {}
            place = 0
        self._origin = CourseStart(self.epoch, self.step, place)
        self.packs_per_step = packs_per_step
        self._go_to(self.epoch)

    def _balanced(self, order: EpochOrder, start: int) -> Array:
        """For each place of a step, that of the pack dealt to it. The epoch's end stays empty."""
        from mlpack.order.balance import balanced_deal, pack_costs  # numba takes time to load

        filled = np.arange(start, min(start + self.packs_per_step, len(order)))
        costs = pack_costs(*self.dataset.lengths_in(order.at(filled)))
        deal = np.arange(self.packs_per_step)
        deal[: len(costs)] = balanced_deal(costs, self.ranks, self.packs_per_step)
        return deal

    def _go_to(self, epoch: int) -> None:
        if epoch <= self.epoch:
            self.epoch, self._epoch_start, _ = self._origin
        self._epoch_start += sum(map(self._steps_in, range(self.epoch, epoch)))
        self.epoch = epoch
        self._skipped = self._skipped_batches = 0
        self.consumed = 0

    def _first_place(self, step_in_epoch: int) -> int:
        return self._packs_before_origin(self.epoch) + step_in_epoch * self.packs_per_step

    def _packs_before_origin(self, epoch: int) -> int:
        return self._origin.place if epoch == self._origin.epoch else 0

    def _batches_in_pass(self) -> int:
        return (self._steps_in(self.epoch) - self._skipped) * self.accumulation

    def is_pass_over(self) -> bool:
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

    def _require_same_settings(self, state: dict[str, Any], changeable: tuple[str, ...]) -> None:
        if state.get("version") not in (FIRST_VERSION, CHANGED_VERSION):
            cause = f"the sampler state has version {state.get('version')!r}"
            raise MlpackError(cause, "Upgrade mlpack, if it wrote that.")
        expected = self._settings()
        if self._given_seed is not None:
            expected["seed"] = self._given_seed
        for name, value in expected.items():
            saved = state.get(name, 0)  # the first release had no weights
            if saved == value or name in changeable:
                continue
            cause = f"{name} is {value}, but was {saved} in the saved run"
            if name == "weights":
                cause = "the saved run blended other sets or `weights`"
            remedy = "Resume with the same."
            if name in _CHANGEABLE:
                remedy += " To change course on purpose, pass `allow_change=True`."
            raise MlpackError(cause, remedy)

    def _steps_in(self, epoch: int) -> int:
        packs = self._packs_in(epoch) - self._packs_before_origin(epoch)
        return steps_in_epoch(packs, self.packs_per_step)

    def _order(self, epoch: int) -> EpochOrder:
        key = (self.seed, epoch)
        if key not in self._last_order:
            self._last_order = {key: self._make_order(epoch)}
        return self._last_order[key]

    def _checksum(self) -> int:
        key = (self.seed, self.epoch, self._stored)
        if key not in self._last_checksum:  # torchdata asks with each batch
            sequences = sum(self.dataset.sequences_by_set[: len(self._stored.sizes)])
            ids = self.dataset.stored_ids()[:sequences]
            self._last_checksum = {key: self._order(self.epoch).checksum(ids)}
        return self._last_checksum[key]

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

    def _most_packs(self) -> int:
        """In one epoch."""
        return self._stored.most_packs

    def _make_order(self, epoch: int) -> EpochOrder:
        return StoredOrder(self._stored, self.seed, epoch)
