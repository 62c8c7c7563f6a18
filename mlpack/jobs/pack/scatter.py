"""The third stage: send each sequence, from the cache or the source, to its place in the output."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import offsets_from
from mlpack.common.errors import MlpackError, brief
from mlpack.formats.part import Part
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.parts import runs_on
from mlpack.jobs.engine.receipts import DamagedWork
from mlpack.jobs.engine.shuffle import PlacedRows, Shuffle, new_shuffle
from mlpack.jobs.engine.stage import Stage, Task
from mlpack.jobs.pack.limits import policy_for
from mlpack.jobs.pack.placement import Placement
from mlpack.jobs.pack.row_cache import RowCache
from mlpack.jobs.pack.scan import Scan
from mlpack.sequences import ragged
from mlpack.sequences.casting import cast_column
from mlpack.sequences.columns.layout import Layout
from mlpack.sequences.columns.targets import count_targets
from mlpack.sequences.hashing import digest_of, hash_sequences
from mlpack.sequences.ragged import Batch
from mlpack.sequences.stored_rows import StoredRows
from mlpack.sequences.too_long import Fitted, TooLongPolicy
from mlpack.sources.options import PackOptions
from mlpack.sources.source import Source, SourceChanged, read_unpacked

RowsByPart = Sequence[Iterable[StoredRows]]


@dataclass
class ContentTally:
    """What went through the scatter."""

    source_digest: int = 0
    packed_digest: int = 0
    supervised_tokens_lost: int = 0
    left_without_target: int = 0  # sequences, by truncation
    supervised_tokens: int = 0  # these two stay 0 if no column says which tokens are targets
    without_target: int = 0  # sequences
    part_digests: list[int] = field(default_factory=list)  # of the source's parts, in order

    def add_digests(self, sequences: Batch, fitted: Fitted) -> None:
        """They are of the last part."""
        digest = digest_of(hash_sequences(sequences))
        self.source_digest += digest
        self.part_digests[-1] += digest
        if fitted.sequences is not sequences:
            digest = digest_of(hash_sequences(fitted.sequences))
        self.packed_digest += digest

    def add_targets(self, fitted: Fitted, layout: Layout) -> None:
        self.supervised_tokens_lost += fitted.supervised_tokens_lost
        self.left_without_target += fitted.left_without_target
        if (targets := count_targets(fitted.sequences, layout)) is not None:
            self.supervised_tokens += int(targets.sum())
            self.without_target += int(np.count_nonzero(targets == 0))


def shuffle_for(job: Job, scan: Scan, placement: Placement) -> Shuffle:
    offsets = job.work.array("offsets")
    by_shard = map(placement.blocks, range(placement.shards))
    content_bytes = scan.statistics.content_bytes
    if scan.cache.holds_all_as(scan.statistics.spill_schema, len(scan.tasks)):
        content_bytes = min(content_bytes, scan.cache.bytes_in_memory())  # in narrow integers
    return new_shuffle(
        job,
        tasks=len(scan.tasks),
        tasks_key=f"{scan.key} {placement.key}",
        content_bytes=content_bytes,
        block_bytes=content_bytes * placement.packs_per_block / placement.packs,
        block_starts=[offsets[[block.start for block in own]].tolist() for own in by_shard],
        rows=placement.sequences,
        held_bytes=scan.cache.bytes_in_memory(),
    )


def scatter(
    job: Job,
    source: Source,
    options: PackOptions,
    scan: Scan,
    placement: Placement,
    shuffle: Shuffle,
) -> ContentTally:
    """It has the same tasks as the scan."""
    statistics = scan.statistics
    first_ids = statistics.first_ids[offsets_from(np.array([len(parts) for parts in scan.tasks]))]
    if placement.split_sequences:
        first_ids = job.work.array("first_pieces")[first_ids]
    ids = [range(start, stop) for start, stop in pairwise(first_ids.tolist())]
    scatterer = _Scatterer(
        layout=statistics.layout,
        tokens=options.tokens,
        pad_token=options.pad_token,
        schema=statistics.spill_schema,
        policy=policy_for(options, placement.max_length),
        cache=scan.cache,
        shuffle=shuffle,
        has_digests=not job.is_in_memory,  # they are for the manifest
    )
    stage = Stage(
        name="scatter",
        run=scatterer.run,
        items=list(map(_Share, scan.tasks, ids)),
        weights=list(map(len, ids)),
        key=shuffle.key,
        runs_on=runs_on(source),
        task_bytes=shuffle.task_bytes,
    )
    total = asdict(ContentTally())
    for tally in job.run(stage):
        for each in fields(ContentTally):
            total[each.name] += tally[each.name]
    return ContentTally(**total)


class _Share(NamedTuple):
    parts: list[Part]
    ids: range  # of their sequences, or of those sequences' pieces


@dataclass(frozen=True, kw_only=True)
class _Scatterer:
    layout: Layout
    tokens: str
    pad_token: int | None
    schema: pa.Schema
    policy: TooLongPolicy
    cache: RowCache
    shuffle: Shuffle
    has_digests: bool

    def run(self, share: _Share, task: Task) -> dict[str, Any]:
        tally = None
        if (cached := self.cache.take(task.number, len(share.parts))) is not None:
            trimmed = [
                (StoredRows.of_trimmed(batch, self.tokens) for batch in own) for own in cached
            ]
            with suppress(DamagedWork):
                tally = self._scatter(share, trimmed, task)
        if tally is None:
            stored = [
                (rows for _, rows in read_unpacked(part, self.tokens, self.pad_token))
                for part in share.parts
            ]
            tally = self._scatter(share, stored, task)
        self.cache.discard(task.number)
        return asdict(tally)

    def _scatter(self, share: _Share, rows_by_part: RowsByPart, task: Task) -> ContentTally:
        tally = ContentTally()
        self.shuffle.scatter(task, self._placed_rows(share, rows_by_part, tally, task))
        return tally

    def _placed_rows(
        self, share: _Share, rows_by_part: RowsByPart, tally: ContentTally, task: Task
    ) -> Iterator[PlacedRows]:
        places = task.work.array("places")[share.ids.start : share.ids.stop]
        planned_lengths = task.work.array("lengths")[share.ids.start : share.ids.stop]
        done = 0
        for part, batches in zip(share.parts, rows_by_part, strict=True):
            tally.part_digests.append(0)
            for rows in batches:
                sequences = _conform(rows.unpad(self.layout), self.schema, part.path)
                is_untrained = self.policy.untrained(sequences, self.layout)
                lengths = self.policy.planned_lengths(np.where(is_untrained, 0, rows.lengths))
                own = slice(done, done + len(lengths))
                if not np.array_equal(lengths, planned_lengths[own]):
                    raise SourceChanged.at(part.path)
                fitted = self.policy.apply(sequences, self.layout)
                tally.add_targets(fitted, self.layout)
                if self.has_digests:
                    tally.add_digests(sequences, fitted)
                yield PlacedRows(fitted.sequences, places[own][lengths > 0])
                done += len(lengths)
                task.tick(len(lengths))
        if done != len(share.ids):
            raise SourceChanged.at(share.parts[-1].path)


def _conform(sequences: Batch, schema: pa.Schema, path: str) -> Batch:
    """Shards may differ in the width of their integers, and the output may not."""
    if sequences.schema == schema:
        return sequences
    columns = {}
    for name, kind in zip(schema.names, schema.types, strict=True):
        try:
            columns[name] = cast_column(sequences.column(name), kind)
        except pa.ArrowException as error:
            cause = (
                f"a value of {name} would change in {brief(kind)}, "
                f"the type that other rows give it ({brief(error)})"
            )
            raise MlpackError(cause, "Give each column one type.", path) from None
    return ragged.batch_of(columns)
