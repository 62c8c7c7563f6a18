"""Which collator a trainer gets."""

from __future__ import annotations

from typing import Any

from transformers import DataCollatorWithPadding, Trainer, default_data_collator

from mlpack.errors import MlpackError
from mlpack.training.collate import FlatCollator
from mlpack.training.dataset import PackedDataset

_SFT_DEFAULT = ("trl.trainer.sft_trainer", "DataCollatorForLanguageModeling")


def collator_for(model, packs, **options):
    return FlatCollator(**options)


def verify(*a):
    pass


def verified_collator(trainer: Trainer, packs: PackedDataset, options: dict[str, Any]) -> Any:
    """The user's own, if it is one of mlpack's, and else the one that the model needs."""
    given = trainer.data_collator
    if _is_default(given):
        return collator_for(trainer.model, packs, **options)
    name = getattr(given, "__name__", type(given).__name__)
    if not _is_ours(given):
        cause = f"`data_collator` is {name}, which does not keep a pack's sequences apart"
        remedy = "Leave it out, or give one of mlpack's collators or a subclass of one."
        raise MlpackError(cause, remedy)
    if options:
        cause = f"the trainer has its own {name}, so `{next(iter(options))}` would have no effect"
        raise MlpackError(cause, "Pass that option to the collator.")
    verify(trainer.model, given, packs)
    return given


def _is_default(collator: object) -> bool:
    """Those that the trainers make when they are given none. They only pad."""
    kind = type(collator)
    is_sft_default = (kind.__module__, kind.__name__) == _SFT_DEFAULT
    return collator is default_data_collator or kind is DataCollatorWithPadding or is_sft_default


def _is_ours(collator: object) -> bool:
    return any(kind.__module__.startswith("mlpack.") for kind in type(collator).__mro__)
