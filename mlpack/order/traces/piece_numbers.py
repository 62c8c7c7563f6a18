"""Traces of split data. Packs hold pieces, so each piece is judged as a sample of its own."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mlpack.common.errors import MlpackError
from mlpack.order.traces.trace import Trace
from mlpack.sources.packed.data import PackedData


def with_piece_numbers(trace: Trace, packed: PackedData) -> Trace:
    """A piece that the data does not have gets a number past the last. Unsplit data needs none."""
    index = packed.index.pieces if packed.has_pieces else None
    if index is None:
        return trace
    if trace.offset is None:
        cause = f"{packed.name} holds pieces of sequences, and this does not say which each row is"
        remedy = "Record each piece's offset in a column named offset, as PackLoader does."
        raise MlpackError(cause, remedy, trace.path)
    numbers = index.numbers(trace.sample, trace.offset)
    is_stranger = numbers < 0
    pairs = np.column_stack([trace.sample[is_stranger], trace.offset[is_stranger]])
    strangers, codes = np.unique(pairs, axis=0, return_inverse=True)
    numbers[is_stranger] = len(index.keys) + codes.ravel()

    def piece_of(number: int) -> tuple[int, int]:
        is_known = number < len(index.keys)
        sample, offset = index.pair(number) if is_known else strangers[number - len(index.keys)]
        return sample, offset

    return replace(trace, sample=numbers, offset=None, piece_of=piece_of)
