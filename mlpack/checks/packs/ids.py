"""Which sample ids packed data has, at one bit per id."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlpack.checks.packs.located import Located
from mlpack.common.arrays import Array, row_of_value
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import PIECE_OFFSETS, SAMPLE_IDS
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed.data import MAX_SAMPLE_ID

_GAPS_KEPT = 5
_GROWTH = 1.125  # of the table, so that it is not copied for every batch


@dataclass(frozen=True, kw_only=True)
class IdCoverage:
    present: int  # distinct ids
    end: int  # one past the highest
    repeated: Located  # or out of range
    first_gaps: tuple[int, ...]  # the lowest ids that are absent, which may lie past `end`
    misfits: tuple[int, ...] = ()  # the ids whose pieces leave a gap, or overlap


class IdCounter:
    """Of a sequence that was split, it counts the first piece."""

    def __init__(self, has_pieces: bool) -> None:
        self._has_pieces = has_pieces
        self._seen = np.zeros(0, np.uint8)
        self._present = 0
        self._end = 0
        self._repeated = Located()

    def add(self, file: Path, first_row: int, packs: Batch) -> None:
        ids, offsets = ragged.split_numbers(packs.column(SAMPLE_IDS))
        counted: Array | slice = slice(None)
        if self._has_pieces:
            is_first = ragged.flat_numbers(packs.column(PIECE_OFFSETS)) == 0
            if len(is_first) == len(ids):  # else the pack is damaged, which is counted elsewhere
                counted = is_first
        wrong = self._mark(ids[counted].astype(np.int64))
        self._present += len(wrong) - int(np.count_nonzero(wrong))
        if wrong.any():
            rows = row_of_value(offsets)[counted]
            self._repeated = self._repeated.plus(file, first_row + rows[wrong])

    def finish(self) -> IdCoverage:
        # The lowest absent ids are in the first bytes that are not full, or past the table.
        table = np.pad(self._seen, (0, 1))
        with_gaps = np.flatnonzero(table[: self._present // 8 + _GAPS_KEPT] != 0xFF)[:_GAPS_KEPT]
        is_absent = np.unpackbits(table[with_gaps], bitorder="little") == 0
        ids = (8 * with_gaps[:, None] + np.arange(8)).ravel()
        return IdCoverage(
            present=self._present,
            end=self._end,
            repeated=self._repeated,
            first_gaps=tuple(ids[is_absent][:_GAPS_KEPT].tolist()),
        )

    def _mark(self, ids: Array) -> Array:
        """Returns which of them are repeated, or out of range."""
        from mlpack.common.compiled import interpreted_if_small  # numba takes time to load
        from mlpack.sequences.kernels import set_bits

        wrong = (ids < 0) | (ids > MAX_SAMPLE_ID)
        self._end = max(self._end, int(ids.max(initial=-1, where=~wrong)) + 1)
        if self._end > 8 * len(self._seen):
            self._seen = np.pad(self._seen, (0, int(self._end / 8 * _GROWTH) + 1 - len(self._seen)))
        interpreted_if_small(set_bits, steps=len(ids))(self._seen, ids, wrong)
        return wrong
