"""From packs to a model's inputs, with attention and positions that stay inside each sequence."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from mlpack.arrays import Array, offsets_from, place_in_row, row_of_value, row_sums, starts_in_row
from mlpack.errors import MlpackError
from mlpack.sequences import layout as names
from mlpack.sequences.layout import IGNORED_LABEL
from mlpack.training.expand import sequence_expand
from mlpack.training.ranks import gather
from mlpack.training.rows import Rows

INFO = "packing"
_LABEL_COLUMNS = (
    names.TOKENS,
    names.LABELS,
    names.MASKED_POSITIONS,
    names.MASKED_IDS,
    *names.LOSS_MASKS,
)


@dataclass(frozen=True)
class PackInfo:
    """One value a sequence: what a trace needs, and what weighting a loss needs. It is `batch["packing"]`."""

    sample_ids: Array
    pack_ids: Array
    lengths: Array
    labels: Array  # how many of its tokens have one

    @classmethod
    def of(cls, rows: Rows, labels: Array | None = None) -> PackInfo:
        lengths, offsets = rows.columns[names.SEQ_LENGTHS]
        ids = (
            rows.columns[names.SAMPLE_IDS][0]
            if names.SAMPLE_IDS in rows.columns
            else np.full(len(lengths), -1)
        )
        counts = (
            np.zeros_like(lengths)
            if labels is None
            else row_sums(labels != IGNORED_LABEL, offsets_from(lengths))
        )
        return cls(ids, sequence_expand(rows.packs, offsets), lengths, counts)

    def token_weights(self) -> torch.Tensor:
        """For each real token, in order, 1 over its sequence's labels: sums with these weigh sequences alike."""
        return torch.from_numpy(
            sequence_expand(1 / np.maximum(self.labels, 1), offsets_from(self.lengths))
        )


class StepCounts(NamedTuple):
    sequences: int
    labelled_sequences: int
    labels: int
    tokens: int


def step_counts(batches: Iterable[Mapping[str, Any]], group: Any = None) -> StepCounts:
    """Totals over one optimizer step's batches, on all ranks of the data-parallel `group`.

    Divide a batch's summed loss by one of these. Multiply by the number of ranks too, where their gradients are
    averaged, as `DistributedDataParallel` does.
    """
    infos = [batch[INFO] for batch in batches]
    own = np.array(
        [[len(i.lengths), (i.labels > 0).sum(), i.labels.sum(), i.lengths.sum()] for i in infos]
    ).sum(axis=0)
    return StepCounts(*np.sum(gather(own.tolist(), group), axis=0).tolist())


