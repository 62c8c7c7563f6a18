"""`attach`: check a trainer, and then change it."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

from transformers import Trainer, TrainingArguments

from mlpack.common.errors import MlpackError, require_range
from mlpack.storage import PathLike
from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.hf import private
from mlpack.training.hf.boundary_guard import BoundaryGuard
from mlpack.training.hf.conflicts import (
    is_sft_trainer,
    masking_of,
    own_collator,
    require_loss_per_token,
    require_no_conflicts,
    require_sft_agrees,
    require_usual_loading,
)
from mlpack.training.hf.data import as_packs, require_packs, with_masking
from mlpack.training.hf.fitting import Fitting
from mlpack.training.hf.loaders import StepSampler
from mlpack.training.hf.on_packs import OnPacks, OnPacksWithSft
from mlpack.training.hf.progress import ProgressCallback
from mlpack.training.hf.tokenizers import adopt_chat_format, require_same_vocabulary
from mlpack.training.ranks import from_first_rank

AnyTrainer = TypeVar("AnyTrainer", bound=Trainer)

_MOST_OVERSHOOT = 1.5  # of `sequences_per_step`, where one pack on each rank holds more


def attach(
    trainer: AnyTrainer,
    trace: PathLike | None = None,
    seed: int | None = None,
    *,
    weights: Iterable[float] | None = None,
    weights_of: str = "packs",
    allow_change: bool = False,
    sequences_per_step: int | None = None,
    **collator_options: Any,
) -> AnyTrainer:
    """Make a `Trainer` or an `SFTTrainer` train on its packs as it would unpacked, and return it.

    Its `train_dataset` is a `PackedDataset` or the result of `pack_dataset`. Its batch sizes count
    packs, unless you give `sequences_per_step`. `trace` is a folder in which to record this run.
    Without a `seed`, here or in the trainer's arguments, a run draws a fresh one for its order, and
    a resumed run takes its checkpoint's. `weights` are the shares of a blend's sets, of packs
    or tokens. `allow_change` lets a resumed run have other weights, more sets or another size of
    step. Other options go to `collator_for`. Every rank must call this.

    The model and its loss are verified when training or evaluation begins.
    """
    if not isinstance(trainer, Trainer):
        cause = f"this is a {type(trainer).__name__}, not a trainer"
        raise MlpackError(cause, "Give a transformers Trainer, or TRL's SFTTrainer.")
    if isinstance(trainer, OnPacks):
        cause = "this trainer is attached already"
        raise MlpackError(cause, "Call `attach` once, and build a new trainer for a new `trace`.")
    require_usual_loading(trainer)
    require_loss_per_token(trainer)
    require_no_conflicts(trainer)
    seed = _order_seed(seed, trainer.args.data_seed)
    if allow_change and trainer.args.max_steps < 0:
        raise MlpackError("epochs cannot be counted across a change of course", "Set `max_steps`.")
    blend = {"weights": None if weights is None else list(weights), "weights_of": weights_of}
    _attach(trainer, trace, seed, blend, allow_change, sequences_per_step, collator_options)
    return trainer


def _attach(
    trainer: Any,
    trace: PathLike | None,
    seed: int | None,
    blend: dict[str, Any],
    allow_change: bool,
    sequences_per_step: int | None,
    collator_options: dict[str, Any],
) -> None:
    is_sft = is_sft_trainer(trainer)
    was_filtered = is_sft and trainer.args.max_length and private.was_prepared_by_trl(trainer)
    packs = require_packs(as_packs(trainer.train_dataset, "`train_dataset`", was_filtered))
    evaluation_data = as_packs(trainer.eval_dataset, "`eval_dataset`", was_filtered)
    if is_sft:
        require_sft_agrees(trainer.args, packs)
    collator = own_collator(trainer.data_collator, collator_options)
    masking = masking_of(trainer.data_collator)
    packs, evaluation_data = with_masking(packs, masking), with_masking(evaluation_data, masking)
    if collator is None:
        multiple = getattr(trainer.data_collator, "pad_to_multiple_of", None)
        collator_options = {"pad_to_multiple_of": multiple} | collator_options
    require_same_vocabulary(trainer, packs)
    adopt_chat_format(trainer, packs, is_sft=is_sft)

    def new_sampler() -> StepSampler:
        args = trainer.args
        sampler = StepSampler(
            require_packs(as_packs(trainer.train_dataset, "`train_dataset`")),
            args.train_batch_size,
            accumulation=args.gradient_accumulation_steps,
            seed=seed,
            rank=args.process_index,
            ranks=args.world_size,
            balance=True,
            **blend,
        )
        sampler.allows_change = allow_change
        # The default cannot be told from a choice, and would give every run the same order.
        chosen = from_first_rank(args.seed, None)
        if seed is None and chosen != TrainingArguments.seed:
            sampler.seed = chosen
        else:
            sampler.is_seed_drawn = seed is None
        return sampler

    def new_fitting(current: PackedDataset) -> Fitting:
        # The data may have been replaced since, and `model_init` makes a new model.
        require_same_vocabulary(trainer, current)
        adopt_chat_format(trainer, current, is_sft=is_sft)
        return Fitting(trainer.model, current, collator, collator_options)

    trainer.train_dataset = packs
    trainer.eval_dataset = evaluation_data
    if sequences_per_step is not None:
        trainer.args = _with_step_of(sequences_per_step, new_sampler().ratio, trainer)
    trainer._progress = ProgressCallback(new_sampler(), trace)
    trainer._guard = BoundaryGuard()
    trainer._new_sampler = new_sampler
    trainer._new_fitting = new_fitting
    trainer._own_class = own = type(trainer)
    trainer.loss_is_scaled_for_ga = True
    trainer.add_callback(trainer._progress)
    # A subclass of the trainer's own class keeps whatever else the user has overridden.
    trainer.__class__ = type(own.__name__, (OnPacksWithSft if is_sft else OnPacks, own), {})


def _order_seed(seed: int | None, data_seed: int | None) -> int | None:
    if None not in (seed, data_seed) and seed != data_seed:
        cause = f"`seed` is {seed}, but the trainer's `data_seed` is {data_seed}"
        raise MlpackError(cause, "Give one of them.")
    return data_seed if seed is None else seed


def _with_step_of(sequences: int, ratio: float, trainer: Trainer) -> TrainingArguments:
    """Arguments with the nearest whole number of packs. No batch grows, so memory does not."""
    require_range("`sequences_per_step`", sequences, 1)
    args = copy.copy(trainer.args)  # the user's may serve another trainer too
    least = ratio * args.world_size
    if least > _MOST_OVERSHOOT * sequences:
        cause = f"`sequences_per_step` is {sequences}, but a pack on each rank makes {least:,.1f}"
        raise MlpackError(cause, "Ask for more, or pack with a smaller `max_length`.")
    packs = max(round(sequences / least), 1)
    sizes = range(1, args.per_device_train_batch_size + 1)
    args.per_device_train_batch_size = max(size for size in sizes if packs % size == 0)
    args.gradient_accumulation_steps = packs // args.per_device_train_batch_size
    if trainer.is_deepspeed_enabled:
        cause = (
            "DeepSpeed has read the batch sizes already, so `sequences_per_step` cannot set them"
        )
        remedy = (
            f"Leave it out, and set `per_device_train_batch_size={args.train_batch_size}` and "
            f"`gradient_accumulation_steps={args.gradient_accumulation_steps}`."
        )
        raise MlpackError(cause, remedy)
    return args
