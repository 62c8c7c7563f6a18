"""The second pass: send each sequence, from the cache or the source, to its place in the output."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlpack.errors import MlpackError, brief
from mlpack.pipeline.executors import Tick
from mlpack.pipeline.placement import load_array
from mlpack.pipeline.receipts import load_receipt, require_receipt, save_receipt
from mlpack.pipeline.scan import Scan, SourceChanged
from mlpack.pipeline.shuffle import PlacedRows, Shuffle
from mlpack.pipeline.spill_file import DamagedSpill
from mlpack.sequences import ragged
from mlpack.sequences.casting import cast_column
from mlpack.sequences.hashing import digest_of, hash_sequences
from mlpack.sequences.layout import Layout
from mlpack.sequences.ragged import Batch
from mlpack.sequences.targets import count_targets
from mlpack.sequences.too_long import Fitted, TooLongPolicy
from mlpack.sequences.unpad import StoredRows
from mlpack.sources.source import read_unpacked

RowsByPart = Sequence[Iterable[StoredRows]]


@dataclass
class ContentTally:
    """What went through the second pass. A task's receipt holds its own."""

    source_digest: int = 0
    packed_digest: int = 0
    supervised_tokens_lost: int = 0
    left_without_target: int = 0  # sequences, by truncation
    supervised_tokens: int = 0  # these two stay 0 if no column says which tokens are targets
    without_target: int = 0  # sequences
    part_digests: list[int] = field(default_factory=list)  # of the source's parts, in order

    def add(self, sequences: Batch, fitted: Fitted, layout: Layout) -> None:
        """They are of the last part."""
        digest = digest_of(hash_sequences(sequences))
        self.source_digest += digest
        self.part_digests[-1] += digest
        if fitted.sequences is not sequences:
            digest = digest_of(hash_sequences(fitted.sequences))
        self.packed_digest += digest
        self.supervised_tokens_lost += fitted.supervised_tokens_lost
        self.left_without_target += fitted.left_without_target
        if (targets := count_targets(fitted.sequences, layout)) is not None:
            self.supervised_tokens += int(targets.sum())
            self.without_target += int(np.count_nonzero(targets == 0))


@dataclass(frozen=True, kw_only=True)
class Scatter:
    """Has the same tasks as the scan. One may run twice: it only renames whole files into place."""

    work: Path
    scan: Scan
    task_ids: list[range]  # the sequences of each task, or their pieces
    layout: Layout
    schema: pa.Schema
    policy: TooLongPolicy
    shuffle: Shuffle

    def pending_sequences(self) -> dict[int, int]:
        """The size of each task that is not done."""
        return {
            task: len(ids)
            for task, ids in enumerate(self.task_ids)
            if not (load_receipt(self._receipt(task)) and self.shuffle.has(task))
        }

    def has_all_receipts(self) -> bool:
        return all(load_receipt(self._receipt(task)) for task in range(len(self.task_ids)))

    def run(self, task: int, tick: Tick) -> None:
        parts = self.scan.tasks[task]
        tokens = self.scan.tokens
        cache = self.scan.cache
        cached = None if cache is None else cache.take(self.scan.task_name(task), len(parts))
        tally = None
        if cached is not None:
            with suppress(DamagedSpill):
                trimmed = [
                    (StoredRows.of_trimmed(batch, tokens) for batch in own) for own in cached
                ]
                tally = self._scatter(task, trimmed, tick)
        if tally is None:
            stored = [(rows for _, rows in read_unpacked(part, tokens)) for part in parts]
            tally = self._scatter(task, stored, tick)
        save_receipt(self._receipt(task), asdict(tally))
        if cache is not None:
            cache.discard(self.scan.task_name(task))

    def total(self) -> ContentTally:
        """Over all tasks, once they are done."""
        receipts = map(self._receipt, range(len(self.task_ids)))
        tallies = [ContentTally(**require_receipt(receipt)) for receipt in receipts]
        return ContentTally(
            source_digest=sum(tally.source_digest for tally in tallies),
            packed_digest=sum(tally.packed_digest for tally in tallies),
            supervised_tokens_lost=sum(tally.supervised_tokens_lost for tally in tallies),
            left_without_target=sum(tally.left_without_target for tally in tallies),
            supervised_tokens=sum(tally.supervised_tokens for tally in tallies),
            without_target=sum(tally.without_target for tally in tallies),
            part_digests=[digest for tally in tallies for digest in tally.part_digests],
        )

    def _receipt(self, task: int) -> Path:
        return self.work / f"scatter-{self.scan.task_name(task)}.json"

    def _scatter(self, task: int, rows_by_part: RowsByPart, tick: Tick) -> ContentTally:
        tally = ContentTally()
        self.shuffle.scatter(task, self._placed_rows(task, rows_by_part, tally, tick))
        return tally

    def _placed_rows(
        self, task: int, rows_by_part: RowsByPart, tally: ContentTally, tick: Tick
    ) -> Iterator[PlacedRows]:
        ids = self.task_ids[task]
        places = load_array(self.work, "places")[ids.start : ids.stop]
        planned_lengths = load_array(self.work, "lengths")[ids.start : ids.stop]
        done = 0
        for part, batches in zip(self.scan.tasks[task], rows_by_part, strict=True):
            tally.part_digests.append(0)
            for rows in batches:
                sequences = conform(rows.unpad(self.layout), self.schema, part.path)
                lengths = self.policy.planned_lengths(rows.lengths)
                own = slice(done, done + len(lengths))
                if not np.array_equal(lengths, planned_lengths[own]):
                    raise SourceChanged.at(part.path)
                fitted = self.policy.apply(sequences, self.layout)
                tally.add(sequences, fitted, self.layout)
                yield PlacedRows(fitted.sequences, places[own][lengths > 0])
                done += len(lengths)
                tick(len(lengths))
        if done != len(ids):
            raise SourceChanged.at(self.scan.tasks[task][-1].path)
        self.scan.require_unchanged(task)  # before the spill file is kept


def conform(sequences: Batch, schema: pa.Schema, path: str) -> Batch:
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
