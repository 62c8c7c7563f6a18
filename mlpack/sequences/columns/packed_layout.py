"""Decide the layout of packed data from its content."""

from __future__ import annotations

import os
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import row_sums
from mlpack.common.errors import MlpackError, brief
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import (
    MASKED_LENGTHS,
    MASKED_LM_COLUMNS,
    PIECE_OFFSETS,
    RESERVED,
    SAMPLE_IDS,
    SEQ_LENGTHS,
    TOKENS,
    Layout,
    has_masked_lm,
)
from mlpack.sequences.ragged import Batch


def layout_of_packs(
    packs: Batch, *, stated: Layout, column: str | None, path: str | os.PathLike[str]
) -> Layout:
    """Judged from a batch of packs. What a manifest `stated` only settles what they leave open."""
    lists = [field.name for field in packs.schema if ragged.is_list(field.type)]
    masked_lm = has_masked_lm(lists) and MASKED_LENGTHS in lists
    special = [*RESERVED, *MASKED_LM_COLUMNS] if masked_lm else [*RESERVED]
    if has_pieces(lists, stated):
        special.append(PIECE_OFFSETS)
    others = [name for name in lists if name not in special]
    if not others and column is None:
        return Layout()

    tokens = column or (stated.tokens if stated.tokens in others else TOKENS)
    if tokens not in others or not ragged.is_integer_list(packs.column(tokens).type):
        remedy = "Give the whole folder with its manifest, or name the column with `column`."
        cause = f"no column of token ids named {tokens!r} is among {brief(', '.join(others), 300)}"
        raise MlpackError(cause, remedy, path)
    listed = [name for name in others if name != tokens and _is_per_sequence(packs, name, stated)]
    joined = [name for name in others if name not in listed]
    return Layout(tokens, per_token=tuple(joined), per_sequence=tuple(listed), masked_lm=masked_lm)


def per_pack_columns(packs: Batch) -> dict[str, pa.DataType]:
    """Some packers keep a value for the whole pack, which no sequence can take along."""
    return {
        field.name: field.type
        for field in packs.schema
        if not ragged.is_list(field.type) and field.name not in RESERVED
    }


def has_pieces(columns: Collection[str], layout: Layout) -> bool:
    """A source that was not split may have had a column of that name."""
    return (
        SAMPLE_IDS in columns and PIECE_OFFSETS in columns and PIECE_OFFSETS not in layout.columns
    )


def _is_per_sequence(packs: Batch, name: str, stated: Layout) -> bool:
    """The packs vote, since some of them may be damaged."""
    lengths, offsets = ragged.split_numbers(packs.column(SEQ_LENGTHS))
    sizes = ragged.sizes(packs.column(name))
    like_sequences = np.count_nonzero(sizes == np.diff(offsets))
    like_tokens = np.count_nonzero(sizes == row_sums(lengths, offsets))
    if like_sequences == like_tokens:
        is_nested = ragged.is_list(packs.column(name).type.value_type)
        return name in stated.per_sequence or (is_nested and not stated.has_tokens)
    return bool(like_sequences > like_tokens)
