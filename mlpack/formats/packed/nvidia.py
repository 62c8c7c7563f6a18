"""NVIDIA's packed HDF5: our own columns under other names, in 8 and 16 bits."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mlpack.formats.containers import hdf5
from mlpack.formats.packed.shard import Shape
from mlpack.sequences import layout as names
from mlpack.sequences import ragged
from mlpack.sequences.ragged import Batch

_STORED_AS = {names.SEQ_LENGTHS: "packed_input_len", names.MASKED_LENGTHS: "packed_masked_lm_len"}
_TYPES = {
    names.TOKENS: np.int16,
    names.SEGMENTS: np.int8,
    names.MASKED_POSITIONS: np.int16,
    names.MASKED_IDS: np.int16,
    "packed_input_len": np.int16,
    "packed_masked_lm_len": np.int16,
    names.NEXT_SENTENCE: np.int8,
}
COLUMNS = tuple(_TYPES)


def decode(stored: Batch) -> Batch:
    ours = {theirs: name for name, theirs in _STORED_AS.items()}
    return ragged.batch_of({ours.get(name, name): stored.column(name) for name in COLUMNS})


def write(path: Path, blocks: Iterable[Batch], shape: Shape) -> None:
    renamed = (
        {_STORED_AS.get(name, name): c for name, c in ragged.columns_of(b).items()} for b in blocks
    )
    hdf5.write(path, shape.packs, _TYPES, renamed)
