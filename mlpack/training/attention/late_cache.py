"""Most decoders return a cache unasked, which a flat row cannot fill and hardly anyone reads."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from mlpack.common.errors import MlpackError

_TOLERANCE = 1e-3
_TOLERANCE_IN_HALF = 0.05


class LateCache(DynamicCache):
    """Filled by a padded run if it is read. That run must give the flat one's `hidden` again."""

    def __init__(
        self, config: Any, run_padded: Callable[[], Any], hidden: Tensor, is_real: Tensor
    ) -> None:
        super().__init__(config=config)
        del self.layers
        self._run_padded = run_padded
        self._hidden = hidden.detach()
        self._is_real = is_real
        self._has_gradients = torch.is_grad_enabled()
        kind = hidden.device.type
        self._autocast = (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))

    @cached_property
    def layers(self) -> Any:  # type: ignore[override]
        kind, dtype, has_autocast = self._autocast
        with torch.set_grad_enabled(self._has_gradients), torch.autocast(kind, dtype, has_autocast):
            outputs = self._run_padded()
        then, now = (each[self._is_real].float() for each in (self._hidden, outputs[0].detach()))
        is_half = has_autocast or self._hidden.dtype.itemsize == 2
        is_same = (now - then).norm() <= (
            _TOLERANCE_IN_HALF if is_half else _TOLERANCE
        ) * then.norm()
        if not is_same or outputs.cache is None:
            cause = (
                "this cache was not asked for, and the model cannot repeat the call that made it"
            )
            raise MlpackError(cause, "Pass `use_cache=True` where you need the cache.")
        return outputs.cache.layers
