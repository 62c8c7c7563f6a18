"""Who is in each pack, without the tokens: of all packs, or only of some."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlpack.common.arrays import Array, offsets_from, ranges
from mlpack.sources.packed.piece_index import PieceIndex


@dataclass(frozen=True, kw_only=True)
class IndexBlock:
    """Some packs that follow each other in one file."""

    file: int
    sizes: Array
    ids: Array
    lengths: Array
    piece_offsets: Array | None

    def take(self, packs: Array) -> IndexBlock:
        members = ranges(offsets_from(self.sizes)[packs], self.sizes[packs])
        return IndexBlock(
            file=self.file,
            sizes=self.sizes[packs],
            ids=self.ids[members],
            lengths=self.lengths[members],
            piece_offsets=None if self.piece_offsets is None else self.piece_offsets[members],
        )


@dataclass(frozen=True)
class PackIndex:
    """It takes about 12 bytes per sequence."""

    ids: Array
    lengths: Array
    offsets: Array
    file_offsets: Array  # the first pack of each file
    piece_offsets: Array | None = None  # None unless sequences were split

    @classmethod
    def of(cls, blocks: Iterable[IndexBlock], files: int) -> PackIndex:
        ids = []
        lengths = []
        piece_offsets = []
        sizes = []
        file_packs = np.zeros(files, np.int64)
        for block in blocks:
            ids.append(block.ids)
            lengths.append(block.lengths)
            sizes.append(block.sizes)
            if block.piece_offsets is not None:
                piece_offsets.append(block.piece_offsets)
            file_packs[block.file] += len(block.sizes)
        return cls(
            ids=_drain(ids),
            lengths=_drain(lengths),
            offsets=offsets_from(_drain(sizes)),
            file_offsets=offsets_from(file_packs),
            piece_offsets=_drain(piece_offsets) if piece_offsets else None,
        )

    @property
    def packs(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def pieces(self) -> PieceIndex | None:
        if self.piece_offsets is None:
            return None
        return PieceIndex.of(self.ids, self.piece_offsets, self.lengths)


@dataclass(frozen=True, kw_only=True)
class ChosenPacks:
    """An index that may hold only some of a data set's packs."""

    index: PackIndex
    numbers: Array | None  # of those that it holds, ascending; None for all
    packs: int  # these two are of the whole data set
    sequences: int

    @classmethod
    def all_of(cls, index: PackIndex) -> ChosenPacks:
        return cls(index=index, numbers=None, packs=index.packs, sequences=len(index.ids))

    @classmethod
    def among(cls, blocks: Iterable[IndexBlock], numbers: Array, files: int) -> ChosenPacks:
        chosen = []
        packs = 0
        sequences = 0
        for block in blocks:
            start, stop = np.searchsorted(numbers, [packs, packs + len(block.sizes)])
            chosen.append(block.take(numbers[start:stop] - packs))
            packs += len(block.sizes)
            sequences += len(block.ids)
        index = PackIndex.of(chosen, files)
        return cls(index=index, numbers=numbers, packs=packs, sequences=sequences)

    def members_of(self, packs: Array) -> tuple[Array, Array]:
        """How many sequences each pack has, and their places in the index."""
        if self.numbers is not None:
            ascending, places = np.unique(packs, return_inverse=True)  # far quicker to look up
            packs = np.searchsorted(self.numbers, ascending)[places]
        offsets = self.index.offsets
        sizes = offsets[packs + 1] - offsets[packs]
        return sizes, ranges(offsets[packs], sizes)


def _drain(pieces: list[Array]) -> Array:
    """Join the pieces and empty the list, so that they are freed."""
    joined = np.concatenate(pieces)
    pieces.clear()
    return joined