@dataclass(frozen=True)
class BertCollator:
    """Rows padded to `max_length`. The attention mask is block-diagonal and additive, of shape (rows, 1, L, L).

    `cls_positions` and `next_sentence_labels` have a slot for each sequence of a row; spare ones hold 0 and -100.
    """

    max_length: int = 512
    max_per_pack: int = 3
    pad_id: int = 0
    mask_dtype: torch.dtype = torch.float32

    def __call__(self, packs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        rows = Rows.of(packs, (*_LABEL_COLUMNS, names.SEGMENTS, names.NEXT_SENTENCE))
        (tokens, ends), (lengths, offsets) = _checked_tokens(rows), rows.columns[names.SEQ_LENGTHS]
        if np.diff(ends).max() > self.max_length:
            raise MlpackError(
                f"a pack has {np.diff(ends).max()} tokens",
                f"Raise max_length from {self.max_length}.",
            )
        slots, labels = (
            max(self.max_per_pack, int(np.diff(offsets).max())),
            _labels(rows, np.full_like(tokens, IGNORED_LABEL)),
        )
        number = _padded(
            sequence_expand(place_in_row(np.diff(offsets)) + 1, offsets_from(lengths)),
            ends,
            self.max_length,
            0,
        )
        # Padding has the number 0 and attends to itself, so that no row of the softmax is empty.
        open_and_shut = torch.tensor([0, torch.finfo(self.mask_dtype).min], dtype=self.mask_dtype)
        mask = torch.where(number[:, None, :, None] == number[:, None, None, :], *open_and_shut)
        segments = rows.columns.get(names.SEGMENTS, (np.zeros_like(tokens),))[0]
        next_sentence = rows.columns.get(
            names.NEXT_SENTENCE, (np.full(len(lengths), IGNORED_LABEL),)
        )[0]
        return {
            "input_ids": _padded(tokens, ends, self.max_length, self.pad_id),
            "token_type_ids": _padded(segments, ends, self.max_length, 0),
            "position_ids": _padded(place_in_row(lengths), ends, self.max_length, 0),
            "attention_mask": mask,
            "labels": _padded(labels, ends, self.max_length, IGNORED_LABEL),
            "sequence_numbers": number,
            "cls_positions": _padded(starts_in_row(lengths, offsets), offsets, slots, 0),
            "next_sentence_labels": _padded(next_sentence, offsets, slots, IGNORED_LABEL),
            INFO: PackInfo.of(rows, labels),
        }


@dataclass(frozen=True)
class FlatCollator:
    """All sequences in one row, for Hugging Face causal models and flash-attention. Labels are not shifted.

    There is no `attention_mask`, since one would override the boundaries. RoBERTa needs `first_position=2`.
    """

    first_position: int = 0
    pad_id: int = 0

    def __call__(self, packs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        rows = Rows.of(packs, _LABEL_COLUMNS)
        tokens, lengths = _checked_tokens(rows)[0], rows.columns[names.SEQ_LENGTHS][0]
        labels = _labels(rows, tokens)
        labels[offsets_from(lengths)[:-1]] = (
            IGNORED_LABEL  # or the sequence before would learn to predict it
        )
        info = PackInfo.of(rows, labels)
        if not len(tokens):  # a model needs some input, even where it adds nothing to the loss
            tokens, labels, lengths = (
                np.array([self.pad_id]),
                np.array([IGNORED_LABEL]),
                np.array([1]),
            )
        boundaries = torch.from_numpy(offsets_from(lengths).astype(np.int32))
        return {
            "input_ids": torch.from_numpy(tokens)[None],
            "labels": torch.from_numpy(labels)[None],
            "position_ids": torch.from_numpy(place_in_row(lengths) + self.first_position)[None],
            "cu_seq_lens_q": boundaries,
            "cu_seq_lens_k": boundaries,
            "max_length_q": int(lengths.max()),
            "max_length_k": int(lengths.max()),
            # With a cache, transformers' eager and SDPA attention do not look for boundaries in the positions.
            "use_cache": False,
            INFO: info,
        }


def _checked_tokens(rows: Rows) -> tuple[Array, Array]:
    tokens, ends = rows.columns[names.TOKENS]
    if not np.array_equal(row_sums(*rows.columns[names.SEQ_LENGTHS]), np.diff(ends)):
        raise MlpackError(
            "a row's seq_lengths do not sum to its tokens",
            "Turn off any truncation or padding before the collator.",
        )
    return tokens.astype(np.int64), ends


def _labels(rows: Rows, default: Array) -> Array:
    ends = rows.columns[names.TOKENS][1]
    stored = rows.columns.get(names.LABELS)
    if stored is not None and not np.array_equal(stored[1], ends):
        raise MlpackError(
            "labels has one value a sequence, not one a token", "Write a collator for that task."
        )
    labels = (default if stored is None else stored[0]).astype(np.int64)
    if names.has_masked_lm(rows.columns):
        positions, offsets = rows.columns[names.MASKED_POSITIONS]
        labels[:] = IGNORED_LABEL
        labels[ends[row_of_value(offsets)] + positions] = rows.columns[names.MASKED_IDS][0]
    for name in set(names.LOSS_MASKS) & set(rows.columns):
        labels[rows.columns[name][0] == 0] = IGNORED_LABEL
    return labels


def _padded(values: Array, offsets: Array, width: int, filler: int) -> torch.Tensor:
    matrix = np.full((len(offsets) - 1, width), filler, np.int64)
    matrix[np.arange(width) < np.diff(offsets)[:, None]] = values
    return torch.from_numpy(matrix)
