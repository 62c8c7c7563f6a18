"""The first pass: check every row, and note its length and what its columns look like."""

from __future__ import annotations

import io
import json
import threading
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlpack.arrays import Array
from mlpack.errors import MlpackError, brief
from mlpack.files import write_whole
from mlpack.formats import reading as containers
from mlpack.formats.part import PART_BYTES, Part
from mlpack.pipeline.executors import Tick
from mlpack.sequences import layout as names
from mlpack.sequences import ragged
from mlpack.sequences.stored import Rows, inspect_rows

_MOST_TASKS, _FEWEST_TASKS = (
    256,
    8,
)  # each task leaves one spill file, which every bucket then opens


@dataclass
class Facts:
    """About one part."""

    rows: int = 0
    content_bytes: int = 0  # without padding, in memory
    widths: list[int] = field(default_factory=list)  # the least and greatest stored width
    masked_slots: int = 0
    mask_is_ones: bool = True
    mismatches: dict[str, list[int]] = field(
        default_factory=dict
    )  # rows unlike the tokens: count, first
    ranges: dict[str, list[int]] = field(default_factory=dict)  # of BERT's columns
    schema: str = ""


@dataclass(frozen=True)
class Scanned:
    facts: list[Facts]
    lengths: Array
    masked: Array


class RowCache:
    """Keeps what the first pass read, for as long as all of it fits, so that small data is read once."""

    def __init__(self, limit: int) -> None:
        self._left, self._lock = limit, threading.Lock()
        self._parts: dict[Part, list[Rows]] = {}

    def keep(self, part: Part, rows: Rows) -> None:
        with self._lock:
            self._left -= (
                sum(column.nbytes for column in rows.columns.values()) + 3 * rows.lengths.nbytes
            )
            if self._left < 0:
                self._parts.clear()
            else:
                self._parts.setdefault(part, []).append(rows)

    def take(self, part: Part) -> list[Rows] | None:
        return self._parts.pop(part, None)


@dataclass(frozen=True)
class ScanJob:
    tasks: list[list[Part]]
    tokens: str
    with_ranges: bool
    folder: Path | None = None  # without one, results stay in `held`
    cache: RowCache | None = None
    held: dict[int, Scanned] = field(default_factory=dict)

    def result_path(self, task: int) -> Path:
        assert self.folder is not None
        return self.folder / f"scan-{task}.npz"

    def result(self, task: int) -> Scanned:
        if self.folder is None:
            return self.held.pop(task)
        with np.load(self.result_path(task), allow_pickle=False) as stored:
            facts = [Facts(**entry) for entry in json.loads(stored["facts"].tobytes())]
            return Scanned(facts, stored["lengths"], stored["masked"])


def group_into_tasks(parts: list[Part]) -> list[list[Part]]:
    """Depends on the data alone, so that a job can resume with other resources."""
    total = sum(part.size for part in parts)
    target = max(min(PART_BYTES, total // _FEWEST_TASKS), total // _MOST_TASKS)
    tasks: list[list[Part]] = []
    filled = target
    for part in parts:
        if filled >= target:
            tasks.append([])
            filled = 0
        tasks[-1].append(part)
        filled += part.size
    return tasks


def read_rows(part: Part, tokens: str) -> Iterator[Rows]:
    for row, batch in containers.read(part):
        yield inspect_rows(batch, tokens, part, row)


def scan_task(job: ScanJob, task: int, tick: Tick) -> None:
    all_facts, lengths, masked = [], [np.zeros(0, np.int32)], [np.zeros(0, np.int32)]
    for part in job.tasks[task]:
        facts, schema = Facts(), None
        for rows in read_rows(part, job.tokens):
            _note(facts, rows, job)
            schema = _widened(schema, rows, part, facts.rows)
            facts.rows += len(rows.lengths)
            lengths.append(rows.lengths.astype(np.int32))
            if job.with_ranges and names.has_masked_lm(rows.columns):
                masked.append(ragged.sizes(rows.columns[names.MASKED_POSITIONS]).astype(np.int32))
            if job.cache is not None:
                job.cache.keep(part, rows)
            tick(0)
        facts.schema = "" if schema is None else schema.serialize().to_pybytes().hex()
        all_facts.append(facts)
        tick(part.size)
    _save(job, task, Scanned(all_facts, np.concatenate(lengths), np.concatenate(masked)))


def _save(job: ScanJob, task: int, scanned: Scanned) -> None:
    if job.folder is None:
        job.held[task] = scanned
        return
    facts = np.frombuffer(json.dumps([asdict(facts) for facts in scanned.facts]).encode(), np.uint8)
    content = io.BytesIO()
    np.savez(content, facts=facts, lengths=scanned.lengths, masked=scanned.masked)
    write_whole(job.result_path(task), content.getvalue())


def _note(facts: Facts, rows: Rows, job: ScanJob) -> None:
    facts.widths = _span(facts.widths, rows.widths)
    facts.masked_slots = max(facts.masked_slots, rows.masked_slots)
    facts.mask_is_ones &= rows.mask_is_ones
    real_share = rows.lengths.sum() / max(rows.widths.sum(), 1)
    for name, column in rows.columns.items():
        unlike = (
            ragged.sizes(column) != rows.widths
            if ragged.is_list(column.type)
            else np.ones(len(column), bool)
        )
        if column.null_count:
            unlike |= ragged.to_numpy(column.is_null()).astype(bool)
        if unlike.any():
            facts.mismatches.setdefault(name, [0, facts.rows + int(np.argmax(unlike))])[0] += int(
                unlike.sum()
            )
        if name != rows.mask or not rows.mask_is_ones:
            facts.content_bytes += int(
                column.nbytes * (1 if unlike.any() else real_share)
            ) + 8 * len(column)
        if job.with_ranges and name in names.BERT_COLUMNS:
            values = ragged.split(column)[0] if ragged.is_list(column.type) else column
            if pa.types.is_integer(values.type) and not values.null_count:
                facts.ranges[name] = _span(facts.ranges.get(name, []), ragged.to_numpy(values))
            elif len(values):
                facts.ranges[name] = [-(2**63), 2**63]  # no vendor's format can hold it


def _span(span: list[int], values: Array) -> list[int]:
    found = [*span, int(values.min()), int(values.max())] if len(values) else span
    return [min(found), max(found)] if found else []


def _widened(schema: pa.Schema | None, rows: Rows, part: Part, row: int) -> pa.Schema:
    fresh = pa.schema([(name, plain_type(column.type)) for name, column in rows.columns.items()])
    if schema is None or fresh == schema:
        return fresh
    try:
        # A key that a stretch of JSON Lines leaves out is null there, so it cannot be per token.
        changed = set(schema.names) ^ set(fresh.names)
        merged = pa.unify_schemas([schema, fresh], promote_options="permissive")
        return pa.schema(
            [f.with_metadata({"gaps": "1"}) if f.name in changed else f for f in merged]
        )
    except pa.ArrowException as error:
        remedy = "Give each column one type."
        raise MlpackError(
            f"a column changes its type ({brief(error)})", remedy, part.path, f"from row {row}"
        ) from None


def plain_type(kind: pa.DataType) -> pa.DataType:
    """One spelling for types that hold the same values."""
    if ragged.is_list(kind):
        return pa.large_list(plain_type(kind.value_type))
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)
