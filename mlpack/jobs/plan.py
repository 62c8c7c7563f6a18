"""`plan`: how many packs each algorithm needs, with nothing written."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from mlpack.common.results import Plan, PlanSummary, efficiency
from mlpack.common.seeds import seed_or_fresh
from mlpack.formats import reading
from mlpack.formats.containers.lengths import LengthTable, read_table
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.resources import Progress, Resources
from mlpack.jobs.pack.job import source_of
from mlpack.jobs.pack.limits import (
    LengthChanges,
    fit_lengths,
    policy_for,
    require_valid_options,
)
from mlpack.jobs.pack.scan import scan
from mlpack.jobs.pack.statistics import Statistics
from mlpack.packing.algorithm import Algorithm
from mlpack.packing.planner import algorithm_named, all_algorithms
from mlpack.packing.problem import Histogram, Problem
from mlpack.sources.in_memory import Table
from mlpack.sources.options import PackOptions, as_names
from mlpack.sources.source import Source
from mlpack.storage import PathLike, explaining_os_errors, is_path, snapshot

# Best fit misses this one's optimum, so solving it loads all of an algorithm's compiled loops.
_WARM_UP = Problem(
    histogram=Histogram(lengths=np.array([3, 4]), counts=np.array([12, 6])),
    max_length=10,
    max_per_pack=3,
)


@dataclass(frozen=True)
class _DataLengths:
    histogram: Histogram
    changes: LengthChanges
    is_bert: bool = False
    notes: tuple[str, ...] = ()

    def problem_for(self, algorithm: Algorithm, options: PackOptions) -> Problem:
        return Problem(
            histogram=self.histogram.padded_to(options.multiple_of),
            max_length=self.changes.max_length,
            max_per_pack=algorithm.max_per_pack(options.max_per_pack, bert=self.is_bert),
            effort=options.effort,
        )


def plan(
    data: PathLike | Table,
    algorithms: Iterable[str] = (),
    *,
    max_length: int | None = None,
    max_per_pack: int | None = None,
    too_long: str = "error",
    drop_empty: bool = False,
    drop_untrained: bool = False,
    seed: int | None = None,
    effort: int = 1,
    multiple_of: int = 1,
    split: str | None = None,
    column: str | None = None,
    per_token: Iterable[str] = (),
    per_sequence: Iterable[str] = (),
    whole_documents: bool = False,
    not_packed: bool = False,
    pad_token: int | None = None,
    padding_as_is: bool = False,
    files_as_is: bool = False,
    progress: Progress | None = None,
) -> PlanSummary:
    """Compare `algorithms` on `data`, as `mlpack plan` does. By default, all that are quick.

    `data` may also be a Hugging Face `Dataset` or an Arrow table.
    """
    options = PackOptions(
        max_length=max_length,
        max_per_pack=max_per_pack,
        too_long=too_long,
        drop_empty=drop_empty,
        drop_untrained=drop_untrained,
        effort=effort,
        multiple_of=multiple_of,
        split=split,
        column=column,
        per_token=as_names(per_token),
        per_sequence=as_names(per_sequence),
        whole_documents=whole_documents,
        not_packed=not_packed,
        pad_token=pad_token,
        padding_as_is=padding_as_is,
        files_as_is=files_as_is,
    )
    names = [algorithms] if isinstance(algorithms, str) else list(dict.fromkeys(algorithms))
    require_valid_options(options)
    for name in names:
        require_valid_options(replace(options, algorithm=name))
    seed = seed_or_fresh(seed)
    job = Job.in_memory(seed, Resources.of(progress=progress))
    with snapshot(), explaining_os_errors(data if is_path(data) else None):
        source = source_of(data, options)
        measured = _measure(job, source, options)
    chosen = _named_algorithms(names, measured, options) or _quick_algorithms(measured, options)
    plans = [
        _solve(each, measured.problem_for(each, options), measured.histogram.tokens, seed)
        for each in chosen
    ]
    plans = _with_shared_bounds(plans)
    return PlanSummary(
        sequences=measured.histogram.sequences,
        tokens=measured.histogram.tokens,
        dropped=measured.changes.dropped,
        truncated=measured.changes.truncated,
        seed=seed,
        generated=source.is_generated,
        plans=plans,
        lower_bound_packs=min(each.lower_bound_packs for each in plans),
        passed_over=list(source.passed_over),
        notes=list(measured.notes),
        split_sequences=measured.changes.split_sequences,
        tokens_lost=measured.changes.tokens_lost,
    )


def _named_algorithms(
    names: list[str], measured: _DataLengths, options: PackOptions
) -> list[Algorithm]:
    algorithms = [algorithm_named(name) for name in names]
    for algorithm in algorithms:
        problem = measured.problem_for(algorithm, options)
        algorithm.require_applicable(problem.max_length, problem.max_per_pack)
    return algorithms


def _quick_algorithms(measured: _DataLengths, options: PackOptions) -> list[Algorithm]:
    algorithms = []
    for algorithm in all_algorithms():
        problem = measured.problem_for(algorithm, options)
        applies = algorithm.applies(problem.max_length, problem.max_per_pack)
        if applies and algorithm.is_quick(problem):
            algorithms.append(algorithm)
    return algorithms


def _solve(algorithm: Algorithm, problem: Problem, tokens: int, seed: int) -> Plan:
    algorithm.count(_WARM_UP, seed)  # loading code is no part of solving
    started = time.perf_counter()
    packs, lower_bound = algorithm.count(problem, seed)
    seconds = time.perf_counter() - started
    return Plan(
        algorithm=algorithm.name,
        packs=packs,
        ratio=problem.histogram.sequences / packs,
        efficiency=efficiency(tokens, packs, problem.max_length),
        seconds=seconds,
        max_length=problem.max_length,
        max_per_pack=problem.max_per_pack,
        lower_bound_packs=lower_bound,
        depends_on_seed=algorithm.count_depends_on_seed,
    )


def _with_shared_bounds(plans: list[Plan]) -> list[Plan]:
    """What one algorithm proves holds for all under the same limits."""
    best: dict[int, int] = {}
    for each in plans:
        best[each.max_per_pack] = max(best.get(each.max_per_pack, 0), each.lower_bound_packs)
    return [replace(each, lower_bound_packs=best[each.max_per_pack]) for each in plans]


def _measure(job: Job, source: Source, options: PackOptions) -> _DataLengths:
    if len(source.files) == 1 and not source.has_tokens:
        path = str(source.files[0].path)
        with reading.explaining_damage(path):
            table = read_table(path)
        if table is not None:
            return replace(_measure_table(table, path, options), notes=tuple(source.notes))
    statistics = scan(job, source, options, keeps_rows=False).statistics
    return _measure_survey(replace(statistics, notes=(*source.notes, *statistics.notes)), options)


def _measure_survey(statistics: Statistics, options: PackOptions) -> _DataLengths:
    changes = statistics.fit_lengths(options)
    pieces = policy_for(options, changes.max_length).pieces(statistics.lengths)
    histogram = Histogram.of(statistics.lengths if pieces is None else pieces.lengths)
    return _DataLengths(
        histogram, changes, is_bert=statistics.layout.is_bert, notes=statistics.notes
    )


def _measure_table(table: LengthTable, path: str, options: PackOptions) -> _DataLengths:
    """A table may count more sequences than memory could list, so it stays a table."""
    lengths = table.lengths.copy()
    changes = fit_lengths(
        lengths, options, locate=lambda _: (path, "the row of that length"), counts=table.counts
    )
    repeats = table.counts
    if (pieces := policy_for(options, changes.max_length).pieces(lengths)) is not None:
        lengths = pieces.lengths
        repeats = repeats[pieces.origins]
    counts = np.bincount(lengths, weights=repeats).astype(np.int64)
    return _DataLengths(Histogram.from_counts(counts), changes)
