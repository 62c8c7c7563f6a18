"""`mlpack.trace`: record any loader by wrapping it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from mlpack.common.errors import MlpackError, require_range
from mlpack.order.recording.batch_fields import Field, read_batch
from mlpack.order.recording.counting import PassCounter
from mlpack.order.recording.csv_rows import require_column_names
from mlpack.order.recording.launchers import find_world
from mlpack.order.recording.recorder import MAX_STEP
from mlpack.storage import PathLike, explaining_os_errors, local_path

Batch = TypeVar("Batch")
# By process, folder and rank. A forked child must not go on with its parent's count.
_runs: dict[tuple[int, Path, int], PassCounter] = {}


def trace(
    batches: Iterable[Batch],
    folder: PathLike,
    ids: Field | None = None,
    *,
    columns: Mapping[str, Field | None] | None = None,
    rank: int | None = None,
    accumulation: int = 1,
    resume_at: int | None = None,
) -> Iterable[Batch]:
    """Yield the same `batches`, and record each in this run's `folder` as it is handed out.

    `ids`, and each value of `columns`, is a key or a function of a batch. Without `ids`, a batch
    is a list of ids, or comes from one of mlpack's collators. An optimizer step is `accumulation`
    batches. Each pass is an epoch, and calling this again in one process goes on counting.

    The rank is that of `torch.distributed`, torchrun, MPI or Slurm. A model-parallel run passes its
    data-parallel `rank`. After a restart, `resume_at` is the number of steps in the checkpoint.
    """
    columns = dict(columns or {})
    require_column_names(columns)
    require_range("`accumulation`", accumulation, 1)
    if rank is not None:
        require_range("`rank`", rank, 0)
    if resume_at is not None:
        require_range("`resume_at`", resume_at, 0, MAX_STEP)
    if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
        cause = f"`batches` is of type {type(batches).__name__}"
        raise MlpackError(cause, "Give a loader, or any other iterable of batches.")
    with explaining_os_errors(folder):
        counter = _counter_of(
            local_path(folder, "the folder in which a run is recorded").resolve(), rank, resume_at
        )
    wrapper = _TracedIterator if isinstance(batches, Iterator) else _Traced
    return wrapper(batches, counter, ids=ids, columns=columns, accumulation=accumulation)


def _counter_of(folder: Path, rank: int | None, resume_at: int | None) -> PassCounter:
    world = find_world(rank)
    key = (os.getpid(), folder, world.rank)
    counter = _runs.get(key)
    if counter is not None and counter.is_current() and resume_at in (None, counter.resume_at):
        counter.may_repeat_resume = resume_at is not None
        return counter
    _runs[key] = PassCounter(folder, world, resume_at)
    return _runs[key]


class _Traced(Generic[Batch]):
    """Stands in for the loader: `len`, `set_epoch` and the like are the loader's own."""

    def __init__(
        self,
        batches: Iterable[Batch],
        counter: PassCounter,
        *,
        ids: Field | None,
        columns: Mapping[str, Field | None],
        accumulation: int,
    ) -> None:
        self._batches = batches
        self._counter = counter
        self._ids = ids
        self._columns = columns
        self._accumulation = accumulation

    def __iter__(self) -> Iterator[Batch]:
        return self._one_pass()

    def __len__(self) -> int:
        return len(cast(Sized, self._batches))

    def __bool__(self) -> bool:
        return self._length() != 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._batches, name)

    def _one_pass(self) -> Iterator[Batch]:
        counter = self._counter
        iterator = self._batches if isinstance(self._batches, Iterator) else None
        current = counter.begin_pass(self._accumulation, iterator)
        try:
            length = self._length()
            # Nothing is fetched ahead, so a loader's own saved place stays true.
            for batch in self._batches:
                samples, values = read_batch(batch, self._ids, self._columns)
                counter.record(current, samples, values)
                if current.batches == length:  # the loop may never ask for another
                    counter.finish(current)
                yield batch
            counter.finish(current)
        finally:
            counter.recorder.pause(current)

    def _length(self) -> int | None:
        try:
            return len(self)
        except (TypeError, NotImplementedError, ValueError):  # as streaming loaders raise
            return None


class _TracedIterator(_Traced[Batch]):
    """An iterator has one pass, and works with `next`."""

    _pass: Iterator[Batch] | None = None

    def __iter__(self) -> Iterator[Batch]:
        return self

    def __next__(self) -> Batch:
        if self._pass is None:
            self._pass = self._one_pass()
        try:
            return next(self._pass)
        except BaseException:
            self._pass = None  # some iterators go on after an error, or start again
            raise
