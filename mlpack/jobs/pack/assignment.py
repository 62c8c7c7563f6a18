"""Which sequences each pack holds, and the stored rows that follow from that."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.common.arrays import Array
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import PACK, PIECE_OFFSETS, SAMPLE_IDS, Layout
from mlpack.sequences.packs import join_packs
from mlpack.sequences.ragged import Batch


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """Where sequences were split, `ids` and `lengths` count their pieces."""

    ids: Array
    offsets: Array  # of each pack into `ids`
    lengths: Array  # by id
    first_pieces: Array | None  # by sequence; None unless some were split
    max_length: int

    def places(self, packs: range) -> slice:
        """Of these packs' members, in `ids`."""
        return slice(int(self.offsets[packs.start]), int(self.offsets[packs.stop]))

    def rows(self, packs: range, members: Batch | None, layout: Layout) -> Batch:
        """In our Parquet columns. Without their `members`, packs have only ids and lengths."""
        places = self.places(packs)
        ids = self.ids[places].astype(np.int64)
        offsets = self.offsets[packs.start : packs.stop + 1].astype(np.int64) - places.start
        origins = {SAMPLE_IDS: ids}
        if self.first_pieces is not None:
            # With keys of another type, NumPy would convert the whole array.
            keys = ids.astype(self.first_pieces.dtype)
            sequences = np.searchsorted(self.first_pieces, keys, "right") - 1
            earlier_pieces = ids - self.first_pieces[sequences]
            origins = {SAMPLE_IDS: sequences, PIECE_OFFSETS: earlier_pieces * self.max_length}
        return ragged.batch_of(
            {
                PACK: np.arange(packs.start, packs.stop),
                **{name: ragged.join(values, offsets) for name, values in origins.items()},
                **join_packs(members, layout, self.lengths.take(ids).astype(np.int32), offsets),
            }
        )
