"""A DataLoader that knows what its caller has consumed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader

from mlpack.errors import MlpackError
from mlpack.files import PathLike
from mlpack.traces.recorder import TraceRecorder
from mlpack.training.collate import INFO, PackInfo
from mlpack.training.sampler import PackSampler


class PackLoader(DataLoader):
    """Counts the batches that it hands out, so that `state_dict` leaves out what was only fetched ahead.

    With `trace`, a folder for this run, it records them too. Where several processes share a data-parallel rank,
    give `trace` to one of them. Other options are `DataLoader`'s.
    """

    def __init__(
        self,
        sampler: PackSampler,
        collate_fn: Callable[[Any], Any],
        *,
        trace: PathLike | None = None,
        **options: Any,
    ):
        if not options.get("in_order", True):
            raise MlpackError(
                "in_order=False would make the order depend on the workers", "Leave it out."
            )
        super().__init__(
            sampler.dataset, batch_sampler=sampler, collate_fn=_WithInfo(collate_fn), **options
        )
        self.packs, self._trace = sampler, trace
        self._recorder: TraceRecorder | None = None
        self._traced_steps = 0

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        sampler = self.packs
        sampler.consumed = 0
        first = sampler.step
        if self._trace is not None:
            self._recorder = self._recorder or TraceRecorder(self._trace, sampler.rank)
            if first < self._traced_steps:
                raise MlpackError(
                    "these steps have been served already", "Call set_epoch before each epoch."
                )
        for count, (batch, info) in enumerate(super().__iter__()):
            sampler.consumed, step = count + 1, first + count // sampler.accumulation
            if self._recorder is not None:
                self._recorder.record(
                    step,
                    info.sample_ids,
                    epoch=sampler.epoch,
                    packs=info.pack_ids,
                    lengths=info.lengths,
                )
                self._traced_steps = step + 1
            yield batch
        sampler.consumed = sampler.consumed or 0  # also when the epoch had no step left

    def steps(self) -> Iterator[list[Any]]:
        """The batches of each optimizer step together, so that the loss can be weighted by their total."""
        batches = iter(self)
        return map(list, zip(*[batches] * self.packs.accumulation, strict=True))

    def set_epoch(self, epoch: int) -> None:
        self.packs.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Take it after the optimizer's step. In the middle of an accumulation, that step will be served again."""
        if self._recorder is not None:
            self._recorder.sync()
        return self.packs.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.packs.load_state_dict(state)
        if self._recorder is not None:
            self._recorder.close()
        if self._trace is not None:
            self._traced_steps = self.packs.step
            self._recorder = TraceRecorder(
                self._trace, self.packs.rank, resume_at=self.packs.step, ranks=self.packs.ranks
            )


class _WithInfo:
    """Lets any collator be traced, and runs in the workers."""

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate = collate

    def __call__(self, rows: Any) -> tuple[Any, PackInfo]:
        batch = self._collate(rows)
        return batch, batch[INFO] if isinstance(batch, dict) and INFO in batch else PackInfo.of(
            rows
        )
