"""The attention and mask functions that transformers calls for a model under `unpad`.

They stand in for SDPA or eager attention, and hand it every batch that is not flat.
"""

from __future__ import annotations

import inspect
import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from mlpack.common.errors import MlpackError
from mlpack.training.attention.kernels import KERNELS, Needs, Pattern, Spans, best_kernel
from mlpack.training.collators import masks

# Our name for each attention that we stand in for. Any other, such as flash-attention, is kept.
NAMES = {"sdpa": "mlpack_sdpa", "eager": "mlpack_eager"}

# On a CPU, a call for each sequence is quicker than any kernel for all of them.
_DEVICES_WITH_KERNELS = ("cuda",)
_ATTENTION = AttentionInterface()
_MASKS = AttentionMaskInterface()


class FlatMask(NamedTuple):
    """What a layer gets in place of a mask. Not every layer passes other inputs on."""

    spans: Spans
    key_places: Tensor | None = None  # where in the row the keys are, if some are shared
    window: int | None = None


# Nothing of a batch but its padding reaches the mask function, so the rest waits here.
# `torch.compile` can trace this, but not a context variable.
_request = threading.local()


def register() -> None:
    for usual, name in NAMES.items():
        AttentionInterface.register(name, partial(_attend, usual))
        AttentionMaskInterface.register(name, partial(_mask, usual))


def run_with(mask: FlatMask, forward: Callable[..., Any], inputs: dict[str, Any]) -> Any:
    """Call `forward`, whose layers get `mask` in place of the masks that it asks for."""
    _request.mask, _request.was_taken = mask, False
    try:
        outputs = forward(**inputs)
    finally:
        _request.mask = None
    if not _request.was_taken:
        raise MlpackError("it makes its masks by itself")
    return outputs


def _mask(usual: str, **arguments: Any) -> Any:
    mask = getattr(_request, "mask", None)
    if mask is None:
        return _MASKS[usual](**arguments)
    window = arguments.get("local_size")
    is_chunked = window and window == getattr(arguments["config"], "attention_chunk_size", None)
    if is_chunked or arguments.get("use_vmap"):
        raise MlpackError("its mask is neither full, nor causal, nor a sliding window")
    _request.was_taken = True
    return FlatMask(mask.spans, mask.key_places, window)


def _attend(
    usual: str,
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any = None,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    """Takes (row, head, token, width), and gives (row, token, head, width)."""
    if not isinstance(attention_mask, FlatMask):
        return _usual_attention(usual, module)(module, query, key, value, attention_mask, **options)
    spans, key_places, window = attention_mask
    is_causal = options.get("is_causal")
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    pattern = Pattern(bool(is_causal), window)

    rows = len(query)
    query, key, value = (each.transpose(1, 2).flatten(0, 1) for each in (query, key, value))
    if torch.is_autocast_enabled(query.device.type):  # rotary positions leave them in float32
        dtype = torch.get_autocast_dtype(query.device.type)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    if key_places is not None:
        if not is_causal:
            cause = "a layer is no longer causal, so rows cannot share their starts"
            raise MlpackError(cause, "Call `undo_unpad`, and then `unpad` again.")
        key_places = key_places.to(key.device)
        key, value = key.index_select(0, key_places), value.index_select(0, key_places)

    dropout = options.get("dropout", 0.0)
    kernel = None
    # Eager attention may have a soft cap or sinks, which no kernel here takes.
    if usual == "sdpa" and query.device.type in _DEVICES_WITH_KERNELS:
        needs = Needs(
            device=query.device,
            dtype=query.dtype,
            heads=int(query.shape[1]),
            key_heads=int(key.shape[1]),
            key_width=int(key.shape[2]),
            value_width=int(value.shape[2]),
            is_causal=pattern.is_causal,
            has_window=pattern.window is not None,
            has_dropout=dropout > 0,
            has_shared_keys=key_places is not None,
        )
        kernel = best_kernel(*needs)
    if kernel is None:
        output = _each_sequence(usual, module, query, key, value, spans, pattern, options)
    else:
        spans = spans.to(query.device)
        output = KERNELS[kernel](query, key, value, spans, pattern, options.get("scaling"), dropout)
    return output.unflatten(0, (rows, -1)), None


@torch.compiler.disable  # or each new list of lengths would be compiled
def _each_sequence(
    usual: str,
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    spans: Spans,
    pattern: Pattern,
    options: dict[str, Any],
) -> Tensor:
    """By the model's usual attention, so that whatever else that does is done."""
    if module.training and query.device.type in _DEVICES_WITH_KERNELS:
        warnings.warn(
            "No kernel for whole rows fits this attention, so it makes a call for each sequence, "
            "which is slow for short ones. SDPA in half precision, on a recent PyTorch, has one.",
            stacklevel=1,
        )
    attend = _usual_attention(usual, module)
    query_sizes = spans.query_offsets.diff().tolist()
    key_sizes = spans.key_offsets.diff().tolist()
    outputs = []
    for own in zip(
        query.split(query_sizes), key.split(key_sizes), value.split(key_sizes), strict=True
    ):
        queries, keys = len(own[0]), len(own[1])
        if not queries:
            continue
        is_within_window = pattern.window is None or keys <= pattern.window
        mask = None
        if usual != "sdpa" or queries < keys or not is_within_window:
            allowed = pattern.allowed(queries, keys, query.device)
            mask = masks.additive(allowed, query.dtype)[None, None]
        output, _ = attend(module, *(each.transpose(0, 1)[None] for each in own), mask, **options)
        outputs.append(output[0])
    return torch.cat(outputs)


def _usual_attention(usual: str, module: nn.Module) -> Callable[..., Any]:
    if usual != "eager":
        return _ATTENTION[usual]
    # Each family has its own, beside its layers.
    return inspect.unwrap(type(module).forward).__globals__["eager_attention_forward"]
