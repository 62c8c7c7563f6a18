"""The Parquet that Megatron Bridge, NeMo's trainer, loads.

It reads `input_ids`, `seq_start_id` and `loss_mask`, and no other column. So our own columns stay
beside those: nothing is lost, and no sidecar is needed that it would open as a shard.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NoReturn

import numpy as np

from mlpack.common.arrays import (
    Array,
    offsets_from,
    place_in_row,
    ranges,
    round_up,
    row_of_value,
    row_sums,
    starts_in_row,
)
from mlpack.common.errors import MlpackError
from mlpack.formats.containers import parquet
from mlpack.formats.packed.format import Contents, Format, ShardShape
from mlpack.sequences import ragged
from mlpack.sequences.columns.boundaries import NEMO_STARTS
from mlpack.sequences.columns.layout import (
    MASKED_IDS,
    MISPLACED,
    SAMPLE_IDS,
    SEQ_LENGTHS,
    TOKENS,
    Layout,
    Role,
    changes_training,
)
from mlpack.sequences.columns.targets import target_columns, target_mask
from mlpack.sequences.faults import PackFault
from mlpack.sequences.ragged import Batch, Column

LOSS_MASK = "loss_mask"  # it marks the token before each target
_SOURCE_LOSS_MASK = "unmoved_loss_mask"  # where the source has a column of that name too
_TRUE_LENGTHS = "unpadded_seq_lengths"  # where the trainer's columns hold padding
METADATA = "_packing_metadata.json"  # which the trainer needs for `pad_cu_seqlens`


class NemoFormat(Format):
    def write(self, path: Path, blocks: Iterable[Batch], shape: ShardShape) -> None:
        parquet.write(path, (_encode(packs, shape.multiple_of) for packs in blocks))

    def write_metadata(
        self, folder: Path, lengths: Array, offsets: Array, shape: ShardShape
    ) -> None:
        seen = _stored_lengths(lengths.astype(np.int64), shape.multiple_of) - 1
        rows = row_sums(seen, offsets)
        metadata = {
            "dataset_max_seqlen": int(seen.max()),
            "max_samples_per_bin": int(np.diff(offsets).max()),
            "packing_factor": round(len(seen) / len(rows), 2),
            "packing_efficiency": round(100 * float(rows.mean()) / shape.max_length, 2),
            "pack_size": shape.max_length,
            "min_packed_seqlen": int(rows.min()),
        }
        (folder / METADATA).write_text(json.dumps([metadata]) + "\n")

    def decode(self, stored: Batch) -> Batch:
        columns = ragged.columns_of(stored)
        for name in (TOKENS, NEMO_STARTS, LOSS_MASK):
            if not ragged.is_integer_list(columns[name].type) or columns[name].values.null_count:
                raise ValueError(f"{name} must be a list of whole numbers")
        mask = columns.pop(LOSS_MASK)
        if _SOURCE_LOSS_MASK in columns:
            columns[LOSS_MASK] = columns.pop(_SOURCE_LOSS_MASK)
        lengths = _lengths(columns.pop(NEMO_STARTS), ragged.sizes(columns[TOKENS]))
        has_loss_on_padding = np.zeros(stored.num_rows, bool)
        if _TRUE_LENGTHS in columns:
            padded, lengths = lengths, columns.pop(_TRUE_LENGTHS)
            columns[TOKENS] = _unpadded(columns[TOKENS], padded, lengths)
            whole_mask, mask = mask, _unpadded(mask, padded, lengths)
            has_loss_on_padding = _marked(whole_mask) != _marked(mask)
        packs = ragged.batch_of({SEQ_LENGTHS: lengths} | columns)
        # The trainer goes by its own mask, so that must say what our columns say.
        is_wrong = _differ(mask, _moved_mask(packs)) | has_loss_on_padding
        return packs.append_column(MISPLACED, ragged.to_arrow(is_wrong))

    def recognises(self, columns: Collection[str]) -> bool:
        """Others' files have no ids, may be padded, and are read by their mark."""
        return NEMO_STARTS in columns and SAMPLE_IDS in columns and SEQ_LENGTHS not in columns

    def require_storable(self, contents: Contents) -> None:
        layout = contents.layout
        if layout.tokens != TOKENS:
            _refuse(f"needs token ids in a column named {TOKENS}", contents)
        if layout.masked_lm or not contents.labels_are_tokens:
            labels = MASKED_IDS if layout.masked_lm else Role.LABELS.find(layout.columns)
            _refuse(f"predicts each next token, and {labels} holds other targets", contents)
        for name in (NEMO_STARTS, _SOURCE_LOSS_MASK, _TRUE_LENGTHS):
            if name in layout.columns:
                _refuse(f"needs the column name {name!r}", contents)
        for name in layout.columns:
            matters = changes_training(name, contents.schema.field(name).type)
            if matters and not self._is_honoured(name, contents):
                _refuse(f"has no place for {name}, so its trainer would go without", contents)

    def _is_honoured(self, name: str, contents: Contents) -> bool:
        """Whether the trainer does what this column says, although it never reads it."""
        if name not in contents.layout.per_token:
            return False
        if name in self.value_limits:
            lowest, highest = self.value_limits[name]
            least, greatest = contents.value_ranges.get(name, (lowest, highest))
            return lowest <= least and greatest <= highest
        if name in Role.POSITIONS.value:
            return PackFault.POSITIONS not in contents.inherited_faults
        return name == Role.LABELS.find(target_columns(contents.layout))


