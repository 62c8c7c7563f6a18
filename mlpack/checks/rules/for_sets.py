"""What the checks on result sets share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps

from mlpack.checks.rules.outcome import Outcome, Outcomes, counted, or_else, passed, skipped
from mlpack.submission.result_set import ResultSet

NOT_WHOLE = "this takes the whole result set: give its folder"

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
    if results.logs:
        yield from or_else(faults, passed(f"{success} in {counted(len(results.logs), 'log')}"))


def unless_bypassed(results: ResultSet, fault: Outcome, bypass: str) -> Outcome:
    if bypass not in results.bypasses:
        return fault
    return fault._replace(status="warn", message=f"{fault.message} (let through by {bypass})")
