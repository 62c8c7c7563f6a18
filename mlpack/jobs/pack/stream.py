"""Pack a Hugging Face `IterableDataset` a window at a time.

It is a `map` over windows, so the stream's own sharding, epochs and resume still hold.
"""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpack.errors import MlpackError, require_range
from mlpack.jobs.pack.limits import NothingLeft
from mlpack.sequences import ragged
from mlpack.sequences.layout import SAMPLE_IDS
from mlpack.sources.loader_guard import refuse_padding_collators

PackTable = Callable[[pa.Table, int], pa.Table]  # with a seed

_FRAMES_TO_LOADER = 60  # through the generators of `datasets`


def packed_stream(
    stream: Any, pack: PackTable, *, window: int, seed: int | None, ids: str | None
) -> Any:
    require_range("`window`", window, 1)
    packer = _WindowPacker(pack, seed or 0, ids)
    windows = stream.with_format("arrow")
    return windows.map(packer, batched=True, batch_size=window, with_indices=True).with_format(None)


@dataclass(frozen=True)
class _WindowPacker:
    pack: PackTable
    seed: int
    ids: str | None

    def __call__(self, window: pa.Table, places: list[int]) -> pa.Table:
        refuse_padding_collators(of=("transformers",), frames=_FRAMES_TO_LOADER)
        # A resumed stream packs its window again, and must get the same packs without being told.
        lists = [column for column in window.columns if ragged.is_list(column.type)]
        lengths = b"".join(
            pc.list_value_length(each).to_numpy().astype(float).tobytes() for each in lists
        )
        try:
            ids = np.array(places) if self.ids is None else _ids_in(window, self.ids)
            packs = self.pack(window, zlib.crc32(lengths, (self.seed + places[0]) % 2**32))
        except NothingLeft:
            warnings.warn(f"All {len(window):,} sequences of a window were dropped.", stacklevel=2)
            return window[:0]
        except MlpackError as error:
            name = f"the window from row {places[0]:,} of the stream"
            raise MlpackError(error.cause, error.remedy, name, error.place) from None
        rows, offsets = ragged.split_numbers(packs.column(SAMPLE_IDS).combine_chunks())
        number = packs.schema.get_field_index(SAMPLE_IDS)
        return packs.set_column(number, SAMPLE_IDS, ragged.join(ids[rows], offsets))


def _ids_in(window: pa.Table, name: str) -> Any:
    column = window.column(name) if name in window.column_names else None
    if column is None or column.null_count or not pa.types.is_integer(column.type):
        raise MlpackError(f"not every row has a whole number in {name!r}", "Correct `ids`.")
    return column.to_numpy().astype(np.int64)
