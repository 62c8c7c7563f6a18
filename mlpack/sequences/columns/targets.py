"""Which tokens are trained on. The summary, the audit and the data set all count them here."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import IGNORED_LABEL, MASKED_POSITIONS, Layout, Role
from mlpack.sequences.ragged import Batch, Column

_NO_LABEL = (IGNORED_LABEL, -1)  # older code marks an ignored label with -1
# Labels of another kind equal the next token only by chance, which is far rarer than this.
_MIN_SHIFTED_SHARE = 0.9
_MIN_SHIFTED_LABELS = 2


def target_columns(layout: Layout) -> list[str]:
    """The per-token columns that say which tokens are targets."""
    labels = Role.LABELS.find_all(layout.per_token)[:1]
    masks = Role.LOSS_MASK.find_all(layout.per_token)
    return [*labels, *masks, *Role.LOSS_WEIGHTS.find_all(layout.per_token)]


def count_targets(sequences: Batch, layout: Layout) -> Array | None:
    """For each sequence. None if no column says which tokens they are."""
    if layout.masked_lm:
        return ragged.sizes(sequences.column(MASKED_POSITIONS))
    if not target_columns(layout):
        return None
    _, offsets = ragged.split(sequences.column(layout.tokens))
    is_target = _is_target(sequences, layout)
    return None if is_target is None else ragged.count_in_rows(is_target, offsets)


def target_mask(rows: Batch, layout: Layout) -> Column:
    """1 for each token that is trained on, in sequences or in packs. A damaged batch has none."""
    _, offsets = ragged.split(rows.column(layout.tokens))
    is_target = _is_target(rows, layout)
    if is_target is None:
        is_target = np.zeros(offsets[-1], bool)
    return ragged.join(is_target.view(np.int8), offsets)


def _is_target(rows: Batch, layout: Layout) -> Array | None:
    """None if a column does not line up with the tokens, as in a damaged pack."""
    _, offsets = ragged.split(rows.column(layout.tokens))
    is_target = np.ones(offsets[-1], bool)
    for name in target_columns(layout):
        if not ragged.is_list(rows.column(name).type):
            return None
        values, own_offsets = ragged.split(rows.column(name))
        if not np.array_equal(own_offsets, offsets):
            return None
        is_target &= _differs_from(values, _NO_LABEL if name in Role.LABELS.value else (0,))
    return is_target


def _differs_from(values: Column, no_targets: tuple[int, ...]) -> Array:
    """A null is no target either."""
    differs = np.ones(len(values), bool)
    if ragged.is_number(values.type):
        for no_target in no_targets:
            differs &= ragged.to_numpy(values) != no_target
    if values.null_count:
        differs &= ragged.is_present(values)
    return differs


class Shift(NamedTuple):
    """Evidence on whether each label is the next token, and not its own."""

    unlike_own: int  # the labels that differ from their own token
    like_next: int  # those of them that equal the next one

    @classmethod
    def of(cls, labels: Array, tokens: Array) -> Shift:
        unlike_own = (labels != tokens) & (labels >= 0)
        count = int(np.count_nonzero(unlike_own))
        if not count:
            return cls(0, 0)
        return cls(count, int(np.count_nonzero(unlike_own[:-1] & (labels[:-1] == tokens[1:]))))

    def is_shown(self, sequences: int) -> bool:
        """A sequence's last label has no next token to equal."""
        comparable = max(self.unlike_own - sequences, self.unlike_own / 2)
        return self.like_next >= max(_MIN_SHIFTED_SHARE * comparable, _MIN_SHIFTED_LABELS)
