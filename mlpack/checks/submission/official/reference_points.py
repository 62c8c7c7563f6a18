"""Reference convergence points (RCPs): how long the reference takes at each batch size.

Verdicts must match the official checker's, so its choices are kept: how points are pruned and
interpolated, and the sample sizes of its t-test.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from statistics import fmean, pstdev
from typing import Any

from mlpack.checks.submission.official import mlperf

_SIGNIFICANCE = 0.05  # of the one-sided t-test
_BISECTION_PRECISION = 1e-4  # at which the official search for the lowest mean stops


@dataclass(frozen=True)
class Point:
    """The length of the reference's runs at one batch size, in epochs or samples."""

    batch_size: float
    mean: float
    deviation: float
    runs: int
    name: str

    def lowest_mean(self, submission_runs: int) -> float:
        """The fastest mean that the t-test accepts of a set with this many runs."""
        from scipy.special import stdtrit

        if not self.deviation:
            return self.mean
        counted_runs = submission_runs - 2  # the official test drops two, whatever the benchmark
        error = self.deviation * math.sqrt(1 / self.runs + 1 / counted_runs)
        degrees = self.runs + counted_runs - 2
        exact = max(0.0, self.mean + float(stdtrit(degrees, _SIGNIFICANCE)) * error)
        # The official bisection ends in the middle of a cell of this width.
        halvings = max(0, math.ceil(math.log2(self.mean / _BISECTION_PRECISION)))
        cell = self.mean / 2**halvings
        return (exact // cell + 0.5) * cell


@dataclass(frozen=True)
class Reference:
    """One benchmark's points that count, by ascending batch size."""

    benchmark: str
    points: tuple[Point, ...]

    def select(self, batch_size: float) -> Point | None:
        """A batch size below every point is held to the smallest. Above all, there is none."""
        smaller = [point for point in self.points if point.batch_size < batch_size]
        if len(smaller) == len(self.points):
            return None
        above = self.points[len(smaller)]
        if not smaller or above.batch_size == batch_size:
            return above
        below = max(smaller, key=lambda point: point.batch_size)
        runs = 2 * (mlperf.required_runs(self.benchmark) or 0)
        return _between(below, above, batch_size, runs)

    def fully_pruned(self) -> Reference:
        """The official pruning makes one pass, which can leave a point above its neighbours."""
        pruned = replace(self, points=_pruned(self.points))
        return self if pruned == self else pruned.fully_pruned()


@cache
def official_reference(ruleset: str, benchmark: str) -> Reference:
    return reference_from(benchmark, mlperf.reference_table(ruleset, benchmark).values())


def reference_from(benchmark: str, records: Iterable[dict[str, Any]]) -> Reference:
    points = [_point_of(record, mlperf.dropped_runs(benchmark)) for record in records]
    points.sort(key=lambda point: point.batch_size)
    return Reference(benchmark, _pruned(points))


def lengths_of(record: dict[str, Any]) -> Any:
    return record.get("samples to converge") or record.get("Epochs to converge")


def _point_of(record: dict[str, Any], dropped: int) -> Point:
    lengths = sorted(lengths_of(record))
    middle = lengths[dropped : len(lengths) - dropped]
    return Point(
        batch_size=record["BS"],
        mean=fmean(middle),
        deviation=pstdev(lengths),
        runs=len(middle),
        name=f"the RCP at batch size {record['BS']:,}",
    )


def _pruned(points: Sequence[Point]) -> tuple[Point, ...]:
    """From the fastest point on, without those above the line between their neighbours."""
    if not points:
        return ()
    fastest = min(points, key=lambda point: point.mean)
    candidates = [point for point in points if point.batch_size >= fastest.batch_size]
    kept = [candidates[0]]
    for point, following in pairwise(candidates[1:]):
        if point.mean <= _between(kept[-1], following, point.batch_size, runs=0).mean:
            kept.append(point)
    kept.append(candidates[-1])
    kept_sizes = {point.batch_size for point in kept}
    return tuple(point for point in points if point.batch_size in kept_sizes)


def _between(low: Point, high: Point, batch_size: float, runs: int) -> Point:
    span = high.batch_size - low.batch_size
    offset = batch_size - low.batch_size

    def interpolate(at_low: float, at_high: float) -> float:
        if offset >= span:
            return at_high
        return (at_high - at_low) / span * offset + at_low

    return Point(
        batch_size=batch_size,
        mean=interpolate(low.mean, high.mean),
        deviation=interpolate(low.deviation, high.deviation),
        runs=runs,
        name=f"the RCP interpolated between batch sizes {low.batch_size:,} and {high.batch_size:,}",
    )
