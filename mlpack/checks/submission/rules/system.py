"""`system.*`: the system description."""

from __future__ import annotations

from mlpack.checks.engine.outcome import Outcomes, broken, or_else, passed, skipped, warned
from mlpack.checks.engine.registry import check
from mlpack.checks.submission import official
from mlpack.checks.submission.system import (
    FIRST_ROUND_CHECKED_FOR_STATUS,
    FIRST_ROUND_WITH_STATUSES,
    REQUIRED_FIELDS,
    STATUSES,
    TEXT_FIELDS,
    System,
)
from mlpack.errors import brief


@check("system_description", official=True)
def system_description(system: System) -> Outcomes:
    if system.path is None:
        cause = "the set does not lie in results/<system>/<benchmark>"
        yield skipped(f"{cause}, so its system is unknown")
        return
    faults = (fault.rejected_if(True) for fault in _faults(system))
    yield from or_else(faults, passed("it has every required field", system.path))


def _faults(system: System) -> Outcomes:
    if system.fault:
        yield broken(system.fault, system.path, system.fault_line)
        return
    missing = [name for name in REQUIRED_FIELDS if name not in system.fields]
    if missing:
        yield broken(f"it lacks {', '.join(missing)}", system.path)
    not_text = [name for name in TEXT_FIELDS if not isinstance(system.fields.get(name, ""), str)]
    if not_text:
        message = (
            f"the official checker needs {', '.join(not_text)} as text in quotes, "
            "and raises an exception otherwise"
        )
        yield warned(message, system.path)
    if not system.is_plain_utf8:
        yield warned("the official checker needs UTF-8 without a byte order mark", system.path)
    yield from _wrong_status(system)


def _wrong_status(system: System) -> Outcomes:
    version = official.version(system.ruleset)
    if official.is_hpc(system.ruleset) or version < FIRST_ROUND_CHECKED_FOR_STATUS:
        return
    status = system.fields.get("status", STATUSES[0])
    if status in STATUSES:
        return
    message = f"status is {brief(status, 60)!r}; required: one of {'; '.join(STATUSES)}"
    if version >= FIRST_ROUND_WITH_STATUSES:
        yield broken(message, system.path)
    else:
        yield warned(f"{message}. The round accepted other words", system.path)