def moved_back(mask: Column, lengths: Array) -> Column:
    """A stored mask, with each value at its own token. `lengths` are those of the sequences."""
    values, offsets = ragged.split_numbers(mask)
    return ragged.join(_zero_at(np.roll(values, 1), offsets_from(lengths)[:-1]), offsets)


def without_first_targets(sequences: Batch) -> Batch:
    """Nothing comes before a sequence's first token, so a moved mask cannot mark it."""
    values, offsets = ragged.split_numbers(sequences.column(LOSS_MASK))
    mask = ragged.join(_zero_at(values.copy(), offsets[:-1]), offsets)
    return ragged.batch_of(ragged.columns_of(sequences) | {LOSS_MASK: mask})


def _encode(packs: Batch, multiple_of: int) -> Batch:
    columns = ragged.columns_of(packs)
    if LOSS_MASK in columns:
        columns[_SOURCE_LOSS_MASK] = columns.pop(LOSS_MASK)
    lengths, offsets = ragged.split_numbers(columns.pop(SEQ_LENGTHS))
    stored = _stored_lengths(lengths, multiple_of)
    theirs = {
        TOKENS: columns.pop(TOKENS),
        NEMO_STARTS: ragged.join(starts_in_row(stored, offsets).astype(np.int32), offsets),
        LOSS_MASK: _moved_mask(packs),
    }
    if multiple_of > 1:
        # The padding repeats each sequence's end: a mask of 0 and, as the trainer has it, its EOS.
        inside = np.minimum(place_in_row(stored), np.repeat(lengths - 1, stored))
        sources = np.repeat(offsets_from(lengths)[:-1], stored) + inside
        for name in (TOKENS, LOSS_MASK):
            values = ragged.flat_numbers(theirs[name])[sources]
            theirs[name] = ragged.join(values, offsets_from(stored)[offsets])
        columns[_TRUE_LENGTHS] = packs.column(SEQ_LENGTHS)
    return ragged.batch_of(theirs | columns)


def _stored_lengths(lengths: Array, multiple_of: int) -> Array:
    """The trainer leaves out each sequence's last token, and what remains must be a multiple."""
    return round_up(lengths - 1, multiple_of) + 1


def _unpadded(column: Column, padded_lengths: Column, true_lengths: Column) -> Column:
    values = ragged.flat_numbers(column)
    padded, offsets = ragged.split_numbers(padded_lengths)
    if not ragged.is_integer_list(true_lengths.type):
        raise ValueError(f"{_TRUE_LENGTHS} must be a list of whole numbers")
    lengths, own_offsets = ragged.split_numbers(true_lengths)
    fits = np.array_equal(offsets, own_offsets) and padded.sum() == len(values)
    if not fits or ((lengths < 0) | (lengths > padded)).any():
        raise ValueError(f"{_TRUE_LENGTHS} and {NEMO_STARTS} do not fit the row")
    kept = values[ranges(offsets_from(padded)[:-1], lengths)]
    return ragged.join(kept, offsets_from(lengths)[offsets])


def _marked(mask: Column) -> Array:
    values, offsets = ragged.split_numbers(mask)
    return ragged.count_in_rows(values != 0, offsets)


def _moved_mask(packs: Batch) -> Column:
    """Every column of targets is per token here, since `require_storable` refuses any other."""
    layout = Layout(TOKENS, per_token=tuple(packs.schema.names))
    is_target, offsets = ragged.split_numbers(target_mask(packs, layout))
    last_tokens = offsets_from(ragged.flat_numbers(packs.column(SEQ_LENGTHS)))[1:] - 1
    return ragged.join(_zero_at(np.roll(is_target, -1), last_tokens), offsets)


def _lengths(starts: Column, tokens: Array) -> Column:
    """Each sequence runs to the next start, or to the end of its row of so many `tokens`."""
    values, offsets = ragged.split_numbers(starts)
    rows = row_of_value(offsets)
    is_last = np.diff(rows, append=-1) != 0
    ends = np.where(is_last, tokens[rows], np.roll(values, -1))
    return ragged.join((ends - values).astype(np.int32), offsets)


def _differ(first: Column, second: Column) -> Array:
    """For each row."""
    first_values, offsets = ragged.split_numbers(first)
    second_values, second_offsets = ragged.split_numbers(second)
    if not np.array_equal(offsets, second_offsets):
        return np.diff(offsets) != np.diff(second_offsets)
    return ragged.count_in_rows(first_values != second_values, offsets) > 0


def _zero_at(values: Array, places: Array) -> Array:
    """In place. A damaged pack may name places that do not exist."""
    values[places[(places >= 0) & (places < len(values))]] = 0
    return values


def _refuse(reason: str, contents: Contents) -> NoReturn:
    remedy = 'Rename or remove the column, or use `format="parquet"`, which holds any data.'
    raise MlpackError(f'`format="nemo"` {reason}', remedy, contents.path)


FORMAT = NemoFormat(
    name="nemo",
    shard_name="part-{:05}.idx.parquet",  # older releases of the trainer look only for this ending
    mark=NEMO_STARTS,
    has_metadata=True,
    required_columns=(TOKENS, NEMO_STARTS, LOSS_MASK),
    value_limits={
        **dict.fromkeys(Role.LOSS_MASK.value, (0, 1)),
        **dict.fromkeys(Role.SEGMENT_IDS.value, (0, 0)),
    },
)
