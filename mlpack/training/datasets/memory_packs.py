"""The result of `pack_dataset`, served from the cache as any packed data is."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mlpack.common.arrays import Array, row_sums
from mlpack.common.errors import MlpackError
from mlpack.formats import reading
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import PIECE_OFFSETS, SAMPLE_IDS, SEQ_LENGTHS, TOKENS, Layout
from mlpack.sequences.columns.packed_layout import has_pieces, layout_of_packs, per_pack_columns
from mlpack.sequences.ragged import Batch
from mlpack.sources.in_memory import hash_batches, require_no_transform, streamed
from mlpack.storage import cached
from mlpack.training.datasets.dataset import PackedDataset
from mlpack.training.datasets.flat_arrays import FORM, StoredPacks, require_servable, write_arrays
from mlpack.training.datasets.stored_set import StoredSet


class MemoryPacks(PackedDataset):
    """`rows` is a Hugging Face `Dataset` of packs, and `name` stands for it in messages."""

    def __init__(self, rows: Any, name: str) -> None:
        require_no_transform(rows, name)
        if TOKENS not in rows.column_names:
            raise MlpackError(f"it has no {TOKENS}", "Give the tokens that name.", name)
        if not len(rows):
            raise MlpackError("it has no packs", "Give data that has some.", name)
        first = next(_checked(rows, name)).packs
        layout = layout_of_packs(first, stated=Layout(), column=None, path=name)
        require_servable(per_pack_columns(first), name)
        lengths = _joined(rows, SEQ_LENGTHS)
        has_ids = SAMPLE_IDS in rows.column_names
        ids = _joined(rows, SAMPLE_IDS) if has_ids else np.arange(len(lengths))

        def build(folder: Path) -> None:
            offsets = (
                _joined(rows, PIECE_OFFSETS) if has_pieces(rows.column_names, layout) else None
            )
            write_arrays(folder, layout, _checked(rows, name), ids, offsets)

        entry = cached((FORM, hash_batches(streamed(rows))), build)
        stored = StoredSet(entry=entry, name=name, layout=layout)
        stored.max_length = int(stored.pack_lengths.max())
        self._serve([stored])
        offsets = stored.lengths_in(range(len(stored))).offsets
        # Of which sequences share each pack.
        self.checksum = zlib.crc32(np.concatenate([offsets, ids, lengths]).data)


def _joined(rows: Any, column: str) -> Array:
    batches = streamed(rows.select_columns(column))
    return np.concatenate(
        [ragged.flat_numbers(batch.column(0)) for batch in batches], dtype=np.int64
    )


def _checked(rows: Any, name: str) -> Iterator[StoredPacks]:
    for row, packs in reading.checked(streamed(rows), name):
        _require_whole(packs, name, row)
        yield StoredPacks(packs, Path(name), row)


def _require_whole(packs: Batch, name: str, first_row: int) -> None:
    tokens = ragged.sizes(packs.column(TOKENS))
    expected = row_sums(*ragged.split_numbers(packs.column(SEQ_LENGTHS)))
    for row in np.flatnonzero(tokens != expected):
        cause = f"it has {tokens[row]:,} tokens, but {SEQ_LENGTHS} sums to {expected[row]:,}"
        remedy = "Do not cut or pad packs. In SFTConfig, set `max_length=None`."
        raise MlpackError(cause, remedy, name, f"pack {first_row + row}")
