"""A padded batch as a trunk gets it: whether it can be flattened, and the way there and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from mlpack.common.arrays import Array, on_host
from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import IGNORED_LABEL, POSITION_IDS, TOKENS
from mlpack.training.attention.flattening import Flattening
from mlpack.training.attention.interface import FlatMask
from mlpack.training.attention.kernels import Spans
from mlpack.training.attention.late_cache import LateCache

EMBEDDINGS = "inputs_embeds"
SEGMENTS = "token_type_ids"
MASK = "attention_mask"
_PER_TOKEN = (TOKENS, EMBEDDINGS, POSITION_IDS, SEGMENTS)
_FOR_THE_LOSS = ("labels", "shift_labels", "num_items_in_batch")  # they only pass through the trunk


class Positions(Enum):
    """How a model numbers the tokens of a padded row, if it is not given positions."""

    COUNTED = auto()  # from the first real token. Rotary positions may be taken so too
    BY_COLUMN = auto()
    PAST_PADDING_ID = auto()  # RoBERTa's way, which goes by the tokens and not by the mask


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How a model's padded batches are flattened. `unpad` keeps the first that pass its check."""

    positions: Positions
    first_position: int
    takes_left_padding: bool
    is_causal: bool
    shares_starts: bool
    pools_by_padding_id: bool = False  # its head takes the last token that is not `pad_token_id`
    scales_positions: bool  # by the highest in the batch, as dynamic RoPE does


def has_only_tokens(inputs: Mapping[str, Any]) -> bool:
    """Whether a trunk's inputs are all understood: no cache, no pictures, no attentions wanted."""
    others = (
        value for name, value in inputs.items() if name not in (*_PER_TOKEN, MASK, *_FOR_THE_LOSS)
    )
    if not all(value is None or isinstance(value, bool | int | float | str) for value in others):
        return False
    return not inputs.get("use_cache") and not inputs.get("output_attentions")


