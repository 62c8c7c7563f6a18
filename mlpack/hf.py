"""Train on packs with Hugging Face's `Trainer` or TRL's `SFTTrainer`."""

from __future__ import annotations

try:
    from mlpack.training.hf.attach import attach
except ModuleNotFoundError as error:
    message = f"{error}. Install mlpack with the extra `hf`."
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = ["attach"]
