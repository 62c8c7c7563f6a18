"""BERT's pre-training loss, for rows that hold several sequences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import cross_entropy

from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import IGNORED_LABEL, Role
from mlpack.training.collators.collate import BOUNDARIES
from mlpack.training.collators.pack_info import INFO, StepCounts, step_counts
from mlpack.training.ranks import gather
from mlpack.training.verify.hints import Hints

_INPUTS = ("input_ids", "token_type_ids", "position_ids", "attention_mask", *BOUNDARIES)
_IN_EVERY_BATCH = ("input_ids", "position_ids", "labels")
_IN_MASKED_ROWS = ("token_type_ids", "attention_mask", "cls_positions", "next_sentence_labels")


class BertLosses(NamedTuple):
    loss: torch.Tensor  # the sum of the other two
    masked_lm: torch.Tensor
    next_sentence: torch.Tensor


class BertPreTrainingLoss(torch.nn.Module):
    """Gives the loss of transformers' `BertForPreTraining` on a batch of packs.

    The batch is `BertCollator`'s, or the flat one that `collator_for` chooses after `unpad`.

    Call it with the batch and, for a step of several batches or ranks, their `step_counts`. It
    returns `loss`, which is the sum of `masked_lm` and `next_sentence`. Wrap this module in
    `DistributedDataParallel`, and not the model.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model: Any = model
        # Calling the parts of a wrapped model would skip the wrapper's exchange of gradients.
        parts = dict(model.named_modules())
        if not {"bert.pooler", "cls.predictions", "cls.seq_relationship"} <= parts.keys():
            cause = f"{type(model).__name__} is not a plain BertForPreTraining"
            remedy = "Give the model itself, and wrap or compile this module in its place."
            raise MlpackError(cause, remedy)

    def forward(self, batch: Mapping[str, Any], counts: StepCounts | None = None) -> BertLosses:
        """Without `counts`, the losses are means over this batch alone."""
        _require_bert_batch(batch, self.model)
        hidden = self.model.bert(**{name: batch[name] for name in _INPUTS if name in batch})[0]

        # The model pools only a row's first token, but a pack has a [CLS] for each sequence.
        pair_labels = _pair_labels(batch).to(hidden.device)
        is_pair = pair_labels != IGNORED_LABEL
        rows = torch.arange(len(hidden), device=hidden.device)[:, None]
        cls_states = hidden[rows, _cls_positions(batch)][is_pair]  # (sequence, hidden)
        pooled = self.model.bert.pooler(cls_states[:, None])

        # Both heads run even on nothing, so that every rank has a gradient for every weight.
        is_masked = batch["labels"] != IGNORED_LABEL
        word_logits, pair_logits = self.model.cls(hidden[is_masked], pooled)
        words = len(word_logits) if counts is None else counts.labels
        pairs = len(pair_logits) if counts is None else counts.sequences
        masked_lm = _mean_loss(word_logits, batch["labels"][is_masked], words)
        next_sentence = _mean_loss(pair_logits, pair_labels[is_pair], pairs)
        return BertLosses(masked_lm + next_sentence, masked_lm, next_sentence)

    @staticmethod
    def step_counts(batches: Sequence[Mapping[str, Any]], group: Any = None) -> StepCounts:
        """As `step_counts`, but `sequences` leaves out those with no next-sentence label."""
        own = sum(int((_pair_labels(batch) != IGNORED_LABEL).sum()) for batch in batches)
        pairs = sum(values[0] for values in gather([own], group))
        return step_counts(batches, group)._replace(sequences=pairs)


def _is_flat(batch: Mapping[str, Any]) -> bool:
    return BOUNDARIES[0] in batch


def _cls_positions(batch: Mapping[str, Any]) -> torch.Tensor:
    """Of shape (row, slot), as the labels of the pairs are."""
    return batch[BOUNDARIES[0]][None, :-1] if _is_flat(batch) else batch["cls_positions"]


def _pair_labels(batch: Mapping[str, Any]) -> torch.Tensor:
    if not _is_flat(batch):
        return batch["next_sentence_labels"]
    labels = torch.full(_cls_positions(batch).shape, IGNORED_LABEL)
    columns = batch[INFO].columns
    if (name := Role.NEXT_SENTENCE_LABEL.find(columns)) is not None:
        # An empty batch has one sequence of padding, and no label for it.
        labels[0, : len(columns[name])] = torch.tensor(columns[name])
    return labels


def _mean_loss(logits: torch.Tensor, labels: torch.Tensor, count: int) -> torch.Tensor:
    """Half precision is too coarse for a sum over thousands of tokens."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return cross_entropy(logits, labels, reduction="sum") / max(count, 1)


def _require_bert_batch(batch: Mapping[str, Any], model: torch.nn.Module) -> None:
    if _is_flat(batch) and not Hints(model).attends_by_boundaries:
        cause = "the batch is one flat row, and this model attends by masks"
        raise MlpackError(cause, "Make it with BertCollator, or call mlpack.hf.unpad on the model.")
    needed = (*_IN_EVERY_BATCH, *((INFO,) if _is_flat(batch) else _IN_MASKED_ROWS))
    missing = [name for name in needed if name not in batch]
    if missing:
        remedy = "Make it with BertCollator, or with the collator that `collator_for` gives."
        raise MlpackError(f"the batch has no {', '.join(missing)}", remedy)
    if "token_type_ids" not in batch and Role.SEGMENT_IDS.find(batch[INFO].columns):
        cause = "the batch leaves out the stored segment ids"
        raise MlpackError(cause, "Make it with the collator that `collator_for` gives.")
    if batch["labels"].shape != batch["input_ids"].shape:
        cause = "the batch has a label for each sequence, and not for each token"
        raise MlpackError(cause, "Make it without `class_labels`.")
