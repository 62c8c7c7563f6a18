"""Fetch one batch from several sets, whose columns may differ."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from, place_in_row, ranges
from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import (
    PIECE_OFFSETS,
    SEQ_LENGTHS,
    TOKENS,
    Role,
    changes_training,
)
from mlpack.training.datasets.pack_batch import SOURCES, Joined, PackBatch
from mlpack.training.datasets.stored_set import StoredSet

# What a set means by not having such a column.
_IMPLIED_VALUES = {
    **dict.fromkeys((*Role.LOSS_MASK.value, *Role.LOSS_WEIGHTS.value), 1),
    **dict.fromkeys(Role.PADDING_MASK.value, 1),
    **dict.fromkeys((*Role.SEGMENT_IDS.value, PIECE_OFFSETS), 0),
}


class BlendedSets:
    def __init__(self, sets: list[StoredSet]) -> None:
        self._sets = sets
        self._first_packs = offsets_from(np.array([len(each) for each in sets]))
        self._is_per_token = _served_columns(sets)  # by name

    def fetch(self, indices: Sequence[int]) -> PackBatch:
        """Each pack keeps its number within its own set. An empty row counts for the first."""
        packs, by_source, rows = self._split(indices)
        batches = {source: self._sets[source].fetch(own) for source, own in by_source.items()}
        parts = {
            name: [self._column(name, batch) for batch in batches.values()]
            for name in self._is_per_token
        }
        parts[SOURCES] = [
            _filled(batch.columns[SEQ_LENGTHS], source) for source, batch in batches.items()
        ]
        return PackBatch(packs, {name: _take(own, rows) for name, own in parts.items()})

    def lengths_in(self, indices: Sequence[int]) -> Joined:
        _, by_source, rows = self._split(indices)
        parts = [self._sets[source].lengths_in(own) for source, own in by_source.items()]
        return _take(parts, rows)

    def _split(self, indices: Sequence[int]) -> tuple[Array, dict[int, list[int]], Array]:
        """Each pack's number in its set, those numbers by set, and each pack's row among them."""
        numbers = np.asarray(indices, np.int64)
        sources = (np.searchsorted(self._first_packs, numbers, "right") - 1).clip(0)
        packs = numbers - self._first_packs[sources]
        by_source = {
            source: packs[sources == source].tolist()
            for source in np.unique(sources).tolist() or [0]
        }
        return packs, by_source, np.argsort(np.argsort(sources, kind="stable"))

    def _column(self, name: str, batch: PackBatch) -> Joined:
        columns = batch.columns
        if name in columns:
            return columns[name]
        if name in Role.LABELS.value:  # plain text is trained on whole
            return columns[TOKENS]
        if name in Role.POSITIONS.value:
            return Joined(place_in_row(columns[SEQ_LENGTHS].values), columns[TOKENS].offsets)
        like = columns[TOKENS if self._is_per_token[name] else SEQ_LENGTHS]
        return _filled(like, _IMPLIED_VALUES[name])


def _served_columns(sets: list[StoredSet]) -> dict[str, bool]:
    """Each, with whether it is per token. One that not all sets can give must be harmless."""
    by_set = [
        {name: name == TOKENS or name in each.layout.per_token for name in each.fetch([]).columns}
        for each in sets
    ]
    served = {}
    for owner, columns in zip(sets, by_set, strict=True):
        for name, is_per_token in columns.items():
            lacking = [
                each.name
                for each, own in zip(sets, by_set, strict=True)
                if own.get(name) != is_per_token and not _is_implied(name, is_per_token, each)
            ]
            if not lacking:
                served[name] = is_per_token
            elif changes_training(name, pa.int64()):
                cause = f"it has no {name} like that of {owner.name}, and that changes training"
                raise MlpackError(cause, "Blend sets that are for the same task.", lacking[0])
    return served


def _is_implied(name: str, is_per_token: bool, stored: StoredSet) -> bool:
    layout = stored.layout
    if name in layout.columns:
        return False
    if name in Role.LABELS.value:
        return is_per_token and not layout.masked_lm and not Role.LABELS.find(layout.columns)
    return name in _IMPLIED_VALUES or (is_per_token and name in Role.POSITIONS.value)


def _filled(like: Joined, value: int) -> Joined:
    return Joined(np.full(len(like.values), value), like.offsets)


def _take(parts: list[Joined], rows: Array) -> Joined:
    """`rows` count through all the parts."""
    if len(parts) == 1:
        return parts[0]
    all_sizes = np.concatenate([np.diff(part.offsets) for part in parts])
    values = np.concatenate([part.values for part in parts])
    sizes = all_sizes[rows]
    return Joined(values[ranges(offsets_from(all_sizes)[rows], sizes)], offsets_from(sizes))
