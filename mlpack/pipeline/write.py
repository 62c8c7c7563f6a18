"""The last stage: join the sequences into packs, and write them a shard at a time."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pyarrow as pa

from mlpack.files import sha256, sync, written_whole
from mlpack.formats.containers import parquet
from mlpack.formats.packed.format import Format, ShardShape
from mlpack.pipeline.executors import Tick, no_tick
from mlpack.pipeline.placement import Placement, load_assignment
from mlpack.pipeline.receipts import load_receipt, require_receipt, save_receipt
from mlpack.pipeline.resume import WRITING_PREFIX
from mlpack.pipeline.shuffle import Cursor, Shuffle
from mlpack.sequences.layout import Layout
from mlpack.sequences.narrowing import widened_to
from mlpack.sequences.ragged import Batch
from mlpack.sources.manifest import SAMPLE_INDEX, ListedFile, Shard
from mlpack.sources.stored_json import from_json, nested, stored_as, to_json, tuple_of


@dataclass(frozen=True, kw_only=True)
class _Receipt:
    shard: Shard = stored_as("shard", nested(Shard))
    sidecars: tuple[ListedFile, ...] = stored_as("sidecars", tuple_of(nested(ListedFile)))


@dataclass(frozen=True, kw_only=True)
class ShardWriter:
    """One task per shard. One may run twice: it only renames whole files into place."""

    work: Path
    staged: Path
    layout: Layout
    schema: pa.Schema  # of the sequences, which the shuffle may hold in narrower types
    placement: Placement
    format: Format
    shuffle: Shuffle | None  # None for data without tokens

    def pending_packs(self) -> dict[int, int]:
        """The size of each shard that is not written."""
        return {
            shard: len(self.placement.shard_packs(shard))
            for shard in range(self.placement.shards)
            if not self._is_staged(shard)
        }

    def run(self, shard: int, tick: Tick) -> None:
        shape = ShardShape(
            packs=len(self.placement.shard_packs(shard)),
            max_length=self.placement.max_length,
            max_per_pack=self.placement.max_per_pack,
            masked_slots=self.placement.masked_slots,
        )
        with tempfile.TemporaryDirectory(prefix=WRITING_PREFIX, dir=self.work) as folder:
            path = Path(folder, self.format.shard_name.format(shard))
            self.format.write(path, self._blocks(shard, self.shuffle, tick), shape)
            sidecars = sorted(set(Path(folder).iterdir()) - {path})
            receipt = _Receipt(
                shard=Shard(
                    name=path.name, size=path.stat().st_size, sha256=sha256(path), packs=shape.packs
                ),
                sidecars=tuple(map(ListedFile.of, sidecars)),
            )
            for written in (path, *sidecars):
                sync(written)
                os.replace(written, self.staged / written.name)
        sync(self.staged)
        save_receipt(self._receipt(shard), to_json(receipt))

    def finish(self) -> tuple[list[Shard], list[ListedFile]]:
        """Once all shards are written: they, and the sidecars."""
        paths = map(self._receipt, range(self.placement.shards))
        receipts = [from_json(_Receipt, require_receipt(path)) for path in paths]
        sidecars = [sidecar for receipt in receipts for sidecar in receipt.sidecars]
        if not self.format.stores_ids:
            sidecars.append(self._write_sample_index())
        return [receipt.shard for receipt in receipts], sidecars

    def _is_staged(self, shard: int) -> bool:
        saved = load_receipt(self._receipt(shard))
        if saved is None:
            return False
        receipt = from_json(_Receipt, saved)
        return all(
            file.matches(self.staged / file.name) for file in (receipt.shard, *receipt.sidecars)
        )

    def _receipt(self, shard: int) -> Path:
        return self.work / f"write-{shard}.json"

    def _write_sample_index(self) -> ListedFile:
        path = self.staged / SAMPLE_INDEX
        shards = (self._blocks(shard, shuffle=None) for shard in range(self.placement.shards))
        with written_whole(path) as temporary:
            parquet.write(temporary, chain.from_iterable(shards))
        return ListedFile.of(path)

    def _blocks(self, shard: int, shuffle: Shuffle | None, tick: Tick = no_tick) -> Iterator[Batch]:
        """A shard's packs. Without a shuffle to take rows from, they have only ids and lengths."""
        assignment = load_assignment(self.work, self.placement)
        cursor = None if shuffle is None else Cursor(shuffle)
        for packs in self.placement.blocks(shard):
            places = assignment.places(packs)
            members = None
            if cursor is not None:
                members = widened_to(cursor.rows(places.start, places.stop), self.schema)
            yield assignment.rows(packs, members, self.layout)
            tick(len(packs))
