"""Evaluation on packs: each sequence once, and predictions as an unpacked run has them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset
from transformers import Trainer, TrainingArguments

from mlpack.common.arrays import ceil_div
from mlpack.sequences.columns.layout import IGNORED_LABEL, TOKENS
from mlpack.training.collators.pack_info import INFO
from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.datasets.examples import as_row, examples_of
from mlpack.training.datasets.pack_batch import EMPTY
from mlpack.training.hf.boundary_guard import BoundaryGuard
from mlpack.training.hf.data import as_packs
from mlpack.training.hf.loaders import TrainerLoader
from mlpack.training.hf.losses import count_labels
from mlpack.training.hf.progress import ProgressCallback
from mlpack.training.hf.tokenizers import require_same_vocabulary
from mlpack.training.ranks import gather


class EvaluationOnPacks(Trainer):
    """A loss alone is computed on the stored packs. Predictions need a row for each sequence."""

    _verified_collator: Callable[[PackedDataset], Any]
    _progress: ProgressCallback
    _guard: BoundaryGuard
    _is_evaluating = False
    _totals = torch.zeros(2, dtype=torch.float64)  # this rank's summed loss, and its labels

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader:
        data: Any = self.eval_dataset
        if eval_dataset is not None:
            data = data[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        packs = as_packs(data, "`eval_dataset`")
        if not isinstance(packs, PackedDataset):
            return super().get_eval_dataloader(eval_dataset)
        has_metrics = self.compute_metrics is not None and not self.args.prediction_loss_only
        return self._loader(packs, _Sequences(packs) if has_metrics else packs)

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        packs = as_packs(test_dataset, "`test_dataset`")
        if not isinstance(packs, PackedDataset):
            return super().get_test_dataloader(test_dataset)
        return self._loader(packs, _Sequences(packs))

    def _require_same_vocabulary(self, packs: PackedDataset) -> None:
        """The training data's tokenizer has been compared already."""
        if packs.tokenizers() != self._progress.sampler.dataset.tokenizers():
            require_same_vocabulary(self, packs)

    def _loader(self, packs: PackedDataset, items: Any) -> DataLoader:
        self._require_same_vocabulary(packs)
        batches = _each_once(len(items), self.args)
        return TrainerLoader(items, batches, partial(self._verified_collator, packs), self.args)

    def evaluation_loop(
        self,
        dataloader: DataLoader,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """The trainer's own loss is a mean of the batches' means."""
        arguments = (dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        if not isinstance(dataloader, TrainerLoader):
            return super().evaluation_loop(*arguments)
        self._is_evaluating = True
        self._totals = torch.zeros(2, dtype=torch.float64)
        try:
            output: Any = super().evaluation_loop(*arguments)
        finally:
            self._is_evaluating = False
            self.gather_function = self.accelerator.gather_for_metrics
            if not self.is_in_train:
                self._guard.close()
        loss, labels = self.accelerator.reduce(self._totals.float().to(self.args.device), "sum")
        sequences = self.num_examples(dataloader)
        output.metrics.pop(f"{metric_key_prefix}_loss", None)
        if labels:
            output.metrics[f"{metric_key_prefix}_loss"] = (loss / labels).item()
        output.metrics[f"{metric_key_prefix}_sequences"] = sequences
        return output._replace(num_samples=sequences)

    def prediction_step(
        self, model: Any, inputs: Any, prediction_loss_only: bool, ignore_keys: Any = None
    ) -> Any:
        arguments = (model, inputs, prediction_loss_only, ignore_keys)
        if INFO not in inputs:
            return super().prediction_step(*arguments)
        batch = dict(inputs)  # a trainer's own step may take keys out
        with self._guard.on(batch):
            loss, logits, labels = super().prediction_step(*arguments)
        if loss is not None and (count := count_labels(batch)):
            self._totals = self._totals + torch.tensor(
                [float(loss) * count, count], dtype=torch.float64
            )
        if prediction_loss_only:
            return loss, logits, labels
        lengths = batch[INFO].lengths.tolist()
        in_rows = partial(_in_rows, shape=batch[TOKENS].shape, lengths=lengths or [1])
        inputs[TOKENS] = in_rows(batch[TOKENS])  # for `include_for_metrics`
        sequences = sum(count for (count,) in gather([len(lengths)], None))
        self.gather_function = partial(self._gather_rows, sequences)
        logits, labels = tree_map_only(Tensor, in_rows, (logits, labels))
        if (
            lengths
            and isinstance(labels, Tensor)
            and (firsts := batch[INFO].first_labels) is not None
        ):
            labels[:, 0] = torch.from_numpy(firsts)
        return loss, logits, labels

    def _gather_rows(self, sequences: int, values: Any) -> Any:
        """In the last batch the first ranks have the sequences, so the fillers come last."""
        everyone = self.accelerator.gather(self.accelerator.pad_across_processes(values))
        return tree_map_only(Tensor, lambda rows: rows[:sequences] if rows.ndim else rows, everyone)

    def num_examples(self, dataloader: DataLoader) -> int:
        if isinstance(dataloader.dataset, PackedDataset):
            return dataloader.dataset.sequences
        return super().num_examples(dataloader)


class _Sequences(Dataset):
    """Item `i` is the source's sequence `i`, as a pack of its own."""

    def __init__(self, packs: PackedDataset) -> None:
        self._packs = packs
        self._places = packs.source_order()
        self._offsets = packs.lengths_in(range(len(packs))).offsets

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if index == EMPTY:
            return self._packs[EMPTY]
        place = self._places[index]
        pack = int(np.searchsorted(self._offsets, place, "right")) - 1
        batch = self._packs.__getitems__([pack])
        return as_row(list(examples_of(batch, [place - self._offsets[pack]])))


def _each_once(items: int, args: TrainingArguments) -> list[list[int]]:
    """This rank's batches. An empty row, and not a repeat, gives every rank as many."""
    size = args.eval_batch_size
    stride = size * args.world_size
    starts = range(args.process_index * size, ceil_div(items, stride) * stride, stride)
    return [list(range(start, min(start + size, items))) or [EMPTY] for start in starts]


def _in_rows(values: Tensor, shape: torch.Size, lengths: list[int]) -> Tensor:
    """Per-token values with a row for each sequence, padded as the trainer pads between batches."""
    if values.shape[:2] != shape:
        return values
    if len(values) == 1:
        rows = list(values[0, : sum(lengths)].split(lengths))
    else:
        rows = [row[:length] for row, length in zip(values, lengths, strict=True)]
    return pad_sequence(rows, batch_first=True, padding_value=IGNORED_LABEL)
