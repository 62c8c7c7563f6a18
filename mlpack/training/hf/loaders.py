"""The loaders that a trainer gets. Each serves one rank, so Accelerate must not prepare them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from math import ceil
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset
from transformers import TrainingArguments
from transformers.trainer_utils import seed_worker

from mlpack.training.samplers.sampler import PackSampler


class StepSampler(PackSampler):
    """Finds its place from the optimizer step alone.

    A trainer takes all epochs to be equally long, but a blend's may differ by a step. So the
    trainer's count of epochs is never asked for.
    """

    is_seed_drawn = False
    allows_change = False

    @property
    def sequences_per_epoch(self) -> float:
        return self._packs_in(0) * self.ratio

    @property
    def tokens_per_pack(self) -> float:
        return float(self._stored.shares @ self.dataset.tokens_per_pack())

    def steps_for(self, epochs: float) -> int:
        whole, part = divmod(epochs, 1)
        steps = sum(map(self._steps_in, range(int(whole))))
        return steps + ceil(part * self._steps_in(int(whole)))

    def go_to_step(self, step: int) -> None:
        """No further back than the course's origin."""
        step = max(step, self._origin.step)
        if step < self._epoch_start:
            self._go_to(self._origin.epoch)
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
        self._length = sampler.steps_for(1) * sampler.accumulation  # the trainer asks once

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[list]:
        return islice(self._sampler.batches_from(self._steps_done()), len(self))


class TrainerLoader(DataLoader):
    """Asks for its collator as each pass begins, since the model is not ready before."""

    def __init__(
        self,
        items: Dataset,
        batches: Iterable[list],
        verified_collator: Callable[[], Any],
        args: TrainingArguments,
    ) -> None:
        workers = args.dataloader_num_workers
        super().__init__(
            items,
            batch_sampler=batches,
            num_workers=workers,
            pin_memory=args.dataloader_pin_memory,
            persistent_workers=args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            worker_init_fn=partial(seed_worker, num_workers=workers, rank=args.process_index),
            # Or each pass would draw from the stream of dropout, and a resumed run would differ.
            generator=torch.Generator().manual_seed(torch.initial_seed()),
        )
        self._verified_collator = verified_collator

    def __iter__(self) -> Any:
        self.collate_fn = self._verified_collator()
        return super().__iter__()
