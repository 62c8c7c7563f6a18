"""Is the ratio that someone claims the measured one, and is it possible at all?"""

from __future__ import annotations

from mlpack.checks.batch.committee import claim_of_two
from mlpack.checks.engine.outcome import Outcomes, broken, passed, skipped
from mlpack.checks.engine.registry import check
from mlpack.checks.packs.audit_evidence import Audit
from mlpack.checks.packs.rules.wording import NO_MAX_LENGTH, unreadable
from mlpack.common.wording import counted


@check("claimed_ratio")
def claim_is_measured(audit: Audit, *, tolerance: float) -> Outcomes:
    ratio = audit.inspection.ratio
    if ratio is None:
        yield unreadable(audit.inspection)
        return
    if audit.claim is None or not ratio:
        return
    error = abs(audit.claim / ratio - 1)
    figure = (
        f"the claim of {audit.claim:g} is {error:.1%} off the measured {ratio:.3f}, "
        f"where the limit is {tolerance:.0%}"
    )
    if error <= tolerance:
        yield passed(figure)
    else:
        yield broken(f"{figure}. Report {ratio:.3f} times the packs in a step")


@check("possible_ratio")
def claim_is_possible(audit: Audit, *, tolerance: float) -> Outcomes:
    recount = audit.inspection.recount
    if recount is None:
        yield unreadable(audit.inspection)
        return
    if audit.lower_bound is None:
        yield skipped(NO_MAX_LENGTH)
        return
    best = recount.sequences / audit.lower_bound
    figure = (
        f"under these limits it takes at least {counted(audit.lower_bound, 'pack')}, "
        f"a ratio of {best:.3f} at most"
    )
    if audit.claim is not None and audit.claim > best * (1 + tolerance):
        yield broken(f"the claim of {audit.claim:g} is impossible: {figure}")
    else:
        yield passed(figure)


@check("claimed_factor_of_two")
def claim_of_two_is_covered(audit: Audit, *, tolerance: float) -> Outcomes:
    if audit.inspection.recount is None:
        yield unreadable(audit.inspection)
    elif audit.claim is not None:
        yield from claim_of_two(audit.claim, audit.inspection.algorithm, tolerance)