class PaddedBatch:
    def __init__(self, inputs: dict[str, Any], rules: Rules) -> None:
        self._inputs = inputs
        self._rules = rules
        self._given = {name: inputs[name] for name in _PER_TOKEN if inputs.get(name) is not None}
        main = self._given[TOKENS if TOKENS in self._given else EMBEDDINGS]
        self._shape, self._device = main.shape[:2], main.device
        mask = inputs.get(MASK)
        self.is_real: Array = np.ones(self._shape, bool) if mask is None else on_host(mask != 0)

    @staticmethod
    def is_one(inputs: Mapping[str, Any]) -> bool:
        """Without a mask, given positions may mark the boundaries of packed rows."""
        tokens, embeddings, mask = (inputs.get(name) for name in (TOKENS, EMBEDDINGS, MASK))
        if (tokens is None) == (embeddings is None):
            return False
        shape = tokens.shape if tokens is not None else inputs[EMBEDDINGS].shape[:-1]
        if mask is None:
            has_padding_mask = inputs.get(POSITION_IDS) is None
        else:
            has_padding_mask = isinstance(mask, Tensor) and mask.shape == shape
        others = [inputs[name] for name in (POSITION_IDS, SEGMENTS) if inputs.get(name) is not None]
        are_per_token = all(each.shape in (shape, (1, shape[-1])) for each in others)
        return len(shape) == 2 and has_padding_mask and are_per_token

    def needs_its_padding(self, labels: list[Tensor], padding_id: int | None) -> bool:
        """Whether the result would change without it."""
        is_real, rules = self.is_real, self._rules
        has_gaps = (np.diff(is_real, axis=1, prepend=False) & is_real).sum(1).max() > 1
        if has_gaps or not is_real.any(1).all():
            return True
        if not rules.takes_left_padding and not is_real[:, 0].all():
            return True
        if rules.pools_by_padding_id and not self._is_padded_with(padding_id):
            return True
        if rules.scales_positions:
            highest = self._positions.max() if POSITION_IDS in self._given else self._shape[1] - 1
            if self._positions[is_real].max() < highest:
                return True
        return any(map(self._reads_padding, labels))

    def is_causal(self, config: Any) -> bool:
        """A decoder can be made bidirectional after it was verified, as for embeddings."""
        return self._inputs.get("is_causal", getattr(config, "is_causal", None)) is not False

    def identity(self) -> list[Array] | None:
        """All that two tokens must agree in to be the same. Embeddings need a gradient each."""
        if TOKENS not in self._given:
            return None
        names = [name for name in (TOKENS, SEGMENTS) if name in self._given]
        return [self._positions, *map(self._on_host, names)]

    @torch.compiler.disable
    def flat_inputs(self, flattening: Flattening) -> tuple[dict[str, Any], FlatMask]:
        places = self._on_device(flattening.places)
        flat = {
            name: values.expand(*self._shape, *values.shape[2:]).flatten(0, 1)[places][None]
            for name, values in self._given.items()
        }
        flat[POSITION_IDS] = self._on_device(np.ravel(self._positions)[flattening.places])[None]
        spans = Spans(
            query_offsets=self._on_device(flattening.query_offsets).int(),
            key_offsets=self._on_device(flattening.key_offsets).int(),
            longest_query=int(np.diff(flattening.query_offsets).max()),
            longest_key=int(np.diff(flattening.key_offsets).max()),
        )
        key_places = flattening.key_places
        mask = FlatMask(spans, None if key_places is None else self._on_device(key_places))
        return self._inputs | flat | {MASK: None, "use_cache": False, "return_dict": True}, mask

    @torch.compiler.disable
    def padded_outputs(
        self, outputs: Any, flattening: Flattening, trunk: nn.Module, inner: Callable[..., Any]
    ) -> Any:
        """What the trunk would have returned, but that padding holds a real token's values."""
        back = self._on_device(flattening.back.ravel())
        is_padding = self._on_device(~self.is_real.ravel())

        def padded(flat: Tensor) -> Tensor:
            has_rows = flat.ndim > 2  # a router's logits have none, padded or flat
            tokens = flat.squeeze(0) if has_rows else flat
            if tokens.shape[:1] != flattening.places.shape:
                cause = "one of the model's outputs does not have a value for each token"
                raise MlpackError(cause, "Do not ask for it, or call mlpack.hf.undo_unpad(model).")
            tokens = tokens.index_select(0, back.to(flat.device))
            if tokens.requires_grad and not self.is_real.all():
                tokens.register_hook(partial(_require_unread, is_padding))
            return tokens.unflatten(0, self._shape) if has_rows else tokens

        values = {name: value for name, value in outputs.items() if name != "pooler_output"}
        values = tree_map_only(Tensor, padded, values)
        if "pooler_output" in outputs:
            values["pooler_output"] = _pooled(trunk, values["last_hidden_state"])
        config: Any = trunk.config
        if self._expects_cache(config) and "cache" in {field.name for field in fields(outputs)}:
            run_padded = partial(inner, **self._inputs | {"return_dict": True})
            is_real = ~is_padding.view(self._shape).to(values["last_hidden_state"].device)
            values["cache"] = LateCache(config, run_padded, values["last_hidden_state"], is_real)
        outputs = type(outputs)(**values)
        is_dict = self._inputs.get("return_dict")
        return (
            outputs if (config.return_dict if is_dict is None else is_dict) else outputs.to_tuple()
        )

    @cached_property
    def _positions(self) -> Array:
        if POSITION_IDS in self._given:
            return self._on_host(POSITION_IDS)
        kind, first = self._rules.positions, self._rules.first_position
        if kind is Positions.COUNTED:
            return self.is_real.cumsum(1) - 1
        if kind is Positions.PAST_PADDING_ID and TOKENS in self._given:
            is_counted = self._on_host(TOKENS) != first - 1
            return is_counted.cumsum(1) * is_counted + first - 1
        return np.broadcast_to(np.arange(self._shape[1]) + first, self._shape)

    def _reads_padding(self, labels: Tensor) -> bool:
        """A label is held against the output at its own place, or at the one before."""
        if labels.shape != self._shape:
            return False
        is_read = on_host(labels != IGNORED_LABEL)
        if self._rules.is_causal:
            is_read[:, :-1] |= is_read[:, 1:]
        return bool((is_read & ~self.is_real).any())

    def _is_padded_with(self, padding_id: int | None) -> bool:
        if TOKENS not in self._given:  # then the head takes the last column
            return bool(self.is_real[:, -1].all())
        return bool((self._on_host(TOKENS)[~self.is_real] == padding_id).all())

    def _expects_cache(self, config: Any) -> bool:
        by_default = self._rules.is_causal and getattr(config.get_text_config(), "use_cache", False)
        return by_default and self._inputs.get("use_cache") is None

    def _on_host(self, name: str) -> Array:
        return np.broadcast_to(on_host(self._given[name]), self._shape).astype(np.int64)

    def _on_device(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self._device)


def _pooled(trunk: Any, hidden: Tensor) -> Tensor:
    """The flat row's was of its first sequence alone."""
    if isinstance(trunk.pooler, nn.Linear):  # ALBERT and its kin keep the parts in the trunk
        return trunk.pooler_activation(trunk.pooler(hidden[:, 0]))
    return trunk.pooler(hidden)


def _require_unread(is_padding: Tensor, gradient: Tensor | None) -> None:
    """A loss of the user's own is not seen before this. An overflow gives NaN, which is no read."""
    if gradient is not None and (gradient[is_padding.to(gradient.device)].abs() > 0).any():
        cause = (
            "the loss reads the model's output at a masked place, which `unpad` does not compute"
        )
        remedy = (
            "Leave the padding out of the loss and of any pooling. With left padding, give each "
            "row's first real token the label -100. Or call mlpack.hf.undo_unpad(model)."
        )
        raise MlpackError(cause, remedy)
