"""What `unpad` puts in front of a model's trunk: all of it but the head."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from mlpack.training.attention import interface
from mlpack.training.attention.flattening import Flattening, with_shared_starts, without_padding
from mlpack.training.attention.interception import intercept, is_intercepted, release
from mlpack.training.attention.kernels import Spans
from mlpack.training.attention.model_parts import (
    active_dropout,
    hugging_face_model,
    parameters_of,
    trunk_of,
    works_by_row,
)
from mlpack.training.attention.padded import MASK, PaddedBatch, Rules, has_only_tokens
from mlpack.training.collators.collate import BOUNDARIES

KEPT_PLACES = "kept_places"  # an input: the places of a flat row that the head is to run on
_STATE = "_mlpack_unpadding"  # an attribute, so that a copy of the model has its own
_LEAST_SAVING = 0.03  # of the tokens; less does not pay for the gathers


class TokenCounts(NamedTuple):
    """Totals over a model's padded batches."""

    given: int = 0  # with the padding
    real: int = 0
    computed: int = 0


class Unpadding:
    """One trunk's state. Flat rows go to flat attention, and with `rules`, padded batches too."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.rules: Rules | None = None
        self.counts = TokenCounts()
        self.has_had_flat_row = False
        self.hooks: list[Any] = []
        self._config = model.config.get_text_config()
        self._trunks_parameters = parameters_of(trunk_of(model))
        self._models_parameters = parameters_of(model)
        self._usual_attention = _usual_name(self._config._attn_implementation)
        self._attention = interface.NAMES.get(self._usual_attention, self._usual_attention)
        # Of the call that is under way.
        self._labels: list[Tensor] = []
        self._is_generating = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        interface.register()  # for a model that `torch.load` brings into a new process
        vars(self).update(state)

    @property
    def has_our_attention(self) -> bool:
        return self._attention != self._usual_attention

    @property
    def is_current(self) -> bool:
        """The user may have chosen another attention since, which was never verified."""
        return self._config._attn_implementation == self._attention

    def switch_attention(self, *, on: bool) -> None:
        # `set_attn_implementation` would change a tower for pictures too.
        if on or self.is_current:
            self._config._attn_implementation = self._attention if on else self._usual_attention

    def note_labels(self, model: nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
        """The trunk does not get them, but they say which of its outputs are read."""
        inputs = dict(zip(self._models_parameters, args, strict=False)) | kwargs
        given = [inputs.get("labels"), inputs.get("shift_labels")]
        self._labels = [labels for labels in given if isinstance(labels, Tensor)]
        kept = inputs.get("logits_to_keep")
        self._is_generating = isinstance(kept, int) and kept == 1  # the last column, padding or not

    def forward(
        self, trunk: nn.Module, inner: Callable[..., Any], args: tuple, kwargs: dict[str, Any]
    ) -> Any:
        kept = kwargs.pop(KEPT_PLACES, None)
        inputs = dict(zip(self._trunks_parameters, args, strict=False)) | kwargs
        outputs = None
        if _is_flat(inputs) and inputs.get("output_attentions"):
            outputs = inner(**inputs | {"use_cache": False})  # so a mask is made from the positions
        elif self.is_current and _is_flat(inputs):
            spans = Spans(*(inputs[name] for name in BOUNDARIES))
            outputs = self._on_flat_row(inner, inputs, interface.FlatMask(spans))
        elif self.is_current and self.rules is not None and _may_flatten(inputs):
            outputs = self._on_padded_batch(trunk, inner, inputs, self.rules)
        if outputs is None:
            outputs = inner(*args, **kwargs)
        if kept is not None:
            hidden = outputs.last_hidden_state
            outputs.last_hidden_state = hidden.index_select(1, kept.to(hidden.device))
        return outputs

    def _on_flat_row(
        self, inner: Callable[..., Any], inputs: dict[str, Any], mask: interface.FlatMask
    ) -> Any:
        self.has_had_flat_row = True
        if not self.has_our_attention:
            return inner(**inputs | dict(zip(BOUNDARIES, mask.spans, strict=True)))
        return interface.run_with(mask, inner, inputs)

    @torch.compiler.disable(recursive=False)  # it goes by the values, but the trunk is compiled
    def _on_padded_batch(
        self, trunk: nn.Module, inner: Callable[..., Any], inputs: dict[str, Any], rules: Rules
    ) -> Any:
        """None if the batch is to run as it is."""
        plan = self._plan(trunk, inputs, rules)
        if plan is None:
            return None
        batch, flattening = plan
        outputs = self._on_flat_row(inner, *batch.flat_inputs(flattening))
        return batch.padded_outputs(outputs, flattening, trunk, inner)

    @torch.compiler.disable
    def _plan(
        self, trunk: Any, inputs: dict[str, Any], rules: Rules
    ) -> tuple[PaddedBatch, Flattening] | None:
        labels, self._labels = self._labels, []
        is_generating, self._is_generating = self._is_generating, False
        if is_generating or not PaddedBatch.is_one(inputs):
            return None
        batch = PaddedBatch(inputs, rules)
        given, real = batch.is_real.size, int(batch.is_real.sum())
        flattening = None
        if not batch.needs_its_padding(labels, getattr(self._config, "pad_token_id", None)):
            flattening = self._leanest(trunk, batch, rules)
            if not _pays(len(flattening.places), given) or works_by_row(trunk):
                flattening = None
        computed = given if flattening is None else len(flattening.places)
        before = self.counts
        self.counts = TokenCounts(
            before.given + given, before.real + real, before.computed + computed
        )
        return None if flattening is None else (batch, flattening)

    def _leanest(self, trunk: nn.Module, batch: PaddedBatch, rules: Rules) -> Flattening:
        plain = without_padding(batch.is_real)
        identity = (
            batch.identity() if rules.shares_starts and batch.is_causal(self._config) else None
        )
        if identity is None:
            return plain
        shared = with_shared_starts(batch.is_real, identity)
        if not _pays(len(shared.places), len(plain.places)):
            return plain
        if (noise := active_dropout(trunk)) is not None:
            warnings.warn(
                f"Rows that start alike are computed apart, since they would share the noise of "
                f"`{noise}`. Set it to 0 to compute their start once.",
                stacklevel=1,
            )
            return plain
        return shared


def _may_flatten(inputs: dict[str, Any]) -> bool:
    """A traced graph would keep one batch's layout, and `torch.func` hides the values."""
    is_exporting = getattr(torch.compiler, "is_exporting", bool)()  # it begins in PyTorch 2.7
    is_traced = (
        is_exporting or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active()
    )
    return not is_traced and has_only_tokens(inputs)


