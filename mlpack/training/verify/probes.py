"""Small batches, cut from the user's own data, that would show what packing changes."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain, cycle
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mlpack.common.errors import MlpackError
from mlpack.sequences.columns.layout import (
    PACK,
    SEQ_LENGTHS,
)
from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.datasets.examples import Example, as_row, examples_of
from mlpack.training.datasets.pack_batch import PackBatch

_SAMPLED_PACKS = 8
# The lengths of two packs' sequences. They are odd, so that no boundary meets a kernel's block.
_SHORT_PACKS = ((19, 7, 29), (13, 23))


@dataclass(frozen=True)
class Probe:
    """One batch."""

    packs: list[list[Example]]

    @property
    def sequences(self) -> list[Example]:
        return list(chain.from_iterable(self.packs))

    def rows(self) -> list[dict[str, Any]]:
        """As a data set would give them."""
        return [{PACK: number, **as_row(pack)} for number, pack in enumerate(self.packs)]


class DataSample:
    """A few of a data set's packs, and the limits of them all."""

    def __init__(self, dataset: Any) -> None:
        if not hasattr(dataset, "__len__") or not len(dataset) or isinstance(dataset, str):
            remedy = "Give a PackedDataset, or the result of pack_dataset."
            raise MlpackError("the `dataset` has no packs that can be read by number", remedy)
        numbers = np.linspace(0, len(dataset) - 1, min(len(dataset), _SAMPLED_PACKS), dtype=int)
        self.rows = [dataset[number] for number in numbers.tolist()]
        self.sequences = list(examples_of(PackBatch.of(self.rows)))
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
        packs: list[list[Example]] = [[]]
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
