"""A benchmark's evaluation schedule, as a rule file states it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from mlpack.checks.engine.scope import Entry

_ROUNDING = 1e-9  # so that 0.125 * 8 is not rounded to the wrong side


@dataclass(frozen=True, kw_only=True)
class Schedule(Entry):
    """`skip` and `start` are each `base + per_batch * the global batch size`."""

    every: float
    unit: str = "samples"
    skip: dict[str, float] = field(default_factory=dict)  # evaluations, rounded down
    start: dict[str, float] = field(default_factory=dict)  # samples, before which there is none
    may_skip_fewer: bool = False
    until: str = ""  # the day on which its last round was published, as 2025-06-04

    def interval(self, batch_size: float) -> float:
        """Samples are rounded up to whole batches."""
        if self.unit != "samples":
            return self.every
        return math.ceil(self.every / batch_size) * batch_size

    def first_number(self, batch_size: float) -> int:
        """How many intervals pass until the first evaluation."""
        skipped = math.floor(_linear(self.skip, batch_size) + _ROUNDING)
        by_start = _linear(self.start, batch_size) / self.interval(batch_size)
        return max(skipped + 1, math.ceil(by_start - _ROUNDING))


def _linear(terms: dict[str, float], batch_size: float) -> float:
    return terms.get("base", 0) + terms.get("per_batch", 0) * batch_size
