"""How much two passes share in their first half, quarter, eighth and so on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.arrays import Array
from mlpack.evidence.runs.passes import Pass

_MIN_PACKS = 100  # of those kept, so that a share is right to a few percent
_MAX_HALVINGS = 10
_MAX_COVERAGE = 0.6  # longer openings share so much by chance that the excess is mostly noise


class Opening(NamedTuple):
    rows: int
    overlap: float
    excess: float  # the overlap beyond chance, as a share of what chance leaves


def compare_openings(
    shorter: Pass, longer: Pass, seen_by_both: Array, key_count: int, size: int | None
) -> tuple[Opening, ...]:
    """The longest comes first. `seen_by_both` says from which row on both had seen each sample.

    `key_count` is how many of the shorter pass's samples could have been among them.
    """
    seen_by_shorter = shorter.steps[shorter.key_steps[:key_count]]
    pack_size = max(shorter.pack_size, longer.pack_size)
    openings = []
    for halvings in range(_MAX_HALVINGS + 1):
        rows = shorter.rows >> halvings
        compared = np.count_nonzero(seen_by_shorter < rows)
        if compared < _MIN_PACKS * pack_size:
            break
        # The step in which the opening ends counts whole.
        seen = max(one.steps[np.searchsorted(one.steps[:-1], rows)] for one in (shorter, longer))
        by_chance = float(seen) / (size or longer.seen)
        if by_chance <= _MAX_COVERAGE:
            overlap = float(np.count_nonzero(seen_by_both < rows) / compared)
            openings.append(Opening(int(seen), overlap, (overlap - by_chance) / (1 - by_chance)))
    return tuple(openings)
