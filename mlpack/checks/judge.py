"""Run rules on evidence, then apply waivers, `--strict` and `--require`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from mlpack.checks.catalogue import CHECKS, Evidence
from mlpack.checks.rule_files import FAMILIES, RuleSet, Scope
from mlpack.checks.yaml_files import load_document
from mlpack.errors import MlpackError, require_choice
from mlpack.files import PathLike
from mlpack.results import Finding


@dataclass(frozen=True)
class Waiver:
    rule: str
    path: str
    reason: str
    folder: Path

    def covers(self, finding: Finding) -> bool:
        """The path is the finding's own or a folder above it: whole names, from any depth, or a pattern."""
        if not fnmatchcase(finding.rule, self.rule):
            return False
        if finding.path is None:
            return self.path in ("*", "**", ".")
        absolute = PurePath(os.path.abspath(finding.path))
        wanted = self.path.replace("\\", "/").rstrip("/")
        patterns = [os.path.abspath(base / wanted) for base in (self.folder, Path())] + [
            f"*/{wanted}"
        ]
        return any(
            str(p) == text or fnmatchcase(str(p), text)
            for p in (absolute, *absolute.parents)
            for text in patterns
        )


class Policy:
    def __init__(self, waivers: PathLike | None, strict: bool, require: Iterable[str]) -> None:
        listed = [require] if isinstance(require, str) else require
        self.required = [
            name.strip(" .") for text in listed for name in text.split(",") if name.strip()
        ]
        for family in self.required:
            require_choice("the family", family, FAMILIES)
        self.strict, self.waivers = strict, [] if waivers is None else _load_waivers(Path(waivers))

    def decide(self, findings: list[Finding], where: str) -> tuple[list[Finding], list[str]]:
        """The findings as they count, and notes on waivers that covered nothing."""
        if all(finding.status == "skip" for finding in findings):
            reasons = "; ".join(list(dict.fromkeys(finding.message for finding in findings))[:3])
            raise MlpackError(
                f"nothing could be checked: {reasons or 'no rule applies'}",
                "Give more evidence.",
                where,
            )
        absent = set(self.required) - {finding.family for finding in findings}
        message = "no rule of this required family applies to what was given"
        findings = findings + [
            Finding(f"{name}.required", "skip", message, where, title=message)
            for name in sorted(absent)
        ]
        used: set[Waiver] = set()
        decided = [self._decide(finding, used) for finding in findings]
        return decided, [
            f"the waiver of {w.rule} for {w.path} covers nothing"
            for w in self.waivers
            if w not in used
        ]

    def _decide(self, finding: Finding, used: set[Waiver]) -> Finding:
        if finding.status == "pass":
            return finding
        if waiver := next((waiver for waiver in self.waivers if waiver.covers(finding)), None):
            used.add(waiver)
            status = "warn" if finding.status == "fail" else finding.status
            return replace(finding, status=status, waived=True, waiver_reason=waiver.reason)
        required = finding.status == "skip" and finding.family in self.required
        return replace(finding, blocking=finding.status == "fail" or self.strict or required)


def apply_rules(rules: RuleSet, scope: Scope, evidence: Evidence, path: str) -> Iterator[Finding]:
    """`path` stands in for outcomes that name none of their own."""
    for rule in rules.rules:
        check = CHECKS[rule.check]
        if not isinstance(evidence, check.evidence_class) or not rule.applies_to(scope):
            continue
        for outcome in check.function(evidence, **rule.thresholds):
            yield Finding(
                rule.id,
                rule.severity if outcome.status == "fail" else outcome.status,
                outcome.message,
                outcome.path or path,
                outcome.line,
                title=rule.title,
                source=rule.source,
                standing=rule.standing,
                remedy=rule.remedy if outcome.status in ("fail", "warn") else "",
            )


def _load_waivers(path: Path) -> list[Waiver]:
    content = load_document(path, "waivers.schema.json").content
    entries = content["waivers"] if isinstance(content, dict) else content
    return [
        Waiver(entry["rule"], entry["path"], entry["reason"].strip(), path.parent)
        for entry in entries
    ]
