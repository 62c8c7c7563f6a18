"""Graphcore's packed TFRecords, in which each sequence's [CLS] is moved to the end of the row."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mlpack.common.arrays import Array
from mlpack.formats.containers.records import tfrecord
from mlpack.formats.packed import numbered
from mlpack.formats.packed.format import ImpliedLimits, ShardShape
from mlpack.formats.packed.numbered import MAX_INT32, NumberedRows, stored_matrix, stored_width
from mlpack.formats.packed.vendor import VendorFormat, bert_value_limits
from mlpack.sequences.ragged import Batch

_TOKENS = "packed_input_ids"
_NUMBERS = "packed_input_mask"
_SEGMENTS = "packed_segment_ids"
_POSITIONS = "packed_position_ids"
_MASKED_POSITIONS = "packed_masked_lm_positions"
_MASKED_IDS = "packed_masked_lm_ids"
_MASKED_NUMBERS = "packed_masked_lm_mask"
_NEXT_SENTENCE = "packed_next_sentence_labels"
_PRESENT = "packed_next_sentence_mask"


class GraphcoreFormat(VendorFormat):
    def masked_budget(self, masked_slots: int, max_per_pack: int) -> int:
        return masked_slots + max_per_pack - 1

    def implied_limits(self, stored: Batch) -> ImpliedLimits:
        return numbered.stored_limits(stored, per_token=_TOKENS, per_sequence=_PRESENT)

    def write(self, path: Path, blocks: Iterable[Batch], shape: ShardShape) -> None:
        """The trainer also needs an `.index`, with each record's offset and size."""
        with path.open("wb") as file, path.with_suffix(".index").open("w") as index:
            for block in blocks:
                rows = numbered.from_packs(
                    block,
                    width=shape.max_length,
                    masked_slots=self.masked_budget(shape.masked_slots, shape.max_per_pack),
                    sequence_slots=shape.max_per_pack,
                )
                data, offsets = tfrecord.encode(_features(_with_cls_last(rows)))
                starts = (file.tell() + offsets[:-1]).tolist()
                index.writelines(map("{} {}\n".format, starts, np.diff(offsets).tolist()))
                file.write(data.data)

    def decode(self, stored: Batch) -> Batch:
        rows = _stored_rows(stored)
        width = rows.numbers.shape[1]
        is_cls = rows.numbers == width - np.arange(width)  # that of sequence k is k from the end
        misplaced = is_cls.sum(axis=1) != rows.numbers.max(axis=1)
        misplaced |= ~numbered.in_order(np.where(is_cls, 0, rows.numbers))
        return numbered.to_packs(_with_cls_first(rows, is_cls), misplaced=misplaced)


def _features(rows: NumberedRows) -> dict[str, Array]:
    return {
        _TOKENS: rows.tokens,
        _NUMBERS: rows.numbers,
        _SEGMENTS: rows.segments,
        _POSITIONS: rows.positions,
        _MASKED_POSITIONS: rows.masked_positions,
        _MASKED_IDS: rows.masked_ids,
        _MASKED_NUMBERS: rows.masked_numbers.astype(np.float32),
        _NEXT_SENTENCE: rows.next_sentence,
        _PRESENT: rows.present.astype(np.float32),
    }


def _stored_rows(stored: Batch) -> NumberedRows:
    width = stored_width(stored, _TOKENS)
    masked_slots = stored_width(stored, _MASKED_POSITIONS)
    sequence_slots = stored_width(stored, _NEXT_SENTENCE)
    return NumberedRows(
        tokens=stored_matrix(stored, _TOKENS, width),
        numbers=stored_matrix(stored, _NUMBERS, width),
        segments=stored_matrix(stored, _SEGMENTS, width),
        positions=stored_matrix(stored, _POSITIONS, width),
        masked_positions=stored_matrix(stored, _MASKED_POSITIONS, masked_slots),
        masked_ids=stored_matrix(stored, _MASKED_IDS, masked_slots),
        masked_numbers=stored_matrix(stored, _MASKED_NUMBERS, masked_slots),
        next_sentence=stored_matrix(stored, _NEXT_SENTENCE, sequence_slots),
        present=stored_matrix(stored, _PRESENT, sequence_slots),
    )


def _with_cls_last(rows: NumberedRows) -> NumberedRows:
    """Bodies first, then the padding, then the [CLS] tokens from the last sequence to the first."""
    slots = rows.present.shape[1]
    sort_keys = np.where(rows.positions == 0, 2 + slots - rows.numbers, 0)
    sort_keys[rows.numbers == 0] = 1
    return _rearranged(rows, sort_keys, masked_shift=-1)


def _with_cls_first(rows: NumberedRows, is_cls: Array) -> NumberedRows:
    """Each [CLS] and then its body, with the padding last."""
    slots = rows.present.shape[1]
    sort_keys = np.where(rows.numbers > 0, 2 * rows.numbers.clip(0, slots) - is_cls, 2 * slots + 1)
    return _rearranged(rows, sort_keys, masked_shift=+1)


def _rearranged(rows: NumberedRows, sort_keys: Array, *, masked_shift: int) -> NumberedRows:
    """Sort each row's token slots, and reverse its sequence slots, as the [CLS] tokens are."""
    order = np.argsort(sort_keys.astype(np.uint16), axis=1, kind="stable")  # 16 bits sort by radix
    places = order + np.arange(len(order))[:, None] * order.shape[1]
    # Moving the first k [CLS] tokens shifts the masked positions of sequence k by k.
    shifts = masked_shift * np.nan_to_num(rows.masked_numbers).astype(np.int32)
    return NumberedRows(
        tokens=rows.tokens.ravel()[places],
        numbers=rows.numbers.ravel()[places],
        segments=rows.segments.ravel()[places],
        positions=rows.positions.ravel()[places],
        masked_positions=rows.masked_positions + shifts,
        masked_ids=rows.masked_ids,
        masked_numbers=rows.masked_numbers,
        next_sentence=rows.next_sentence[:, ::-1].copy(),
        present=rows.present[:, ::-1].copy(),
    )


FORMAT = GraphcoreFormat(
    name="graphcore",
    shard_name="wiki_{:03}.tfrecord",
    mark=_TOKENS,
    required_columns=(
        _TOKENS,
        _NUMBERS,
        _SEGMENTS,
        _POSITIONS,
        _MASKED_POSITIONS,
        _MASKED_IDS,
        _MASKED_NUMBERS,
        _NEXT_SENTENCE,
        _PRESENT,
    ),
    value_limits=bert_value_limits(max_id=MAX_INT32, max_label=MAX_INT32),
    max_length=MAX_INT32,
    max_per_pack=512,
    one_file_per_rank=False,  # its loader splits each file among its readers
    packs_per_shard=500_000,
)
