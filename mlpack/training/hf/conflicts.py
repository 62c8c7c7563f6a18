"""Settings of a trainer that packs would break, or that would silently have no effect."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from transformers import (
    DataCollatorForLanguageModeling,
    DataCollatorWithPadding,
    Trainer,
    default_data_collator,
)

from mlpack.common.errors import MlpackError, require_choice
from mlpack.sequences.columns.layout import TOKENS, Role
from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.datasets.memory_packs import MemoryPacks
from mlpack.training.hf import private

_ORDERS = "would change the order, which mlpack draws"
_DEALS = "would deal the batches to the ranks a second time"

# Each setting's name, the value that it needs, and what any other would do.
_TRAINER_SETTINGS = (
    ("train_sampling_strategy", "random", _ORDERS),
    ("dataloader_in_order", True, "would make the order depend on the workers"),
    ("dataloader_drop_last", False, "would leave out the last packs of each epoch"),
    ("ignore_data_skip", False, "would repeat samples after a resume"),
    ("auto_find_batch_size", False, "would change the batch size in the middle of a trace"),
    ("average_tokens_across_devices", True, "would weigh the ranks alike, and not the tokens"),
    ("neftune_noise_alpha", None, "scales its noise by the row's length, which packing changes"),
    ("batch_eval_metrics", False, "needs Accelerate's loader to find the last batch"),
)
_ACCELERATOR_SETTINGS = (("split_batches", False, _DEALS), ("dispatch_batches", False, _DEALS))
_SFT_SETTINGS = (
    ("packing", False, "would pack the packs again"),
    ("eval_packing", False, "would pack the packs again"),
    ("padding_free", False, "would take a whole pack for one sequence"),
    ("shuffle_dataset", False, _ORDERS),
)
_PAIR_LABELS = ("next_sentence_label", "sentence_order_label")
_REPLACED_METHODS = ("get_train_dataloader", "get_batch_samples")
_COLLATOR_OPTIONS = ("ignore", "shifted_labels", "pad_to_multiple_of")
_SFT_MODULE = "trl.trainer.sft_trainer"


def is_sft_trainer(trainer: object) -> bool:
    """Whoever has one has imported TRL, which is slow to load and may be absent."""
    return _SFT_MODULE in sys.modules and isinstance(trainer, sys.modules[_SFT_MODULE].SFTTrainer)


def require_no_conflicts(trainer: Trainer) -> None:
    """One error names all the settings, so that they can be mended at once."""
    conflicts = [
        *_wrong_settings(trainer.args, _TRAINER_SETTINGS),
        *_wrong_settings(trainer.args.accelerator_config, _ACCELERATOR_SETTINGS),
        *_wrong_settings(trainer.args, _SFT_SETTINGS if is_sft_trainer(trainer) else ()),
    ]
    if conflicts:
        causes, remedies = zip(*conflicts, strict=True)
        raise MlpackError("; ".join(causes), f"Set {', '.join(remedies)}.")
    if "compute_loss" in vars(trainer):
        cause = "`compute_loss` is set on the trainer itself, where it cannot be verified"
        raise MlpackError(cause, "Override it in a subclass.")
    if trainer.args.n_gpu > 1:
        cause = "one process has several GPUs, and DataParallel would cut the batches apart"
        raise MlpackError(cause, "Start a process for each GPU with torchrun.")
    if trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size() > 1:
        cause = "tensor, context and sequence parallelism are not supported"
        raise MlpackError(cause, "Use data parallelism, or a PackLoader in your own loop.")


def require_usual_loading(trainer: Trainer) -> None:
    for name in (*_REPLACED_METHODS, private.SAMPLER_METHOD):
        if getattr(type(trainer), name) is not getattr(Trainer, name):
            cause = f"{type(trainer).__name__} has its own `{name}`, which would not be called"
            raise MlpackError(cause, "Remove it, or use a PackLoader in your own loop.")


def own_collator(given: Any, options: dict[str, Any]) -> Any:
    """The user's, which must be one of mlpack's. None for those that the trainers make, to pad."""
    for name in options:
        require_choice("the option", name, _COLLATOR_OPTIONS)
    kind = type(given)
    is_sft_default = (kind.__module__, kind.__name__) == (
        _SFT_MODULE,
        "DataCollatorForLanguageModeling",
    )
    is_usual = kind in (DataCollatorWithPadding, DataCollatorForLanguageModeling)
    if given is default_data_collator or is_usual or is_sft_default:
        return None
    name = getattr(given, "__name__", kind.__name__)
    if not any(base.__module__.startswith("mlpack.") for base in kind.__mro__):
        cause = f"`data_collator` is {name}, which does not keep a pack's sequences apart"
        remedy = "Leave it out, or give one of mlpack's collators or a subclass of one."
        raise MlpackError(cause, remedy)
    if options:
        cause = f"the trainer has its own {name}, so `{next(iter(options))}` would have no effect"
        raise MlpackError(cause, "Pass that option to the collator.")
    return given


def masking_of(collator: Any) -> Any:
    """The collator, if it draws masks."""
    return collator if type(collator) is DataCollatorForLanguageModeling and collator.mlm else None


def require_loss_per_token(trainer: Trainer) -> None:
    for name in _PAIR_LABELS:
        if name in trainer.label_names:
            cause = f"the model has a loss for `{name}`, which it reads at a row's first token only"
            remedy = "Train a masked-LM model, or see examples/bert_pretraining.py for both losses."
            raise MlpackError(cause, remedy)


def require_sft_agrees(args: Any, packs: PackedDataset) -> None:
    """Nothing is cut and every mask is applied, so `args` must not ask for anything else."""
    longest = packs.max_length or int(packs.stored_lengths().max())
    is_chosen = args.max_length not in (None, type(args).max_length)
    if is_chosen and args.max_length < longest:
        cause = f"`max_length={args.max_length}` would cut packs of {longest:,} tokens"
        raise MlpackError(cause, "Set `max_length=None`, or pack to that length.")
    row = packs[0]
    labels = [name for name in Role.LABELS.find_all(row) if len(row[name]) == len(row[TOKENS])]
    if len(labels) > 1 and isinstance(packs, MemoryPacks):
        cause = f"TRL knows only `labels`, and makes them itself, but the packs have {labels[1]}"
        raise MlpackError(cause, f"Rename {labels[1]} to labels.")
    if args.completion_only_loss is False and "completion_mask" in row:
        cause = "`completion_only_loss=False` asks to train on prompts that the packs mask"
        raise MlpackError(cause, "Leave it out, or pack the data without completion_mask.")


def _wrong_settings(args: Any, settings: Any) -> Iterator[tuple[str, str]]:
    for name, needed, effect in settings:
        value = getattr(args, name)
        if value not in (needed, None):
            yield f"`{name}={value!r}` {effect}", f"`{name}={needed!r}`"
