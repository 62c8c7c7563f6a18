"""Habana's packed TFRecords, and the metadata file that its trainer reads the ratio from."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mlpack.formats.containers import tfrecord
from mlpack.formats.packed import numbered
from mlpack.formats.packed.shard import Shape
from mlpack.sequences.ragged import Batch

_SEQUENCE_SLOTS = 3  # fixed in the trainer's reader
_PER_TOKEN = ("input_ids", "input_mask", "segment_ids", "positions")
_MASKED = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
_PER_SEQUENCE = ("next_sentence_labels", "next_sentence_weights", "next_sentence_positions")
COLUMNS = (*_PER_TOKEN, *_MASKED, *_PER_SEQUENCE)


def masked_budget(masked_slots: int, _max_per_pack: int) -> int:
    """Habana's own writer never fills the row's last slot, so neither do we."""
    return masked_slots + _SEQUENCE_SLOTS - 1


def decode(stored: Batch) -> Batch:
    *matrices, starts = numbered.matrices(stored, _PER_TOKEN, _MASKED, _PER_SEQUENCE)
    rows = numbered.Numbered(*matrices)
    return numbered.to_packs(
        rows, (starts != numbered.sequence_starts(rows.numbers, starts.shape[1])).any(axis=1)
    )


def write(path: Path, blocks: Iterable[Batch], shape: Shape) -> None:
    with path.open("wb") as file:
        for block in blocks:
            rows = numbered.from_packs(
                block, shape.max_length, shape.masked_slots + _SEQUENCE_SLOTS, _SEQUENCE_SLOTS
            )
            matrices = [
                *vars(rows).values(),
                numbered.sequence_starts(rows.numbers, _SEQUENCE_SLOTS),
            ]
            features = dict(zip(COLUMNS, matrices, strict=True))
            floats = {
                name: features[name].astype(np.float32)
                for name in COLUMNS
                if name.endswith("_weights")
            }
            file.write(tfrecord.encode(features | floats)[0].data)


def metadata_path(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}_metadata.json")


def metadata(
    sequences: int, tokens: int, packs: int, max_length: int, dropped: int
) -> dict[str, float | str]:
    return {
        "avg_seq_per_sample": sequences / packs,
        "number_of_sequences_dropped": dropped,
        "new_number_of_samples": packs,
        "original_number_of_samples": sequences,
        "compression_ratio": 1 - packs / sequences,
        "expected_speed_up": sequences / packs,
        "theoretical_speed_up": sequences * max_length / tokens,
        "padding_tokens_packed_dataset": packs * max_length - tokens,
        "padding_tokens_original_dataset": sequences * max_length - tokens,
        "packing_efficiency": tokens / (packs * max_length),
        "written_by": "mlpack",
    }
