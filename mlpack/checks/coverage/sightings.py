"""Examples of rows in a trace, which outlive the trace so that a finding can name them."""

from __future__ import annotations

from typing import NamedTuple

from mlpack.arrays import Array
from mlpack.traces.trace import SampleId, Trace

MAX_EXAMPLES = 5


class Sighting(NamedTuple):
    sample: SampleId
    step: int
    rank: int | None

    @classmethod
    def at(cls, trace: Trace, row: int) -> Sighting:
        rank = None if trace.rank is None else int(trace.rank[row])
        return cls(trace.id_at(row), int(trace.step[row]), rank)


class Sightings(NamedTuple):
    total: int
    examples: tuple[Sighting, ...]  # the first few

    @classmethod
    def at(cls, trace: Trace, rows: Array) -> Sightings:
        return cls(len(rows), tuple(Sighting.at(trace, row) for row in rows[:MAX_EXAMPLES]))
