"""The loaders that a trainer gets. Each serves one rank, so Accelerate must not prepare them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from math import ceil
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import TrainingArguments
from transformers.trainer_utils import seed_worker

from mlpack.arrays import ceil_div
from mlpack.training.data.dataset import PackedDataset
from mlpack.training.data.pack_batch import EMPTY
from mlpack.training.loading.sampler import PackSampler


class StepSampler(PackSampler):
    """Finds its place from the optimizer step alone.

    A trainer takes all epochs to be equally long, but a blend's may differ by a step. So the
    trainer's count of epochs is never asked for.
    """

    @property
    def sequences_per_epoch(self) -> float:
        return self._packs_in(0) * self.ratio

    def steps_for(self, epochs: float) -> int:
        whole, part = divmod(epochs, 1)
        steps = sum(map(self._steps_in, range(int(whole))))
        return steps + ceil(part * self._steps_in(int(whole)))

    def go_to_step(self, step: int) -> None:
        if step < self._epoch_start:
            self._go_to(0)
        while step >= self._epoch_start + self._steps_in(self.epoch):
            self._go_to(self.epoch + 1)
        self._skipped = step - self._epoch_start
        self.consumed = 0
        self._moves_on = False

    def batches_from(self, step: int) -> Iterator[list]:
        """Without end. Workers fetch ahead, so a copy does the moving."""
        ahead = copy.copy(self)
        ahead.go_to_step(step)
        while True:
            yield from ahead
            ahead._go_to(ahead.epoch + 1)


class TrainingBatches:
    """An epoch's worth of batches, from the step that the trainer has come to."""

    def __init__(self, sampler: StepSampler, steps_done: Callable[[], int]) -> None:
        self._sampler = sampler
        self._steps_done = steps_done

    def __len__(self) -> int:
        return self._sampler.steps_for(1) * self._sampler.accumulation

    def __iter__(self) -> Iterator[list]:
        return islice(self._sampler.batches_from(self._steps_done()), len(self))


def evaluation_batches(packs: int, args: TrainingArguments) -> list[list[int]]:
    """Each pack once. Empty rows, and not repeats, give every rank as many batches."""
    size = args.eval_batch_size
    batches = ceil_div(packs, size * args.world_size)
    places = np.arange(batches * args.world_size * size).reshape(batches, args.world_size, size)
    return np.where(places < packs, places, EMPTY)[:, args.process_index].tolist()


def loader_of(
    packs: PackedDataset, batches: Iterable[list], collator: Any, args: TrainingArguments
) -> DataLoader:
    workers = args.dataloader_num_workers
    return DataLoader(
        packs,
        batch_sampler=batches,
        collate_fn=collator,
        num_workers=workers,
        pin_memory=args.dataloader_pin_memory,
        persistent_workers=args.dataloader_persistent_workers,
        prefetch_factor=args.dataloader_prefetch_factor,
        multiprocessing_context=args.dataloader_multiprocessing_context,
        worker_init_fn=partial(seed_worker, num_workers=workers, rank=args.process_index),
        # Or each pass would draw from the stream of dropout, and a resumed run would differ.
        generator=torch.Generator().manual_seed(torch.initial_seed()),
    )
