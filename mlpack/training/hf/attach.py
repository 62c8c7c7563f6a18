"""`attach`: check a trainer, and then change it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

from transformers import Trainer

from mlpack.errors import MlpackError
from mlpack.files import PathLike
from mlpack.training.hf.collators import longest_in, verified_collator, verify_longer
from mlpack.training.hf.conflicts import (
    require_loss_per_token,
    require_no_conflicts,
    require_sft_agrees,
    require_usual_loading,
)
from mlpack.training.hf.data import as_packs, require_packs
from mlpack.training.hf.loaders import StepSampler
from mlpack.training.hf.losses import require_labels
from mlpack.training.hf.on_packs import OnPacks, OnPacksWithSft
from mlpack.training.hf.progress import Progress
from mlpack.training.hf.sft_constructor import is_sft_trainer, release_loaders

AnyTrainer = TypeVar("AnyTrainer", bound=Trainer)


def attach(
    trainer: AnyTrainer,
    trace: PathLike | None = None,
    seed: int | None = None,
    *,
    weights: Iterable[float] | None = None,
    **collator_options: Any,
) -> AnyTrainer:
    """Make a `Trainer` or an `SFTTrainer` train on its packs as it would unpacked, and return it.

    Its `train_dataset` is a `PackedDataset` or the result of `pack_dataset`, and its batch sizes
    count packs. `trace` is a folder in which to record this run. Without a `seed`, a run draws a
    fresh one for its order, and a resumed run takes its checkpoint's. `weights` are the shares of a
    blend's sets. Other options go to `collator_for`. Every rank must call this.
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
    _attach(trainer, trace, _order_seed(seed, trainer.args.data_seed), weights, collator_options)
    return trainer


def _attach(
    trainer: Any,
    trace: PathLike | None,
    seed: int | None,
    weights: Iterable[float] | None,
    collator_options: dict[str, Any],
) -> None:
    args = trainer.args
    is_sft = is_sft_trainer(trainer)
    was_filtered = is_sft and args.max_length is not None and not trainer._skip_prepare_dataset
    packs = require_packs(as_packs(trainer.train_dataset, "`train_dataset`", was_filtered))
    evaluation_data = as_packs(trainer.eval_dataset, "`eval_dataset`", was_filtered)
    if is_sft:
        require_sft_agrees(args, packs)
    collator = verified_collator(trainer, packs, collator_options)
    longest_proved = verify_longer(trainer.model, collator, evaluation_data, longest_in(packs))
    require_labels(collator, packs)
    shares = None if weights is None else list(weights)

    def new_sampler() -> StepSampler:
        return StepSampler(
            require_packs(as_packs(trainer.train_dataset, "`train_dataset`")),
            args.train_batch_size,
            accumulation=args.gradient_accumulation_steps,
            seed=seed,
            rank=args.process_index,
            ranks=args.world_size,
            weights=shares,
            balance=True,
        )

    trainer.train_dataset = packs
    trainer.eval_dataset = evaluation_data
    trainer._progress = Progress(new_sampler(), trace)
    trainer._longest_proved = longest_proved
    trainer._new_sampler = new_sampler
    trainer._given_collator = trainer.data_collator
    trainer.data_collator = collator
    trainer.loss_is_scaled_for_ga = True
    trainer.add_callback(trainer._progress)
    release_loaders(trainer)
    # A subclass of the trainer's own class keeps whatever else the user has overridden.
    own = type(trainer)
    trainer.__class__ = type(own.__name__, (OnPacksWithSft if is_sft else OnPacks, own), {})


def _order_seed(seed: int | None, data_seed: int | None) -> int | None:
    """`args.seed` is 42 unless it is set, so that would give every run the same order."""
    if None not in (seed, data_seed) and seed != data_seed:
        cause = f"`seed` is {seed}, but the trainer's `data_seed` is {data_seed}"
        raise MlpackError(cause, "Give one of them.")
    return data_seed if seed is None else seed
