"""`seed.*`, `rcp.*`, `submission.*` and `system.*`: a result set as a whole."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import NamedTuple

from mlpack.checks.rules.logs import for_all_logs
from mlpack.checks.rules.outcome import (
    Outcome,
    Outcomes,
    broken,
    counted,
    few,
    or_else,
    passed,
    skipped,
    warned,
)
from mlpack.checks.rules.registry import check
from mlpack.errors import brief
from mlpack.submission import official
from mlpack.submission.events import looks_like_log
from mlpack.submission.result_set import RCP_BYPASS, SEED_BYPASS, Fault, ResultSet
from mlpack.submission.system import REQUIRED_FIELDS, STATUSES, System
from mlpack.submission.tree import POWER, SCALING, is_result_name


class SystemInRound(NamedTuple):
    system: System | None
    ruleset: str


_Check = Callable[[ResultSet], Outcomes]


def _needs_whole_set(check: _Check) -> _Check:
    @wraps(check)
    def guarded(results: ResultSet) -> Outcomes:
        if not results.location.whole:
            yield skipped("this takes the whole result set: give its folder")
        elif results.logs or check.__name__ == "run_count":
            yield from check(results)

    return guarded


def _unless_bypassed(outcome: Outcome, results: ResultSet, bypass: str) -> Outcome:
    if outcome.status != "fail" or bypass not in results.bypasses:
        return outcome
    return outcome._replace(status="warn", message=f"{outcome.message} (let through by {bypass})")


def _seeds(faults: list[Fault], results: ResultSet, success: str) -> Outcomes:
    return for_all_logs(
        (_unless_bypassed(broken(*fault), results, SEED_BYPASS) for fault in faults),
        results,
        success,
    )


@check("seeds_logged")
def seeds_logged(results: ResultSet) -> Outcomes:
    return _seeds(results.seed_faults[0], results, "an integer seed is logged")


@check("seeds_differ")
@_needs_whole_set
def seeds_differ(results: ResultSet) -> Outcomes:
    if not results.seed_faults[1] and not any(log.all("seed") for log in results.logs):
        yield skipped("no seed is logged")
    else:
        yield from _seeds(
            results.seed_faults[1], results, "no seed is logged twice from one source line"
        )


@check("convergence")
@_needs_whole_set
def convergence(results: ResultSet) -> Outcomes:
    verdict = results.convergence
    if verdict.ok or not verdict.logs_at_fault:
        yield (passed if verdict.ok else skipped)(verdict.message)
    else:
        yield _unless_bypassed(
            broken(verdict.message), results, RCP_BYPASS if verdict.bypassable else ""
        )


@check("run_count")
@_needs_whole_set
def run_count(results: ResultSet) -> Outcomes:
    runs, required = (
        sum(is_result_name(log.path) for log in results.logs),
        official.required_runs(results.benchmark),
    )
    if not results.logs:
        yield broken("this folder has no result_*.txt")
    elif required is None:
        yield skipped("the benchmark is unknown, and so is the number of runs that it needs")
    else:
        figure = (
            f"{counted(runs, 'log')} named result_*.txt, where {results.benchmark} needs {required}"
        )
        yield passed(figure) if runs == required else broken(figure)


@check("file_names")
@_needs_whole_set
def file_names(results: ResultSet) -> Outcomes:
    misnamed = [log.path for log in results.logs if not is_result_name(log.path)]
    misnamed += [path for path in results.location.other_files if looks_like_log(path)]
    found = (
        broken("this log is not named result_*.txt, so the official tools pass it over", path)
        for path in misnamed
    )
    yield from or_else(found, passed("every log is named result_*.txt"))


@check("one_benchmark")
def one_benchmark(results: ResultSet) -> Outcomes:
    found = []
    for key, common in (
        ("submission_benchmark", results.benchmark),
        ("submission_division", results.logged_division),
    ):
        for log in results.logs:
            if (value := log.text(key)) not in (None, common):
                found.append(
                    broken(
                        f"{key} is {brief(value, 40)!r} here, but {brief(common, 40)!r} in the others",
                        log.path,
                        log.all(key)[0].lineno,
                    )
                )
    folder = Path(os.path.abspath(results.location.folder)).name
    if results.benchmark not in (None, folder) and (
        results.location.whole or official.required_runs(folder)
    ):
        # A copy may lie in a folder of any name, but not in that of another benchmark.
        judge = broken if official.required_runs(folder) or results.location.system_path else warned
        found.append(
            judge(
                f"the logs are of {brief(results.benchmark, 40)!r}, but their folder is {brief(folder, 40)!r}"
            )
        )
    if results.logged_division and results.division != results.logged_division:
        judge = (
            broken if results.division == "closed" else warned
        )  # closed logs also meet the open rules
        found.append(
            judge(
                f"the logs say {brief(results.logged_division, 40)!r}, "
                f"but the system description says {results.division!r}"
            )
        )
    yield from for_all_logs(found, results, "there is one benchmark and one division")


@check("different_runs")
@_needs_whole_set
def different_runs(results: ResultSet) -> Outcomes:
    """Two runs never log the same evaluations at the same milliseconds, whatever else was edited."""
    first_with: dict[tuple, Path] = {}
    found = []
    for log in results.logs:
        timeline = tuple(
            (e.timestamp, repr(e.logged))
            for key in ("run_start", "eval_accuracy", "run_stop")
            for e in log.all(key)
        )
        if timeline and (first := first_with.setdefault(timeline, log.path)) != log.path:
            found.append(broken(f"this is the same run as {first.name}", log.path))
    yield from for_all_logs(found, results, "no run is handed in twice")


@check("score")
@_needs_whole_set
def score(results: ResultSet) -> Outcomes:
    failed, dropped = (
        len(results.logs) - len(results.run_minutes),
        official.tolerated_runs(results.benchmark),
    )
    if results.stored_scaling is None:
        yield broken(
            'it must be JSON like {"scaling_factor": 1.02}', results.location.folder / SCALING
        )
    elif results.minutes is None:
        cause = (
            f"{failed} runs do not comply, where {dropped} may"
            if failed > dropped
            else "there are too few runs"
        )
        yield broken(f"there is no score: {cause}")
    else:
        figure = (
            f"the score is {results.minutes:.3f} minutes"
            + f", scaled by {results.stored_scaling:.4f}" * (results.stored_scaling != 1)
        )
        needed = (
            results.convergence.scaling_factor
            if results.has_set_checks and results.division != "open"
            else None
        )
        if needed and needed > results.stored_scaling * (1 + 1e-6):
            yield warned(
                f"{figure}, but the RCP check scales it by {needed:.4f}, which {SCALING} does not say"
            )
        else:
            yield passed(figure)


@check("bypasses")
def bypasses(results: ResultSet) -> Outcomes:
    for bypass, path in results.bypasses.items():
        yield broken(
            f"{bypass} is set for {results.location.folder.name}, so the committee must review that check",
            path,
        )


@check("power_files")
@_needs_whole_set
def power_files(results: ResultSet) -> Outcomes:
    power = results.location.folder / POWER
    if not os.path.isdir(power):
        return
    shapes = {log.path.stem: _power_shape(power / log.path.stem) for log in results.logs}
    usual = Counter(shape for shape in shapes.values() if shape).most_common(1)
    odd = [name for name, shape in shapes.items() if not shape or shape != usual[0][0]]
    failed = {*odd, *(log.path.stem for log in results.logs if not results.is_compliant(log))}
    judge = broken if len(failed) > official.tolerated_runs(results.benchmark) else warned
    message = f"the power files of {few(odd[:5], len(odd))} are missing, or differ in number from the other runs'"
    yield (
        judge(message, power)
        if odd
        else passed("every run has the same number of power files", power)
    )


def _power_shape(folder: Path) -> tuple[int, int] | None:
    names = os.listdir(folder) if os.path.isdir(folder) else None
    return (
        None
        if names is None
        else (sum(n.startswith("node") for n in names), sum(n.startswith("sw") for n in names))
    )


@check("system_description")
def system_description(evidence: SystemInRound) -> Outcomes:
    system, ruleset = evidence
    if system is None:
        yield skipped(
            "the set does not lie in results/<system>/<benchmark>, so its system is unknown"
        )
    elif system.fault:
        yield broken(system.fault, system.path, system.fault_line)
    elif missing := [name for name in REQUIRED_FIELDS if name not in system.fields]:
        yield broken(f"it lacks {', '.join(missing)}", system.path)
    elif official.version(ruleset) >= (4,) and system.fields["status"] not in STATUSES:
        yield broken(
            f"status is {brief(system.fields['status'], 60)!r}; required: one of {'; '.join(STATUSES)}",
            system.path,
        )
    else:
        yield passed("it has every required field", system.path)
