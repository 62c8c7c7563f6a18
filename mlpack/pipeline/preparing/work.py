"""The files through which the stages of `prepare` talk. A receipt says that one is done."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlpack.files import written_whole
from mlpack.pipeline import spill_file
from mlpack.pipeline.receipts import damaged_work, load_receipt, require_receipt, save_receipt
from mlpack.sequences.ragged import Batch


@dataclass(frozen=True)
class WorkFile:
    folder: Path
    name: str
    buckets: int = 1

    @contextmanager
    def writer(self) -> Iterator[spill_file.SpillWriter]:
        with written_whole(self._path) as temporary, temporary.open("wb") as file:
            writer = spill_file.SpillWriter(file, self.buckets)
            yield writer
            writer.finish()

    def batches(self, bucket: int = 0) -> Iterator[Batch]:
        try:
            yield from spill_file.read_bucket(self._path, bucket, self.buckets)
        except spill_file.DamagedSpill:
            raise damaged_work(self._path) from None

    def is_intact(self) -> bool:
        return spill_file.is_intact(self._path, self.buckets)

    def is_done(self) -> bool:
        return self.has_receipt() and self.is_intact()

    def has_receipt(self) -> bool:
        return load_receipt(self._receipt) is not None

    def receipt(self) -> dict[str, Any]:
        return require_receipt(self._receipt)

    def save_receipt(self, content: dict[str, Any]) -> None:
        save_receipt(self._receipt, content)

    @property
    def _path(self) -> Path:
        return self.folder / f"{self.name}.spill"

    @property
    def _receipt(self) -> Path:
        return self.folder / f"{self.name}.json"
