"""Run rules on evidence, and then decide which findings fail the verdict."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mlpack.checks.engine.catalogue import CHECKS, Evidence
from mlpack.checks.engine.causes import with_each_cause_once
from mlpack.checks.engine.outcome import Outcome
from mlpack.checks.engine.registry import Aspect
from mlpack.checks.engine.rule_files import FAMILIES, Rule, RuleSet, Scope
from mlpack.checks.engine.scope import is_among
from mlpack.checks.engine.waivers import Waiver, load_waivers
from mlpack.common.errors import MlpackError, require_choice
from mlpack.common.results import Finding
from mlpack.storage import PathLike, local_path

_MAX_REASONS_SHOWN = 3
# A run without a trace is missing evidence for both families.
_ALSO_EVIDENCE_FOR = {"coverage.traced": "order"}
_FLAG = re.compile(r"(?<!\S)--([a-z][a-z-]*)")


class Subject(NamedTuple):
    """What a piece of evidence is about."""

    path: str
    name: str = ""  # of its set in a blend, which each message starts with
    result_set: str | None = None  # the path of the one that it belongs to...
    result_sets: Mapping[str, str] = {}  # ...or of those that may hold its files, by absolute path

    def result_set_of(self, path: str) -> str | None:
        if self.result_set or not self.result_sets:
            return self.result_set
        absolute = Path(os.path.abspath(path))
        owners = (self.result_sets.get(str(parent)) for parent in (absolute, *absolute.parents))
        return next(filter(None, owners), None)


class Judgement(NamedTuple):
    """On one piece of evidence."""

    findings: list[Finding]
    rests_on: dict[str, list[str]]  # by the rules' ids


def apply_rules(
    rules: RuleSet,
    scope: Scope,
    evidence: Evidence,
    subject: Subject,
    *,
    aspect: Aspect = Aspect.BOTH,
) -> Judgement:
    """Run each rule whose check takes this class of evidence, and judges this `aspect`."""
    judgement = Judgement([], {})
    for rule in rules.rules:
        check = CHECKS[rule.check]
        if check.aspect not in aspect:
            continue
        if isinstance(evidence, check.evidence_class) and rule.applies_to(scope):
            tables = {name: rule.table(name) for name in check.tables}
            outcomes = check.function(evidence, **rule.thresholds, **tables)
            if is_among(scope.benchmark, rule.optional_for):
                outcomes = (outcome for outcome in outcomes if outcome.status != "skip")
            judgement.findings.extend(_finding(rule, outcome, subject) for outcome in outcomes)
            judgement.rests_on[rule.id] = [
                other.id for name in check.rests_on for other in rules.rules if other.check == name
            ]
    return judgement


def _finding(rule: Rule, outcome: Outcome, subject: Subject) -> Finding:
    path = outcome.path or subject.path
    return Finding(
        rule=rule.id,
        status=rule.severity if outcome.status == "fail" else outcome.status,
        message=f"{subject.name}: {outcome.message}" if subject.name else outcome.message,
        path=path,
        line=outcome.line,
        title=rule.title,
        source=rule.source,
        standing=rule.standing,
        remedy=rule.remedy if outcome.status in ("fail", "warn") else "",
        official=outcome.official,
        result_set=subject.result_set_of(path),
    )


class Decision(NamedTuple):
    findings: list[Finding]
    notes: list[str]  # on waivers that covered nothing


class Policy:
    """How findings count, given these arguments of `check` and `audit`."""

    def __init__(
        self,
        waivers: PathLike | None,
        strict: bool,
        require: Iterable[str],
        official: bool = False,
        fail_on_warnings: bool = False,
    ) -> None:
        self._required = _parse_families(require)
        self._strict = strict
        self._fails_on_warnings = strict or fail_on_warnings
        self._official = official
        if official and (self._fails_on_warnings or self._required):
            cause = (
                "with `official`, only the official checks fail; "
                "`strict`, `fail_on_warnings` and `require` add more"
            )
            raise MlpackError(cause, "Give one or the other.")
        self._waivers = [] if waivers is None else load_waivers(local_path(waivers, "`waivers`"))

    def decide(self, judgements: list[Judgement], where: str) -> Decision:
        """Mark each finding as waived or blocking. `where` stands for all that was checked."""
        findings = [finding for judgement in judgements for finding in judgement.findings]
        _require_something_checked(findings, where)
        decided = []
        used: set[Waiver] = set()
        for own, rests_on in (*judgements, Judgement(self._absent_families(findings, where), {})):
            counted = map(_by_official_checks, own) if self._official else own
            waived = [self._with_waiver(finding, used) for finding in counted]
            decided += [
                finding if finding.waived else replace(finding, blocking=self._blocks(finding))
                for finding in with_each_cause_once(waived, rests_on)
            ]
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

    def _with_waiver(self, finding: Finding, used: set[Waiver]) -> Finding:
        for waiver in self._waivers if finding.status != "pass" else ():
            if waiver.covers(finding):
                used.add(waiver)
                status = "warn" if finding.status == "fail" else finding.status
                return replace(finding, status=status, waived=True, waiver_reason=waiver.reason)
        return finding

    def _blocks(self, finding: Finding) -> bool:
        if finding.status == "warn":
            return self._fails_on_warnings
        if finding.status == "skip" and finding.rests_on is None:  # otherwise its cause decides
            families = {finding.family, _ALSO_EVIDENCE_FOR.get(finding.rule)}
            return self._strict or not self._required.isdisjoint(families)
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
