"""Run rules on evidence, and then decide which findings fail the verdict."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from mlpack.checks.catalogue import CHECKS, Evidence
from mlpack.checks.rule_files import FAMILIES, Rule, RuleSet, Scope
from mlpack.checks.rules.outcome import Outcome
from mlpack.checks.rules.schedules import Schedule
from mlpack.checks.waivers import Waiver, load_waivers
from mlpack.errors import MlpackError, require_choice
from mlpack.results import Finding
from mlpack.storage import PathLike, local_path

_MAX_REASONS_SHOWN = 3
_FLAG = re.compile(r"(?<!\S)--([a-z][a-z-]*)")


def apply_rules(
    rules: RuleSet, scope: Scope, evidence: Evidence, path: str, *, of_steps: bool | None = None
) -> Iterator[Finding]:
    """Run each rule whose check takes this class of evidence. `path` is where the evidence is.

    `of_steps` picks only the checks on steps, or only the others.
    """
    for rule in rules.rules:
        check = CHECKS[rule.check]
        if of_steps not in (None, check.is_of_steps):
            continue
        if isinstance(evidence, check.evidence_class) and rule.applies_to(scope):
            arguments: dict[str, Any] = dict(rule.thresholds)
            if check.takes_schedules:
                arguments["schedules"] = [Schedule(**fields) for fields in rule.schedules]
            for outcome in check.function(evidence, **arguments):
                yield _finding(rule, outcome, path)


def _finding(rule: Rule, outcome: Outcome, path: str) -> Finding:
    return Finding(
        rule=rule.id,
        status=rule.severity if outcome.status == "fail" else outcome.status,
        message=outcome.message,
        path=outcome.path or path,
        line=outcome.line,
        title=rule.title,
        source=rule.source,
        standing=rule.standing,
        remedy=rule.remedy if outcome.status in ("fail", "warn") else "",
        official=outcome.official,
    )


class Decision(NamedTuple):
    findings: list[Finding]
    notes: list[str]  # on waivers that covered nothing


class Policy:
    """How findings count, given the `waivers`, `strict`, `require` and `official` arguments."""

    def __init__(
        self,
        waivers: PathLike | None,
        strict: bool,
        require: Iterable[str],
        official: bool = False,
    ) -> None:
        self._required = _parse_families(require)
        self._strict = strict
        self._official = official
        if official and (strict or self._required):
            cause = (
                "with `official`, only the official checks fail; `strict` and `require` add more"
            )
            raise MlpackError(cause, "Give one or the other.")
        self._waivers = [] if waivers is None else load_waivers(local_path(waivers, "`waivers`"))

    def decide(self, findings: list[Finding], where: str) -> Decision:
        """Mark each finding as waived or blocking. `where` stands for all that was checked."""
        _require_something_checked(findings, where)
        decided = []
        used = set()
        for finding in findings + self._absent_families(findings, where):
            if self._official:
                finding = _by_official_checks(finding)
            waiver = self._waiver_for(finding)
            if waiver is None:
                decided.append(replace(finding, blocking=self._blocks(finding)))
                continue
            used.add(waiver)
            status = "warn" if finding.status == "fail" else finding.status
            decided.append(
                replace(finding, status=status, waived=True, waiver_reason=waiver.reason)
            )
        notes = [
            f"the waiver of {waiver.rule} for {waiver.path} covers nothing"
            for waiver in self._waivers
            if waiver not in used
        ]
        return Decision(decided, notes)

    def _absent_families(self, findings: list[Finding], where: str) -> list[Finding]:
        absent = self._required - {finding.family for finding in findings}
        message = "no rule of this required family applies to what was given"
        return [
            Finding(f"{family}.required", "skip", message, where, title=message)
            for family in sorted(absent)
        ]

    def _waiver_for(self, finding: Finding) -> Waiver | None:
        if finding.status != "pass":
            for waiver in self._waivers:
                if waiver.covers(finding):
                    return waiver
        return None

    def _blocks(self, finding: Finding) -> bool:
        if finding.status == "warn":
            return self._strict
        if finding.status == "skip":
            return self._strict or finding.family in self._required
        return finding.status == "fail"


def _by_official_checks(finding: Finding) -> Finding:
    if finding.official:
        return replace(finding, status="fail")
    return replace(finding, status="warn") if finding.status == "fail" else finding


def _parse_families(require: Iterable[str]) -> set[str]:
    """Each item may list several, as "order,coverage"."""
    listed = require if isinstance(require, str) else ",".join(require)
    families = [name.strip(" .") for name in listed.split(",") if name.strip()]
    for family in families:
        require_choice("`require`: the family", family, FAMILIES)
    return set(families)


def _require_something_checked(findings: list[Finding], where: str) -> None:
    if any(finding.status != "skip" for finding in findings):
        return
    messages = list(dict.fromkeys(finding.message for finding in findings))
    reasons = "; ".join(messages[:_MAX_REASONS_SHOWN]) or "no rule applies"
    # A finding names flags, but an error names arguments.
    reasons = _FLAG.sub(lambda flag: f"`{flag[1].replace('-', '_')}`", reasons)
    raise MlpackError(f"nothing could be checked: {reasons}", "Give more evidence.", where)
