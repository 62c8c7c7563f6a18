"""Run a user's model to verify it, and leave it as it was."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils._pytree import tree_map_only

from mlpack.common.errors import MlpackError, brief
from mlpack.sequences.columns.layout import IGNORED_LABEL, POSITION_IDS, TOKENS, Role
from mlpack.training.datasets.examples import Example
from mlpack.training.verify.hints import Hints, unadapted
from mlpack.training.verify.mismatch import Mismatch, faults_as_mismatch

Change = Callable[[Tensor], Tensor]

_MOST_WIDENED = 1 << 30  # weights; their copy in float32 takes 4 GiB
_MOST_OUTPUTS = 2048  # of each token; a large vocabulary's logits are thinned to so many
_TRIAL_MATRIX = 64  # rows; smaller products may take an exact path
_WOKEN_SHARE = 0.1  # of their value
_WOKEN_SCALE = 0.02  # the usual deviation of fresh weights


class Runner:
    """Gives a model's outputs for each token, as one tensor of shape (rows, tokens, outputs)."""

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise MlpackError(f"the `model` is a {type(model).__name__}", "Give a PyTorch module.")
        # A forward pass through these would wait for the other ranks, or compile.
        while isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
            model = model.module
        self.model: nn.Module = getattr(model, "_orig_mod", model)
        self.name = type(self.model).__name__
        self.hints = Hints(self.model)
        self.embedding = _token_embedding(self.model)
        weight = next(self.embedding.parameters())
        self._sharded: list[Any] = [
            each for each in self.model.modules() if hasattr(each, "reshard")
        ]
        # DeepSpeed's shards and the first FSDP's look like plain weights, but are flat.
        self._has_whole_weights = weight.ndim == 2 and not self._sharded
        self.dtype = weight.dtype
        self.device = weight.device
        self._stand_ins: dict[str, Tensor] = {}  # for some of the weights
        self._is_widened = False

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Without dropout, and with the modes and the random states put back afterwards."""
        modes = [(module, module.training) for module in self.model.modules()]
        python_state, numpy_state = random.getstate(), np.random.get_state()
        gpus = [self.device] if self.device.type == "cuda" else []
        try:
            self.model.eval()
            with (
                torch.random.fork_rng(gpus),
                torch.inference_mode(False),
                torch.no_grad(),
                torch.compiler.set_stance("force_eager"),
            ):
                self._stand_ins = _woken_weights(self.model) if self._has_whole_weights else {}
                yield
        finally:
            for sharded in self._sharded:  # or an optimizer would be given FSDP's gathered copies
                sharded.reshard()
            torch.clear_autocast_cache()  # weights that were cast here would get no gradient
            self._stand_ins = {}
            self.model.train(modes[0][1])  # for any module that a forward pass has made
            for module, was_training in modes:
                module.training = was_training
            random.setstate(python_state)
            np.random.set_state(numpy_state)

    @property
    def can_widen(self) -> bool:
        weights = list(self.model.parameters())
        fits = sum(each.numel() for each in weights if _is_half(each)) <= _MOST_WIDENED
        are_plain = self._has_whole_weights and all(map(_is_plain, weights))
        return are_plain and fits and not self.hints.has_flash_attention

    @contextmanager
    def widened(self) -> Iterator[None]:
        """In float32 and without autocast, where a copy fits: half precision hides much."""
        before = self._stand_ins
        self._is_widened = self.can_widen
        if self._is_widened:
            weights = dict(self.model.named_parameters()) | before
            self._stand_ins = before | {
                name: each.detach().float() for name, each in weights.items() if _is_half(each)
            }
        try:
            yield
        finally:
            self._stand_ins = before
            self._is_widened = False

    @property
    def parameter_names(self) -> list[str]:
        """Those of the model's own `forward`, under any adapter."""
        return list(inspect.signature(unadapted(self.model).forward).parameters)

    @property
    def takes_segments(self) -> bool:
        """GPT-2 has no setting for them, and adds them to its embeddings all the same."""
        return "token_type_ids" in self.parameter_names or self.hints.has_segments

    def accepted(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Those that the model has a parameter for."""
        parameters = inspect.signature(self.model.forward).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return {name: value for name, value in inputs.items() if takes_any or name in parameters}

    def call(self, inputs: Mapping[str, Any]) -> Any:
        inputs = self.placed(inputs)
        with self._in_its_precision(), faults_as_mismatch("the model"):
            if self._stand_ins:
                return functional_call(self.model, self._stand_ins, (), inputs)
            return self.model(**inputs)

    def placed(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return tree_map_only(Tensor, self._placed, dict(inputs))

    def outputs(self, inputs: Mapping[str, Any], change: Change | None = None) -> Tensor:
        """`change` is applied to the tokens' embeddings."""
        shape = inputs[TOKENS].shape
        with self.changing_embeddings(shape, change or (lambda embeddings: embeddings)):
            outputs = per_token(self.call(inputs), shape).reshape(*shape, -1)
        return outputs[..., :: 1 + outputs.shape[-1] // _MOST_OUTPUTS].contiguous()

    def changing_embeddings(self, shape: torch.Size, change: Change) -> Any:
        """A context. Some models embed other things by the same table, which `shape` leaves out."""

        def hook(module: nn.Module, arguments: Any, embeddings: Tensor) -> Tensor:
            return change(embeddings) if embeddings.shape[:-1] == shape else embeddings

        return self.embedding.register_forward_hook(hook)

    def inputs_alone(self, sequence: Example) -> dict[str, Any]:
        """What an unpacked run would give the model."""
        columns = {TOKENS: sequence.per_token[TOKENS], "attention_mask": np.ones(len(sequence))}
        if self.takes_segments and (segments := sequence.column(Role.SEGMENT_IDS)) is not None:
            columns["token_type_ids"] = segments
        positions = sequence.column(Role.POSITIONS)
        if positions is not None and positions[0] != 0:  # from 0, they only say "the usual ones"
            columns[POSITION_IDS] = positions
        inputs: dict[str, Any] = {"use_cache": False}
        for name, values in columns.items():
            inputs[name] = torch.from_numpy(values.astype(np.int64))[None]
        return self.accepted(inputs)

    def is_causal(self, sequence: Example) -> bool:
        """Whether the first token's output is independent of the later tokens."""
        with torch.enable_grad():
            outputs, embeddings = self.traced(self.inputs_alone(sequence))
            return not influence(outputs[0, :1], embeddings)[0, 1:].any()

    def shifts_labels(self, sequence: Example) -> bool | None:
        """Whether the model's loss passes over a row's first label. None if it has no loss."""
        inputs = self.inputs_alone(sequence)
        labels = torch.full_like(inputs[TOKENS], IGNORED_LABEL)
        labels[0, 0] = 0
        try:
            loss = getattr(self.call({**inputs, "labels": labels}), "loss", None)
        except Mismatch:
            return None
        return None if loss is None else not bool(loss.sum() > 0)

    def traced(self, inputs: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """The outputs, and the embeddings to take their gradient by. Frozen weights will do."""
        leaves = []

        def detach(embeddings: Tensor) -> Tensor:
            leaves.append(embeddings.detach().requires_grad_())
            return leaves[-1].clone()  # some models go on in place

        outputs = self.outputs(inputs, detach)
        if not leaves or not outputs.requires_grad:
            raise Mismatch("no gradient reaches the token embeddings, so nothing can be shown")
        return outputs, leaves[0]

    @contextmanager
    def _in_its_precision(self) -> Iterator[None]:
        kind = self.device.type
        with ExitStack() as stack:
            if self._is_widened:
                stack.enter_context(torch.autocast(kind, enabled=False))
                # Accelerate turns autocast on again, inside the model's own `forward`.
                stack.enter_context(
                    self.embedding.register_forward_pre_hook(
                        lambda *_: torch.set_autocast_enabled(kind, False)
                    )
                )
            elif self.hints.has_flash_attention and self.dtype == torch.float32:
                stack.enter_context(torch.autocast(kind))  # it cannot train without
            yield

    def _placed(self, tensor: Tensor) -> Tensor:
        tensor = tensor.to(self.device)
        return tensor.float() if self._is_widened and _is_half(tensor) else tensor


def nudged(embeddings: Tensor) -> Tensor:
    """Each moved by one step of rounding. It is measured, since autocast and TF32 coarsen it."""
    generator = torch.Generator().manual_seed(0)
    values = (1 + torch.rand(_TRIAL_MATRIX, _TRIAL_MATRIX, generator=generator)).to(embeddings)
    rounded = nn.functional.linear(values, torch.eye(_TRIAL_MATRIX).to(embeddings))
    step = max(2 * float((rounded - values).abs().max()), torch.finfo(embeddings.dtype).eps)
    signs = torch.randint(2, embeddings.shape, generator=generator).to(embeddings) * 2 - 1
    # Three quarters of the widest step round to one step, whatever the value.
    return embeddings + embeddings.detach() * signs * (0.75 * step)


def influence(outputs: Tensor, embeddings: Tensor) -> Tensor:
    """For each token, the size of its gradient on a random mix of `outputs`."""
    mix = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0)).to(outputs)
    try:
        (gradient,) = torch.autograd.grad(outputs, embeddings, mix, retain_graph=True)
    except RuntimeError as error:
        raise Mismatch(f"the model's backward pass raises RuntimeError: {brief(error)}") from error
    return gradient.float().abs().amax(-1)


def _woken_weights(model: nn.Module) -> dict[str, Tensor]:
    """Weights that start all alike hide things until training moves them.

    An adapter at zero hides its branch, and a norm at one hides that it bends rotary positions.
    """
    generator = torch.Generator().manual_seed(0)
    woken = {}
    for name, each in model.named_parameters():
        if _is_plain(each) and each.requires_grad and _is_uniform(each):
            scale = _WOKEN_SCALE + _WOKEN_SHARE * float(each.max())
            woken[name] = each.detach() + (scale * torch.randn(each.shape, generator=generator)).to(
                each
            )
    return woken


def _is_uniform(weight: Tensor) -> bool:
    """Its ends nearly always differ, which spares a pass over the whole model."""
    values = weight.flatten()
    return len(values) > 0 and bool(values[0] == values[-1] and values.min() == values.max())


def _is_plain(weight: Tensor) -> bool:
    """As opposed to sharded, quantised or offloaded."""
    return type(weight) is nn.Parameter and not weight.is_meta


def _is_half(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16)


def _token_embedding(model: Any) -> nn.Module:
    if hasattr(model, "get_input_embeddings"):
        return model.get_input_embeddings()
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            return module
    remedy = "Give it a method get_input_embeddings, as Hugging Face's models have."
    raise MlpackError(f"{type(model).__name__} has no token embedding that can be found", remedy)


def float_outputs(output: Any) -> dict[str, Tensor]:
    """By name, or else by number. Tuples of the layers' outputs are left out."""
    named = output.items() if isinstance(output, Mapping) else enumerate(output)
    return {
        str(name): each
        for name, each in named
        if isinstance(each, Tensor) and each.is_floating_point()
    }


def per_token(output: Any, shape: torch.Size) -> Tensor:
    """The first output that has values for each token: the logits, or the last hidden state."""
    if isinstance(output, Mapping):
        output = list(output.values())
    for each in output if isinstance(output, list | tuple) else [output]:
        if (
            isinstance(each, Tensor)
            and each.is_floating_point()
            and each.shape[: len(shape)] == shape
        ):
            return each
    raise Mismatch("the model has no output for each token: it pools a row, or adds its own tokens")
