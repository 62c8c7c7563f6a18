"""Graphcore's packed TFRecords, in which each sequence's [CLS] is moved to the end of the row."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from mlpack.arrays import Array
from mlpack.formats.containers import tfrecord
from mlpack.formats.packed import numbered
from mlpack.formats.packed.shard import Shape
from mlpack.sequences.ragged import Batch

_PER_TOKEN = ("packed_input_ids", "packed_input_mask", "packed_segment_ids", "packed_position_ids")
_MASKED = ("packed_masked_lm_positions", "packed_masked_lm_ids", "packed_masked_lm_mask")
_PER_SEQUENCE = ("packed_next_sentence_labels", "packed_next_sentence_mask")
COLUMNS = (*_PER_TOKEN, *_MASKED, *_PER_SEQUENCE)
_FLOATS = (_MASKED[-1], _PER_SEQUENCE[-1])


def masked_budget(masked_slots: int, max_per_pack: int) -> int:
    return masked_slots + max_per_pack - 1


def decode(stored: Batch) -> Batch:
    rows = numbered.Numbered(*numbered.matrices(stored, _PER_TOKEN, _MASKED, _PER_SEQUENCE))
    width, slots = rows.numbers.shape[1], rows.present.shape[1]
    is_cls = rows.numbers == width - np.arange(width)
    misplaced = (is_cls.sum(axis=1) != rows.numbers.max(axis=1)) | ~numbered.in_order(
        rows.numbers * ~is_cls
    )
    rank = np.where(rows.numbers > 0, 2 * rows.numbers.clip(0, slots) - is_cls, 2 * slots + 1)
    order = np.argsort(rank.astype(np.uint16), axis=1, kind="stable")
    return numbered.to_packs(_rearranged(rows, order, +1), misplaced)


def write(path: Path, blocks: Iterable[Batch], shape: Shape) -> None:
    with path.open("wb") as file, path.with_suffix(".index").open("w") as index:
        for block in blocks:
            budget = masked_budget(shape.masked_slots, shape.max_per_pack)
            rows = numbered.from_packs(block, shape.max_length, budget, shape.max_per_pack)
            # Bodies first, then the padding, then the [CLS] tokens from the last sequence to the first.
            rank = np.where(
                rows.numbers == 0,
                1,
                (rows.positions == 0) * (2 + shape.max_per_pack - rows.numbers),
            )
            rows = _rearranged(rows, np.argsort(rank.astype(np.uint16), axis=1, kind="stable"), -1)
            features = dict(zip(COLUMNS, vars(rows).values(), strict=True))
            data, offsets = tfrecord.encode(
                features | {name: features[name].astype(np.float32) for name in _FLOATS}
            )
            index.writelines(
                map(
                    "{} {}\n".format,
                    (offsets[:-1] + file.tell()).tolist(),
                    np.diff(offsets).tolist(),
                )
            )
            file.write(data.data)


def _rearranged(rows: numbered.Numbered, order: Array, direction: int) -> numbered.Numbered:
    """Moving the first `k` [CLS] tokens shifts the masked positions of sequence `k` by `k`."""
    places = order + np.arange(len(order))[:, None] * order.shape[1]
    return replace(
        rows,
        **{
            name: getattr(rows, name).ravel()[places]
            for name in ("tokens", "numbers", "segments", "positions")
        },
        masked_positions=rows.masked_positions
        + direction * np.nan_to_num(rows.masked_numbers).astype(np.int32),
        labels=rows.labels[:, ::-1].copy(),
        present=rows.present[:, ::-1].copy(),
    )
