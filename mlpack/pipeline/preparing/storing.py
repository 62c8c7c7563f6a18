"""The last stage: write the sequences as Parquet, a shard at a time."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from mlpack.files import sha256, sync
from mlpack.formats.containers import parquet
from mlpack.pipeline.executors import Tick
from mlpack.pipeline.preparing.examples import even_runs
from mlpack.pipeline.preparing.tokenizing import Tally
from mlpack.pipeline.receipts import load_receipt, require_receipt, save_receipt
from mlpack.pipeline.resume import WRITING_PREFIX
from mlpack.sequences import ragged
from mlpack.sequences.layout import MASKED_POSITIONS, TOKENS
from mlpack.sequences.ragged import Batch
from mlpack.sources.prepared import SHARD_MARK, SHARD_PREFIX, PreparedShard
from mlpack.sources.stored_json import from_json, to_json

ReadUnit = Callable[[int], Iterator[Batch]]

_WANTED_SHARDS = 16  # so that several workers can write, and later pack
_MIN_SHARD_TOKENS = 1 << 22
_MAX_SHARD_TOKENS = 1 << 26


@dataclass(frozen=True, kw_only=True)
class Store:
    """It takes the sequences in units: the tokenized pieces, or BERT's buckets."""

    work: Path
    staged: Path
    kind: str
    read_unit: ReadUnit
    unit_tokens: list[int]

    def pending_tokens(self) -> dict[int, int]:
        shards = enumerate(self._shards())
        return {shard: sum(self.unit_tokens[run]) for shard, run in shards if not self._has(shard)}

    def run(self, shard: int, tick: Tick) -> None:
        units = range(len(self.unit_tokens))[self._shards()[shard]]
        tally = Tally()

        def counted(batch: Batch) -> Batch:
            own = _tally_of(batch)
            tally.add(own)
            tick(own.tokens)
            return batch

        batches = map(counted, chain.from_iterable(map(self.read_unit, units)))
        with tempfile.TemporaryDirectory(prefix=WRITING_PREFIX, dir=self.work) as folder:
            path = Path(folder, f"{SHARD_PREFIX}{shard:05}.parquet")
            parquet.write(path, batches, {SHARD_MARK: self.kind})
            listed = PreparedShard(
                name=path.name,
                size=path.stat().st_size,
                sha256=sha256(path),
                sequences=tally.sequences,
            )
            sync(path)
            os.replace(path, self.staged / path.name)
        sync(self.staged)
        save_receipt(self._receipt(shard), {"shard": to_json(listed), "tally": asdict(tally)})

    def finish(self) -> tuple[list[PreparedShard], Tally]:
        """The tally's supervised tokens are BERT's masked ones."""
        shards = []
        total = Tally()
        for shard in range(len(self._shards())):
            receipt = require_receipt(self._receipt(shard))
            shards.append(from_json(PreparedShard, receipt["shard"]))
            total.add(Tally(**receipt["tally"]))
        return shards, total

    def _shards(self) -> list[slice]:
        wanted = sum(self.unit_tokens) // _WANTED_SHARDS
        wanted = min(max(wanted, _MIN_SHARD_TOKENS), _MAX_SHARD_TOKENS)
        return even_runs(np.array(self.unit_tokens), wanted)

    def _has(self, shard: int) -> bool:
        receipt = load_receipt(self._receipt(shard))
        if receipt is None:
            return False
        listed = from_json(PreparedShard, receipt["shard"])
        return listed.matches(self.staged / listed.name)

    def _receipt(self, shard: int) -> Path:
        return self.work / f"store-{shard}.json"


def _tally_of(batch: Batch) -> Tally:
    lengths = ragged.sizes(batch.column(TOKENS))
    tally = Tally(sequences=len(lengths), tokens=int(lengths.sum()), longest=int(lengths.max()))
    if MASKED_POSITIONS in batch.schema.names:
        tally.supervised_tokens = int(ragged.sizes(batch.column(MASKED_POSITIONS)).sum())
    return tally