def _pays(computed: int, otherwise: int) -> bool:
    return computed <= (1 - _LEAST_SAVING) * otherwise


def _is_flat(inputs: dict[str, Any]) -> bool:
    has_others = any(inputs.get(name) is not None for name in (MASK, "cache", "past_key_values"))
    has_boundaries = all(inputs.get(name) is not None for name in BOUNDARIES)
    return has_boundaries and not has_others


def _usual_name(attention: str) -> str:
    """Another model with the same configuration object may have changed it already."""
    return next((usual for usual, ours in interface.NAMES.items() if ours == attention), attention)


def unpadding_of(model: nn.Module) -> Unpadding | None:
    trunk = trunk_of(model)
    return vars(trunk).get(_STATE) if is_intercepted(trunk) else None


def install(model: nn.Module) -> Unpadding:
    """For flat rows. It is not verified here."""
    uninstall(model)
    own = hugging_face_model(model)
    interface.register()
    unpadding = Unpadding(own)
    unpadding.switch_attention(on=True)
    setattr(trunk_of(own), _STATE, unpadding)
    intercept(trunk_of(own), _through_trunk)
    return unpadding


def watch_labels(model: nn.Module, unpadding: Unpadding) -> None:
    """PEFT passes hooks by, and TRL and Liger replace `forward`, so both ways are needed."""
    own = hugging_face_model(model)
    if own is trunk_of(own):
        return
    setattr(own, _STATE, unpadding)
    intercept(own, _through_model)
    for module in {model, own}:
        hook = module.register_forward_pre_hook(unpadding.note_labels, with_kwargs=True)
        unpadding.hooks.append(hook)


def uninstall(model: nn.Module) -> None:
    unpadding = vars(trunk_of(model)).pop(_STATE, None)
    vars(hugging_face_model(model)).pop(_STATE, None)
    if unpadding is not None:
        unpadding.switch_attention(on=False)
        for hook in unpadding.hooks:
            hook.remove()
        release(trunk_of(model))
        release(hugging_face_model(model))


def _through_trunk(trunk: Any, inner: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
    unpadding = getattr(trunk, _STATE, None)
    if unpadding is None:
        return inner(*args, **kwargs)
    return unpadding.forward(trunk, inner, args, kwargs)


def _through_model(model: Any, inner: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
    unpadding = getattr(model, _STATE, None)
    if unpadding is not None:
        unpadding.note_labels(model, args, kwargs)
    return inner(*args, **kwargs)
