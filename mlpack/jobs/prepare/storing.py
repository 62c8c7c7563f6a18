"""The last stage: write the sequences as Parquet, a shard at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from mlpack.formats.containers import parquet
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.stage import Stage, Task
from mlpack.jobs.prepare.examples import even_runs
from mlpack.jobs.prepare.tokenizing import TokenizingCounts
from mlpack.sequences import ragged
from mlpack.sequences.columns.layout import MASKED_POSITIONS, TOKENS
from mlpack.sequences.ragged import Batch
from mlpack.sources.prepared import SHARD_MARK, SHARD_PREFIX, PreparedShard
from mlpack.sources.stored_json import from_json, to_json

Unit = Callable[[], Iterator[Batch]]  # reads a tokenized piece, or one of BERT's buckets

_WANTED_SHARDS = 16  # so that several workers can write, and later pack
_MIN_SHARD_TOKENS = 1 << 22
_MAX_SHARD_TOKENS = 1 << 26
_STORED_BYTES_PER_TOKEN = 3


def store(
    job: Job, kind: str, units: Sequence[Unit], tokens: Sequence[int]
) -> tuple[list[PreparedShard], TokenizingCounts]:
    """`tokens` is each unit's size. The tally's supervised tokens are BERT's masked ones."""
    wanted = min(max(sum(tokens) // _WANTED_SHARDS, _MIN_SHARD_TOKENS), _MAX_SHARD_TOKENS)
    runs = even_runs(np.array(tokens), wanted)
    job.require_space({job.work.staged: sum(tokens) * _STORED_BYTES_PER_TOKEN})
    stage = Stage(
        name="store",
        run=partial(_write_shard, kind),
        items=[units[run] for run in runs],
        weights=[sum(tokens[run]) for run in runs],
    )
    shards = []
    total = TokenizingCounts()
    for result in job.run(stage):
        shards.append(from_json(PreparedShard, result["shard"]))
        total.add(TokenizingCounts(**result["tally"]))
    return shards, total


def _write_shard(kind: str, units: Sequence[Unit], task: Task) -> dict[str, Any]:
    tally = TokenizingCounts()

    def counted(batch: Batch) -> Batch:
        own = _tally_of(batch)
        tally.add(own)
        task.tick(own.tokens)
        return batch

    batches = (counted(batch) for read in units for batch in read())
    with task.staging() as folder:
        path = folder / f"{SHARD_PREFIX}{task.number:05}.parquet"
        parquet.write(path, batches, {SHARD_MARK: kind})
    shard = PreparedShard(**vars(*task.staged), sequences=tally.sequences)
    return {"shard": to_json(shard), "tally": asdict(tally)}


def _tally_of(batch: Batch) -> TokenizingCounts:
    lengths = ragged.sizes(batch.column(TOKENS))
    tally = TokenizingCounts(
        sequences=len(lengths), tokens=int(lengths.sum()), longest=int(lengths.max())
    )
    if MASKED_POSITIONS in batch.schema.names:
        tally.supervised_tokens = int(ragged.sizes(batch.column(MASKED_POSITIONS)).sum())
    return tally
