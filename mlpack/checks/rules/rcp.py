"""`rcp.*`: the official check against the reference convergence points."""

from __future__ import annotations

from mlpack.checks.rules.for_sets import needs_whole_set, unless_bypassed
from mlpack.checks.rules.outcome import Outcomes, broken, passed, skipped
from mlpack.checks.rules.registry import check
from mlpack.submission.result_set import ResultSet
from mlpack.submission.side_files import RCP_BYPASS


@check("convergence")
@needs_whole_set
def not_faster_than_reference(results: ResultSet) -> Outcomes:
    convergence = results.convergence
    if convergence is None:
        return
    if convergence.ok:
        yield passed(convergence.message)
    elif not convergence.logs_at_fault:
        yield skipped(convergence.message)
    elif convergence.bypassable:
        yield unless_bypassed(results, broken(convergence.message), RCP_BYPASS)
    else:
        yield broken(convergence.message)
