"""Verify the loss that will train, which may call the model in a way of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mlpack.sequences.layout import IGNORED_LABEL, POSITION_IDS, TOKENS
from mlpack.training.verify.probes import Probe
from mlpack.training.verify.runner import Disproof, Runner, faults_as_disproof, nudged, per_token
from mlpack.training.verify.verification import (
    Collator,
    collate,
    places_of,
    require_apart,
    tolerance_for,
)

Loss = Callable[[dict[str, Any]], Tensor]  # of a batch, which it may change

_LEAST_TOLERANCE = 1e-3  # of a gradient; a loss that weighs the tokens otherwise is off by tenths
_MOST_GROWTH = 1.5  # of a mean, on twice the same packs; a sum doubles


class LossCheck:
    """One batch from the collator. `trunk` is the module whose outputs must stay apart."""

    def __init__(self, runner: Runner, trunk: nn.Module, collator: Collator, probe: Probe) -> None:
        self._runner = runner
        self._trunk = trunk
        self._batch = collate(collator, probe.rows())
        self._doubled = collate(collator, probe.rows() * 2)
        self._places = places_of(probe, self._batch[TOKENS])

    def require_as_unpacked(self, loss: Loss) -> None:
        self._require_apart(loss)
        once, twice = (abs(float(self._value(loss, each))) for each in (self._batch, self._doubled))
        if twice > _MOST_GROWTH * once:
            raise Disproof("it is a sum, and not the mean over the batch's labels")
        unpacked = self._unpacked_gradient(loss)
        if unpacked is not None:
            self._require_gradient(loss, unpacked)

    def require_same(self, loss: Loss, reference: Loss) -> None:
        self._require_gradient(loss, self._packed_gradient(reference))

    def _require_apart(self, loss: Loss) -> None:
        shape = self._batch[TOKENS].shape
        seen: list[Any] = []
        with (
            self._trunk.register_forward_hook(lambda _, __, output: seen.append(output)),
            self._traced(shape) as leaves,
        ):
            value = self._value(loss, self._batch)
            if seen and leaves and (outputs := per_token(seen[0], shape)).requires_grad:
                # FSDP gathers its weights only for a backward pass that starts at the model's end.
                require_apart(outputs + 0 * value.sum(), leaves[0], self._places)

    def _require_gradient(self, loss: Loss, expected: Tensor) -> None:
        found = self._packed_gradient(loss)
        size = expected.norm().clamp(min=1e-30)
        difference = float((found - expected).norm() / size)
        if difference <= _LEAST_TOLERANCE:
            return
        noise = float((self._packed_gradient(loss, is_nudged=True) - found).norm() / size)
        if not difference <= tolerance_for(noise):  # also when it is not a number
            raise Disproof(f"its gradient is {difference:.1%} off that of the unpacked batch")

    def _packed_gradient(self, loss: Loss, *, is_nudged: bool = False) -> Tensor:
        gradient = self._gradient(loss, self._batch, is_nudged=is_nudged)
        return torch.cat([gradient[place] for place in self._places])

    def _unpacked_gradient(self, loss: Loss) -> Tensor | None:
        """None for a loss that is written for packs alone, and so has no unpacked run."""
        padded = self._padded()
        try:
            gradient = self._gradient(loss, padded)
        except Disproof:
            return None
        has_labels = (padded["labels"] != IGNORED_LABEL).any(1)
        if (has_labels & ~gradient.any((1, 2))).any():  # it reads one row
            return None
        return gradient[padded["attention_mask"].bool()]

    def _padded(self) -> dict[str, Any]:
        """The same sequences, a row each."""

        def rows(values: Tensor, filler: int) -> Tensor:
            own = [values[place] for place in self._places]
            return pad_sequence(own, batch_first=True, padding_value=filler)

        batch = self._batch
        fillers = {
            TOKENS: self._runner.hints.pad_id,
            "labels": IGNORED_LABEL,
            "token_type_ids": 0,
            POSITION_IDS: 0,
        }
        padded = {
            name: rows(batch[name], filler) for name, filler in fillers.items() if name in batch
        }
        return padded | {"attention_mask": rows(torch.ones_like(batch[TOKENS]), 0)}

    def _gradient(self, loss: Loss, batch: Mapping[str, Any], *, is_nudged: bool = False) -> Tensor:
        """By each token's embedding."""
        with self._traced(batch[TOKENS].shape, is_nudged=is_nudged) as leaves:
            value = self._value(loss, batch)
            with faults_as_disproof("its backward pass"):
                (gradient,) = torch.autograd.grad(value.sum(), leaves)
        return gradient.float().cpu()

    def _value(self, loss: Loss, batch: Mapping[str, Any]) -> Tensor:
        torch.default_generator.manual_seed(0)  # for a loss that draws something
        with faults_as_disproof("it"):
            return loss(self._runner.placed(batch))

    @contextmanager
    def _traced(self, shape: torch.Size, *, is_nudged: bool = False) -> Iterator[list[Tensor]]:
        """Gives one leaf that is added to the embeddings, however often the loss runs the model."""
        leaves: list[Tensor] = []

        def add_leaf(embeddings: Tensor) -> Tensor:
            if not leaves:
                leaves.append(torch.zeros_like(embeddings, requires_grad=True))
            return (nudged(embeddings) if is_nudged else embeddings).detach() + leaves[0]

        with torch.enable_grad(), self._runner.changing_embeddings(shape, add_leaf):
            yield leaves
