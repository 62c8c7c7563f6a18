"""The last stage: join the sequences into packs, and write them a shard at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mlpack.formats.containers import parquet
from mlpack.formats.packed.format import Format, ShardShape
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.resources import BYTES_PER_WORKER
from mlpack.jobs.engine.shuffle import Reader, Shuffle
from mlpack.jobs.engine.stage import Stage, Task
from mlpack.jobs.pack.placement import Placement, load_assignment
from mlpack.jobs.pack.statistics import Statistics
from mlpack.sequences.columns.layout import Layout
from mlpack.sequences.narrowing import widened_to
from mlpack.sequences.ragged import Batch
from mlpack.sources.manifest import SAMPLE_INDEX, ListedFile, Shard
from mlpack.sources.stored_json import from_json, to_json


def write_shards(
    job: Job, statistics: Statistics, placement: Placement, shuffle: Shuffle | None, format: Format
) -> tuple[list[Shard], list[ListedFile]]:
    """The shards, and the sidecars. Data without tokens has no `shuffle`."""
    writer = _ShardWriter(Joiner(statistics.layout, statistics.schema, placement), format, shuffle)
    items: list[int | None] = list(range(placement.shards))
    weights = [len(placement.shard_packs(shard)) for shard in range(placement.shards)]
    if not format.stores_ids:
        items.append(None)
        weights.append(0)
    stage = Stage(
        name="write",
        run=writer.run,
        items=items,
        weights=weights,
        key=placement.key,
        task_bytes=BYTES_PER_WORKER if shuffle is None else shuffle.task_bytes,
    )
    files = [file for staged in job.run(stage) for file in staged]
    shards = [from_json(Shard, file) for file in files if "packs" in file]
    return shards, [from_json(ListedFile, file) for file in files if "packs" not in file]


@dataclass(frozen=True)
class Joiner:
    layout: Layout
    schema: pa.Schema  # of the sequences, which the shuffle may hold in narrower types
    placement: Placement

    def packs(self, blocks: list[range], read: Reader | None, task: Task) -> Iterator[Batch]:
        """With nothing to `read` their sequences from, they have only ids and lengths."""
        assignment = load_assignment(task.work, self.placement)
        for packs in blocks:
            places = assignment.places(packs)
            members = None
            if read is not None:
                members = widened_to(read(places.start, places.stop), self.schema)
            yield assignment.rows(packs, members, self.layout)
            task.tick(len(packs))


@dataclass(frozen=True)
class _ShardWriter:
    joiner: Joiner
    format: Format
    shuffle: Shuffle | None

    def run(self, shard: int | None, task: Task) -> list[dict[str, Any]]:
        """Returns the entries of its files. None stands for the sidecar with all the ids."""
        placement = self.joiner.placement
        if shard is None:
            with task.staging() as folder:
                packs = self.joiner.packs(placement.all_blocks(), None, task)
                parquet.write(folder / SAMPLE_INDEX, packs)
            return list(map(to_json, task.staged))

        name = self.format.shard_name.format(shard)
        shape = ShardShape(
            packs=len(placement.shard_packs(shard)),
            max_length=placement.max_length,
            max_per_pack=placement.max_per_pack,
            masked_slots=placement.masked_slots,
            multiple_of=placement.multiple_of,
        )
        read = None if self.shuffle is None else self.shuffle.reader()
        with task.staging() as folder:
            self.format.write(
                folder / name, self.joiner.packs(placement.blocks(shard), read, task), shape
            )
            if shard == 0 and self.format.has_metadata:
                plan = load_assignment(task.work, placement)
                self.format.write_metadata(folder, plan.lengths[plan.ids], plan.offsets, shape)
        return [
            to_json(Shard(**vars(file), packs=shape.packs) if file.name == name else file)
            for file in task.staged
        ]
