"""Which collator a trainer gets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from transformers import DataCollatorWithPadding, default_data_collator

from mlpack.errors import MlpackError
from mlpack.training.collators.collate import BertCollator
from mlpack.training.data.dataset import PackedDataset
from mlpack.training.verify.choice import collator_for
from mlpack.training.verify.verification import verify

_SFT_DEFAULT = ("trl.trainer.sft_trainer", "DataCollatorForLanguageModeling")


def verified_collator(trainer: Any, packs: PackedDataset, options: dict[str, Any]) -> Any:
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


def wide_enough(collator: Any, packs: PackedDataset) -> Any:
    """Evaluation's packs may be longer than the rows that were chosen for training."""
    if type(collator) is not BertCollator:
        return collator
    longest = packs.max_length or int(packs.stored_pack_lengths().max())
    return replace(collator, max_length=max(collator.max_length, longest))


def verify_longer(model: Any, collator: Any, data: Any, longest_proved: int) -> int:
    """Longer sequences may reach past a window that the proof never met. Returns the longest."""
    for packs in data.values() if isinstance(data, dict) else [data]:
        if isinstance(packs, PackedDataset) and longest_in(packs) > longest_proved:
            verify(model, wide_enough(collator, packs), packs)
            longest_proved = longest_in(packs)
    return longest_proved


def longest_in(packs: PackedDataset) -> int:
    return int(packs.stored_lengths().max())


def _is_default(collator: object) -> bool:
    """Those that the trainers make when they are given none. They only pad."""
    kind = type(collator)
    is_sft_default = (kind.__module__, kind.__name__) == _SFT_DEFAULT
    return collator is default_data_collator or kind is DataCollatorWithPadding or is_sft_default


def _is_ours(collator: object) -> bool:
    return any(kind.__module__.startswith("mlpack.") for kind in type(collator).__mro__)
