"""`plan`: how many packs each algorithm needs, with nothing written."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mlpack.files import PathLike, explaining_os_errors
from mlpack.formats import reading as containers
from mlpack.formats.containers.lengths import read_table
from mlpack.packing.algorithm import Algorithm
from mlpack.packing.planner import algorithm_named, all_algorithms, require_settings
from mlpack.packing.problem import Histogram, Problem
from mlpack.pipeline.executors import LocalExecutor, Progress
from mlpack.pipeline.limits import Fitted, fit_lengths
from mlpack.pipeline.scan import ScanJob, group_into_tasks
from mlpack.pipeline.settings import Settings, usable_cores
from mlpack.pipeline.survey import survey_source
from mlpack.results import Plan, PlanSummary
from mlpack.seeds import seed_or_fresh
from mlpack.sources.discovery import Source, find_source

_WARM_UP = Problem(
    Histogram(np.array([3, 4]), np.array([12, 6])), 10, 3
)  # best fit misses its optimum


def plan(
    data: PathLike,
    algorithms: Iterable[str] = (),
    *,
    max_length: int | None = None,
    max_per_pack: int | None = None,
    too_long: str = "error",
    drop_empty: bool = False,
    seed: int | None = None,
    effort: int = 1,
    split: str | None = None,
    column: str | None = None,
    progress: Progress | None = None,
) -> PlanSummary:
    """Compare `algorithms` on `data`, as `mlpack plan` does; by default, all that apply."""
    names = list(dict.fromkeys([algorithms] if isinstance(algorithms, str) else algorithms))
    for name in names:
        require_settings(name, max_length, max_per_pack, effort)
    settings = Settings(
        None, max_length, max_per_pack, too_long, drop_empty, effort, split=split, column=column
    )
    seed = seed_or_fresh(seed)
    with explaining_os_errors(data):
        source = find_source(data, split)
        histogram, fitted, bert = _histogram(source, settings, progress)

    def problem_for(algorithm: Algorithm) -> Problem:
        limit = algorithm.max_per_pack(max_per_pack, bert=bert)
        return Problem(histogram, fitted.max_length, limit, effort)

    chosen = [algorithm_named(name) for name in names]
    for algorithm in chosen:
        algorithm.require_applicable(fitted.max_length, problem_for(algorithm).max_per_pack)
    if not chosen:
        chosen = [each for each in all_algorithms() if _runs_unasked(each, problem_for(each))]
    plans = [_solve(algorithm, problem_for(algorithm), seed) for algorithm in chosen]
    # What one algorithm proves holds for all under the same limits.
    bounds = {
        p.max_per_pack: p.lower_bound_packs
        for p in sorted(plans, key=lambda p: p.lower_bound_packs)
    }
    plans = [replace(p, lower_bound_packs=bounds[p.max_per_pack]) for p in plans]
    return PlanSummary(
        histogram.sequences,
        histogram.tokens,
        fitted.dropped,
        fitted.truncated,
        seed,
        source.is_generated,
        plans,
        min(bounds.values()),
        list(source.passed_over),
    )


def _runs_unasked(algorithm: Algorithm, problem: Problem) -> bool:
    applies = algorithm.applies(problem.max_length, problem.max_per_pack)
    return applies and algorithm.is_quick(problem)


def _solve(algorithm: Algorithm, problem: Problem, seed: int) -> Plan:
    # Loading the compiled loops is no part of solving.
    algorithm.count(_WARM_UP, seed)
    started = time.perf_counter()
    packs, bound = algorithm.count(problem, seed)
    seconds, histogram = time.perf_counter() - started, problem.histogram
    efficiency = histogram.tokens / (packs * problem.max_length)
    return Plan(
        algorithm.name,
        packs,
        histogram.sequences / packs,
        efficiency,
        seconds,
        problem.max_length,
        problem.max_per_pack,
        bound,
        depends_on_seed=algorithm.count_depends_on_seed,
    )


def _histogram(
    source: Source, settings: Settings, progress: Progress | None
) -> tuple[Histogram, Fitted, bool]:
    path = str(source.files[0][0])
    with containers.explaining_damage(path):
        table = read_table(path) if len(source.files) == 1 and not source.has_tokens else None
    if table is not None:  # it may count more sequences than memory could list
        lengths, counts = table[0].copy(), table[1]
        fitted = fit_lengths(
            lengths, settings, None, lambda row: (path, "the row of that length"), counts
        )
        return Histogram.from_counts(np.bincount(lengths, counts).astype(np.int64)), fitted, False
    job = ScanJob(group_into_tasks(source.parts()), settings.tokens, with_ranges=False)
    survey = survey_source(source, settings, job, LocalExecutor(usable_cores(), progress))
    fitted = fit_lengths(survey.lengths, settings, survey.padded_width, survey.locate)
    return Histogram.of(survey.lengths), fitted, survey.layout.is_bert
