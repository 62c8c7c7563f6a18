"""`system.*`: the system description."""

from __future__ import annotations

from mlpack.checks.rules.outcome import Outcomes, broken, passed, skipped
from mlpack.checks.rules.registry import check
from mlpack.errors import brief
from mlpack.submission import official
from mlpack.submission.system import FIRST_ROUND_WITH_STATUSES, REQUIRED_FIELDS, STATUSES, System


@check("system_description")
def system_description(system: System) -> Outcomes:
    missing = [name for name in REQUIRED_FIELDS if name not in system.fields]
    has_fixed_statuses = official.version(system.ruleset) >= FIRST_ROUND_WITH_STATUSES
    if system.path is None:
        cause = "the set does not lie in results/<system>/<benchmark>"
        yield skipped(f"{cause}, so its system is unknown")
    elif system.fault:
        yield broken(system.fault, system.path, system.fault_line)
    elif missing:
        yield broken(f"it lacks {', '.join(missing)}", system.path)
    elif has_fixed_statuses and system.fields["status"] not in STATUSES:
        status = brief(system.fields["status"], 60)
        yield broken(f"status is {status!r}; required: one of {'; '.join(STATUSES)}", system.path)
    else:
        yield passed("it has every required field", system.path)
