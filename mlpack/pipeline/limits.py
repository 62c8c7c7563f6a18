"""Settle the limits of a job, and refuse what cannot meet them before anything is written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlpack.arrays import Array
from mlpack.choices import FormatName, TooLong
from mlpack.errors import MlpackError, require_choice, require_range
from mlpack.packing.planner import require_settings
from mlpack.packing.problem import MAX_LENGTH
from mlpack.sequences.too_long import TooLongPolicy
from mlpack.sources.options import PackOptions

MAX_SHARDS = 100_000

Locate = Callable[[int], tuple[str, str]]  # from an index into the lengths to a file and a place


@dataclass(frozen=True)
class LengthChanges:
    """The row length that was settled on, and the sequences that it changes."""

    max_length: int
    dropped: int  # too long or empty
    dropped_empty: int
    truncated: int


def require_valid_options(options: PackOptions) -> None:
    """What can be refused without the data, and so before hours of scanning."""
    require_settings(
        algorithm=options.algorithm,
        max_length=options.max_length,
        max_per_pack=options.max_per_pack,
        effort=options.effort,
    )
    require_choice("`too_long`", options.too_long, TooLong)
    require_choice("`format`", options.format, FormatName)
    if options.shards is not None:
        require_range("`shards`", options.shards, 1, MAX_SHARDS)
    if both := {options.tokens, *options.per_token} & set(options.per_sequence):
        raise MlpackError(f"{min(both)!r} cannot be both per token and per sequence", "Choose one.")


def policy_for(options: PackOptions, max_length: int) -> TooLongPolicy:
    return TooLongPolicy(max_length, options.too_long, drop_empty=options.drop_empty)


def fit_lengths(
    lengths: Array,
    options: PackOptions,
    *,
    locate: Locate,
    padded_width: int | None = None,
    counts: Array | None = None,
) -> LengthChanges:
    """Change `lengths`, in place, to those that will be packed. A dropped sequence gets 0.

    With `counts`, each length stands for that many sequences.
    """

    def count(chosen: Array) -> int:
        return int(np.count_nonzero(chosen) if counts is None else counts[chosen].sum())

    longest = int(lengths.max(initial=0))
    max_length = options.max_length or padded_width or min(longest, MAX_LENGTH)
    empty = count(lengths == 0)
    too_long = count(lengths > max_length)
    if empty and not options.drop_empty:
        cause = f"the sequence is empty ({empty:,} in all)"
        remedy = "Remove such rows, or pass `drop_empty=True`."
        raise MlpackError(cause, remedy, *locate(int(np.argmin(lengths))))
    if too_long and options.too_long == TooLong.ERROR:
        first = int(np.argmax(lengths > max_length))
        cause = (
            f"the sequence has {lengths[first]:,} tokens, "
            f"over the max length of {max_length:,} ({too_long:,} in all)"
        )
        remedy = (
            f'Raise `max_length` to {longest}, or pass `too_long="truncate"` or `too_long="drop"`.'
        )
        raise MlpackError(cause, remedy, *locate(first))

    policy_for(options, max_length).fit_lengths(lengths)
    if not lengths.any():
        path, _ = locate(0)
        raise MlpackError("no sequence is left to pack", "Check the data, and `max_length`.", path)
    dropped = count(lengths == 0)
    return LengthChanges(
        max_length=max_length,
        dropped=dropped,
        dropped_empty=empty,
        truncated=too_long + empty - dropped,
    )
