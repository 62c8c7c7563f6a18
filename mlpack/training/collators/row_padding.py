"""Where the padding of a flat row goes: after each sequence to align it, and at the row's end."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, offsets_from, ranges, round_up
from mlpack.common.errors import MlpackError


class RowPadding(NamedTuple):
    segments: Array  # the lengths of the padded sequences, and then of those that are only padding
    places: Array | None  # of the real tokens in the row. None if it has no padding

    @classmethod
    def of(
        cls, lengths: Array, *, multiple_of: int, row_multiple: int | None, row_length: int | None
    ) -> RowPadding:
        aligned = round_up(lengths.astype(np.int64), multiple_of)
        # A model needs some input, even where it adds nothing to the loss.
        needed = max(int(aligned.sum()), 1)
        width = row_length or round_up(needed, int(np.lcm(multiple_of, row_multiple or 1)))
        if needed > width or width % multiple_of:
            cause = f"a batch needs a row of {needed:,} tokens, in multiples of {multiple_of}"
            remedy = f"Make `pad_to_length` the packs in a batch times their limit, not {width:,}."
            raise MlpackError(cause, remedy)
        if width == lengths.sum():
            return cls(lengths, None)
        # No stretch of padding is longer than a sequence, so it has no position that is too large.
        longest = int(aligned.max(initial=multiple_of))
        whole, rest = divmod(width - int(aligned.sum()), longest)
        fillers = np.array([longest] * whole + [rest] * (rest > 0), np.int64)
        return cls(np.concatenate([aligned, fillers]), ranges(offsets_from(aligned)[:-1], lengths))

    def spread(self, values: Array, filler: int) -> Array:
        """One value for each real token becomes one for each place of the row."""
        if self.places is None:
            return values
        row = np.full(self.segments.sum(), filler, np.int64)
        row[self.places] = values
        return row
