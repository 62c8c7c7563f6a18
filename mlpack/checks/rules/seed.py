"""`seed.*`: the official seed check."""

from __future__ import annotations

from collections.abc import Iterable

from mlpack.checks.rules.for_sets import for_all_logs, needs_whole_set, unless_bypassed
from mlpack.checks.rules.outcome import Outcomes, broken, skipped
from mlpack.checks.rules.registry import check
from mlpack.submission.result_set import ResultSet
from mlpack.submission.seeds import SeedFault
from mlpack.submission.side_files import SEED_BYPASS


@check("seeds_logged")
def seeds_logged(results: ResultSet) -> Outcomes:
    return _report(results, results.seeds.unusable, "an integer seed is logged")


@check("seeds_differ")
@needs_whole_set
def seeds_differ(results: ResultSet) -> Outcomes:
    if any(log.all("seed") for log in results.logs):
        success = "no seed is logged twice from one source line"
        yield from _report(results, results.seeds.repeated, success)
    else:
        yield skipped("no seed is logged")


def _report(results: ResultSet, faults: Iterable[SeedFault], success: str) -> Outcomes:
    outcomes = (
        unless_bypassed(results, broken(fault.message, fault.path, fault.line), SEED_BYPASS)
        for fault in faults
    )
    return for_all_logs(results, outcomes, success)
