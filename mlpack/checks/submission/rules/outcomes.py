"""What the checks on result sets share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from pathlib import Path

from mlpack.checks.engine.outcome import Outcome, Outcomes, few, or_else, passed, skipped
from mlpack.checks.submission.result_set import ResultSet
from mlpack.common.wording import counted

NOT_WHOLE = "this takes the whole result set: give its folder"

_MAX_LOGS_NAMED = 4

_SetCheck = Callable[[ResultSet], Outcomes]


def needs_whole_set(function: _SetCheck) -> _SetCheck:
    """Skip a part of a set. Say nothing of an empty one, which `submission.runs` reports."""

    @wraps(function)
    def guarded(results: ResultSet) -> Outcomes:
        if not results.location.whole:
            yield skipped(NOT_WHOLE)
        elif results.logs:
            yield from function(results)

    return guarded


def for_all_logs(results: ResultSet, faults: Iterable[Outcome], success: str) -> Outcomes:
    """The faults or, if there are none, one pass for all the logs."""
    return _faults_or_pass(len(results.runs), faults, success)


def for_measured_logs(results: ResultSet, faults: Iterable[Outcome], success: str) -> Outcomes:
    """The same for a rule that leaves out the runs that do not count."""
    return _faults_or_pass(len(results.measured_runs), faults, success)


def once_for_set(results: ResultSet, faults: Iterable[Outcome]) -> list[Outcome]:
    """Runs share their configuration, so the first one's fault stands for the others'."""
    found = list(faults)
    logs = list(dict.fromkeys(Path(fault.path or "") for fault in found))
    if len(logs) < 2:
        return found[:1]
    extent = f"{len(logs)} of {len(results.runs)} runs"
    if len(logs) < len(results.runs):
        extent += f": {log_names(logs)}"
    return [found[0]._replace(message=f"{found[0].message} ({extent})")]


def _faults_or_pass(logs: int, faults: Iterable[Outcome], success: str) -> Outcomes:
    if logs:
        yield from or_else(faults, passed(f"{success} in {counted(logs, 'log')}"))


def log_names(paths: Sequence[Path]) -> str:
    return few((path.name for path in paths[:_MAX_LOGS_NAMED]), len(paths))


def unless_bypassed(results: ResultSet, fault: Outcome, bypass: str) -> Outcome:
    if not results.has_switch(bypass):
        return fault
    return fault._replace(status="warn", message=f"{fault.message} (let through by {bypass})")
