"""What the official package checker would reject a result set for."""

from __future__ import annotations

from dataclasses import dataclass

from mlpack.checks.submission.logs.run import LogRun
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.side_files import RCP_BYPASS, SEED_BYPASS, WARNINGS_AS_ERRORS
from mlpack.checks.submission.tree import is_result_name
from mlpack.common.choices import Division


@dataclass(frozen=True)
class Rejections:
    """A check on which the official checker raises an exception counts as failed."""

    run_count: bool = False
    too_many_faults: bool = False  # runs that do not comply, or whose power files are wrong
    power: bool = False  # whatever the number of runs
    seeds: bool = False
    convergence: bool = False


def is_passed_over(results: ResultSet) -> bool:
    """The package checker looks only under `results/`, into the round's benchmarks."""
    if results.location.is_beside_results:
        return True
    is_in_package = results.location.whole and results.system.path is not None
    return is_in_package and results.folder_name not in mlperf.benchmarks_of(results.ruleset)


def rejections_of(results: ResultSet) -> Rejections:
    if is_passed_over(results):
        return Rejections()
    is_closed = _is_closed(results)
    return Rejections(
        run_count=_has_wrong_run_count(results),
        too_many_faults=_has_too_many_faults(results),
        power=results.power is not None and results.power.stops_the_checker,
        seeds=is_closed and not results.seeds.ok and not _is_bypassed(results, SEED_BYPASS),
        convergence=is_closed and _fails_convergence(results),
    )


def is_rejected_for(results: ResultSet, run: LogRun) -> bool:
    """Whether a fault of this log is more than the package checker overlooks."""
    rejections = rejections_of(results)
    if run.stops_the_checker and not is_passed_over(results):
        return True
    if rejections.too_many_faults and not run.is_compliant:
        return True
    seed_faults = results.seeds.unusable + results.seeds.repeated
    if rejections.seeds and any(run.explains(fault) for fault in seed_faults):
        return True
    return rejections.convergence and results.stops_rcp_check and run.is_damaged


def fails_by_werror(results: ResultSet, run: LogRun) -> bool:
    return run.repeats_a_key and results.has_switch(WARNINGS_AS_ERRORS)


def _is_closed(results: ResultSet) -> bool:
    """Only that exact word in the description turns the seed and RCP checks on."""
    if mlperf.version(results.ruleset) < (1,):
        return False
    return results.system.fields.get("division", results.division) == Division.CLOSED


def _is_bypassed(results: ResultSet, name: str) -> bool:
    return any(switch.name == name and switch.is_official for switch in results.switches)


def _has_wrong_run_count(results: ResultSet) -> bool:
    required = mlperf.required_runs(results.folder_name)
    required = required or mlperf.required_runs(results.benchmark)
    if required is None or not results.location.whole:
        return False
    runs = sum(is_result_name(run.path) for run in results.runs)
    return runs < required if results.is_weak_scaling else runs != required


def _has_too_many_faults(results: ResultSet) -> bool:
    faulty = {
        run.path.stem
        for run in results.runs
        if not run.is_compliant or fails_by_werror(results, run)
    }
    if results.power is not None:
        faulty.update(results.power.incomplete_runs, results.power.misnumbered_runs)
    # A log on its own is held to the compliance checker, which drops none.
    return len(faulty) > (results.allowance if results.location.whole else 0)


def _fails_convergence(results: ResultSet) -> bool:
    verdict = results.official_convergence
    if verdict is None or verdict.ok or results.benchmark == "minigo":  # which has no points
        return False
    return not (verdict.bypassable and _is_bypassed(results, RCP_BYPASS))
