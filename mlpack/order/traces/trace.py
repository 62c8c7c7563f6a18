"""A trace: what one run consumed, as arrays sorted by step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, scramble
from mlpack.common.errors import brief
from mlpack.sequences.ragged import Column

_COLUMNS = ("step", "sample", "epoch", "rank", "pack", "length", "offset", "source", "file")
_NAME_WIDTH_SHOWN = 60


class SampleNames(NamedTuple):
    """Sample ids that were written as text, beside the numbers that stand for them."""

    ids: Array
    text: Column


class SampleId(NamedTuple):
    """Which sample a row is, as the user wrote it. Sets of a blend and pieces share their ids."""

    sample: str
    offset: int = 0  # where the piece starts in its sequence
    source: int | None = None  # its set's place in a blend

    def __str__(self) -> str:
        piece = f" from token {self.offset}" if self.offset else ""
        return self.sample + piece + ("" if self.source is None else f" of set {self.source}")


@dataclass(frozen=True)
class Trace:
    """Each array has an item per sequence. An id that was a name is its hash, and is negative."""

    path: str
    step: Array
    sample: Array
    epoch: Array | None = None
    rank: Array | None = None
    pack: Array | None = None
    length: Array | None = None
    offset: Array | None = None  # where a piece starts in its sequence
    source: Array | None = None  # its set's place in a blend
    file: Array | None = None  # the stored file that a sample came from, as a place in `file_names`
    file_names: tuple[str, ...] = ()  # in natural order, without the folder that they share
    covariates: dict[str, Array] = field(default_factory=dict)
    planned: bool = False  # written by `mlpack order`, and not by a run
    # In Megatron's index cache, which has no steps, and whose epochs are shuffled together.
    index_epochs: int | None = None
    index_documents: int | None = None  # that it lists, whether or not they are served
    names: list[SampleNames] = field(default_factory=list)
    # Where `sample` was changed to number the pieces of packed data: each one's id and offset.
    piece_of: Callable[[int], tuple[int, int]] | None = None

    def take(self, rows: Array | slice) -> Trace:
        taken = {}
        for name in _COLUMNS:
            column = getattr(self, name)
            if column is not None:
                taken[name] = column[rows]
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        return replace(self, covariates=covariates, **taken)

    def keys(self) -> Array:
        """One number for each `SampleId`. Two ids share one with a chance of 2**-64."""
        keys = self.sample
        for part in (self.offset, self.source):
            if part is not None:
                keys = scramble(scramble(keys) + part.astype(np.uint64))
        return keys

    def id_at(self, row: int) -> SampleId:
        own = self.id_of(self.sample[row])
        offset = own.offset if self.offset is None else int(self.offset[row])
        return SampleId(own.sample, offset, None if self.source is None else int(self.source[row]))

    def id_of(self, number: int) -> SampleId:
        """Of a value that `sample` has, or lacks."""
        sample, offset = (number, 0) if self.piece_of is None else self.piece_of(number)
        return SampleId(self._name_of(sample), int(offset))

    def _name_of(self, sample: int) -> str:
        if sample < 0:
            for ids, text in self.names:
                rows = np.flatnonzero(ids == sample)
                if len(rows):
                    return repr(brief(text[int(rows[0])].as_py(), _NAME_WIDTH_SHOWN))
        return str(sample)

    def in_step_order(self) -> Trace:
        trace = self._with_counting_steps()
        is_sorted = (trace.step[1:] >= trace.step[:-1]).all()
        return trace if is_sorted else trace.take(_sorting_order(trace.step))

    def _with_counting_steps(self) -> Trace:
        """Some loaders start their steps again in each epoch."""
        if self.epoch is None or self.epoch.min() == self.epoch.max():
            return self
        in_first_epoch = self.epoch == self.epoch.min()
        first_steps = self.step[in_first_epoch]
        later_start = self.step[~in_first_epoch].min()
        starts_again = later_start < first_steps.max() and later_start <= first_steps.min() + 1
        if not starts_again:
            return self
        steps_per_epoch = int(self.step.max()) - int(self.step.min()) + 1
        epochs_before = self.epoch.astype(np.int64) - self.epoch.min()
        return replace(self, step=self.step + epochs_before * steps_per_epoch)


def _sorting_order(step: Array) -> Array:
    first = int(step.min())
    if int(step.max()) - first < 2**16:  # NumPy sorts 16-bit keys by radix
        return np.argsort((step - first).astype(np.uint16), kind="stable")
    return np.argsort(step)
