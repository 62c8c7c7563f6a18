"""Keep a `PackSampler` in step with Lightning's fit loop, which offers no hook for that."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

from torch.utils.data import DistributedSampler

from mlpack.common.errors import MlpackError

if TYPE_CHECKING:
    from mlpack.training.samplers.sampler import PackSampler


class AlreadyDistributed(DistributedSampler):
    """Lightning rebuilds a loader that has no such sampler, and tells the epoch to one."""

    def __init__(self, packs: PackSampler) -> None:
        self._packs = packs
        self.extra_epochs = 0  # Lightning counts one for each stop in the middle of an epoch

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))  # as the sampler that a DataLoader makes and never uses

    def __len__(self) -> int:
        return len(self._packs.dataset)

    def set_epoch(self, epoch: int) -> None:
        self._packs.set_epoch(epoch - self.extra_epochs)


def join_fit_loop(sampler: PackSampler, *, is_traced: bool) -> None:
    """Does nothing unless a fit loop is setting up its data."""
    loop = _loop_that_sets_up()
    if loop is None:
        return
    accumulation = loop.trainer.accumulate_grad_batches
    is_automatic = loop.trainer.lightning_module.automatic_optimization
    if is_traced and is_automatic and accumulation != sampler.accumulation:
        cause = f"Lightning takes {accumulation} batches in a step, so the trace would be wrong"
        raise MlpackError(cause, f"Give the sampler `accumulation={accumulation}`.")
    if loop.is_resuming:
        _resume(loop, sampler)


def _resume(loop: Any, sampler: PackSampler) -> None:
    """From an epoch's end, Lightning either loads no loader's state, or skips the next epoch."""
    if states := loop._combined_loader_states_to_load:
        loop._combined_loader._load_state_dicts(states)
        loop._combined_loader_states_to_load = []
    epochs = loop.epoch_progress.current
    has_ended_epoch = epochs.ready == epochs.processed
    if has_ended_epoch:
        base_loop: Any = type(loop).__base__  # its own setter is what gets this wrong
        base_loop.restarting.fset(loop, False)
    next_epoch = sampler.epoch + (has_ended_epoch and sampler.is_pass_over())
    sampler.for_lightning.extra_epochs = epochs.processed - next_epoch


def _loop_that_sets_up() -> Any:
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code.co_qualname == "_FitLoop.setup_data":
            return frame.f_locals["self"]
    return None
