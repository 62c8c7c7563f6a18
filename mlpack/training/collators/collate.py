"""From packs to a model's inputs, with attention and positions that stay inside each sequence."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mlpack.common.arrays import Array, offsets_from, place_in_row, round_up, starts_in_row
from mlpack.common.errors import MlpackError, require_range
from mlpack.sequences.columns.layout import IGNORED_LABEL, POSITION_IDS, Role
from mlpack.sequences.columns.targets import Shift
from mlpack.sequences.ragged import to_matrix
from mlpack.training.collators import masks
from mlpack.training.collators.batch_columns import BatchColumns, refuse
from mlpack.training.collators.pack_info import INFO
from mlpack.training.collators.row_padding import RowPadding
from mlpack.training.datasets.pack_batch import PackBatch

BOUNDARIES = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")  # of a flat batch


@dataclass(frozen=True)
class BertCollator:
    """Rows padded to `max_length`, with a block-diagonal, additive mask of shape (rows, 1, L, L).

    `cls_positions` and `next_sentence_labels` have a slot for each sequence of a row. Spare slots
    hold 0 and -100. With `class_labels`, so has `labels`. A column that would change training, and
    has no place here, is refused unless it is in `ignore`.

    RoBERTa needs `first_position=2`. With `window`, the mask is a dict by kind of layer, in which a
    local layer's tokens see only that far to either side, as ModernBERT needs.
    """

    max_length: int = 512
    max_per_pack: int = 3
    pad_id: int = 0
    mask_dtype: torch.dtype = torch.float32
    class_labels: bool = False
    ignore: Collection[str] = ()
    first_position: int = 0
    window: int | None = None

    def __call__(self, packs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        batch = BatchColumns(packs, self.ignore)
        tokens, token_offsets = batch.tokens, batch.token_offsets
        lengths, offsets = batch.lengths, batch.offsets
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

        classes = batch.take_class_labels(required=self.class_labels)
        labels = _or_else(batch.take_token_labels(), np.full_like(tokens, IGNORED_LABEL))
        served_labels = None
        if self.class_labels and classes is not None:
            _require_no_token_labels(labels)
            served_labels = _padded(classes, offsets, slots, IGNORED_LABEL, _label_type(classes))
        batch.apply_loss_masks(labels)
        segments = _or_else(batch.take_per_token(Role.SEGMENT_IDS), np.zeros_like(tokens))
        positions = self._positions(batch)
        next_sentence = batch.take_per_sequence(Role.NEXT_SENTENCE_LABEL)
        next_sentence = _or_else(next_sentence, np.full(len(lengths), IGNORED_LABEL))
        sequence_numbers = per_token(_sequence_numbers(batch))
        return {
            "input_ids": per_token(tokens, self.pad_id),
            "token_type_ids": per_token(segments),
            "position_ids": per_token(positions),
            "attention_mask": self._attention_mask(sequence_numbers),
            "labels": per_token(labels, IGNORED_LABEL) if served_labels is None else served_labels,
            "sequence_numbers": sequence_numbers,
            "cls_positions": per_sequence(starts_in_row(lengths, offsets)),
            "next_sentence_labels": per_sequence(next_sentence, IGNORED_LABEL),
            INFO: batch.info(labels),
        }

    def _positions(self, batch: BatchColumns) -> Array:
        """Stored ones are kept, unless they only count from 0."""
        counted = place_in_row(batch.lengths)
        stored = batch.take_per_token(Role.POSITIONS)
        if stored is None or np.array_equal(stored, counted):
            return counted + self.first_position
        return stored

    def _attention_mask(self, numbers: torch.Tensor) -> torch.Tensor | dict[str, torch.Tensor]:
        allowed = masks.same_sequence(numbers)
        full = masks.additive(allowed, self.mask_dtype)
        if self.window is None:
            return full
        near = allowed & masks.within(self.window, self.max_length)
        return {"full_attention": full, "sliding_attention": masks.additive(near, self.mask_dtype)}


@dataclass(frozen=True)
class FlatCollator:
    """All sequences in one row, for Hugging Face causal models and flash-attention.

    Labels are not shifted. There is no `attention_mask`, since one would override the boundaries.
    RoBERTa needs `first_position=2`. With `class_labels`, `labels` has one value per sequence. A
    column that would change training, and has no place here, is refused unless it is in `ignore`.

    Stored labels that hold the next token are refused. `shifted_labels=True` moves them back, and
    `shifted_labels=False` says that they only seem to.

    `seq_idx=True` adds the number of each token's sequence, by which some convolutions and
    state-space layers find the boundaries. `token_type_ids=True` adds the stored segment ids. With
    `model_shifts=False`, as for a tagger, each sequence keeps its first label.

    `pad_to_length` gives every row that length, and `pad_to_multiple_of` rounds it up. Each
    sequence is padded to `multiple_of`, by default what a `PackedDataset` was packed with. Padding
    has no label, and `packing.token_places` says where the real tokens are.
    """

    first_position: int = 0
    pad_id: int = 0
    class_labels: bool = False
    shifted_labels: bool | None = None
    ignore: Collection[str] = ()
    seq_idx: bool = False
    token_type_ids: bool = False
    model_shifts: bool = True
    pad_to_length: int | None = None
    pad_to_multiple_of: int | None = None
    multiple_of: int | None = None

    def __post_init__(self) -> None:
        for name in ("pad_to_length", "pad_to_multiple_of", "multiple_of"):
            if getattr(self, name) is not None:
                require_range(f"`{name}`", getattr(self, name), 1)
        if (self.pad_to_length or 0) % (self.pad_to_multiple_of or 1):
            raise MlpackError("`pad_to_length` is no multiple of `pad_to_multiple_of`", "Give one.")

    def __call__(self, packs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        packs = PackBatch.of(packs)
        batch = BatchColumns(packs, self.ignore)
        classes = batch.take_class_labels(required=self.class_labels)
        labels = self._token_labels(batch)
        self._require_usual_positions(batch)
        segments = batch.take_per_token(Role.SEGMENT_IDS) if self.token_type_ids else None
        info = batch.info(labels)
        padding = self._padding(batch.lengths, packs.multiple_of)
        info.token_places = padding.places
        lengths = padding.segments
        tokens = padding.spread(batch.tokens, self.pad_id)
        segments = None if segments is None else padding.spread(segments, 0)
        served_labels = padding.spread(labels, IGNORED_LABEL)[None]
        if self.class_labels and classes is not None:
            fillers = np.full(len(lengths) - len(classes), IGNORED_LABEL)
            served_labels = np.append(classes, fillers).astype(_label_type(classes))
        boundaries = torch.from_numpy(offsets_from(lengths).astype(np.int32))
        inputs = {
            "input_ids": torch.from_numpy(tokens)[None],
            "labels": torch.from_numpy(served_labels),
            "position_ids": torch.from_numpy(place_in_row(lengths) + self.first_position)[None],
            "cu_seq_lens_q": boundaries,
            "cu_seq_lens_k": boundaries,
            "max_length_q": int(lengths.max()),
            "max_length_k": int(lengths.max()),
            # With a cache, eager and SDPA attention do not look for boundaries in the positions.
            "use_cache": False,
            INFO: info,
        }
        if self.seq_idx:
            numbers = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
            inputs["seq_idx"] = torch.from_numpy(numbers)[None]
        if self.token_type_ids:
            segments = _or_else(segments, np.zeros_like(tokens))
            inputs["token_type_ids"] = torch.from_numpy(segments.astype(np.int64))[None]
        return inputs

    def _padding(self, lengths: Array, packed_for: int) -> RowPadding:
        multiple_of = self.multiple_of or packed_for
        if multiple_of > 1 and (self.class_labels or not self.model_shifts):
            cause = "only a causal model's loss is the same with padding inside each sequence"
            raise MlpackError(cause, "Give the collator `multiple_of=1`.")
        return RowPadding.of(
            lengths,
            multiple_of=multiple_of,
            row_multiple=self.pad_to_multiple_of,
            row_length=self.pad_to_length,
        )

    def _token_labels(self, batch: BatchColumns) -> Array:
        stored = batch.take_token_labels()
        if self.class_labels:
            labels = _or_else(stored, np.full_like(batch.tokens, IGNORED_LABEL))
            _require_no_token_labels(labels)
            batch.apply_loss_masks(labels)
            return labels
        if stored is not None and self.shifted_labels is None and self.model_shifts:
            _require_unshifted(stored, batch)
        labels = batch.tokens.copy() if stored is None else stored
        batch.apply_loss_masks(labels)
        if stored is not None and self.shifted_labels:
            labels = np.roll(labels, 1)
            labels[offsets_from(batch.lengths)[:-1]] = (
                IGNORED_LABEL  # those were another sequence's
            )
        if len(labels) and labels.max() == IGNORED_LABEL:
            # One such batch may be chance. PackedDataset refuses data that has no other.
            warnings.warn("no token of this batch is a target", stacklevel=2)
        # Or each sequence would learn to predict the first token of the next.
        if self.model_shifts:
            batch.take_first_labels(labels)
        return labels

    def _require_usual_positions(self, batch: BatchColumns) -> None:
        """A model finds the boundaries where the positions restart, so no others will do."""
        stored = batch.take_per_token(Role.POSITIONS)
        if stored is None:
            return
        firsts = stored - place_in_row(batch.lengths)
        if firsts.any() and (firsts != self.first_position).any():
            fault = f"does not count up from `first_position`, which is {self.first_position}"
            refuse(POSITION_IDS, fault)


@dataclass(frozen=True)
class CausalCollator:
    """A row for each pack, with a causal, block-diagonal, additive mask of shape (rows, 1, L, L).

    It is for causal models that do not find the boundaries in `FlatCollator`'s positions. L is the
    batch's longest pack. Labels, positions and options are as `FlatCollator` has them.
    """

    first_position: int = 0
    pad_id: int = 0
    mask_dtype: torch.dtype = torch.float32
    shifted_labels: bool | None = None
    ignore: Collection[str] = ()
    token_type_ids: bool = False
    model_shifts: bool = True
    pad_to_multiple_of: int | None = None

    def __call__(self, packs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        packs = PackBatch.of(packs)
        flatten = FlatCollator(
            first_position=self.first_position,
            shifted_labels=self.shifted_labels,
            ignore=self.ignore,
            token_type_ids=self.token_type_ids,
            model_shifts=self.model_shifts,
            multiple_of=1,
        )
        flat = flatten(packs)
        batch = BatchColumns(packs, self.ignore)
        longest = max(int(np.diff(batch.token_offsets).max()), 1)
        width = round_up(longest, self.pad_to_multiple_of or 1)

        def in_rows(values: Array, filler: int) -> torch.Tensor:
            # An empty batch's flat row has one token of padding.
            return _padded(values[: len(batch.tokens)], batch.token_offsets, width, filler)

        numbers = in_rows(_sequence_numbers(batch), 0)
        allowed = masks.same_sequence(numbers) & masks.earlier(width)
        inputs = {
            "input_ids": in_rows(batch.tokens, self.pad_id),
            "labels": in_rows(flat["labels"][0].numpy(), IGNORED_LABEL),
            "position_ids": in_rows(flat["position_ids"][0].numpy(), self.first_position),
            "attention_mask": masks.additive(allowed, self.mask_dtype),
            "use_cache": False,
            INFO: flat[INFO],
        }
        if self.token_type_ids:
            inputs["token_type_ids"] = in_rows(flat["token_type_ids"][0].numpy(), 0)
        return inputs


def _sequence_numbers(batch: BatchColumns) -> Array:
    """For each token, its sequence's number in the pack, from 1."""
    return np.repeat(place_in_row(np.diff(batch.offsets)) + 1, batch.lengths)


def _require_unshifted(labels: Array, batch: BatchColumns) -> None:
    if Shift.of(labels, batch.tokens).is_shown(len(batch.lengths)):
        cause = "the labels are already shifted: each holds the next token"
        remedy = (
            "Pass `shifted_labels=True` for a model that shifts them itself, as Hugging Face's "
            "do, or `shifted_labels=False` if they only seem shifted."
        )
        raise MlpackError(cause, remedy)


def _require_no_token_labels(labels: Array) -> None:
    if (labels != IGNORED_LABEL).any():
        cause = "the tokens have labels too, and the classes would take their place"
        raise MlpackError(cause, "Leave `class_labels` out, and take the classes from packing.")


def _or_else(stored: Array | None, default: Array) -> Array:
    return default if stored is None else stored


def _label_type(classes: Array) -> type:
    """What PyTorch's losses take: floats for regression, and else 64-bit integers."""
    return np.float32 if classes.dtype.kind == "f" else np.int64


def _padded(
    values: Array, offsets: Array, width: int, filler: int, dtype: type = np.int64
) -> torch.Tensor:
    return torch.from_numpy(to_matrix(values, offsets, width, dtype, filler))
