"""Signs that a mask, or the lack of one, does not tell the padding from the tokens."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from mlpack.common.arrays import Array
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import Layout
from mlpack.sequences.columns.targets import target_columns, target_mask
from mlpack.sequences.stored_rows import StoredRows

_MIN_RUN = 3  # of one token; text seldom ends so
_MIN_SHARE = 0.02  # of the rows must have such a run
_MIN_IMBALANCE = 4  # text that is cut anywhere starts with a run as often as it ends with one


@dataclass
class PaddingSigns:
    """Plain values only, since they wait in a file. Those of parts add up."""

    unmarked_rows: int = 0  # without a mask
    # For each token, those of them that start or end with a run of it.
    starts: dict[str, int] = field(default_factory=dict)
    ends: dict[str, int] = field(default_factory=dict)
    targets_in_padding: int = 0

    @classmethod
    def of(cls, rows: StoredRows) -> PaddingSigns:
        tokens, offsets = ragged.split_numbers(rows.columns[rows.tokens])
        judged = rows.is_unmarked & (rows.lengths > _MIN_RUN)
        firsts = (offsets[:-1] + rows.leading)[judged]
        lasts = firsts + rows.lengths[judged] - 1
        has_text = tokens[firsts] != tokens[lasts]
        return cls(
            unmarked_rows=int(np.count_nonzero(rows.is_unmarked)),
            starts=_runs(tokens, firsts[has_text], step=1),
            ends=_runs(tokens, lasts[has_text], step=-1),
            targets_in_padding=_targets_in_padding(rows),
        )

    def extend(self, later: PaddingSigns) -> None:
        self.unmarked_rows += later.unmarked_rows
        self.starts = dict(Counter(self.starts) + Counter(later.starts))
        self.ends = dict(Counter(self.ends) + Counter(later.ends))
        self.targets_in_padding += later.targets_in_padding

    def likely_pad_token(self, lengths: Array) -> tuple[str, int] | None:
        """With the number of rows that seem to be padded with it."""
        if not any((self.starts, self.ends)) or not _are_evened_out(lengths):
            return None
        enough = _MIN_SHARE * self.unmarked_rows
        for own, other in ((self.ends, self.starts), (self.starts, self.ends)):
            for token, rows in Counter(own).most_common(1):
                if rows >= enough and rows > _MIN_IMBALANCE * other.get(token, 0):
                    return token, rows
        return None


def _are_evened_out(lengths: Array) -> bool:
    """Padding gives neighbours one width, or each row a multiple of some number."""
    changes = np.count_nonzero(lengths[1:] != lengths[:-1])
    return bool(2 * changes < len(lengths) or np.gcd.reduce(lengths) > 1)


def _runs(tokens: Array, edges: Array, step: int) -> dict[str, int]:
    for distance in range(1, _MIN_RUN):
        edges = edges[tokens[edges + step * distance] == tokens[edges]]
    found, counts = np.unique(tokens[edges], return_counts=True)
    return dict(zip(map(str, found.tolist()), counts.tolist(), strict=True))


def _targets_in_padding(rows: StoredRows) -> int:
    layout = Layout(rows.tokens, per_token=tuple(rows.columns))
    if not (rows.is_padded and target_columns(layout)):
        return 0
    is_target = target_mask(ragged.batch_of(rows.columns), layout)
    return int(np.count_nonzero(ragged.to_numpy(rows.padding_of(is_target))))
