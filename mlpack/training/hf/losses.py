"""A batch's mean loss over its labels, whichever way the model or the trainer computes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import IGNORED_LABEL
from mlpack.training.collators.pack_info import INFO
from mlpack.training.datasets.dataset import PackedDataset

_PACKS_SEARCHED = 1000  # for a label, before training


def count_labels(batch: Mapping[str, Any]) -> int:
    return int((batch["labels"] != IGNORED_LABEL).sum())


def require_labels(collator: Any, packs: PackedDataset) -> torch.Tensor:
    """Gives some. Without any, every step would have a loss of 0."""
    numbers = np.linspace(0, len(packs) - 1, min(len(packs), _PACKS_SEARCHED), dtype=int)
    for number in numbers.tolist():
        batch = collator([packs[number]])
        require_no_loss_weights(batch)
        if count_labels(batch):
            return batch["labels"][batch["labels"] != IGNORED_LABEL]
    cause = f"no token is a target, in {len(numbers):,} packs from all over `train_dataset`"
    remedy = (
        "Correct its labels or masks. An encoder needs stored labels, or a "
        "DataCollatorForLanguageModeling as the trainer's `data_collator`."
    )
    raise MlpackError(cause, remedy)


def require_no_loss_weights(batch: Mapping[str, Any]) -> None:
    weights = batch[INFO].loss_weights
    if weights is not None and not np.isin(weights, (0, 1)).all():
        cause = "the data has loss weights, and a trainer's loss would leave them out"
        remedy = "Name their column in `ignore`, or weight the loss in your own loop."
        raise MlpackError(cause, remedy)


@contextmanager
def as_a_whole_step(trainer: Any) -> Iterator[None]:
    """Keep `compute_loss` from scaling for the ranks, or a router's loss for accumulation.

    Many models take `num_items_in_batch` and ignore it. Given the batch's own count, those that use
    it and those that do not both return the mean.
    """
    batches = getattr(trainer, "current_gradient_accumulation_steps", 1)
    trainer.current_gradient_accumulation_steps = 1
    trainer.args.average_tokens_across_devices = False
    try:
        yield
    finally:
        trainer.current_gradient_accumulation_steps = batches
        trainer.args.average_tokens_across_devices = True


def weighted(mean: torch.Tensor, weight: float) -> torch.Tensor:
    """A mean over no labels may be NaN. Its backward pass must still run, for the other ranks."""
    return (mean if weight else mean.nan_to_num()) * weight
