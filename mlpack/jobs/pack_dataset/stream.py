"""Pack a Hugging Face `IterableDataset` a window at a time.

It is a `map` over windows, so the stream's own sharding, epochs and resume still hold.
"""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpack.common.choices import TooLong
from mlpack.common.errors import MlpackError, require_range
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.resources import Resources
from mlpack.jobs.pack.limits import NothingLeft
from mlpack.jobs.pack.scan import scan
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import PIECE_OFFSETS, SAMPLE_IDS
from mlpack.sources.in_memory import source_of_table
from mlpack.sources.loader_guard import refuse_padding_collators
from mlpack.sources.options import PackOptions, as_names

PackTable = Callable[[PackOptions, pa.Table, int], pa.Table]  # with a seed

_FRAMES_TO_LOADER = 60  # through the generators of `datasets`
_HEAD_ROWS = 1000


def packed_stream(
    stream: Any,
    pack: PackTable,
    options: PackOptions,
    *,
    window: int,
    seed: int | None,
    ids: str | None,
) -> Any:
    require_range("`window`", window, 1)
    windows = stream.with_format("arrow")
    for head in islice(stream.with_format("arrow").iter(_HEAD_ROWS), 1):
        options = _settled_by(head, options)
    packer = _WindowPacker(pack, options, seed or 0, ids)
    return windows.map(packer, batched=True, batch_size=window, with_indices=True).with_format(None)


def _settled_by(head: pa.Table, options: PackOptions) -> PackOptions:
    """The stream's head decides what each column is, since a short window could mislead."""
    job = Job.in_memory(0, Resources.of())
    statistics = scan(job, source_of_table(head), options, keeps_rows=False).statistics
    for note in statistics.notes:
        warnings.warn(note, stacklevel=4)
    layout = statistics.layout
    lists = [name for name in layout.per_sequence if ragged.is_list(head.column(name).type)]
    return replace(
        options,
        per_token=as_names(name for name in layout.per_token if name != layout.tokens),
        per_sequence=as_names(lists),
        not_packed=True,
        padding_as_is=True,
    )


@dataclass(frozen=True)
class _WindowPacker:
    pack: PackTable
    options: PackOptions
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
            seed = zlib.crc32(lengths, (self.seed + places[0]) % 2**32)
            packs = self.pack(self.options, window, seed)
        except NothingLeft:
            warnings.warn(f"All {len(window):,} sequences of a window were dropped.", stacklevel=2)
            return window[:0]
        except MlpackError as error:
            name = f"the window from row {places[0]:,} of the stream"
            raise MlpackError(error.cause, error.remedy, name, error.place) from None
        rows, offsets = ragged.split_numbers(packs.column(SAMPLE_IDS).combine_chunks())
        number = packs.schema.get_field_index(SAMPLE_IDS)
        if self.options.too_long == TooLong.SPLIT and PIECE_OFFSETS not in packs.column_names:
            zeros = ragged.join(np.zeros(len(rows), np.int64), offsets)
            packs = packs.add_column(number + 1, PIECE_OFFSETS, zeros.cast(pa.list_(pa.int64())))
        return packs.set_column(number, SAMPLE_IDS, ragged.join(ids[rows], offsets))


def _ids_in(window: pa.Table, name: str) -> Any:
    column = window.column(name) if name in window.column_names else None
    if column is None or column.null_count or not pa.types.is_integer(column.type):
        raise MlpackError(f"not every row has a whole number in {name!r}", "Correct `ids`.")
    return column.to_numpy().astype(np.int64)
