"""The served columns that are no plain numbers, such as images, boxes or target texts' ids.

They lie in one memory-mapped Arrow file, with a row for each sequence in stored order.
"""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from
from mlpack.sequences.ragged import Batch

_FILE = "objects.arrow"


class ObjectWriter:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._path = folder / _FILE
        self._stack = stack
        self._writer: pa.RecordBatchFileWriter | None = None

    def append(self, sequences: Batch) -> None:
        if not sequences.num_columns:
            return
        if self._writer is None:
            sink = self._stack.enter_context(self._path.open("wb"))
            self._writer = self._stack.enter_context(pa.ipc.new_file(sink, sequences.schema))
        self._writer.write_batch(sequences)


class ObjectColumns:
    def __init__(self, folder: Path) -> None:
        self.names: list[str] = []
        self._batches: list[Batch] = []
        if (folder / _FILE).is_file():
            reader = pa.ipc.open_file(pa.memory_map(os.fsencode(folder / _FILE)))
            self.names = reader.schema.names
            self._batches = [reader.get_batch(each) for each in range(reader.num_record_batches)]
        self._offsets = offsets_from(np.array([len(batch) for batch in self._batches], np.int64))

    def take(self, name: str, places: Array) -> list[object]:
        """The value of each of these sequences."""
        numbers = np.searchsorted(self._offsets, places, "right") - 1
        rows = places - self._offsets[numbers]
        return [
            self._batches[number].column(name)[row].as_py()
            for number, row in zip(numbers.tolist(), rows.tolist(), strict=True)
        ]
