"""NVIDIA's packed HDF5: our own columns, two under other names, in 8 and 16 bits."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mlpack.formats.containers.hdf5 import hdf5
from mlpack.formats.packed.format import ImpliedLimits, ShardShape
from mlpack.formats.packed.vendor import VendorFormat, bert_value_limits
from mlpack.sequences import ragged
from mlpack.sequences.columns import layout
from mlpack.sequences.ragged import Batch, Column

# For each data set in a file: our name for it, and its type.
_DATASETS = {
    "input_ids": (layout.TOKENS, np.int16),
    "segment_ids": (layout.SEGMENTS, np.int8),
    "masked_lm_positions": (layout.MASKED_POSITIONS, np.int16),
    "masked_lm_ids": (layout.MASKED_IDS, np.int16),
    "packed_input_len": (layout.SEQ_LENGTHS, np.int16),
    "packed_masked_lm_len": (layout.MASKED_LENGTHS, np.int16),
    "next_sentence_labels": (layout.NEXT_SENTENCE, np.int8),
}
_MAX_INT16 = 2**15 - 1
_MAX_INT8 = 2**7 - 1
_USUAL_MAX_LENGTH = 512


class NvidiaFormat(VendorFormat):
    def write(self, path: Path, blocks: Iterable[Batch], shape: ShardShape) -> None:
        types = {theirs: dtype for theirs, (_, dtype) in _DATASETS.items()}
        hdf5.write(path, shape.packs, types, map(_under_their_names, blocks))

    def decode(self, stored: Batch) -> Batch:
        columns = {ours: stored.column(theirs) for theirs, (ours, _) in _DATASETS.items()}
        return ragged.batch_of(columns)

    def implied_limits(self, stored: Batch) -> ImpliedLimits:
        """Rows are not padded, so the files show no limit."""
        return ImpliedLimits(
            max_length=_USUAL_MAX_LENGTH,
            max_per_pack=self.max_per_pack,
            origin="assumed for NVIDIA's format",
            assumed=True,
        )


def _under_their_names(packs: Batch) -> dict[str, Column]:
    return {theirs: packs.column(ours) for theirs, (ours, _) in _DATASETS.items()}


FORMAT = NvidiaFormat(
    name="nvidia",
    shard_name="part_{:05}",
    mark="packed_input_len",
    required_columns=tuple(_DATASETS),
    value_limits=bert_value_limits(max_id=_MAX_INT16, max_label=_MAX_INT8),
    max_length=_MAX_INT16,
    max_per_pack=3,  # fixed in the trainer
    packs_per_shard=18_000,
    max_default_shards=4320,
)
