"""Habana's packed TFRecords, and the metadata file that its trainer reads the ratio from."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError
from mlpack.common.results import efficiency
from mlpack.formats.containers.records import tfrecord
from mlpack.formats.packed import numbered
from mlpack.formats.packed.format import ImpliedLimits, ShardShape, StatedRatio, Totals
from mlpack.formats.packed.numbered import MAX_INT32, NumberedRows, stored_matrix, stored_width
from mlpack.formats.packed.vendor import VendorFormat, bert_value_limits
from mlpack.sequences.ragged import Batch
from mlpack.storage import beside, is_file, read_small, write_whole

_TOKENS = "input_ids"
_NUMBERS = "input_mask"
_SEGMENTS = "segment_ids"
_POSITIONS = "positions"
_MASKED_POSITIONS = "masked_lm_positions"
_MASKED_IDS = "masked_lm_ids"
_MASKED_NUMBERS = "masked_lm_weights"
_NEXT_SENTENCE = "next_sentence_labels"
_PRESENT = "next_sentence_weights"
_STARTS = "next_sentence_positions"

_SEQUENCE_SLOTS = 3  # fixed in the trainer's reader
_RATIO_KEY = "avg_seq_per_sample"
_MAX_METADATA_BYTES = 1 << 20


class HabanaFormat(VendorFormat):
    def masked_budget(self, masked_slots: int, max_per_pack: int) -> int:
        """Habana's own writer never fills the row's last slot, so neither do we."""
        return masked_slots + _SEQUENCE_SLOTS - 1

    def implied_limits(self, stored: Batch) -> ImpliedLimits:
        return numbered.stored_limits(stored, per_token=_TOKENS, per_sequence=_STARTS)

    def write(self, path: Path, blocks: Iterable[Batch], shape: ShardShape) -> None:
        with path.open("wb") as file:
            for block in blocks:
                rows = numbered.from_packs(
                    block,
                    width=shape.max_length,
                    masked_slots=shape.masked_slots + _SEQUENCE_SLOTS,
                    sequence_slots=_SEQUENCE_SLOTS,
                )
                data, _ = tfrecord.encode(_features(rows))
                file.write(data.data)

    def decode(self, stored: Batch) -> Batch:
        rows = _stored_rows(stored)
        slots = rows.present.shape[1]
        stated_starts = stored_matrix(stored, _STARTS, slots)
        misplaced = (stated_starts != numbered.sequence_starts(rows.numbers, slots)).any(axis=1)
        return numbered.to_packs(rows, misplaced=misplaced)

    def require_room_for_sidecars(self, folder: Path) -> None:
        path = _metadata_path(folder)
        if is_file(path) and b'"written_by": "mlpack"' not in read_small(path, _MAX_METADATA_BYTES):
            cause = "Habana's metadata goes here, but mlpack did not write this file"
            raise MlpackError(cause, "Move it away.", path)

    def write_outer_sidecars(self, folder: Path, totals: Totals) -> None:
        write_whole(_metadata_path(folder), json.dumps(_metadata(totals), indent=2) + "\n")

    def stated_ratio(self, folder: Path) -> StatedRatio | None:
        path = _metadata_path(folder)
        if not is_file(path):
            return None
        try:
            value = json.loads(read_small(path, _MAX_METADATA_BYTES))[_RATIO_KEY]
        except (ValueError, KeyError, TypeError, RecursionError):
            value = None
        return StatedRatio(path, _RATIO_KEY, value)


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
        _STARTS: numbered.sequence_starts(rows.numbers, _SEQUENCE_SLOTS),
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


def _metadata_path(folder: Path) -> Path:
    path = beside(folder, "_metadata.json")
    if path is None:
        cause = "Habana's metadata lies beside the folder, and a root has no such place"
        raise MlpackError(cause, "Use a folder below it.", folder)
    return path


def _metadata(totals: Totals) -> dict[str, float | str]:
    ratio = totals.sequences / totals.packs
    padded_slots = totals.sequences * totals.max_length
    return {
        _RATIO_KEY: ratio,
        "number_of_sequences_dropped": totals.dropped,
        "new_number_of_samples": totals.packs,
        "original_number_of_samples": totals.sequences,
        "compression_ratio": 1 - totals.packs / totals.sequences,
        "expected_speed_up": ratio,
        "theoretical_speed_up": padded_slots / totals.tokens,
        "padding_tokens_packed_dataset": totals.packs * totals.max_length - totals.tokens,
        "padding_tokens_original_dataset": padded_slots - totals.tokens,
        "packing_efficiency": efficiency(totals.tokens, totals.packs, totals.max_length),
        "written_by": "mlpack",
    }


FORMAT = HabanaFormat(
    name="habana",
    shard_name="strategy_mixed_part_{}",
    mark=_STARTS,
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
        _STARTS,
    ),
    value_limits=bert_value_limits(max_id=MAX_INT32, max_label=MAX_INT32),
    max_length=MAX_INT32,
    max_per_pack=_SEQUENCE_SLOTS,
    packs_per_shard=50_000,
    wants_only_shards=True,
)
