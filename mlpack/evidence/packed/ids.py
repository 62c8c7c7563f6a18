"""Which sample ids packed data has, at one byte per id."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlpack.arrays import row_of_value
from mlpack.evidence.packed.located import Located
from mlpack.sequences import ragged
from mlpack.sequences.layout import PIECE_OFFSETS, SAMPLE_IDS
from mlpack.sequences.ragged import Batch
from mlpack.sources.packed import MAX_SAMPLE_ID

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
        self._seen = np.zeros(0, bool)
        self._repeated = Located()

    def add(self, file: Path, first_row: int, packs: Batch) -> None:
        ids, offsets = ragged.split_numbers(packs.column(SAMPLE_IDS))
        rows = row_of_value(offsets)
        if self._has_pieces:
            is_first = ragged.flat_numbers(packs.column(PIECE_OFFSETS)) == 0
            if len(is_first) == len(ids):  # else the pack is damaged, which is counted elsewhere
                ids = ids[is_first]
                rows = rows[is_first]
        wrong = (ids < 0) | (ids > MAX_SAMPLE_ID)
        ids = np.where(wrong, 0, ids)
        needed = int(ids.max(initial=0)) + 1
        if needed > len(self._seen):
            self._seen = np.pad(self._seen, (0, int(needed * _GROWTH) - len(self._seen)))

        order = np.argsort(ids)
        wrong[order[1:]] |= np.diff(ids[order]) == 0  # repeated within this batch
        wrong |= self._seen[ids]
        self._seen[ids] = True
        self._repeated = self._repeated.plus(file, first_row + rows[wrong])

    def finish(self) -> IdCoverage:
        present = int(np.count_nonzero(self._seen))
        end = len(self._seen) - int(np.argmax(self._seen[::-1])) if present else 0
        # The lowest absent ids cannot lie further out than this.
        absent = ~np.pad(self._seen[: present + _GAPS_KEPT], (0, _GAPS_KEPT))
        return IdCoverage(
            present=present,
            end=end,
            repeated=self._repeated,
            first_gaps=tuple(np.flatnonzero(absent)[:_GAPS_KEPT].tolist()),
        )
