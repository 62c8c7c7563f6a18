"""Random access to packs, for `torch.utils.data.DataLoader`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from mlpack.arrays import Array, offsets_from, ranges, starts_in_row
from mlpack.files import PathLike, explaining_os_errors
from mlpack.sequences import layout as names
from mlpack.sources.packed import PackedData
from mlpack.training.cache import (
    MASKED_OFFSETS,
    PACK_OFFSETS,
    TOKEN_OFFSETS,
    cache_of,
    cache_root,
    open_cache,
)
from mlpack.training.expand import sequence_expand
from mlpack.training.rows import EMPTY, Rows


class OnlinePack(NamedTuple):
    """An index for a pack that is not stored: its number in this epoch, and its sequences' stored places."""

    number: int
    members: Array


class PackedDataset(Dataset):
    """Item `i` is pack `i`, as a dict of arrays with the columns of the Parquet form. Item -1 is an empty row.

    The first use builds a memory-mapped cache under `cache_dir`, by default `~/.cache/mlpack`.
    """

    def __init__(
        self, packed: PathLike, *, cache_dir: PathLike | None = None, column: str | None = None
    ) -> None:
        with explaining_os_errors(packed):
            data = PackedData(packed, column)
            data.require_whole()
            self._folder = cache_of(data, cache_root(cache_dir))
        stated = data.manifest or {}
        self.max_length: int | None = stated.get("max_length", data.stored_width)
        self.max_per_pack: int | None = stated.get("max_per_pack", data.stored_slots)

    @property
    def sequences(self) -> int:
        return len(self._arrays[names.SAMPLE_IDS])

    @property
    def ratio(self) -> float:
        return self.sequences / len(self)

    def stored_lengths(self) -> Array:
        return np.diff(self._arrays[TOKEN_OFFSETS]).astype(np.int32)

    def stored_ids(self) -> Array:
        return self._arrays[names.SAMPLE_IDS]

    def __len__(self) -> int:
        return len(self._arrays[PACK_OFFSETS]) - 1

    def __getitem__(self, index: int | OnlinePack) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[Any]) -> Rows:
        """DataLoader calls this with a whole batch, which is fetched with one gather a column."""
        layout, arrays = self._opened
        packs, members, offsets = self._members(indices)
        lengths, tokens, token_offsets = _gather(arrays[TOKEN_OFFSETS], members, offsets)
        columns = {
            names.SEQ_LENGTHS: (lengths, offsets),
            names.SAMPLE_IDS: (arrays[names.SAMPLE_IDS][members], offsets),
        }
        columns |= {
            name: (arrays[name][tokens], token_offsets)
            for name in layout["per_token"]
            if name in arrays
        }
        columns |= {
            name: (arrays[name][members], offsets)
            for name in layout["per_sequence"]
            if name in arrays
        }
        columns[names.TOKENS] = columns[layout["tokens"]]
        if layout["masked_lm"]:
            counts, slots, slot_offsets = _gather(arrays[MASKED_OFFSETS], members, offsets)
            shifts = sequence_expand(starts_in_row(lengths, offsets), offsets_from(counts))
            columns[names.MASKED_POSITIONS] = (
                arrays[names.MASKED_POSITIONS][slots] + shifts,
                slot_offsets,
            )
            columns[names.MASKED_IDS] = arrays[names.MASKED_IDS][slots], slot_offsets
            columns[names.MASKED_LENGTHS] = counts, offsets
        return Rows(packs, columns)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker maps the files again instead of receiving their content."""
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    @cached_property
    def _opened(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return open_cache(self._folder)

    @property
    def _arrays(self) -> dict[str, Array]:
        return self._opened[1]

    def _members(self, indices: Sequence[Any]) -> tuple[Array, Array, Array]:
        if len(indices) and isinstance(indices[0], OnlinePack):
            numbers, members = zip(*indices, strict=True)
            return (
                np.array(numbers),
                np.concatenate(members),
                offsets_from(np.array(list(map(len, members)))),
            )
        packs, stored = np.asarray(indices, np.int64), self._arrays[PACK_OFFSETS]
        if len(packs) and not EMPTY <= packs.min() <= packs.max() < len(self):
            raise IndexError(f"packs are numbered from 0 to {len(self) - 1}")
        sizes = np.where(packs == EMPTY, 0, stored[packs + 1] - stored[packs])
        return packs, ranges(stored[packs], sizes), offsets_from(sizes)


def _gather(ends: Array, members: Array, offsets: Array) -> tuple[Array, Array, Array]:
    """Each member's count of values, the places of those values, and each pack's offset into them."""
    counts = ends[members + 1] - ends[members]
    return counts, ranges(ends[members], counts), offsets_from(counts)[offsets]
