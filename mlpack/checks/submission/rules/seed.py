"""`seed.*`: the official seed check, and what it misses."""

from __future__ import annotations

from collections.abc import Iterable

from mlpack.checks.engine.outcome import Outcome, Outcomes, broken, skipped, warned
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.official.rejections import rejections_of
from mlpack.checks.submission.official.seeds import FIRST_ROUND_WITH_SEEDS, SeedFault, shared_seeds
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import (
    for_all_logs,
    for_measured_logs,
    log_names,
    needs_whole_set,
    unless_bypassed,
)
from mlpack.checks.submission.side_files import SEED_BYPASS
from mlpack.common.errors import brief
from mlpack.common.wording import counted


@check("seeds_logged", official=True)
def seeds_logged(results: ResultSet) -> Outcomes:
    faults = _report(results, results.seeds.unusable)
    if all(run.log.broken for run in results.runs) and results.runs and not faults:
        yield skipped("no log can be read whole")
        return
    success = "an integer seed is logged"
    if results.seeds.unusable:
        success += ", wherever the log is whole,"
    yield from for_all_logs(results, faults, success)


@check("seeds_differ", official=True)
@needs_whole_set
def seeds_differ(results: ResultSet) -> Outcomes:
    if any(log.all("seed") for log in results.logs):
        success = "no seed is logged twice from one source line"
        yield from for_all_logs(results, _report(results, results.seeds.repeated), success)
    else:
        yield skipped("no seed is logged")


def _report(results: ResultSet, faults: Iterable[SeedFault]) -> list[Outcome]:
    runs = {run.path: run for run in results.runs}
    own = [fault for fault in faults if not runs[fault.path].explains(fault)]
    # Runs have always needed seeds of their own, but not always had to log them.
    is_early = mlperf.version(results.ruleset) < FIRST_ROUND_WITH_SEEDS
    accepted = [fault for fault in own if is_early and fault.kind != "shared"]
    outcomes = [
        unless_bypassed(results, broken(fault.message, fault.path, fault.line), SEED_BYPASS)
        for fault in own
        if fault not in accepted
    ]
    if accepted:
        first = accepted[0]
        message = (
            f"{first.message} (in {len(accepted)} of {counted(len(runs), 'log')}). "
            "The rule on logging seeds is newer than this round: it dates from Training v4.1"
        )
        outcomes.append(warned(message, first.path, first.line))
    return [outcome.rejected_if(rejections_of(results).seeds) for outcome in outcomes]


@check("seed_values_differ")
def seed_values_differ(results: ResultSet) -> Outcomes:
    logs = results.logs
    if sum(bool(log.all("seed")) for log in logs) < 2:
        return
    reported = {fault.path for fault in results.seeds.repeated if fault.kind == "shared"}
    shared = [seed for seed in shared_seeds(logs) if not reported.issuperset(seed.paths[1:])]
    if shared:
        value, paths, line = shared[0]
        message = (
            f"{len(paths)} runs log the seed {brief(value, 40)}, from different source lines or "
            f"paths: {log_names(paths)}"
        )
        if len(shared) > 1:
            message += f". In all, {len(shared):,} seeds are shared"
        yield broken(message, paths[1], line)
    elif not reported:
        yield from for_all_logs(results, [], "no two runs have one seed")


@check("one_seed_per_run")
def one_seed_per_run(results: ResultSet) -> Outcomes:
    logs = [run.log for run in results.measured_runs if run.log.all("seed")]
    repeating = {fault.path for fault in results.seeds.repeated}
    several = [log for log in logs if len(log.all("seed")) > 1 and log.path not in repeating]
    if several:
        events = several[0].all("seed")
        message = (
            f"{len(events):,} seeds are logged in this run, and several in {len(several)} of "
            f"{counted(len(logs), 'run')}; the official checker warns of that"
        )
        yield broken(message, several[0].path, events[1].lineno)
    elif logs and not repeating:
        yield from for_measured_logs(results, [], "there is at most one seed")
