"""What is particular to BERT's examples: `[CLS] A [SEP] B [SEP]`, with some tokens masked."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array

# Ids in the vocabulary that MLPerf uses.
CLS = 101
SEP = 102
MASK = 103

MASKED_SHARE = 0.15
MIN_LENGTH = 3  # [CLS], one token and [SEP]
_USUAL_MASKED_SLOTS = {128: 20, 384: 56, 512: 76}  # by row length, as BERT's scripts set them

# Another vocabulary's marker is believed only if nearly all of this many packs agree on it.
_MIN_PACKS_FOR_MARKER = 16
_MIN_SHARE_FOR_MARKER = 0.9


class Markers(NamedTuple):
    """The ids that open and close a sequence; None where the data does not show one."""

    cls: int | None
    sep: int | None


def usual_masked_slots(max_length: int) -> int:
    return _USUAL_MASKED_SLOTS.get(max_length, math.ceil(MASKED_SHARE * max_length))


def find_markers(tokens: Array, offsets: Array) -> Markers:
    """This vocabulary's [CLS] and [SEP]: what most packs start and end with."""
    filled = np.flatnonzero(np.diff(offsets))
    firsts = tokens[offsets[filled]]
    lasts = tokens[offsets[filled + 1] - 1]
    usual = max(np.count_nonzero(firsts == CLS), np.count_nonzero(lasts == SEP))
    if 2 * usual >= len(filled):
        return Markers(CLS, SEP)
    return Markers(_common_token(firsts), _common_token(lasts))


def has_steady_markers(first_tokens: set[int], last_tokens: set[int]) -> bool:
    """Whether `find_markers` holds for every sequence, given how they begin and end."""
    if len(first_tokens) > 1 or len(last_tokens) > 1:
        return False
    return (CLS in first_tokens) == (SEP in last_tokens)


def _common_token(tokens: Array) -> int | None:
    if len(tokens) < _MIN_PACKS_FOR_MARKER:
        return None
    median = np.sort(tokens)[len(tokens) // 2]
    return int(median) if (tokens == median).mean() > _MIN_SHARE_FOR_MARKER else None
