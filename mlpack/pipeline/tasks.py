"""The second pass and the writing of shards. A task may run twice: it only ever renames whole files into place."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mlpack.errors import MlpackError, brief
from mlpack.files import sha256, sync, write_whole
from mlpack.formats.packed.format import FORMATS
from mlpack.formats.packed.shard import Shape
from mlpack.formats.part import Part
from mlpack.pipeline.executors import Tick
from mlpack.pipeline.placement import Placement, load_array
from mlpack.pipeline.scan import ScanJob, read_rows
from mlpack.pipeline.shuffle import Cursor, Placed, Shuffle
from mlpack.sequences import layout as names
from mlpack.sequences import ragged
from mlpack.sequences import stored as sequences
from mlpack.sequences.hashing import digest_of, hash_sequences
from mlpack.sequences.layout import Layout
from mlpack.sequences.packs import join_packs
from mlpack.sequences.ragged import Batch


@dataclass(frozen=True)
class BuildJob:
    work: Path
    staged: Path
    scan: ScanJob
    id_ranges: list[tuple[int, int]]  # of each scan task
    layout: Layout
    schema: pa.Schema
    placement: Placement
    format: str
    truncating: bool
    shuffle: Shuffle | None  # None for data without tokens

    def receipt(self, stage: str, index: int) -> Path:
        return self.work / f"{stage}-{index}.json"

    def read_receipts(self, stage: str, count: int) -> list[Any]:
        return [json.loads(self.receipt(stage, index).read_text()) for index in range(count)]


def scatter_task(job: BuildJob, task: int, tick: Tick) -> None:
    assert job.shuffle is not None
    tally = {"source_digest": 0, "packed_digest": 0, "supervised_tokens_lost": 0}
    job.shuffle.scatter(task, _placed_rows(job, task, tally, tick))
    write_whole(job.receipt("scatter", task), json.dumps(tally))


def _placed_rows(job: BuildJob, task: int, tally: dict[str, int], tick: Tick) -> Iterator[Placed]:
    start, end = job.id_ranges[task]
    all_places, all_lengths = (load_array(job.work, name)[:end] for name in ("places", "lengths"))
    for part in job.scan.tasks[task]:
        for rows in (job.scan.cache and job.scan.cache.take(part)) or read_rows(
            part, job.scan.tokens
        ):
            batch = _conform(sequences.unpad(rows, job.layout), job.schema, part)
            places, planned = (
                array[start : start + batch.num_rows] for array in (all_places, all_lengths)
            )
            kept = np.flatnonzero(places >= 0)
            found = (
                np.minimum(rows.lengths, job.placement.max_length)
                if job.truncating
                else rows.lengths
            )
            if len(places) != batch.num_rows or not np.array_equal(found[kept], planned[kept]):
                raise _changed(part)
            digest = digest_of(hash_sequences(batch))
            fitted = batch if len(kept) == batch.num_rows else ragged.take(batch, kept)
            fitted, lost = sequences.truncate(fitted, job.layout, job.placement.max_length)
            tally["source_digest"] += digest
            tally["packed_digest"] += (
                digest if fitted is batch else digest_of(hash_sequences(fitted))
            )
            tally["supervised_tokens_lost"] += lost
            yield fitted, places[kept]
            start += batch.num_rows
            tick(batch.num_rows)
    if start != end:
        raise _changed(job.scan.tasks[task][-1])


def _conform(batch: Batch, schema: pa.Schema, part: Part) -> Batch:
    try:
        return batch if batch.schema == schema else batch.cast(schema)
    except pa.ArrowException as error:
        cause = (
            f"a value does not fit the type that the other shards give its column ({brief(error)})"
        )
        raise MlpackError(cause, "Give shards with the same types.", part.path) from None


def _changed(part: Part) -> MlpackError:
    return MlpackError(
        "the file changed while it was being packed", "Start again with --overwrite.", part.path
    )


def write_task(job: BuildJob, shard: int, tick: Tick) -> None:
    placement, target = job.placement, FORMATS[job.format]
    bounds = placement.blocks(shard)
    shape = Shape(
        int(bounds[-1] - bounds[0]),
        placement.max_length,
        placement.max_per_pack,
        placement.masked_slots,
    )
    name = target.file_name.format(shard)
    with tempfile.TemporaryDirectory(prefix="writing-", dir=job.work) as folder:
        target.write(Path(folder, name), blocks_of(job, shard, tick, job.shuffle), shape)
        written = sorted(Path(folder).iterdir(), key=lambda path: path.name != name)
        entries = [describe_file(path) for path in written]
        for path in written:
            sync(path)
            os.replace(path, job.staged / path.name)
    sync(job.staged)
    entries[0]["packs"] = shape.packs
    write_whole(job.receipt("write", shard), json.dumps(entries))


def blocks_of(job: BuildJob, shard: int, tick: Tick, shuffle: Shuffle | None) -> Iterator[Batch]:
    """A shard's packs. Without a shuffle to take rows from, they have only ids and lengths."""
    all_ids, all_offsets, lengths = (
        load_array(job.work, name) for name in ("ids", "offsets", "lengths")
    )
    cursor = None if shuffle is None else Cursor(shuffle)
    for first, stop in pairwise(job.placement.blocks(shard).tolist()):
        start, end = int(all_offsets[first]), int(all_offsets[stop])
        ids, offsets = all_ids[start:end], all_offsets[first : stop + 1] - start
        rows = None if cursor is None else cursor.rows(start, end)
        own = {
            names.PACK: np.arange(first, stop),
            names.SAMPLE_IDS: ragged.join(ids.astype(np.int64), offsets),
        }
        yield ragged.batch_of(own | join_packs(rows, job.layout, lengths[ids], offsets))
        tick(stop - first)


def describe_file(path: Path) -> dict[str, Any]:
    return {"name": path.name, "bytes": path.stat().st_size, "sha256": sha256(path)}
