"""The methods that `attach` puts in front of a trainer's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch.utils.data import DataLoader

from mlpack.common.arrays import ceil_div
from mlpack.common.errors import MlpackError
from mlpack.training.collators.pack_info import INFO
from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.hf import private
from mlpack.training.hf.conflicts import require_no_conflicts
from mlpack.training.hf.evaluation import EvaluationOnPacks
from mlpack.training.hf.fitting import Fitting
from mlpack.training.hf.heads import WholeHead, may_chunk, reads_logits
from mlpack.training.hf.loaders import StepSampler, TrainerLoader, TrainingBatches
from mlpack.training.hf.losses import (
    as_a_whole_step,
    count_labels,
    require_no_loss_weights,
    weighted,
)
from mlpack.training.ranks import gather

_LIBRARIES = ("transformers.", "trl.", "mlpack.")  # their trainers pass a batch on whole


class OnPacks(private.PrivateOverrides, EvaluationOnPacks):
    _own_class: type  # the trainer's, before `attach`
    _new_sampler: Callable[[], StepSampler]
    _new_fitting: Callable[[PackedDataset], Fitting]
    _fitting: Fitting | None = None
    _is_verifying = False
    _has_computed_loss = False  # in this training step

    def train(self, *args: Any, **kwargs: Any) -> Any:
        require_no_conflicts(self)  # the settings and the data may have changed since `attach`
        self._progress.use(self._new_sampler())
        self._fitting = None
        private.note_batch_size(self)
        private.forget_preparation(self)
        try:
            return super().train(*args, **kwargs)
        finally:
            self._progress.close()
            self._guard.close()

    def _verified_collator(self, packs: PackedDataset) -> Any:
        """A loader asks as its pass begins, when the model is placed, sharded and patched."""
        if self._fitting is None:
            self._fitting = self._fit()
        if not self._own_class.__module__.startswith(_LIBRARIES):
            self._guard.watch(self)
        return self._fitting.collator_for(packs)

    def _fit(self) -> Fitting:
        fitting = self._new_fitting(self._progress.sampler.dataset)
        self._is_verifying = True
        try:
            with private.without_metrics(self), self._guard.noting_models():
                fitting.verify_loss(
                    partial(self._mean_loss, self.model),
                    reads_logits=reads_logits(self, self._own_class),
                    may_chunk=may_chunk(self),
                )
        finally:
            self._is_verifying = False
        # Or data that cannot be evaluated would end the run at its first evaluation.
        data: Any = self.eval_dataset
        for each in data.values() if isinstance(data, dict) else [data]:
            if isinstance(each, PackedDataset):
                self._require_same_vocabulary(each)
                fitting.collator_for(each)
        return fitting

    def get_train_dataloader(self) -> DataLoader:
        sampler = self._progress.sampler
        sizes = (self.args.train_batch_size, self.args.gradient_accumulation_steps)
        if sizes != (sampler.packs_per_batch, sampler.accumulation):
            cause = "the batch size or the accumulation has changed since the order was drawn"
            raise MlpackError(cause, "Set both in the arguments that the trainer is built with.")
        batches = TrainingBatches(sampler, lambda: self.state.global_step)
        collator = partial(self._verified_collator, sampler.dataset)
        return TrainerLoader(sampler.dataset, batches, collator, self.args)

    def get_resumed_dataloader(self, dataloader: DataLoader, num_batches: int) -> DataLoader:
        return dataloader  # it starts at the trainer's step by itself

    def set_initial_training_values(self, args: Any, dataloader: DataLoader) -> Any:
        """Count sequences as the samples, and the true steps of a blend's epochs."""
        values = super().set_initial_training_values(args, dataloader)
        _, steps_per_epoch, sequences, _, packs_per_step, batches_per_epoch, steps = values
        sampler = self._progress.sampler
        if args.max_steps < 0:
            steps = sampler.steps_for(args.num_train_epochs)
        epochs = ceil_div(steps, steps_per_epoch)
        samples = round(sampler.sequences_per_epoch * steps / steps_per_epoch)
        return epochs, steps_per_epoch, sequences, samples, packs_per_step, batches_per_epoch, steps

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: Any) -> Any:
        """The step's batches, and its labels on all ranks."""
        if self.state.global_step >= self.state.max_steps:
            # The trainer would take one more step when it resumes a run that had ended.
            self.control.should_training_stop = True
            return [], None
        batches = [next(epoch_iterator) for _ in range(num_batches)]
        self._progress.note_fetched(batches)
        labels = gather([sum(map(count_labels, batches))], None)
        return batches, sum(count for (count,) in labels)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        real_tokens = int(inputs[INFO].lengths.sum())
        self._has_computed_loss = False
        with self._guard.on(inputs):
            loss = super().training_step(model, inputs, num_items_in_batch)
        if not self._has_computed_loss:
            cause = "this trainer's own step does not give the whole batch to `compute_loss`"
            remedy = "Pass all its keys on, or use a PackLoader in your own loop."
            raise MlpackError(cause, remedy)
        # The trainer goes on to count the tokens, by summing this.
        inputs["attention_mask"] = torch.ones(real_tokens, dtype=torch.int64)
        return loss

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        # TRL is about to remove this argument, so it is passed on only where it was asked for.
        options = {"return_outputs": True} if return_outputs else {}
        if INFO not in inputs:
            return super().compute_loss(
                model, inputs, num_items_in_batch=num_items_in_batch, **options
            )
        require_no_loss_weights(inputs)
        self._has_computed_loss = True
        head = WholeHead()
        if self._fitting is not None and not return_outputs:
            head = self._fitting.head
        result = self._mean_loss(model, head, inputs, **options)
        mean, outputs = result if return_outputs else (result, None)
        labels = count_labels(inputs)
        weight = float(labels > 0)
        if labels and num_items_in_batch is not None and not self._is_evaluating:
            # The ranks' gradients are averaged, and not summed.
            weight = labels / float(num_items_in_batch) * self.args.world_size
        loss = weighted(mean, weight)
        return (loss, outputs) if return_outputs else loss

    def _mean_loss(self, model: Any, head: WholeHead, batch: Any, **options: Any) -> Any:
        """The trainer's own loss, as the mean over this batch's labels."""
        labels = torch.tensor(max(count_labels(batch), 1), device=self.args.device)
        batch = {name: value for name, value in batch.items() if name != INFO}
        with as_a_whole_step(self), head.inputs(batch) as inputs:
            return super().compute_loss(model, inputs, num_items_in_batch=labels, **options)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._is_verifying:  # a loss may log, but these batches are not the run's
            return
        if "loss" in logs:
            logs.update(self._progress.take_logs())
        super().log(logs, *args, **kwargs)


class OnPacksWithSft(OnPacks):
    """TRL counts tokens by summing the attention mask, which does not work for a pack's."""

    def _mean_loss(self, model: Any, head: WholeHead, batch: Any, **options: Any) -> Any:
        if isinstance(batch.get("attention_mask"), dict):
            batch = batch | {"attention_mask": _MasksByLayer(batch["attention_mask"])}
        return super()._mean_loss(model, head, batch, **options)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        for metrics in private.trl_metrics(self).values():
            if "num_tokens" in metrics:
                metrics["num_tokens"] = [self._progress.tokens]
            # TRL notes 0 for a batch that has no labels on any rank, as in a short last step.
            had_labels = [entropy != 0 for entropy in metrics.get("entropy", ())]
            if any(had_labels):
                for name in ("entropy", "mean_token_accuracy"):
                    metrics[name] = list(compress(metrics[name], had_labels))
        super().log(logs, *args, **kwargs)


class _MasksByLayer(dict):
    def sum(self) -> torch.Tensor:
        return next(iter(self.values())).new_zeros(())
