"""One eight-byte hash for each sequence of packed data. The pieces of one count together."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, run_offsets, scramble
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import LENGTH, SEQ_LENGTHS, Layout
from mlpack.sequences.hashing import hash_sequences
from mlpack.sequences.packs import split_packs
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed.data import PackedData


class Hashed(NamedTuple):
    file: Path
    rows: Array  # of each sequence in that file
    hashes: Array


class PackHashes:
    """Over the `compared` columns. Give `observe` to the inspection's pass."""

    def __init__(self, data: PackedData, compared: Layout) -> None:
        self._data = data
        self._compared = compared
        self._observed: list[Array] = []
        self._of_whole: Array | None = None  # for each stored piece, the hash of its sequence

    def observe(self, sequences: Batch, hashes: Array) -> None:
        """`hashes` are over all columns."""
        is_reusable = self._compared == self._data.layout
        self._observed.append(hashes if is_reusable else self._hash(sequences))

    def take_sorted(self) -> Array:
        if not self._data.has_pieces or (index := self._data.index.pieces) is None:
            return drain_sorted(self._observed)
        in_source_order = np.concatenate(self._observed)[index.stored_places]
        whole = hashes_of_whole(in_source_order, index.ids, index.offsets)
        self._of_whole = whole[index.pieces.origins][index.stored_numbers()]
        return np.sort(whole)

    def read_again(self) -> Iterator[Hashed]:
        """In stored order, to find where some of them are."""
        done = 0
        for file in self._data.files:
            for first_row, packs in self._data.batches(file):
                sizes = ragged.sizes(packs.column(SEQ_LENGTHS))
                rows = first_row + np.repeat(np.arange(packs.num_rows), sizes)
                if self._of_whole is None:
                    yield Hashed(file, rows, self._hash(split_packs(packs, self._data.layout)))
                else:
                    yield Hashed(file, rows, self._of_whole[done : done + len(rows)])
                done += len(rows)

    def _hash(self, sequences: Batch) -> Array:
        if self._compared.has_tokens:
            return hash_sequences(sequences, self._compared.columns)
        if tokens := self._data.layout.tokens:
            sequences = ragged.batch_of({LENGTH: ragged.sizes(sequences.column(tokens))})
        return hash_sequences(sequences)


def hashes_of_whole(hashes: Array, origins: Array, offsets: Array) -> Array:
    """From those of pieces, which stand together. A sequence in one piece keeps its hash."""
    placed = np.where(offsets == 0, hashes, scramble(hashes + offsets.astype(np.uint64)))
    return np.add.reduceat(placed, run_offsets(origins)[:-1])


def drain_sorted(batches: list[Array]) -> Array:
    """Join the batches and empty the list, so that they are freed."""
    hashes = np.concatenate([np.zeros(0, np.uint64), *batches])
    batches.clear()
    hashes.sort()
    return hashes
