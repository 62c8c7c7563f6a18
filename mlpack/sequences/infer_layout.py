"""Decide the layout of a data set from its content, before packing and after."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.arrays import row_sums
from mlpack.errors import MlpackError, brief
from mlpack.files import PathLike
from mlpack.sequences import ragged
from mlpack.sequences.layout import (
    MASKED_LENGTHS,
    MASKED_LM_COLUMNS,
    RESERVED,
    SEQ_LENGTHS,
    TOKENS,
    Layout,
    has_masked_lm,
    is_usually_per_token,
)
from mlpack.sequences.ragged import Batch


class Mismatch(NamedTuple):
    """The rows in which a column is not as long as the tokens."""

    rows: int
    first_path: str
    first_row: int


@dataclass(frozen=True)
class SourceColumns:
    """What a pass over all rows of unpacked data showed about its columns."""

    path: str  # of the first file
    rows: int
    schema: pa.Schema
    left_out: Collection[str]  # masks of ones, which packs do not store
    with_gaps: Collection[str]  # absent from a stretch of rows
    mismatches: Mapping[str, Mismatch]


def layout_of_source(
    columns: SourceColumns,
    *,
    tokens: str,
    per_token: Collection[str],
    per_sequence: Collection[str],
) -> Layout:
    """A list column is per token if it is as long as the tokens in every row.

    `per_sequence` keeps such a column whole. `per_token` makes a row that differs an error.
    """
    _require_known(columns, [*per_token, *per_sequence])
    stored = [name for name in columns.schema.names if name not in columns.left_out]
    masked_lm = has_masked_lm(stored)
    special = (tokens, *MASKED_LM_COLUMNS) if masked_lm else (tokens,)
    joined = [tokens]
    listed = []
    for name in stored:
        if name in special:
            continue
        if name not in per_sequence and _is_per_token(name, columns, insisted=name in per_token):
            joined.append(name)
        else:
            listed.append(name)
    return Layout(tokens, per_token=tuple(joined), per_sequence=tuple(listed), masked_lm=masked_lm)


def _require_known(columns: SourceColumns, wanted: list[str]) -> None:
    known = columns.schema.names
    for name in wanted:
        if name not in known:
            remedy = f"Choose from: {brief(', '.join(known), 300)}."
            raise MlpackError(f"there is no column {name!r}", remedy, columns.path)


def _is_per_token(name: str, columns: SourceColumns, *, insisted: bool) -> bool:
    remedy = f'Correct those rows, or keep the column as it is with `per_sequence=["{name}"]`.'
    mismatch = columns.mismatches.get(name)
    if mismatch is None:
        if insisted and name in columns.with_gaps:
            raise MlpackError(f"{name} is missing from some rows", remedy, columns.path)
        return name not in columns.with_gaps and ragged.is_list(columns.schema.field(name).type)
    # Labels that line up in most rows are damaged in the rest, and not meant per sequence.
    is_damaged = is_usually_per_token(name) and 2 * mismatch.rows <= columns.rows
    if insisted or is_damaged:
        cause = (
            f"{name} does not have one value per token here, "
            f"nor in {mismatch.rows - 1:,} more of {columns.rows:,} rows"
        )
        raise MlpackError(cause, remedy, mismatch.first_path, f"row {mismatch.first_row}")
    return False


def layout_of_packs(packs: Batch, *, stated: Layout, column: str | None, path: PathLike) -> Layout:
    """Judged from a batch of packs. What a manifest `stated` only settles what they leave open."""
    lists = [field.name for field in packs.schema if ragged.is_list(field.type)]
    masked_lm = has_masked_lm(lists) and MASKED_LENGTHS in lists
    special = (*RESERVED, *MASKED_LM_COLUMNS) if masked_lm else RESERVED
    others = [name for name in lists if name not in special]
    if not others and column is None:
        return Layout()

    tokens = column or (stated.tokens if stated.tokens in others else TOKENS)
    if tokens not in others or not ragged.is_integer_list(packs.column(tokens).type):
        remedy = "Give the whole folder with its manifest, or name the column with `column`."
        raise MlpackError("no column of token ids was found", remedy, path)
    listed = [name for name in others if name != tokens and _is_per_sequence(packs, name, stated)]
    joined = [name for name in others if name not in listed]
    return Layout(tokens, per_token=tuple(joined), per_sequence=tuple(listed), masked_lm=masked_lm)


def _is_per_sequence(packs: Batch, name: str, stated: Layout) -> bool:
    """The packs vote, since some of them may be damaged."""
    lengths, offsets = ragged.split_numbers(packs.column(SEQ_LENGTHS))
    sizes = ragged.sizes(packs.column(name))
    like_sequences = np.count_nonzero(sizes == np.diff(offsets))
    like_tokens = np.count_nonzero(sizes == row_sums(lengths, offsets))
    if like_sequences == like_tokens:
        return name in stated.per_sequence
    return bool(like_sequences > like_tokens)
