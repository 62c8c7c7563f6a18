"""Settle the limits of a job, and refuse data that cannot meet them before anything is written."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array
from mlpack.errors import MlpackError, brief
from mlpack.formats.packed.format import FORMATS
from mlpack.packing.problem import MAX_LENGTH
from mlpack.pipeline.settings import Settings
from mlpack.pipeline.survey import Survey
from mlpack.sequences import layout as names

_USUAL_MASKED_SLOTS = {128: 20, 384: 56, 512: 76}
_SHORTEST_BERT = 3


@dataclass(frozen=True)
class Fitted:
    max_length: int
    too_long_dropped: int
    empty_dropped: int
    truncated: int

    @property
    def dropped(self) -> int:
        return self.too_long_dropped + self.empty_dropped


def fit_lengths(
    lengths: Array,
    settings: Settings,
    padded_width: int | None,
    locate: Callable[[int], tuple[str, str]],
    counts: Array | None = None,
) -> Fitted:
    """Truncate `lengths` in place, and set those of dropped sequences to 0. `counts` makes it a table."""

    def count(chosen: Array) -> int:
        return int(np.count_nonzero(chosen) if counts is None else counts[chosen].sum())

    longest = int(lengths.max(initial=0))
    max_length = settings.max_length or padded_width or min(longest, MAX_LENGTH)
    if (empty := count(lengths == 0)) and not settings.drop_empty:
        cause = f"the sequence is empty ({empty:,} in all)"
        raise MlpackError(
            cause, "Remove such rows, or pass --drop-empty.", *locate(int(np.argmin(lengths)))
        )
    over = lengths > max_length
    if (too_long := count(over)) and settings.too_long == "error":
        first = int(np.argmax(over))
        cause = f"the sequence has {lengths[first]:,} tokens, over the max length of {max_length:,} ({too_long:,} in all)"
        remedy = f"Raise --max-length to {longest}, or pass --too-long truncate or --too-long drop."
        raise MlpackError(cause, remedy, *locate(first))
    truncating = settings.too_long == "truncate"
    lengths[over] = max_length if truncating else 0
    if not lengths.any():
        raise MlpackError(
            "no sequence is left to pack", "Check the data, and --max-length.", locate(0)[0]
        )
    return Fitted(max_length, 0 if truncating else too_long, empty, too_long if truncating else 0)


def masked_slots(survey: Survey, max_length: int) -> int:
    """The source's padded width, else what BERT's scripts use for this length."""
    usual = _USUAL_MASKED_SLOTS.get(max_length, math.ceil(0.15 * max_length))
    return max(survey.masked_slots or usual, int(survey.masked.max(initial=0)))


def require_storable(survey: Survey, settings: Settings, fitted: Fitted, max_per_pack: int) -> None:
    path, target, layout = survey.parts[0].path, FORMATS[settings.format], survey.layout
    if layout.is_bert and fitted.truncated and fitted.max_length < _SHORTEST_BERT:
        raise MlpackError(
            "BERT examples cannot be cut this short",
            f"Raise --max-length to {_SHORTEST_BERT}.",
            path,
        )
    if settings.format == "parquet":
        return
    option, remedy = f"--format {settings.format}", "Use --format parquet, which holds any data."
    if missing := [name for name in names.BERT_COLUMNS if name not in layout.columns]:
        raise MlpackError(
            f"{option} is for BERT data, and this has no {', '.join(missing)}", remedy, path
        )
    if extra := [name for name in layout.columns if name not in names.BERT_COLUMNS]:
        raise MlpackError(f"{option} has no place for {brief(', '.join(extra))}", remedy, path)
    if layout.per_token != (names.TOKENS, names.SEGMENTS):
        raise MlpackError(
            f"{option} needs {names.SEGMENTS} to have one value a token", remedy, path
        )
    if not 1 <= max_per_pack <= target.most_per_pack:
        cause = f"{option} holds at most {target.most_per_pack} sequences a pack"
        raise MlpackError(cause, f"Set --max-per-pack from 1 to {target.most_per_pack}.")
    if fitted.max_length > target.largest_id:
        raise MlpackError(
            f"{option} holds rows of at most {target.largest_id:,} tokens", remedy, path
        )
    small = 127 if settings.format == "nvidia" else target.largest_id
    allowed = {
        name: (0, small if name in (names.SEGMENTS, names.NEXT_SENTENCE) else target.largest_id)
        for name in survey.ranges
    }
    allowed[names.MASKED_POSITIONS] = (1, 2**31)  # the trainers keep position 0 for [CLS]
    for name, (least, most) in survey.ranges.items():
        if least < allowed[name][0] or most > allowed[name][1]:
            cause = (
                f"{name} runs from {least:,} to {most:,}, and {option} holds whole numbers from "
            )
            raise MlpackError(cause + "{:,} to {:,}".format(*allowed[name]), remedy, path)
