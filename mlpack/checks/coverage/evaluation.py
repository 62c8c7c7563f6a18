"""An evaluation trace, measured. Each evaluation in it is an epoch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlpack.checks.coverage.tally import CoverageTally, tally_run
from mlpack.checks.runs.population import Population
from mlpack.common.arrays import run_offsets
from mlpack.order.traces.trace import Trace


@dataclass(frozen=True)
class Evaluation:
    tally: CoverageTally
    size: int | None  # of the evaluation set
    seen_in_last: int  # the distinct samples of the last evaluation
    first_descent: int | None  # the step at which the ids first go back
    ids_are_numbers: bool


def measure_evaluation(trace: Trace, size: int | None) -> Evaluation:
    population = Population(size)
    tally, trace, epochs = tally_run(trace, population, population.first_id(trace.sample))
    evaluations = [trace.take(rows) for rows in epochs]
    descents = [_first_descent(evaluation) for evaluation in evaluations]
    return Evaluation(
        tally=tally,
        size=size,
        seen_in_last=_seen_in_last(evaluations, tally),
        first_descent=min((step for step in descents if step is not None), default=None),
        ids_are_numbers=bool((trace.sample >= 0).all()),
    )


def _seen_in_last(evaluations: list[Trace], tally: CoverageTally) -> int:
    if not evaluations:
        return 0
    last = evaluations[-1]
    if last.epoch is None and len(evaluations) > 1 and last.step[-1] == evaluations[-2].step[-1]:
        return tally.seen  # those rows only pad the last batch of the one before
    return len(np.unique(last.sample))


def _first_descent(trace: Trace) -> int | None:
    """Ranks may split the data in any way, so each is followed on its own."""
    _, first_rows = np.unique(trace.sample, return_index=True)
    trace = trace.take(np.sort(first_rows))  # without padding
    ranks = np.zeros(len(trace.step), np.int64) if trace.rank is None else trace.rank
    order = np.lexsort((trace.sample, trace.step, ranks))
    goes_back = np.diff(trace.sample[order].astype(np.int64)) < 0
    rank_starts = run_offsets(ranks[order])[1:-1]
    goes_back[rank_starts - 1] = False
    if not goes_back.any():
        return None
    return int(trace.step[order[1:]][goes_back].min())
