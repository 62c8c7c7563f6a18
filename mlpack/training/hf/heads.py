"""Spare the output head the work that no loss needs. `Fitting` verifies each way before its use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from mlpack.sequences.columns.layout import IGNORED_LABEL
from mlpack.training.attention.trunk import KEPT_PLACES
from mlpack.training.verify.hints import unadapted

_CHUNK = 2048  # tokens: their logits take 1 GB at a vocabulary of 128,000


class WholeHead:
    """The model's own way: logits for every token."""

    @contextmanager
    def inputs(self, batch: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The loss must be computed inside this context."""
        yield dict(batch)


class TrimmedHead(WholeHead):
    """The head gets a shorter row with labels to match, so the loss stays the model's own.

    `shift` is 1 for a model that predicts the next token, and else 0.
    """

    def __init__(self, shift: int) -> None:
        self._shift = shift

    @contextmanager
    def inputs(self, batch: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        targets = batch["labels"][0, self._shift :]
        (kept,) = torch.nonzero(targets != IGNORED_LABEL, as_tuple=True)
        # One more place makes room for the shift, and keeps the row from being empty.
        labels = pad(targets[kept], (self._shift, 1 - self._shift), value=IGNORED_LABEL)
        yield {**batch, KEPT_PLACES: pad(kept, (0, 1)), "labels": labels[None]}


class ChunkedHead(TrimmedHead):
    """A causal model's head and its loss in one, so that only a chunk's logits exist at a time."""

    def __init__(self, model: Any) -> None:
        super().__init__(shift=1)
        self._model = model
        self._head = model.get_output_embeddings()
        self._targets = self._total = torch.zeros(0)

    @staticmethod
    def fits(model: Any) -> bool:
        """It needs the usual loss, and a plain linear head whose logits no hook expects."""
        if getattr(model.loss_function, "__name__", "") != "ForCausalLMLoss":
            return False
        head = model.get_output_embeddings()
        if type(head) is not nn.Linear or "forward" in vars(head):
            return False
        # The hooks by which FSDP and DeepSpeed gather weights do not look at the outputs.
        hooks = [*head._forward_hooks.values(), *model._forward_hooks.values()]
        libraries = [getattr(hook, "__module__", "").partition(".")[0] for hook in hooks]
        return set(libraries) <= {"torch", "deepspeed"}

    @contextmanager
    def inputs(self, batch: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        usual_loss = self._model.loss_function
        self._head.forward = self._summed_loss
        self._model.loss_function = self._mean_loss
        try:
            with super().inputs(batch) as inputs:
                self._targets = inputs["labels"][0].roll(-1)
                yield inputs
        finally:
            del self._head.forward
            self._model.loss_function = usual_loss

    @torch.compiler.disable
    def _summed_loss(self, hidden: Tensor) -> Tensor:
        """It stands where the logits would."""
        kind, head = hidden.device.type, self._head
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else hidden.dtype
        with torch.autocast(kind, enabled=False):
            self._total = _LinearCrossEntropy.apply(
                hidden[0],
                head.weight,
                head.bias,
                self._targets.to(hidden.device),
                dtype,
                torch.is_grad_enabled(),
            )
        return self._total

    @torch.compiler.disable
    def _mean_loss(self, logits: Tensor, *_: Any, **__: Any) -> Tensor:
        if logits is not self._total:
            raise NotImplementedError("the model changes its logits before the loss")
        return logits / (self._targets != IGNORED_LABEL).sum().clamp(min=1)


class _LinearCrossEntropy(torch.autograd.Function):
    """The summed loss of a linear head. Each chunk's gradients are taken while it has its logits.

    PyTorch's `linear_cross_entropy` would return the sum in half precision.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        dtype: torch.dtype,
        needs_gradients: bool,
    ) -> Tensor:
        wide = torch.promote_types(dtype, torch.float32)
        by_hidden, by_weight, by_bias = (
            torch.zeros_like(each, dtype=wide)
            if each is not None and needs_gradients and is_needed
            else None
            for each, is_needed in zip((hidden, weight, bias), ctx.needs_input_grad, strict=False)
        )
        weight = weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
        total = hidden.new_zeros((), dtype=wide)
        (labelled,) = torch.nonzero(targets != IGNORED_LABEL, as_tuple=True)
        for places in labelled.split(_CHUNK):
            chunk = hidden[places].to(dtype)
            log_probs = nn.functional.linear(chunk, weight, bias).log_softmax(-1, dtype=wide)
            total += nn.functional.nll_loss(log_probs, targets[places], reduction="sum")
            if not needs_gradients:
                continue
            by_logits = log_probs.exp_()
            by_logits[torch.arange(len(places), device=places.device), targets[places]] -= 1
            by_logits = by_logits.to(dtype)
            if by_hidden is not None:
                by_hidden[places] = (by_logits @ weight).to(wide)
            if by_weight is not None:
                by_weight += by_logits.T @ chunk
            if by_bias is not None:
                by_bias += by_logits.sum(0, dtype=wide)
        ctx.save_for_backward(by_hidden, by_weight, by_bias)
        return total

    @staticmethod
    def backward(ctx: Any, *by_total: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [None if each is None else each * by_total[0] for each in ctx.saved_tensors]
        return *gradients, None, None, None


def leaner_heads(model: Any, *, shifts_labels: bool, may_chunk: bool) -> list[WholeHead]:
    """The leanest comes first."""
    trimmed = TrimmedHead(shift=int(shifts_labels))
    if shifts_labels and may_chunk and ChunkedHead.fits(model):
        return [ChunkedHead(model), trimmed]
    return [trimmed]


def may_chunk(trainer: Any) -> bool:
    """Chunks take their gradients before float16's loss scale applies, and would cut a graph."""
    is_fp16 = trainer.args.fp16 or any(
        each.dtype == torch.float16 for each in trainer.model.parameters()
    )
    is_compiled = trainer.args.torch_compile or hasattr(trainer.model_wrapped, "_orig_mod")
    return not is_fp16 and not is_compiled


def reads_logits(trainer: Any, own_class: Any) -> bool:
    """Whether anything but the model's own loss, or TRL's, gets to see them in training."""
    code = (own_class.compute_loss, type(unadapted(trainer.model)).forward)
    is_stock = all(each.__module__.startswith(("transformers.", "trl.")) for each in code)
    has_own_loss = trainer.compute_loss_func is not None or trainer.label_smoother is not None
    return not is_stock or has_own_loss
