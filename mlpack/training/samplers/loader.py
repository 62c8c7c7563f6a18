"""A DataLoader that knows what its caller has consumed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader

from mlpack.common.errors import MlpackError
from mlpack.sources.loader_guard import refuse_collator
from mlpack.storage import PathLike
from mlpack.training.collators.pack_info import INFO, PackInfo
from mlpack.training.samplers.accelerate_guards import refuse_copy, require_same_steps
from mlpack.training.samplers.callers import LIGHTNING, is_called_by
from mlpack.training.samplers.lightning import join_fit_loop
from mlpack.training.samplers.sampler import PackSampler
from mlpack.training.samplers.sampler_trace import SamplerTrace


class PackLoader(DataLoader):
    """Counts the batches that it hands out, so `state_dict` leaves out what was fetched ahead.

    With `trace`, a folder for this run, it records them too. Where several processes share a
    data-parallel rank, give `trace` to one of them. Other options are `DataLoader`'s.

    `Accelerator.prepare` returns it as it is, so its batches stay on the CPU.
    """

    def __init__(
        self,
        sampler: PackSampler,
        collate_fn: Callable[[Any], Any],
        *,
        trace: PathLike | None = None,
        **options: Any,
    ) -> None:
        if not options.get("in_order", True):
            cause = "`in_order=False` would make the order depend on the workers"
            raise MlpackError(cause, "Leave it out.")
        refuse_collator(collate_fn, of=("transformers", "trl"))
        super().__init__(
            sampler.dataset, batch_sampler=sampler, collate_fn=_WithInfo(collate_fn), **options
        )
        self.packs = sampler
        vars(self)["sampler"] = sampler.for_lightning  # DataLoader forbids setting it
        self._trace = None if trace is None else SamplerTrace(trace, sampler)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        sampler = self.packs
        sampler.begin_pass()
        current = None if self._trace is None else self._trace.begin_pass()
        consumed = 0
        for batch, info in super().__iter__():
            if self._trace is not None and current is not None:
                self._trace.record(current, info)
            consumed += 1
            sampler.consumed = consumed
            yield batch
        sampler.consumed = consumed  # also when the epoch had no step left
        if current is not None:
            current.is_finished = True

    def __len__(self) -> int:
        """What is left of this epoch. Lightning asks once, and itself subtracts what was done."""
        if not is_called_by(LIGHTNING):
            return len(self.packs)
        join_fit_loop(self.packs, is_traced=self._trace is not None)
        return self.packs.most_batches()

    def steps(self) -> Iterator[list[Any]]:
        """The batches of each optimizer step together, so the loss can be weighted by them all."""
        batches = iter(self)
        while step := list(islice(batches, self.packs.accumulation)):
            yield step

    def set_epoch(self, epoch: int) -> None:
        """Call this before each epoch, as with `DistributedSampler`."""
        self.packs.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Take it after the optimizer's step. A step that is half served will be served again."""
        if self._trace is not None:
            self._trace.sync()
        return self.packs.state_dict()

    def load_state_dict(self, state: dict[str, Any], *, allow_change: bool = False) -> None:
        """Go on from a saved state, as `PackSampler` does. The trace loses the steps after it."""
        self.packs.load_state_dict(state, allow_change=allow_change)
        if self._trace is not None:
            self._trace.resume()

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate hands back a loader that has this mark, and would rebuild any other."""
        require_same_steps(self.packs, is_traced=self._trace is not None)
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        """Accelerate marks all that it has prepared."""

    @property
    def collate_fn(self) -> Callable[[Any], Any]:
        refuse_copy()
        return self._collate_fn

    @collate_fn.setter
    def collate_fn(self, collate: Callable[[Any], Any]) -> None:
        self._collate_fn = collate


class _WithInfo:
    """Lets any collator be traced. It is a class so that it can be sent to the workers."""

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate = collate

    def __call__(self, rows: Any) -> tuple[Any, PackInfo]:
        batch = self._collate(rows)
        if isinstance(batch, dict) and INFO in batch:
            return batch, batch[INFO]
        return batch, PackInfo.of(rows)
