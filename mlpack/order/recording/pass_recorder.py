"""The state of one rank's trace, for `trace`, the sampler and `attach` alike."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from mlpack.common.arrays import ceil_div
from mlpack.common.errors import MlpackError
from mlpack.order.recording.recorder import TraceRecorder


@dataclass
class LoaderPass:
    """One pass over a loader, which is one epoch."""

    epoch: int
    first_step: int
    accumulation: int = 1
    batches: int = 0
    is_finished: bool = False
    # The loader, if it is an iterator. A new loop over one of those goes on where the last ended.
    iterator: Iterator[Any] | None = None

    @property
    def step(self) -> int:
        """The step that the next batch belongs to."""
        return self.first_step + self.batches // self.accumulation

    @property
    def next_step(self) -> int:
        """A last step that is short of batches counts."""
        return self.first_step + ceil_div(self.batches, self.accumulation)


class PassRecorder:
    """Its callers only say where each pass starts. The file is open from `begin` to `pause`."""

    def __init__(self, file: TraceRecorder, first_step: int = 0) -> None:
        self.file = file
        self.current: LoaderPass | None = None
        self.next_step = first_step  # the first that the trace lacks
        # These steps never start again, so a resume's cut need not wait to learn the epoch.
        file.close()

    @property
    def was_a_look(self) -> bool:
        """Whether the last pass was left after one step, as by `next(iter(loader))`."""
        last = self.current
        return last is not None and not last.is_finished and last.next_step == last.first_step + 1

    def begin(self, new: LoaderPass) -> LoaderPass:
        self.file.reopen()
        self.current = new
        return new

    def record(self, current: LoaderPass, samples: ArrayLike, columns: Mapping[str, Any]) -> None:
        if current is not self.current:
            cause = "a later pass has begun, and the two would mix in the trace"
            remedy = "Finish one loop before the next, and give each loader its own folder."
            raise MlpackError(cause, remedy, self.file.path)
        self.file.record(current.step, samples, columns={"epoch": current.epoch, **columns})
        current.batches += 1
        self.next_step = current.next_step

    def take_back(self, step: int) -> None:
        self.file.reopen()
        self.file.drop_from(step)
        self.next_step = step

    def pause(self, current: LoaderPass | None) -> None:
        if current is self.current:
            self.file.close()
