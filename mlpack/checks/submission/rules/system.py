"""`system.*`: the system description."""

from __future__ import annotations

from mlpack.checks.engine.outcome import Outcomes, broken, few, or_else, passed, skipped, warned
from mlpack.checks.engine.registry import check
from mlpack.checks.submission.contradictions import find_contradictions
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.official.requirements import show
from mlpack.checks.submission.result_set import ResultSet
from mlpack.checks.submission.rules.outcomes import for_all_logs, once_for_set
from mlpack.checks.submission.system import (
    FIRST_ROUND_CHECKED_FOR_STATUS,
    FIRST_ROUND_WITH_STATUSES,
    PLACEHOLDER,
    REQUIRED_FIELDS,
    STATUSES,
    TEXT_FIELDS,
    System,
)
from mlpack.common.errors import brief
from mlpack.common.wording import counted

_MAX_FIELDS_NAMED = 4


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
    version = mlperf.version(system.ruleset)
    if mlperf.is_hpc(system.ruleset) or version < FIRST_ROUND_CHECKED_FOR_STATUS:
        return
    status = system.fields.get("status", STATUSES[0])
    if status in STATUSES:
        return
    message = f"status is {brief(status, 60)!r}; required: one of {'; '.join(STATUSES)}"
    if version >= FIRST_ROUND_WITH_STATUSES:
        yield broken(message, system.path)
    else:
        yield warned(f"{message}. The round accepted other words", system.path)


@check("no_placeholders")
def no_placeholders(system: System) -> Outcomes:
    names = [name for name in system.fields if PLACEHOLDER.search(system.text(name).strip())]
    shown = [
        f"{brief(name, 40)} is {show(system.text(name))}" for name in names[:_MAX_FIELDS_NAMED]
    ]
    if names:
        message = f"it still has {counted(len(names), 'placeholder')}: {few(shown, len(names))}"
        yield broken(message, system.path)
    elif system.fields:
        yield passed("no field holds a placeholder", system.path)


@check("system_as_logged")
def system_as_logged(results: ResultSet) -> Outcomes:
    system = results.system
    if not system.fields:
        return
    faults = []
    for log in results.logs:
        if found := list(find_contradictions(log, system)):
            compared = "; ".join(
                f"{key} is {show(log.all(key)[0].logged)}, "
                f"but {field} is {show(system.fields[field])}"
                for key, field in found
            )
            message = f"the log contradicts its system description: {compared}"
            faults.append(broken(message, log.path, log.all(found[0].key)[0].lineno))
    yield from for_all_logs(results, once_for_set(results, faults), "the system is as described")
