"""A sample of the lengths in stored order, of a fixed size whatever the data's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.common.arrays import Array, offsets_from, ranges

_MAX_SEQUENCES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class SampledLengths:
    """Every `stride`-th pack."""

    stride: int
    pack_numbers: Array
    pack_sizes: Array
    lengths: Array

    @property
    def pack_of_sequence(self) -> Array:
        return np.repeat(self.pack_numbers, self.pack_sizes)

    def thinned(self, stride: int) -> SampledLengths:
        kept = (self.pack_numbers % stride == 0) & (self.pack_sizes > 0)
        starts = offsets_from(self.pack_sizes)[:-1]
        return SampledLengths(
            stride=stride,
            pack_numbers=self.pack_numbers[kept],
            pack_sizes=self.pack_sizes[kept],
            lengths=self.lengths[ranges(starts[kept], self.pack_sizes[kept])].astype(np.int32),
        )


class StoredOrderSampler:
    """Doubles its stride whenever the sample would outgrow its limit."""

    def __init__(self) -> None:
        self._stride = 1
        self._sequences = 0
        self._pieces: list[SampledLengths] = []

    def add(self, first_pack: int, lengths: Array, offsets: Array) -> None:
        """`offsets` are those of the packs in `lengths`."""
        kept = np.arange(-first_pack % self._stride, len(offsets) - 1, self._stride)
        kept = kept[offsets[kept + 1] > offsets[kept]]
        sizes = offsets[kept + 1] - offsets[kept]
        self._pieces.append(
            SampledLengths(
                stride=self._stride,
                pack_numbers=first_pack + kept,
                pack_sizes=sizes,
                lengths=lengths[ranges(offsets[kept], sizes)].astype(np.int32),
            )
        )
        self._sequences += len(self._pieces[-1].lengths)
        if self._sequences > _MAX_SEQUENCES and self._stride <= first_pack:
            self._stride *= 2
            self._pieces = [piece.thinned(self._stride) for piece in self._pieces]
            self._sequences = sum(len(piece.lengths) for piece in self._pieces)

    def finish(self) -> SampledLengths:
        return SampledLengths(
            stride=self._stride,
            pack_numbers=np.concatenate([piece.pack_numbers for piece in self._pieces]),
            pack_sizes=np.concatenate([piece.pack_sizes for piece in self._pieces]),
            lengths=np.concatenate([piece.lengths for piece in self._pieces]),
        )
