"""Run generated padded batches as they are and flattened, and say what differs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mlpack.sequences.columns.layout import TOKENS
from mlpack.training.verify.hints import first_position
from mlpack.training.verify.mismatch import Mismatch, faults_as_mismatch
from mlpack.training.verify.runner import Runner, float_outputs, influence, nudged
from mlpack.training.verify.verification import largest_move, tolerance_for

Flattened = Callable[[], AbstractContextManager[Any]]  # inside it, the model flattens its batches

_FIRST_ID = 5  # past the usual special tokens
_MOST_IDS = 128
_LEAST_TOLERANCE = 1e-4  # pooled outputs round more than a token's do
_LEAST_TOLERANCE_OF_GRADIENTS = 0.05  # they jump where rounding takes a ReLU across zero
# Weights times tokens. A model is often still on the CPU here, where more would take minutes.
_MOST_WORK_ON_CPU = 1 << 37
_HIDDEN = "hidden states"
_GRADIENT = "gradients"


class _Result(NamedTuple):
    outputs: dict[str, Tensor]  # as the model gives them, and the trunk's
    by_id: Tensor  # zeros that were added to the embeddings: a row for each token id


class PaddedCheck:
    """`labels` names the inputs that give the model a loss from one number for each row."""

    def __init__(self, runner: Runner, trunk: nn.Module, labels: Sequence[str]) -> None:
        self._runner = runner
        self._trunk = trunk
        self._labels = labels
        stop = min(runner.hints.vocabulary_size or _MOST_IDS, _MOST_IDS)
        ids = np.setdiff1d(np.arange(min(_FIRST_ID, stop // 4), stop), runner.hints.special_ids())
        self._groups_ids, self._loners_ids = np.array_split(ids, 2)
        # By whether rows are padded at the left: what the padded run gives, as it is and nudged.
        self._expected: dict[bool, list[dict[str, Tensor]]] = {}

    def describe(self) -> tuple[bool, bool]:
        """Whether the model is causal, and whether it gives an output for each token."""
        batch = self._batch([self._groups_ids[:4], self._loners_ids[:3]], [0, 0])
        with torch.enable_grad():
            result = self._run(batch)
            if result.outputs[_HIDDEN].shape[:2] != batch[TOKENS].shape:
                raise Mismatch("it adds tokens of its own")
            first_token = self._with_all_outputs(result, result.outputs[_HIDDEN][0, :1])
            later_ids = batch[TOKENS][0, 1:]
            is_causal = not influence(first_token, result.by_id)[later_ids].any()
        shapes = [each.shape[:2] for name, each in result.outputs.items() if name != _HIDDEN]
        return is_causal, batch[TOKENS].shape in shapes

    def require_equal(self, flattened: Flattened, *, is_left_padded: bool) -> None:
        batch = self._short_batch(is_left_padded)
        with self._runner.widened(), torch.enable_grad():
            if is_left_padded not in self._expected:
                self._expected[is_left_padded] = [
                    self._with_gradient(self._run(batch, is_nudged=each), batch)
                    for each in (False, True)
                ]
            with flattened():
                result = self._run(batch)
            self._require_apart(result, batch)
            self._compare(self._with_gradient(result, batch), *self._expected[is_left_padded])

    def require_equal_on_long_rows(self, flattened: Flattened) -> None:
        """Past the model's windows, in a flat row that is longer than its positions."""
        hints = self._runner.hints
        length = hints.length_past_windows()
        if hints.positions:
            length = min(length, hints.positions - first_position(self._runner.model))
        rows = 1 + max(hints.row_spans(), default=0) // length
        weights = sum(each.numel() for each in self._runner.model.parameters())
        if self._runner.device.type == "cpu" and weights * length * (rows + 1) > _MOST_WORK_ON_CPU:
            return
        rng = np.random.default_rng(0)
        sequences = [
            rng.choice(self._groups_ids, size) for size in [length // 9 + 1, *[length] * rows]
        ]
        batch = self._batch(sequences, [0] * len(sequences))
        if (
            hasattr(self._runner.model, "generate")
            and "logits_to_keep" in self._runner.parameter_names
        ):
            batch["logits_to_keep"] = 1

        def hidden_states(**options: bool) -> dict[str, Tensor]:
            return {_HIDDEN: _at_real_tokens(self._run(batch, **options).outputs[_HIDDEN], batch)}

        with self._runner.widened():
            with flattened():
                found = hidden_states()
            self._compare(found, hidden_states(), hidden_states(is_nudged=True))

    def _short_batch(self, is_left_padded: bool) -> dict[str, Any]:
        """Three rows that start alike, one of them within another, and a loner with its own ids."""
        longest = np.resize(self._groups_ids, 17)
        if (masked := self._runner.hints.mask_id) is not None:
            longest[-1] = masked  # some models count these over the whole row
        branch = np.append(longest[:7], np.resize(self._groups_ids[::-1], 4))
        rows = [longest, branch, longest[:10], np.resize(self._loners_ids, 9)]
        return self._batch(rows, [0, 0, 3, 8] if is_left_padded else [0] * 4)

    def _batch(self, rows: Sequence[np.ndarray], starts: Sequence[int]) -> dict[str, Any]:
        shape = (len(rows), max(map(len, rows)))
        tokens = torch.full(shape, self._runner.hints.pad_id)
        mask = torch.zeros(shape, dtype=torch.int64)
        for number, (row, start) in enumerate(zip(rows, starts, strict=True)):
            tokens[number, start : start + len(row)] = torch.from_numpy(row)
            mask[number, start : start + len(row)] = 1
        labels = {name: torch.tensor(starts) for name in self._labels}
        inputs = {TOKENS: tokens, "attention_mask": mask, "use_cache": False, "return_dict": True}
        return self._runner.placed(self._runner.accepted(inputs | labels))

    def _run(self, batch: dict[str, Any], *, is_nudged: bool = False) -> _Result:
        """The gradient is by token id, which means the same however the batch is laid out."""
        leaves: list[Tensor] = []
        seen: list[Any] = []

        def add_leaf(module: nn.Module, arguments: Any, embeddings: Tensor) -> Tensor:
            if not leaves:
                leaves.append(
                    embeddings.new_zeros(_MOST_IDS + 1, embeddings.shape[-1]).requires_grad_()
                )
            own = leaves[0][arguments[0].clamp(max=_MOST_IDS)]
            return (nudged(embeddings) if is_nudged else embeddings).detach() + own

        with (
            self._runner.embedding.register_forward_hook(add_leaf),
            self._trunk.register_forward_hook(lambda _, __, output: seen.append(output[0])),
        ):
            outputs = float_outputs(self._runner.call(batch))
        if not leaves:
            raise Mismatch("it does not look its tokens up in its input embeddings")
        # A wrapper may call a bare trunk past its hooks, and then the first output is the trunk's.
        return _Result(
            {_HIDDEN: seen[0] if seen else next(iter(outputs.values()))} | outputs, leaves[0]
        )

    def _with_gradient(self, result: _Result, batch: dict[str, Any]) -> dict[str, Tensor]:
        values = {name: _at_real_tokens(each, batch) for name, each in result.outputs.items()}
        joined = torch.cat([each.flatten().float() for each in values.values()])
        mix = torch.randn(joined.shape, generator=torch.Generator().manual_seed(0)).to(joined)
        with faults_as_mismatch("its backward pass"):
            (gradient,) = torch.autograd.grad(joined, result.by_id, mix)
        used = gradient[batch[TOKENS][batch["attention_mask"].bool()].clamp(max=_MOST_IDS).unique()]
        return {name: each.detach() for name, each in values.items()} | {_GRADIENT: used}

    def _require_apart(self, result: _Result, batch: dict[str, Any]) -> None:
        """Exactly, and in both directions, since either may come first in the flat row."""
        is_real = batch["attention_mask"].bool()
        for rows, other_ids in ((slice(-1), self._loners_ids), (slice(-1, None), self._groups_ids)):
            own = self._with_all_outputs(result, result.outputs[_HIDDEN][rows][is_real[rows]])
            if influence(own, result.by_id)[other_ids].any():
                raise Mismatch("one row would change the output of another")

    def _with_all_outputs(self, result: _Result, values: Tensor) -> Tensor:
        """FSDP gathers its weights only for a backward pass that starts at the model's end."""
        return values + 0 * list(result.outputs.values())[-1].flatten()[0]

    def _compare(
        self,
        found: dict[str, Tensor],
        expected: dict[str, Tensor],
        nudged_outputs: dict[str, Tensor],
    ) -> None:
        # Few values can round alike by chance, so the noisiest output speaks for all.
        noises = dict(_moves(nudged_outputs, expected))
        outputs_noise = max(noise for name, noise in noises.items() if name != _GRADIENT)
        for name, move in _moves(found, expected):
            least = _LEAST_TOLERANCE_OF_GRADIENTS if name == _GRADIENT else _LEAST_TOLERANCE
            tolerance = max(tolerance_for(max(noises[name], outputs_noise)), least)
            if not move <= tolerance:  # also when it is not a number
                raise Mismatch(
                    f"its {name} would differ by {move:.1e} without the padding, "
                    f"where rounding explains {tolerance:.1e}"
                )


def _moves(found: dict[str, Tensor], expected: dict[str, Tensor]) -> Iterator[tuple[str, float]]:
    for name, values in expected.items():
        is_comparable = name in found and found[name].shape == values.shape
        yield name, largest_move(found[name], values) if is_comparable else float("inf")


def _at_real_tokens(values: Tensor, batch: dict[str, Any]) -> Tensor:
    """As a matrix. What is pooled stays whole."""
    is_real = batch["attention_mask"].bool().to(values.device)
    if values.shape[:2] == is_real.shape:
        values = values[is_real]
    elif values.shape[:1] == (is_real.numel(),):  # a router's logits
        values = values[is_real.flatten()]
    return values.reshape(len(values) if values.ndim else 1, -1)
