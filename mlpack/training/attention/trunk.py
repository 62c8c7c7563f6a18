"""What `unpad` puts in front of a model's trunk: all of it but the head."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from mlpack.errors import MlpackError
from mlpack.training.attention import interface
from mlpack.training.attention.kernels import Spans
from mlpack.training.collators.collate import BOUNDARIES

KEPT_PLACES = "kept_places"  # an input: the places of a flat row that the head is to run on
_STATE = "_mlpack_unpadding"  # an attribute of the trunk, so that a copy of the model has its own
_INNER = "_mlpack_inner_forward"


class Unpadding:
    """One trunk's state. It sends flat rows to the attention that takes their boundaries."""

    def __init__(self, model: PreTrainedModel) -> None:
        trunk = model.base_model
        self._config = model.config.get_text_config()
        self._parameters = list(inspect.signature(type(trunk).forward).parameters)[1:]
        self.usual_attention = _usual_name(self._config._attn_implementation)
        self._attention = interface.NAMES.get(self.usual_attention, self.usual_attention)

    @property
    def has_our_attention(self) -> bool:
        return self._attention != self.usual_attention

    @property
    def is_current(self) -> bool:
        """The user may have chosen another attention since, which was never verified."""
        return self._config._attn_implementation == self._attention

    def switch_attention(self, *, on: bool) -> None:
        # `set_attn_implementation` would change a tower for pictures too.
        if on or self.is_current:
            self._config._attn_implementation = self._attention if on else self.usual_attention

    def forward(self, inner: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
        kept = kwargs.pop(KEPT_PLACES, None)
        inputs = dict(zip(self._parameters, args, strict=False)) | kwargs
        if self.is_current and _is_flat(inputs):
            outputs = self._on_flat_row(inner, inputs)
        else:
            outputs = inner(*args, **kwargs)
        if kept is not None:
            hidden = outputs.last_hidden_state
            outputs.last_hidden_state = hidden.index_select(1, kept.to(hidden.device))
        return outputs

    def _on_flat_row(self, inner: Callable[..., Any], inputs: dict[str, Any]) -> Any:
        if not self.has_our_attention:
            return inner(**inputs)
        spans = Spans(*(inputs[name] for name in BOUNDARIES))
        with interface.in_place_of_masks(interface.FlatMask(spans)):
            return inner(**inputs)


def _is_flat(inputs: dict[str, Any]) -> bool:
    others = ("attention_mask", "cache", "past_key_values")
    has_others = any(inputs.get(name) is not None for name in others)
    has_boundaries = all(inputs.get(name) is not None for name in BOUNDARIES)
    return has_boundaries and not has_others and not inputs.get("output_attentions")


def _usual_name(attention: str) -> str:
    """Another model with the same configuration object may have changed it already."""
    return next((usual for usual, ours in interface.NAMES.items() if ours == attention), attention)


def hugging_face_model(model: nn.Module) -> PreTrainedModel:
    """The model itself, or the one in a wrapper such as PEFT's."""
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    cause = f"{type(model).__name__} is no Hugging Face model, and holds none"
    raise MlpackError(cause, "Give a PreTrainedModel.")


def unpadding_of(model: nn.Module) -> Unpadding | None:
    return vars(hugging_face_model(model).base_model).get(_STATE)


def install(model: nn.Module) -> Unpadding:
    """It is not verified here."""
    own = hugging_face_model(model)
    interface.register()
    unpadding = Unpadding(own)
    unpadding.switch_attention(on=True)
    setattr(own.base_model, _STATE, unpadding)
    _intercept(own.base_model)
    return unpadding


def uninstall(model: nn.Module) -> None:
    trunk = hugging_face_model(model).base_model
    unpadding = vars(trunk).pop(_STATE, None)
    if unpadding is not None:
        unpadding.switch_attention(on=False)


def _intercept(module: nn.Module) -> None:
    """PEFT calls `forward` directly, which passes hooks by. Without a state, this does nothing."""
    if _INNER in vars(module):
        return

    @functools.wraps(type(module).forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        inner = getattr(self, _INNER)
        unpadding = getattr(self, _STATE, None)
        if unpadding is None:
            return inner(*args, **kwargs)
        return unpadding.forward(inner, args, kwargs)

    setattr(module, _INNER, module.forward)
    module.forward = MethodType(forward, module)
