"""From packs to a model's inputs, with attention and positions that stay inside each sequence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mlpack.arrays import Array, offsets_from, place_in_row, row_of_value, row_sums, starts_in_row
from mlpack.errors import MlpackError
from mlpack.sequences.layout import (
    IGNORED_LABEL,
    MASKED_IDS,
    MASKED_LM_COLUMNS,
    MASKED_POSITIONS,
    SEQ_LENGTHS,
    TOKENS,
    Role,
    has_masked_lm,
)
from mlpack.sequences.ragged import to_matrix
from mlpack.training.pack_batch import Joined, PackBatch
from mlpack.training.pack_info import INFO, PackInfo

_CAUSAL_COLUMNS = (TOKENS, *MASKED_LM_COLUMNS, *Role.LABELS.value, *Role.LOSS_MASK.value)
_BERT_COLUMNS = (*_CAUSAL_COLUMNS, *Role.SEGMENT_IDS.value, *Role.NEXT_SENTENCE_LABEL.value)


@dataclass(frozen=True)
class BertCollator:
    """Rows padded to `max_length`, with a block-diagonal, additive mask of shape (rows, 1, L, L).

    `cls_positions` and `next_sentence_labels` have a slot for each sequence of a row. Spare slots
    hold 0 and -100.
    """

    max_length: int = 512
    max_per_pack: int = 3
    pad_id: int = 0
    mask_dtype: torch.dtype = torch.float32

    def __call__(self, packs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        batch = PackBatch.of(packs, _BERT_COLUMNS)
        tokens, token_offsets = _checked_tokens(batch)
        lengths, offsets = batch.columns[SEQ_LENGTHS]
        pack_sizes = np.diff(offsets)
        longest = np.diff(token_offsets).max()
        if longest > self.max_length:
            remedy = f"Raise `max_length` from {self.max_length}."
            raise MlpackError(f"a pack has {longest} tokens", remedy)
        slots = max(self.max_per_pack, int(pack_sizes.max()))

        def per_token(values: Array, filler: int = 0) -> torch.Tensor:
            return _padded(values, token_offsets, self.max_length, filler)

        def per_sequence(values: Array, filler: int = 0) -> torch.Tensor:
            return _padded(values, offsets, slots, filler)

        labels = _labels(batch, default=np.full_like(tokens, IGNORED_LABEL))
        segments = np.zeros_like(tokens)
        if name := Role.SEGMENT_IDS.find(batch.columns):
            segments = _one_per_token(batch, name)
        next_sentence = np.full(len(lengths), IGNORED_LABEL)
        if name := Role.NEXT_SENTENCE_LABEL.find(batch.columns):
            next_sentence = _lined_up(batch, name, like=SEQ_LENGTHS, unit="sequence")
        sequence_numbers = per_token(np.repeat(place_in_row(pack_sizes) + 1, lengths))
        return {
            "input_ids": per_token(tokens, self.pad_id),
            "token_type_ids": per_token(segments),
            "position_ids": per_token(place_in_row(lengths)),
            "attention_mask": self._attention_mask(sequence_numbers),
            "labels": per_token(labels, IGNORED_LABEL),
            "sequence_numbers": sequence_numbers,
            "cls_positions": per_sequence(starts_in_row(lengths, offsets)),
            "next_sentence_labels": per_sequence(next_sentence, IGNORED_LABEL),
            INFO: PackInfo.of(batch, labels),
        }

    def _attention_mask(self, numbers: torch.Tensor) -> torch.Tensor:
        """Padding has the number 0 and attends to itself, so no row of the softmax is empty."""
        queries = numbers[:, None, :, None]
        keys = numbers[:, None, None, :]
        allowed = torch.tensor(0, dtype=self.mask_dtype)
        blocked = torch.tensor(torch.finfo(self.mask_dtype).min, dtype=self.mask_dtype)
        return torch.where(queries == keys, allowed, blocked)


@dataclass(frozen=True)
class FlatCollator:
    """All sequences in one row, for Hugging Face causal models and flash-attention.

    Labels are not shifted. There is no `attention_mask`, since one would override the boundaries.
    RoBERTa needs `first_position=2`.
    """

    first_position: int = 0
    pad_id: int = 0

    def __call__(self, packs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        batch = PackBatch.of(packs, _CAUSAL_COLUMNS)
        tokens = _checked_tokens(batch).values
        lengths = batch.columns[SEQ_LENGTHS].values
        labels = _labels(batch, default=tokens)
        # Or each sequence would learn to predict the first token of the next.
        labels[offsets_from(lengths)[:-1]] = IGNORED_LABEL
        info = PackInfo.of(batch, labels)
        if not len(tokens):  # a model needs some input, even where it adds nothing to the loss
            tokens = np.array([self.pad_id])
            labels = np.array([IGNORED_LABEL])
            lengths = np.array([1])
        boundaries = torch.from_numpy(offsets_from(lengths).astype(np.int32))
        return {
            "input_ids": torch.from_numpy(tokens)[None],
            "labels": torch.from_numpy(labels)[None],
            "position_ids": torch.from_numpy(place_in_row(lengths) + self.first_position)[None],
            "cu_seq_lens_q": boundaries,
            "cu_seq_lens_k": boundaries,
            "max_length_q": int(lengths.max()),
            "max_length_k": int(lengths.max()),
            # With a cache, eager and SDPA attention do not look for boundaries in the positions.
            "use_cache": False,
            INFO: info,
        }


def _checked_tokens(batch: PackBatch) -> Joined:
    tokens, token_offsets = batch.columns[TOKENS]
    if not np.array_equal(row_sums(*batch.columns[SEQ_LENGTHS]), np.diff(token_offsets)):
        remedy = "Turn off any truncation or padding before the collator."
        raise MlpackError(f"a row's {SEQ_LENGTHS} do not sum to its tokens", remedy)
    return Joined(tokens.astype(np.int64), token_offsets)


def _one_per_token(batch: PackBatch, name: str) -> Array:
    return _lined_up(batch, name, like=TOKENS, unit="token")


def _lined_up(batch: PackBatch, name: str, *, like: str, unit: str) -> Array:
    """The values of a column that must have as many in each pack as the column `like`."""
    stored = batch.columns[name]
    if not np.array_equal(stored.offsets, batch.columns[like].offsets):
        cause = f"{name} does not have one value per {unit}"
        raise MlpackError(cause, "Correct the data, or write a collator for that task.")
    return stored.values


def _labels(batch: PackBatch, *, default: Array) -> Array:
    """One per token: the masked tokens, else the stored labels, else `default`."""
    token_offsets = batch.columns[TOKENS].offsets
    labels = default
    if stored := Role.LABELS.find(batch.columns):
        labels = _one_per_token(batch, stored)
    labels = labels.astype(np.int64)  # a copy, which may be changed
    if has_masked_lm(batch.columns):
        positions, offsets = batch.columns[MASKED_POSITIONS]
        labels[:] = IGNORED_LABEL
        labels[token_offsets[row_of_value(offsets)] + positions] = batch.columns[MASKED_IDS].values
    for name in Role.LOSS_MASK.find_all(batch.columns):
        labels[_one_per_token(batch, name) == 0] = IGNORED_LABEL
    return labels


def _padded(values: Array, offsets: Array, width: int, filler: int) -> torch.Tensor:
    return torch.from_numpy(to_matrix(values, offsets, width, np.int64, filler))
