"""Train on packs with Hugging Face's `Trainer` or TRL's `SFTTrainer`."""

from __future__ import annotations

from typing import Any

try:
    from mlpack.training.attention.unpad import unpad
    from mlpack.training.hf.attach import attach
except ModuleNotFoundError as error:
    message = f"{error}. Install mlpack with the extra `hf`."
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = ["attach", "unpad"]


def __getattr__(name: str) -> Any:
    if name != "SFTTrainer":  # it needs TRL, which is slow to load and may be absent
        raise AttributeError(f"module 'mlpack.hf' has no attribute {name!r}")
    from mlpack.training.hf.sft_trainer import SFTTrainer

    return SFTTrainer
