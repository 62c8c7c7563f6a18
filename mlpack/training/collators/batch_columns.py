"""A collator's account of a batch's columns: each is used, passed on, or refused by name."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from, row_of_value, row_sums
from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import (
    IGNORED_LABEL,
    MASKED_IDS,
    MASKED_LENGTHS,
    MASKED_POSITIONS,
    PIECE_OFFSETS,
    SAMPLE_IDS,
    SEQ_LENGTHS,
    TOKENS,
    Role,
    changes_training,
    has_masked_lm,
    is_usually_per_token,
)
from mlpack.training.collators.pack_info import PackInfo
from mlpack.training.datasets.pack_batch import SOURCES, Joined, PackBatch

_BOOKKEEPING = (TOKENS, SEQ_LENGTHS, SAMPLE_IDS, MASKED_LENGTHS, PIECE_OFFSETS, SOURCES)


class BatchColumns:
    """Each `take` uses columns up. `info` passes on the rest, unless one would change training."""

    def __init__(self, packs: Sequence[Mapping[str, Any]], ignore: Collection[str]) -> None:
        self._batch = PackBatch.of(packs)
        columns = self._batch.columns
        if TOKENS not in columns:
            remedy = "Rename the column of token ids, or read the packs with PackedDataset."
            raise MlpackError(f"the rows have no {TOKENS}", remedy)
        tokens, self.token_offsets = columns[TOKENS]
        self.tokens = tokens.astype(np.int64)
        self.lengths, self.offsets = columns[SEQ_LENGTHS]
        if not np.array_equal(row_sums(self.lengths, self.offsets), np.diff(self.token_offsets)):
            remedy = "Turn off any truncation or padding before the collator."
            raise MlpackError(f"a row's {SEQ_LENGTHS} do not sum to its tokens", remedy)

        ignored = [ignore] if isinstance(ignore, str) else ignore
        self._left = {
            name: _out_of_lists(column)
            for name, column in columns.items()
            if name not in _BOOKKEEPING and name not in ignored
        }
        self._weights: Array | None = None
        self._class_labels: Array | None = None
        self._first_labels: Array | None = None

    def take_per_token(self, role: Role) -> Array | None:
        name = role.find(self._left)
        return None if name is None else self._take(name, self.token_offsets, "token")

    def take_per_sequence(self, role: Role) -> Array | None:
        name = role.find(self._left)
        return None if name is None else self._take(name, self.offsets, "sequence")

    def take_class_labels(self, *, required: bool) -> Array | None:
        """With `required` they must be there, and be numbers."""
        for name in Role.LABELS.find_all(self._left):
            values, offsets = self._left[name]
            is_per_token = len(self.tokens) > 0 and np.array_equal(offsets, self.token_offsets)
            if not np.array_equal(offsets, self.offsets) or (is_per_token and not required):
                continue
            if required:
                self._class_labels = self._take(name, self.offsets, "sequence")
            elif not any(isinstance(value, list) for value in _objects_in(values)):
                self._class_labels = self._left.pop(name).values
            if self._class_labels is not None:
                return self._class_labels
        if required:
            cause = f"no column of {', '.join(Role.LABELS.value)} has one value per sequence"
            raise MlpackError(cause, "Leave `class_labels` out, or pack data that has them.")
        return None

    def take_token_labels(self) -> Array | None:
        """The masked tokens, else the stored labels. The result may be changed."""
        name = Role.LABELS.find(self._left)
        labels = None
        if name is not None:
            stored = self._take(name, self.token_offsets, "token")
            labels = stored.astype(np.int64)
            if stored.dtype.kind == "f" and not np.array_equal(labels, stored):
                refuse(name, "holds fractions, where a token's label is a whole number")
        if not has_masked_lm(self._left):
            return labels
        positions, offsets = self._left.pop(MASKED_POSITIONS)
        masked = np.full(len(self.tokens), IGNORED_LABEL)
        places = self.token_offsets[row_of_value(offsets)] + positions.astype(np.int64)
        masked[places] = self._left.pop(MASKED_IDS).values
        if name is not None and labels is not None and not np.array_equal(labels, masked):
            refuse(name, f"disagrees with {MASKED_IDS}")
        return masked

    def apply_loss_masks(self, labels: Array) -> None:
        """A weight of 0 takes the label away. Any other is kept for `packing`."""
        for name in Role.LOSS_MASK.find_all(self._left):
            mask = self._take(name, self.token_offsets, "token")
            labels[mask == 0] = IGNORED_LABEL
            if np.count_nonzero(mask == 1) < np.count_nonzero(mask):
                self._weigh(mask)
        for name in Role.LOSS_WEIGHTS.find_all(self._left):
            if np.array_equal(self._left[name].offsets, self.token_offsets):
                weights = self._take(name, self.token_offsets, "token")
            else:
                weights = np.repeat(self._take(name, self.offsets, "sequence"), self.lengths)
            if np.isnan(weights).any():
                refuse(name, "is missing from some sequences")
            labels[weights == 0] = IGNORED_LABEL
            self._weigh(weights)

    def take_first_labels(self, labels: Array) -> None:
        """Each sequence's becomes -100, and is kept for `packing`."""
        starts = offsets_from(self.lengths)[:-1]
        self._first_labels = labels[starts]
        labels[starts] = IGNORED_LABEL

    def info(self, labels: Array) -> PackInfo:
        for name, column in self._left.items():
            self._require_harmless(name, column)
        return PackInfo.of(
            self._batch,
            labels,
            class_labels=self._class_labels,
            loss_weights=self._weights,
            first_labels=self._first_labels,
            columns={name: column.values for name, column in self._left.items()},
        )

    def _weigh(self, weights: Array) -> None:
        earlier = 1 if self._weights is None else self._weights
        self._weights = (earlier * weights).astype(np.float32)

    def _take(self, name: str, offsets: Array, unit: str) -> Array:
        values, own_offsets = self._left.pop(name)
        if not np.array_equal(own_offsets, offsets):
            refuse(name, f"does not have one value per {unit}")
        if values.dtype != object:
            return values
        if len(values):
            refuse(name, f"does not have one value per {unit} that is a number")
        return np.zeros(0, np.int64)

    def _require_harmless(self, name: str, column: Joined) -> None:
        values, offsets = column
        if values.dtype == object:
            if changes_training(name, pa.int64()) and any(value is not None for value in values):
                refuse(name, "changes training, and this collator has no place for it")
        elif not np.array_equal(offsets, self.token_offsets):
            if is_usually_per_token(name) and name not in Role.LABELS.value:
                refuse(name, "does not have one value per token")
            if not np.array_equal(offsets, self.offsets) and changes_training(name, pa.int64()):
                refuse(name, "does not have one value per token or per sequence")
        elif name in Role.PADDING_MASK.value:
            if (values != 1).any():
                refuse(name, "is not all ones, and this collator makes its own attention mask")
        elif self._is_unused_input(name, column):
            refuse(name, "changes training, and this collator has no place for it")

    def _is_unused_input(self, name: str, column: Joined) -> bool:
        """For a column that is as long as the tokens."""
        # BERT's segments are passed on, for a model that takes them.
        if name in Role.SEGMENT_IDS.value or not changes_training(name, pa.int64()):
            return False
        may_be_per_sequence = np.array_equal(column.offsets, self.offsets)
        return not may_be_per_sequence and not np.array_equal(column.values, self.tokens)


def refuse(name: str, fault: str) -> NoReturn:
    remedy = (
        "Correct the data, or write a collator for that task. "
        f'To train without it, pass `ignore=["{name}"]`.'
    )
    raise MlpackError(f"{name} {fault}", remedy)


def _objects_in(values: Array) -> Array:
    return values if values.dtype == object else values[:0]


def _out_of_lists(column: Joined) -> Joined:
    """A number per sequence is often stored as a list of one, as in all records."""
    values = _objects_in(column.values)
    if not len(values) or not all(isinstance(each, list) and len(each) == 1 for each in values):
        return column
    only = [value for (value,) in values]
    if not all(isinstance(value, int | float) for value in only):
        return column
    return Joined(np.array(only), column.offsets)
