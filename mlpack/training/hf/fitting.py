"""Fit the batches to the model that will train: the quickest way that `verify` passes."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import IGNORED_LABEL
from mlpack.training.attention import trunk
from mlpack.training.attention.model_parts import hugging_face_model, trunk_of
from mlpack.training.attention.unpad import COST_OF_MASKS, require_takes_flat_rows, switch_on
from mlpack.training.collators.collate import BertCollator, FlatCollator
from mlpack.training.collators.pack_info import INFO
from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.datasets.examples import examples_of
from mlpack.training.hf.heads import WholeHead, leaner_heads
from mlpack.training.hf.losses import require_labels
from mlpack.training.verify.choice import collator_for
from mlpack.training.verify.mismatch import Mismatch
from mlpack.training.verify.probes import DataSample
from mlpack.training.verify.runner import Runner
from mlpack.training.verify.training_loss import LossCheck
from mlpack.training.verify.verification import verify

MeanLoss = Callable[[WholeHead, dict[str, Any]], Tensor]


class Fitting:
    """`collator` is the user's own, or None for what `collator_for` gives with `options`."""

    def __init__(
        self, model: nn.Module, packs: PackedDataset, collator: Any, options: dict[str, Any]
    ) -> None:
        self._model = model
        self._packs = packs
        self._longest_verified = _longest_in(packs)
        self._has_flat_attention = False
        self.head = WholeHead()

        def verified_collator() -> Any:
            if collator is None:
                return _unaligned(collator_for(model, packs, **options))
            verify(model, _unaligned(collator), packs)
            return _unaligned(collator)

        self._collator = self._quickest(verified_collator)
        self._labels = require_labels(self._collator, packs)

    def collator_for(self, packs: PackedDataset) -> Any:
        """Other data may have wider packs, and sequences past a window that was never met."""
        collator = self._collator
        if type(collator) is BertCollator:
            widest = packs.max_length or int(packs.stored_pack_lengths().max())
            collator = replace(collator, max_length=max(collator.max_length, widest))
        if packs is not self._packs and _longest_in(packs) > self._longest_verified:
            verify(self._model, collator, packs)
            self._longest_verified = _longest_in(packs)
        if not getattr(collator, "model_shifts", True) and not _has_labels(packs):
            return partial(_without_labels, collator)
        return collator

    def verify_loss(self, loss: MeanLoss, *, reads_logits: bool, may_chunk: bool) -> None:
        """Then choose the leanest head that leaves the loss as it is."""
        runner = Runner(self._model)
        probe = DataSample(self._packs).short_probe()
        whole = partial(loss, self.head)
        with runner.borrowed():
            runner.model.training = True  # a loss may ask. The layers stay without dropout
            check = LossCheck(
                runner, _trunk_or_all(runner.model), self._collator, probe, self._labels
            )
            try:
                check.require_as_unpacked(whole)
            except Mismatch as reason:
                cause = f"the trainer's loss is not the unpacked run's on packs: {reason}"
                remedy = (
                    "In `compute_loss`, give the model all its inputs, as in model(**inputs), "
                    "and return the mean over the batch's labels."
                )
                raise MlpackError(cause, remedy) from reason
            if reads_logits or not self._has_flat_attention:
                return
            shifts = bool(runner.shifts_labels(probe.sequences[0]))
            own = hugging_face_model(runner.model)
            for head in leaner_heads(own, shifts_labels=shifts, may_chunk=may_chunk):
                with suppress(Mismatch):
                    check.require_same(partial(loss, head), whole)
                    self.head = head
                    return

    def _quickest(self, verified_collator: Callable[[], Any]) -> Any:
        """Flat attention if it passes, and else masks."""
        model = self._model
        try:
            is_ours_to_undo = trunk.unpadding_of(model) is None
        except MlpackError as reason:  # it is no Hugging Face model
            return self._with_masks(verified_collator(), reason.cause)
        try:
            runner = Runner(model)
            require_takes_flat_rows(runner, switch_on(runner))
            collator = verified_collator()
        except (Mismatch, MlpackError) as reason:
            if is_ours_to_undo:
                trunk.uninstall(model)
            why = reason if isinstance(reason, Mismatch) else "its flat rows do not pass `verify`"
            return self._with_masks(verified_collator(), why)
        if not isinstance(collator, FlatCollator):
            return self._with_masks(collator, f"its batches come from {type(collator).__name__}")
        self._has_flat_attention = True
        return collator

    def _with_masks(self, collator: Any, reason: object) -> Any:
        name = type(self._model).__name__
        warnings.warn(f"{name} trains with masks, since {reason}. {COST_OF_MASKS}", stacklevel=2)
        return collator


def _unaligned(collator: Any) -> Any:
    """Only context parallelism needs padding between the sequences, and `attach` refuses that."""
    if not isinstance(collator, FlatCollator):
        return collator
    unaligned = copy.copy(collator)  # a subclass may have a constructor of its own
    object.__setattr__(unaligned, "multiple_of", 1)
    return unaligned


def _trunk_or_all(model: nn.Module) -> nn.Module:
    with suppress(MlpackError):
        return trunk_of(model)
    return model


def _has_labels(packs: PackedDataset) -> bool:
    return next(examples_of(packs.__getitems__([0]))).has_labels


def _without_labels(collator: Any, rows: Any) -> dict[str, Any]:
    """Data to predict on may have none, and its tokens are no labels for a tagger."""
    batch = collator(rows)
    info = replace(batch[INFO], first_labels=None)
    return batch | {"labels": torch.full_like(batch["labels"], IGNORED_LABEL), INFO: info}


def _longest_in(packs: PackedDataset) -> int:
    return int(packs.stored_lengths().max())
