"""Verify the loss that will train, which may call the model in a way of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mlpack.sequences.columns.layout import IGNORED_LABEL, POSITION_IDS, TOKENS
from mlpack.training.verify.mismatch import Mismatch, faults_as_mismatch
from mlpack.training.verify.probes import Probe
from mlpack.training.verify.runner import Runner, nudged, per_token
from mlpack.training.verify.verification import (
    Collator,
    collate,
    places_of,
    require_apart,
    tolerance_for,
)

Loss = Callable[[dict[str, Any]], Any]  # of a batch, which it may change

_LEAST_TOLERANCE = 1e-3  # of a gradient
# Of a gradient's size. In half precision its direction is too noisy to go by, but its size is not.
_MOST_CHANGE = 0.15
_MOST_CHANGE_OF_VALUE = 0.01
_MOST_GROWTH = 1.5  # of a mean, on twice the same packs; a sum doubles


class _LossAndGradient(NamedTuple):
    value: Tensor
    leaf: Tensor  # zeros that were added to the embeddings
    hidden: Tensor  # the trunk's output


class LossCheck:
    """On one batch from the collator. `labels` are some that the data has, in any order."""

    def __init__(
        self, runner: Runner, trunk: nn.Module, collator: Collator, probe: Probe, labels: Tensor
    ) -> None:
        self._runner = runner
        self._trunk = trunk
        self._batch = _labelled(collator, probe, labels)
        self._doubled = _labelled(collator, Probe(probe.packs * 2), labels)
        self._places = places_of(probe, self._batch[TOKENS])

    def require_as_unpacked(self, loss: Loss) -> None:
        with self._passing(loss, self._batch) as once:
            # FSDP gathers its weights only for a backward pass that starts at the model's end.
            require_apart(once.hidden + 0 * once.value, once.leaf, self._places)
        with self._passing(loss, self._doubled) as twice:
            if twice.value.abs() > _MOST_GROWTH * once.value.abs():
                raise Mismatch("it is a sum, and not the mean over the batch's labels")
        expected = self._unpacked_gradients(loss)
        if expected is None:
            return
        found = self._packed_gradients(loss)
        noise = _difference(self._packed_gradients(loss, is_nudged=True), found)
        difference = _difference(found, expected)
        sizes = [torch.stack([each.norm() for each in own]) for own in (found, expected)]
        is_near = difference <= max(tolerance_for(noise), _LEAST_TOLERANCE)
        if not is_near or not torch.allclose(sizes[0], sizes[1], rtol=_MOST_CHANGE):
            raise Mismatch(f"its gradient is {difference:.1%} off that of the unpacked batch")

    def require_same(self, loss: Loss, reference: Loss) -> None:
        """For two losses that run the trunk alike, and differ in how they run the head."""
        values, gradients = [], []
        for each in (loss, reference):
            with self._passing(each, self._batch) as run:
                values.append(run.value.detach())
                gradients.append([_gradients(run, run.leaf)])
        is_near = torch.allclose(values[0], values[1], rtol=_MOST_CHANGE_OF_VALUE)
        if not is_near or not _difference(gradients[0], gradients[1]) <= _MOST_CHANGE:
            raise Mismatch("the two losses differ")

    def _packed_gradients(self, loss: Loss, *, is_nudged: bool = False) -> list[Tensor]:
        """For each sequence, by the trunk's output: deeper down, rounding would drown them."""
        with self._passing(loss, self._batch, is_nudged=is_nudged) as run:
            gradient = _gradients(run, run.hidden)
        return [gradient[place] for place in self._places]

    def _unpacked_gradients(self, loss: Loss) -> list[Tensor] | None:
        """None for a loss that is written for packs alone, and so has no unpacked run."""
        padded = self._padded()
        try:
            with self._passing(loss, padded) as run:
                gradient = _gradients(run, run.hidden)
        except Mismatch:
            return None
        has_labels = (padded["labels"] != IGNORED_LABEL).any(1)
        if (has_labels & ~gradient.flatten(1).any(1)).any():  # it reads one row
            return None
        lengths = padded["attention_mask"].sum(1).tolist()
        return [row[:length] for row, length in zip(gradient, lengths, strict=True)]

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

    @contextmanager
    def _passing(
        self, loss: Loss, batch: Mapping[str, Any], *, is_nudged: bool = False
    ) -> Iterator[_LossAndGradient]:
        """One forward pass of the loss. It may run the model more than once."""
        shape = batch[TOKENS].shape
        leaves: list[Tensor] = []
        seen: list[Any] = []

        def add_leaf(embeddings: Tensor) -> Tensor:
            if not leaves:
                leaves.append(torch.zeros_like(embeddings, requires_grad=True))
            return (nudged(embeddings) if is_nudged else embeddings).detach() + leaves[0]

        def note(module: nn.Module, arguments: Any, output: Any) -> None:
            if torch.is_grad_enabled():
                seen.append(output)

        with torch.enable_grad():
            with (
                self._runner.changing_embeddings(shape, add_leaf),
                self._trunk.register_forward_hook(note),
                faults_as_mismatch("it"),
            ):
                result = loss(self._runner.placed(batch))
                value = (result[0] if isinstance(result, tuple) else result).sum()
            if not leaves or not seen:
                raise Mismatch(
                    "it does not run the model on the batch's tokens, as they are laid out"
                )
            # A leaner head gets a shorter row, so only the number of rows is known.
            yield _LossAndGradient(value, leaves[0], per_token(seen[0], shape[:1]))


def _labelled(collator: Collator, probe: Probe, labels: Tensor) -> dict[str, Any]:
    """Every token but each sequence's first gets a label, since the probe's own may have none."""
    batch = collate(collator, probe.rows())
    batch["labels"] = torch.full_like(batch[TOKENS], IGNORED_LABEL)
    for place in places_of(probe, batch[TOKENS]):
        own = batch["labels"][place][1:]
        own.copy_(labels[torch.arange(len(own)) % len(labels)])
    return batch


def _gradients(run: _LossAndGradient, by: Tensor) -> Tensor:
    with faults_as_mismatch("its backward pass"):
        # The leaf makes the pass go through the whole model, as a sharded one expects.
        gradient, _ = torch.autograd.grad(run.value, (by, run.leaf))
    return gradient.float().cpu()


def _difference(found: list[Tensor], expected: list[Tensor]) -> float:
    ours, theirs = torch.cat(found), torch.cat(expected)
    return float((ours - theirs).norm() / theirs.norm().clamp(min=1e-30))
