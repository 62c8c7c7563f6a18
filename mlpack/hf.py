"""Train Hugging Face's models without padding: on packs, or on the batches that you have."""

from __future__ import annotations

from typing import Any

try:
    from mlpack.training.attention.trunk import TokenCounts
    from mlpack.training.attention.unpad import token_counts, undo_unpad, unpad
    from mlpack.training.hf.attach import attach
except ModuleNotFoundError as error:
    message = f"{error}. Install mlpack with the extra `hf`."
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = ["TokenCounts", "attach", "token_counts", "undo_unpad", "unpad"]


def __getattr__(name: str) -> Any:
    if name != "SFTTrainer":  # it needs TRL, which is slow to load and may be absent
        raise AttributeError(f"module 'mlpack.hf' has no attribute {name!r}")
    from mlpack.training.hf.sft_trainer import SFTTrainer

    return SFTTrainer
