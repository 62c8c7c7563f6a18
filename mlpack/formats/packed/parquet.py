"""Our own format: one Parquet row per pack, with any columns."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from mlpack.formats.containers import parquet
from mlpack.formats.packed.format import Format, ShardShape
from mlpack.sequences.columns.layout import SEQ_LENGTHS
from mlpack.sequences.ragged import Batch


class ParquetFormat(Format):
    def write(self, path: Path, blocks: Iterable[Batch], shape: ShardShape) -> None:
        parquet.write(path, blocks)

    def decode(self, stored: Batch) -> Batch:
        return stored


FORMAT = ParquetFormat(
    name="parquet",
    shard_name="part-{:05}.parquet",
    mark=SEQ_LENGTHS,
    stores_packs_as_they_are=True,
)
