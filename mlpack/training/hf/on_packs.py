"""The methods that `attach` puts in front of a trainer's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from transformers import Trainer

from mlpack.arrays import ceil_div
from mlpack.errors import MlpackError
from mlpack.training.collators.pack_info import INFO
from mlpack.training.data.dataset import PackedDataset
from mlpack.training.hf.collators import verify_longer, wide_enough
from mlpack.training.hf.conflicts import require_no_conflicts
from mlpack.training.hf.data import as_packs
from mlpack.training.hf.loaders import StepSampler, TrainingBatches, evaluation_batches, loader_of
from mlpack.training.hf.losses import (
    as_a_whole_step,
    count_labels,
    require_no_loss_weights,
    weighted,
)
from mlpack.training.hf.progress import Progress
from mlpack.training.ranks import gather


class OnPacks(Trainer):
    model: Any
    _progress: Progress
    _new_sampler: Callable[[], StepSampler]
    _longest_proved: int  # the longest sequence of any data that the proof has seen
    _has_unknown_weights = False  # in the checkpoint that was loaded last
    _given_collator: Any  # it goes on serving evaluation data that is not packed
    _evaluated: torch.Tensor | None = None  # in an evaluation, this rank's summed loss and labels

    # Training

    def train(self, *args: Any, **kwargs: Any) -> Any:
        require_no_conflicts(self)  # the settings may have changed since `attach`
        sampler = self._new_sampler()
        self._verify(sampler.dataset)
        if not self._progress.has_begun:
            sampler.seed = self._progress.sampler.seed  # a look at the loader showed this order
        self._progress.sampler = sampler
        self._forget_preparation()
        return super().train(*args, **kwargs)

    def _verify(self, packs: PackedDataset) -> None:
        """Data may be given or replaced after `attach`."""
        proved = self._longest_proved
        self._longest_proved = verify_longer(self.model, self.data_collator, packs, proved)

    def _forget_preparation(self) -> None:
        """After `evaluate`, Accelerate takes the model as prepared, and no gradients are shared."""
        if self.args.world_size == 1 or self.is_fsdp_enabled or self.is_deepspeed_enabled:
            return
        modules = self.model_wrapped.modules()
        if not any(isinstance(module, DistributedDataParallel) for module in modules):
            vars(self.model).pop("_is_accelerate_prepared", None)
            self.model_wrapped = self.model

    def get_train_dataloader(self) -> DataLoader:
        sampler = self._progress.sampler
        sizes = (self._train_batch_size, self.args.gradient_accumulation_steps)
        if sizes != (sampler.packs_per_batch, sampler.accumulation):
            cause = "the batch size or the accumulation has changed since the order was drawn"
            raise MlpackError(cause, "Set both in the arguments that the trainer is built with.")
        batches = TrainingBatches(sampler, lambda: self.state.global_step)
        return loader_of(sampler.dataset, batches, self.data_collator, self.args)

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

    def num_examples(self, dataloader: DataLoader) -> int:
        if isinstance(dataloader.dataset, PackedDataset):
            return dataloader.dataset.sequences
        return super().num_examples(dataloader)

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: Any) -> Any:
        """The step's batches, and its labels on all ranks."""
        batches = [next(epoch_iterator) for _ in range(num_batches)]
        self._progress.note_fetched(batches)
        labels = gather([sum(map(count_labels, batches))], None)
        return batches, sum(count for (count,) in labels)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if INFO not in inputs:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        require_no_loss_weights(inputs)
        labels = count_labels(inputs)
        with as_a_whole_step(self):
            result: Any = super().compute_loss(
                model,
                self._model_inputs(inputs),
                return_outputs=return_outputs,
                num_items_in_batch=torch.tensor(max(labels, 1), device=self.args.device),
            )
        mean, outputs = result if return_outputs else (result, None)
        weight = float(labels > 0)
        if self._evaluated is not None:
            self._evaluated += torch.tensor([weighted(mean, weight).item() * labels, labels])
        elif labels and num_items_in_batch is not None:
            # The ranks' gradients are averaged, and not summed.
            weight = labels / float(num_items_in_batch) * self.args.world_size
        loss = weighted(mean, weight)
        return (loss, outputs) if return_outputs else loss

    def _model_inputs(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in batch.items() if name != INFO}

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs:
            logs.update(self._progress.take_logs())
        super().log(logs, *args, **kwargs)

    def _track_num_input_tokens(self, inputs: Any) -> None:
        """The trainer would sum the attention mask, or leave out each token that looks like pad."""
        if self.args.include_num_input_tokens_seen == "non_padding":
            real = torch.ones(int(inputs[INFO].lengths.sum()), dtype=torch.int64)
            inputs = {"input_ids": real, "attention_mask": real}
        super()._track_num_input_tokens(inputs)

    # Checkpoints

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        """The trainer would take one more step when it resumes a run that had ended."""
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        self._has_unknown_weights = bool(load_result.unexpected_keys)
        super()._issue_warnings_after_load(load_result)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """Some weights, such as Mixtral's experts, are saved under other names than they have.

        The trainer would pass them over, and go on with untrained ones.
        """
        self._has_unknown_weights = False
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        if self._has_unknown_weights:
            saved = type(self.model).from_pretrained(
                resume_from_checkpoint, config=self.model.config, dtype=self.model.dtype
            )
            self.model.load_state_dict(saved.state_dict())

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """No checkpoint may be ahead of any rank's trace."""
        self._progress.sync()
        if not self.args.enable_jit_checkpoint:  # that saves on a signal, which a rank may not get
            self.accelerator.wait_for_everyone()
        super()._save_checkpoint(*args, **kwargs)

    # Evaluation

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader:
        data: Any = self.eval_dataset
        if eval_dataset is not None:
            data = data[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        stock = super().get_eval_dataloader
        return self._evaluation_loader(data, "`eval_dataset`", lambda: stock(eval_dataset))

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        stock = super().get_test_dataloader
        return self._evaluation_loader(test_dataset, "`test_dataset`", lambda: stock(test_dataset))

    def _evaluation_loader(self, data: Any, name: str, stock: Callable[[], Any]) -> DataLoader:
        packs = as_packs(data, name)
        if isinstance(packs, PackedDataset):
            self._verify(packs)
            batches = evaluation_batches(len(packs), self.args)
            return loader_of(packs, batches, wide_enough(self.data_collator, packs), self.args)
        ours, self.data_collator = self.data_collator, self._given_collator
        try:
            return stock()
        finally:
            self.data_collator = ours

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
        packs = dataloader.dataset
        if not isinstance(packs, PackedDataset):
            return super().evaluation_loop(*arguments)
        totals = self._evaluated = torch.zeros(2, dtype=torch.float64)
        try:
            output: Any = super().evaluation_loop(*arguments)
        finally:
            self._evaluated = None
        loss, labels = self.accelerator.reduce(totals.float().to(self.args.device), "sum")
        output.metrics[f"{metric_key_prefix}_loss"] = (loss / labels).item()
        output.metrics[f"{metric_key_prefix}_sequences"] = packs.sequences
        return output._replace(num_samples=packs.sequences)


class OnPacksWithSft(OnPacks):
    """TRL counts tokens by summing the attention mask, which does not work for a pack's."""

    _metrics: dict[str, dict[str, list[float]]]

    def _model_inputs(self, batch: dict[str, Any]) -> dict[str, Any]:
        inputs = super()._model_inputs(batch)
        if isinstance(inputs.get("attention_mask"), dict):
            inputs["attention_mask"] = _MasksByLayer(inputs["attention_mask"])
        return inputs

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        for metrics in self._metrics.values():
            if "num_tokens" in metrics:
                metrics["num_tokens"] = [self._progress.tokens]
            # TRL notes 0 for a batch that has no labels on any rank, as in a short last step.
            had_labels = [entropy != 0 for entropy in metrics.get("entropy", ())]
            if any(had_labels):
                for name in ("entropy", "mean_token_accuracy"):
                    metrics[name] = list(compress(metrics[name], had_labels))
        super().log(logs, *args, **kwargs)

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """`evaluate` calls this on the data that it is given."""
        packs = as_packs(dataset, "`eval_dataset`")
        if isinstance(packs, PackedDataset):
            return packs
        return super()._prepare_dataset(dataset, *args, **kwargs)  # type: ignore[misc]


class _MasksByLayer(dict):
    def sum(self) -> torch.Tensor:
        return next(iter(self.values())).new_zeros(())
