"""Stand in front of one module's `forward`. Hooks would not do: PEFT calls `forward` directly."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from torch import nn

# It gets the module, the `forward` that the module had, and the arguments.
Handler = Callable[[Any, Callable[..., Any], tuple, dict[str, Any]], Any]

_INNER = "_mlpack_inner_forward"  # kept on the module, so that a deep copy calls its own


def is_intercepted(module: nn.Module) -> bool:
    """`torch.save` keeps the attributes, but gives the module its own `forward` again."""
    return _INNER in vars(module) and getattr(module, _INNER) != module.forward


def intercept(module: nn.Module, handler: Handler) -> None:
    """A second call changes nothing."""
    if is_intercepted(module):
        return

    @functools.wraps(type(module).forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return handler(self, getattr(self, _INNER), args, kwargs)

    forward.mlpack_self = forward  # type: ignore[attr-defined]
    setattr(module, _INNER, module.forward)
    module.forward = MethodType(forward, module)
    vars(module)["_replicate_for_data_parallel"] = MethodType(_replicate_for_data_parallel, module)


def release(module: nn.Module) -> None:
    """Where another library has wrapped ours in turn, it must stay."""
    outermost = getattr(module.forward, "__func__", None)
    if outermost is None or getattr(outermost, "mlpack_self", None) is not outermost:
        return
    del module.forward, module._replicate_for_data_parallel
    inner = vars(module).pop(_INNER)
    if inner != module.forward:
        module.forward = inner


def _replicate_for_data_parallel(module: nn.Module) -> nn.Module:
    """DataParallel's copies are shallow, and would all call the first device's `forward`."""
    replica = type(module)._replicate_for_data_parallel(module)
    del replica.forward
    return replica
