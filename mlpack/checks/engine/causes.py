"""Report each cause once. A finding is only folded into one that stands, so no verdict changes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

from mlpack.checks.engine.outcome import few
from mlpack.common.results import Finding

_GRAVITY = {"warn": 1, "fail": 2}
_OF_ALL_RUNS = "order"  # this family judges the loader, which all runs share
_MAX_RUNS_NAMED = 4


def with_each_cause_once(
    findings: list[Finding], rests_on: Mapping[str, list[str]]
) -> list[Finding]:
    """They are on one piece of evidence. `rests_on` has rule ids, the deepest cause first."""
    faults = [each for each in findings if each.status in _GRAVITY and not each.waived]
    reported: list[Finding] = []
    for finding in findings:
        if finding.status not in _GRAVITY or finding.waived:
            reported.append(finding)
            continue
        cause = _cause_of(finding, faults, rests_on.get(finding.rule, []))
        alike = [
            each for each in faults if (each.rule, each.status) == (finding.rule, finding.status)
        ]
        if finding.family != _OF_ALL_RUNS or not (cause or finding.status == "fail"):
            alike = [finding]
        if finding is not alike[0]:
            continue
        if cause is not None:
            # Any statistic on a faulty order would only mislead. A count still holds.
            seen = "it would object too" if finding.family == _OF_ALL_RUNS else finding.message
            message = f"{cause} may explain this, so mend that first: {seen}"
            finding = replace(finding, status="skip", message=message, remedy="", rests_on=cause)
        elif others := {
            PurePath(each.path or "").name for each in alike if each.path != finding.path
        }:
            names = few(sorted(others)[:_MAX_RUNS_NAMED], len(others))
            finding = replace(finding, message=f"{finding.message}. It also fails for {names}")
        reported.append(finding)
    return reported


def _cause_of(finding: Finding, faults: list[Finding], rules: list[str]) -> str | None:
    causes = {
        each.rule
        for each in faults
        if _GRAVITY[each.status] >= _GRAVITY[finding.status]
        and (each.family == _OF_ALL_RUNS or each.path == finding.path)
    }
    return next((rule for rule in rules if rule in causes), None)
