"""Find the parts of a Hugging Face model, and what they are set to do."""

from __future__ import annotations

import inspect
import re
from functools import partial
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from mlpack.common.errors import MlpackError

_NOISE_RATE = re.compile("drop|jitter")  # in the name of a module's setting


def hugging_face_model(model: nn.Module) -> PreTrainedModel:
    """The model itself, or the one in a wrapper such as PEFT's."""
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    cause = f"{type(model).__name__} is no Hugging Face model, and holds none"
    raise MlpackError(cause, "Give a PreTrainedModel.")


def trunk_of(model: nn.Module) -> Any:
    trunk = hugging_face_model(model).base_model
    parts = list(trunk.children())
    # OPT's only holds a decoder, which the head calls directly.
    return parts[0] if len(parts) == 1 and isinstance(parts[0], PreTrainedModel) else trunk


def parameters_of(module: nn.Module) -> list[str]:
    return list(inspect.signature(type(module).forward).parameters)[1:]


def active_dropout(trunk: nn.Module) -> str | None:
    """By the modules, since TRL turns their dropout off and leaves the configuration as it is."""
    for path, module in trunk.named_modules():
        if not module.training:
            continue
        if "Drop" in type(module).__name__ and getattr(module, "p", 0) > 0:
            return path
        for name, value in vars(module).items():
            if isinstance(value, float) and value > 0 and _NOISE_RATE.search(name):
                return f"{path}.{name}".lstrip(".")
    return None


def works_by_row(trunk: Any) -> bool:
    """NEFTune scales its noise by a row's length, and PEFT's hooks choose an adapter for each."""
    if trunk.training and hasattr(trunk.get_input_embeddings(), "neftune_noise_alpha"):
        return True
    hooks = (hook for module in trunk.modules() for hook in module._forward_pre_hooks.values())
    return any(
        isinstance(hook, partial) and hook.func.__module__.startswith("peft.") for hook in hooks
    )
