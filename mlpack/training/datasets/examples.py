"""Take the sequences out of packs, each with all its columns, and join them again."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import (
    IGNORED_LABEL,
    MASKED_IDS,
    MASKED_LENGTHS,
    MASKED_POSITIONS,
    POSITION_IDS,
    SEQ_LENGTHS,
    TOKENS,
    Role,
    has_masked_lm,
)
from mlpack.training.datasets.pack_batch import PackBatch

_MASKED_COLUMNS = (MASKED_POSITIONS, MASKED_IDS, MASKED_LENGTHS)


@dataclass(frozen=True)
class Example:
    """One sequence, with all its columns."""

    per_token: dict[str, Array]
    per_sequence: dict[str, Array]  # each of one value
    masked_ids: Array | None  # per token, where the data has masked positions

    def __len__(self) -> int:
        return len(self.per_token[TOKENS])

    def column(self, role: Role) -> Array | None:
        name = role.find(self.per_token)
        return None if name is None else self.per_token[name]

    @property
    def has_labels(self) -> bool:
        return self.masked_ids is not None or self.column(Role.LABELS) is not None

    @property
    def first_label(self) -> int:
        labels = self.column(Role.LABELS) if self.masked_ids is None else self.masked_ids
        weights = [self.column(Role.LOSS_MASK), self.column(Role.LOSS_WEIGHTS)]
        if labels is None or any(each is not None and each[0] == 0 for each in weights):
            return IGNORED_LABEL
        return int(labels[0])

    def as_served(self, tokens: Array, ignore: Collection[str]) -> Example:
        """A collator may mask tokens at random, and may be told to leave columns out."""
        ignored = [ignore] if isinstance(ignore, str) else ignore
        kept = {name: values for name, values in self.per_token.items() if name not in ignored}
        return replace(self, per_token=kept | {TOKENS: tokens})

    def resized(self, length: int) -> Example:
        """Repeated, or cut to its first token and its end, where a chat's labels are."""
        places = np.arange(-length, 0) % len(self)
        places[0] = 0
        per_token = {name: values[places] for name, values in self.per_token.items()}
        if POSITION_IDS in per_token:
            per_token[POSITION_IDS] = per_token[POSITION_IDS][0] + np.arange(length)
        masked_ids = None if self.masked_ids is None else self.masked_ids[places]
        return Example(per_token, self.per_sequence, masked_ids)


def examples_of(batch: PackBatch, numbers: Iterable[int] | None = None) -> Iterator[Example]:
    """Those with these `numbers` in the batch, or else all that have tokens."""
    if TOKENS not in batch.columns:
        remedy = "Rename the column of token ids, or read the packs with PackedDataset."
        raise MlpackError(f"the rows have no {TOKENS}", remedy)
    lengths = batch.columns[SEQ_LENGTHS].values
    bounds = offsets_from(lengths)
    masked_ids = _masked_ids(batch)
    columns = {
        name: column.values
        for name, column in batch.columns.items()
        if masked_ids is None or name not in _MASKED_COLUMNS
    }
    del columns[SEQ_LENGTHS]
    per_token = [name for name, values in columns.items() if len(values) == bounds[-1]]
    per_sequence = [
        name
        for name, values in columns.items()
        if len(values) == len(lengths) and name not in per_token
    ]
    for number in np.flatnonzero(lengths).tolist() if numbers is None else numbers:
        tokens = slice(bounds[number], bounds[number + 1])
        yield Example(
            per_token={name: columns[name][tokens] for name in per_token},
            per_sequence={name: columns[name][number : number + 1] for name in per_sequence},
            masked_ids=None if masked_ids is None else masked_ids[tokens],
        )


def _masked_ids(batch: PackBatch) -> Array | None:
    if not has_masked_lm(batch.columns):
        return None
    tokens, starts = batch.columns[TOKENS]
    positions, offsets = batch.columns[MASKED_POSITIONS]
    masked_ids = np.full(len(tokens), IGNORED_LABEL)
    places = np.repeat(starts[:-1], np.diff(offsets)) + positions.astype(np.int64)
    masked_ids[places] = batch.columns[MASKED_IDS].values
    return masked_ids


def as_row(pack: Sequence[Example]) -> dict[str, Array]:
    row = _joined([each.per_token | each.per_sequence for each in pack])
    row[SEQ_LENGTHS] = np.array([len(each) for each in pack])
    masked = [each.masked_ids for each in pack if each.masked_ids is not None]
    if masked:
        ids = np.concatenate(masked)
        row[MASKED_POSITIONS] = np.flatnonzero(ids != IGNORED_LABEL)
        row[MASKED_IDS] = ids[row[MASKED_POSITIONS]]
        row[MASKED_LENGTHS] = np.array([np.sum(each != IGNORED_LABEL) for each in masked])
    return row


def _joined(columns: Iterable[dict[str, Array]]) -> dict[str, Array]:
    parts = list(columns)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
