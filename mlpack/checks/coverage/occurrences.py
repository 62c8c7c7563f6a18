"""Examples of rows in a trace, which outlive the trace so that a finding can name them."""

from __future__ import annotations

from typing import NamedTuple

from mlpack.common.arrays import Array
from mlpack.order.traces.trace import SampleId, Trace

MAX_EXAMPLES = 5


class Occurrence(NamedTuple):
    sample: SampleId
    step: int
    rank: int | None

    @classmethod
    def at(cls, trace: Trace, row: int) -> Occurrence:
        rank = None if trace.rank is None else int(trace.rank[row])
        return cls(trace.id_at(row), int(trace.step[row]), rank)


class Occurrences(NamedTuple):
    total: int
    examples: tuple[Occurrence, ...]  # the first few

    @classmethod
    def at(cls, trace: Trace, rows: Array) -> Occurrences:
        return cls(len(rows), tuple(Occurrence.at(trace, row) for row in rows[:MAX_EXAMPLES]))
