"""Settle the limits of a job, and refuse what cannot meet them before anything is written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, round_up
from mlpack.common.choices import FormatName, TooLong
from mlpack.common.errors import MlpackError, require_choice, require_range
from mlpack.packing.planner import require_settings
from mlpack.packing.problem import MAX_LENGTH
from mlpack.sequences import bert
from mlpack.sequences.columns.layout import PIECE_OFFSETS, Layout, place_columns
from mlpack.sequences.too_long import TooLongPolicy
from mlpack.sources.options import PackOptions

MAX_SHARDS = 100_000

Locate = Callable[[int], tuple[str, str]]  # from an index into the lengths to a file and a place


class NothingLeft(MlpackError):
    """All sequences were dropped, which one window of a stream may suffer."""


@dataclass(frozen=True)
class LengthChanges:
    """The row length that was settled on, and the sequences that it changes."""

    max_length: int
    dropped: int  # too long, empty, or with no target
    dropped_empty: int
    dropped_untrained: int
    truncated: int
    split_sequences: int
    tokens_lost: int  # by truncating and dropping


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
    require_range("`multiple_of`", options.multiple_of, 1, MAX_LENGTH)
    if options.multiple_of > 1 and options.format not in (FormatName.PARQUET, FormatName.NEMO):
        cause = f'the trainer of `format="{options.format}"` does not pad each sequence'
        raise MlpackError(cause, "Leave `multiple_of` out.")
    if (options.max_length or 0) % options.multiple_of:
        cause = f"`max_length` is {options.max_length}, and no multiple of {options.multiple_of}"
        raise MlpackError(cause, "Change it, or `multiple_of`.")
    if options.shards is not None:
        require_range("`shards`", options.shards, 1, MAX_SHARDS)
    if options.pad_token is not None:
        require_range("`pad_token`", options.pad_token, -(2**31), 2**32 - 1)
    if both := {options.tokens, *options.per_token} & set(options.per_sequence):
        raise MlpackError(f"{min(both)!r} cannot be both per token and per sequence", "Choose one.")


def policy_for(options: PackOptions, max_length: int) -> TooLongPolicy:
    return TooLongPolicy(max_length, options.too_long, options.drop_empty, options.drop_untrained)


def row_length(lengths: Array, options: PackOptions, padded_width: int | None) -> int:
    widest = options.max_length or padded_width or min(int(lengths.max(initial=0)), MAX_LENGTH)
    return round_up(widest, options.multiple_of)


def fit_lengths(
    lengths: Array,
    options: PackOptions,
    *,
    locate: Locate,
    padded_width: int | None = None,
    counts: Array | None = None,
    untrained: Array | None = None,
) -> LengthChanges:
    """Change `lengths`, in place, to what is left of each sequence. A dropped one gets 0.

    With `counts`, each length stands for that many sequences. `untrained` flags those to drop.
    """

    def count(chosen: Array) -> int:
        return int(np.count_nonzero(chosen) if counts is None else counts[chosen].sum())

    def tokens() -> int:
        return int(lengths.sum(dtype=np.int64) if counts is None else lengths @ counts)

    longest = int(lengths.max(initial=0))
    max_length = row_length(lengths, options, padded_width)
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
        start = f"Raise `max_length` to {longest}, or pass" if longest <= MAX_LENGTH else "Pass"
        remedy = (
            f'{start} `too_long="truncate"` or `too_long="drop"`. '
            'To keep every token, pass `too_long="split"`.'
        )
        raise MlpackError(cause, remedy, *locate(first))

    tokens_before = tokens()
    dropped_untrained = 0
    if untrained is not None:
        dropped_untrained = count(untrained & (lengths > 0))
        lengths[untrained] = 0
        too_long = count(lengths > max_length)
    policy_for(options, max_length).fit_lengths(lengths)
    if not lengths.any():
        path, _ = locate(0)
        raise NothingLeft("no sequence is left to pack", "Check the data, and `max_length`.", path)
    return LengthChanges(
        max_length=max_length,
        dropped=count(lengths == 0),
        dropped_empty=empty,
        dropped_untrained=dropped_untrained,
        truncated=too_long if options.too_long == TooLong.TRUNCATE else 0,
        split_sequences=too_long if options.too_long == TooLong.SPLIT else 0,
        tokens_lost=tokens_before - tokens(),
    )


def require_no_places(
    layout: Layout, schema: pa.Schema, options: PackOptions, change: str, path: str
) -> None:
    """A model's target such as SQuAD's `start_positions` would point at another token."""
    for name in place_columns(layout, schema):
        if name not in options.per_sequence:
            cause = f"{name} may name a place among the tokens, which moves when {change}"
            remedy = f'Do that yourself first. If it still holds, pass `per_sequence=["{name}"]`.'
            raise MlpackError(cause, remedy, path)


def require_cuttable(
    layout: Layout, schema: pa.Schema, options: PackOptions, changes: LengthChanges, path: str
) -> None:
    if changes.truncated or changes.split_sequences:
        require_no_places(layout, schema, options, "a sequence is cut", path)
    if layout.is_bert and changes.truncated and changes.max_length < bert.MIN_LENGTH:
        remedy = f"Raise `max_length` to {bert.MIN_LENGTH}."
        raise MlpackError("BERT examples cannot be cut this short", remedy, path)
    if changes.split_sequences and layout.masked_lm:
        cause = "a masked example cannot be split: its pieces would lack [CLS] or [SEP]"
        raise MlpackError(cause, 'Raise `max_length`, or pass `too_long="truncate"`.', path)
    if changes.split_sequences and PIECE_OFFSETS in layout.columns:
        cause = f"split data needs the column name {PIECE_OFFSETS!r}"
        raise MlpackError(cause, "Rename that column.", path)
