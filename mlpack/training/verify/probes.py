"""Small batches, cut from the user's own data, that would show what packing changes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mlpack.arrays import Array, offsets_from
from mlpack.errors import MlpackError
from mlpack.sequences.layout import (
    IGNORED_LABEL,
    MASKED_IDS,
    MASKED_LENGTHS,
    MASKED_POSITIONS,
    PACK,
    POSITION_IDS,
    SEQ_LENGTHS,
    TOKENS,
    Role,
    has_masked_lm,
)
from mlpack.training.data.dataset import PackedDataset
from mlpack.training.data.pack_batch import PackBatch

_SAMPLED_PACKS = 8
# The lengths of two packs' sequences. They are odd, so that no boundary meets a kernel's block.
_SHORT_PACKS = ((19, 7, 29), (13, 23))
_MASKED_COLUMNS = (MASKED_POSITIONS, MASKED_IDS, MASKED_LENGTHS)


@dataclass(frozen=True)
class ProbeSequence:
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

    def as_served(self, tokens: Array, ignore: Collection[str]) -> ProbeSequence:
        """A collator may mask tokens at random, and may be told to leave columns out."""
        ignored = [ignore] if isinstance(ignore, str) else ignore
        kept = {name: values for name, values in self.per_token.items() if name not in ignored}
        return replace(self, per_token=kept | {TOKENS: tokens})

    def resized(self, length: int) -> ProbeSequence:
        """Repeated, or cut to its first token and its end, where a chat's labels are."""
        places = np.arange(-length, 0) % len(self)
        places[0] = 0
        per_token = {name: values[places] for name, values in self.per_token.items()}
        if POSITION_IDS in per_token:
            per_token[POSITION_IDS] = per_token[POSITION_IDS][0] + np.arange(length)
        masked_ids = None if self.masked_ids is None else self.masked_ids[places]
        return ProbeSequence(per_token, self.per_sequence, masked_ids)


@dataclass(frozen=True)
class Probe:
    """One batch."""

    packs: list[list[ProbeSequence]]

    @property
    def sequences(self) -> list[ProbeSequence]:
        return list(chain.from_iterable(self.packs))

    def rows(self) -> list[dict[str, Any]]:
        """As a data set would give them."""
        return [{PACK: number, **_as_row(pack)} for number, pack in enumerate(self.packs)]


class DataSample:
    """A few of a data set's packs, and the limits of them all."""

    def __init__(self, dataset: Any) -> None:
        if not hasattr(dataset, "__len__") or not len(dataset) or isinstance(dataset, str):
            remedy = "Give a PackedDataset, or the result of pack_dataset."
            raise MlpackError("the `dataset` has no packs that can be read by number", remedy)
        numbers = np.linspace(0, len(dataset) - 1, min(len(dataset), _SAMPLED_PACKS), dtype=int)
        self.rows = [dataset[number] for number in numbers.tolist()]
        self.sequences = list(_sequences_of(PackBatch.of(self.rows)))
        self.longest_sequence, self.longest_pack = _longest(dataset)

    def short_probe(self) -> Probe:
        """Two packs in which every kind of neighbour occurs."""
        sequences = cycle(self.sequences)
        packs = []
        for lengths in _SHORT_PACKS:
            share = max(self.longest_pack // len(lengths), 1)
            limit = min(share, self.longest_sequence)
            fitting = lengths[: self.longest_pack]
            packs.append([next(sequences).resized(min(length, limit)) for length in fitting])
        return Probe(packs)

    def long_probe(self, length: int, tokens: int) -> Probe:
        """A sequence of `length` if the data has one so long, in a batch of over `tokens`."""
        length = min(length, self.longest_sequence)
        first = self.short_probe().sequences[0]
        long = max(self.sequences, key=len).resized(length)
        others = (each.resized(min(len(each), length)) for each in cycle(self.sequences))
        packs: list[list[ProbeSequence]] = [[]]
        room = self.longest_pack
        total = 0
        for sequence in chain([first, long], others):
            if len(sequence) > room:
                packs.append([])
                room = self.longest_pack
            packs[-1].append(sequence)
            room -= len(sequence)
            total += len(sequence)
            if total > max(tokens, len(first)):
                break
        return Probe(packs)


def _longest(dataset: Any) -> tuple[int, int]:
    """The tokens of the longest sequence, and of the longest pack."""
    if isinstance(dataset, PackedDataset):
        # Packs that are made while training may be as long as the limit.
        longest_pack = dataset.max_length or int(dataset.stored_pack_lengths().max())
        return int(dataset.stored_lengths().max()), longest_pack
    if hasattr(dataset, "with_format"):  # Hugging Face's, whose rows are slow to read
        lists = dataset.select_columns(SEQ_LENGTHS).with_format("arrow")[:][SEQ_LENGTHS]
        lengths = pc.list_flatten(lists).to_numpy()
        packs = pc.list_parent_indices(lists).to_numpy()
        return int(lengths.max()), int(np.bincount(packs, lengths).max())
    cells = [np.asarray(dataset[number][SEQ_LENGTHS]) for number in range(len(dataset))]
    return int(np.concatenate(cells).max()), int(max(cell.sum() for cell in cells))


def _sequences_of(batch: PackBatch) -> Iterator[ProbeSequence]:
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
    for number in np.flatnonzero(lengths).tolist():
        tokens = slice(bounds[number], bounds[number + 1])
        yield ProbeSequence(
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


def _as_row(pack: Sequence[ProbeSequence]) -> dict[str, Array]:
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
