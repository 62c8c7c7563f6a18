"""How reports show findings. They are grouped, so that one fault in ten logs reads as one."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from mlpack.common.results import STATUSES, Finding, Report, findings_by_result_set

# What differs between the messages for one fault in several logs: numbers, and a log's name.
_VARYING = re.compile(r"(?<![\w.])[-+]?[0-9][0-9,]*(\.[0-9]+)?(e[-+]?[0-9]+)?|result_\w+\.txt")
_STANDINGS = {
    "proposed": "only a proposal, not a binding rule",
    "practice": "a practice, not a binding rule",
}
_PAST_TENSE = {"fail": "failed", "warn": "warned", "skip": "skipped", "pass": "passed"}
_MAX_PLACES_SHOWN = 4
# These warnings put a result itself in doubt, so they come before the others, in this order.
_GRAVE_WARNINGS = (
    *("submission.same_curves", "submission.reused_logs", "log.checkpoint", "log.past_target"),
    *("log.stop_time", "log.early_data", "log.data_size", "log.eval_interval", "log.eval_schedule"),
    *("log.hyperparameters", "submission.bypass", "log.init_time"),
)


@dataclass(frozen=True)
class Group:
    """Findings that say the same thing. The first speaks for them all."""

    findings: list[Finding]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def label(self) -> str:
        return "waived" if self.first.waived else self.first.status

    @property
    def urgency(self) -> tuple[bool, int, int]:
        """The lowest is the gravest."""
        rules = (*_GRAVE_WARNINGS, self.first.rule)
        rank = rules.index(self.first.rule) if self.first.status == "warn" else 0
        return not self.first.blocking, STATUSES.index(self.first.status), rank

    @property
    def details(self) -> list[str]:
        return standing_lines(self.first) + advice_lines(self.first)

    @property
    def places(self) -> str:
        """The first place in full, and a few more without the folder that they share with it."""
        hidden = len(self.findings) - _MAX_PLACES_SHOWN
        if hidden > 0 and self.first.status == "skip":
            return f"{len(self.findings):,} places"
        folder = os.path.dirname(self.first.path or "")
        shown = [place_of(self.first)]
        for finding in self.findings[1:_MAX_PLACES_SHOWN]:
            place = place_of(finding)
            shown.append(os.path.basename(place) if os.path.dirname(place) == folder else place)
        listed = ", ".join(shown)
        return f"{listed} and {hidden:,} more" if hidden > 0 else listed


class _Likeness(NamedTuple):
    status: str
    rule: str
    waiver_reason: str | None
    folder: str
    wording: str


def grouped(report: Report) -> list[Group]:
    """Failures first. A submission's passes are left to its table of result sets."""
    shown = [each for each in report.findings if each.status != "pass" or not report.results]
    return groups_of(shown)


def groups_of(findings: Iterable[Finding]) -> list[Group]:
    alike = defaultdict(list)
    for finding in findings:
        alike[_likeness(finding)].append(finding)
    return sorted(map(Group, alike.values()), key=lambda group: group.urgency)


def _likeness(finding: Finding) -> _Likeness:
    return _Likeness(
        status=finding.status,
        rule=finding.rule,
        waiver_reason=finding.waiver_reason,
        folder=os.path.dirname(finding.path or "") if _is_fault(finding) else "",
        wording="" if finding.status == "pass" else _VARYING.sub("#", finding.message),
    )


def _is_fault(finding: Finding) -> bool:
    return finding.status in ("fail", "warn")


def needs_attention(finding: Finding) -> bool:
    """Whether CI should point at it. Passes, and skips that do not count, are left out."""
    return finding.blocking or finding.waived or finding.status == "warn"


def place_of(finding: Finding) -> str:
    path = finding.path or ""
    return f"{path}:{finding.line}" if finding.line else path


def standing_lines(finding: Finding) -> list[str]:
    """Why a finding does not fail the verdict, or where it would."""
    lines = [f"waived: {finding.waiver_reason}"] if finding.waived else []
    if finding.official and not finding.blocking:
        lines.append("note: today's official checkers reject the submission for this")
    return lines


def advice_lines(finding: Finding) -> list[str]:
    """How to mend a fault, and who says that it is one."""
    if not _is_fault(finding) or not finding.source:
        return []
    lines = [f"fix: {finding.remedy}"] if finding.remedy else []
    standing = _STANDINGS.get(finding.standing, finding.standing)
    return [*lines, f"rule: {finding.source} ({standing})"]


def full_message(finding: Finding) -> str:
    """The message and its details on one line."""
    details = [line.rstrip(".") for line in standing_lines(finding) + advice_lines(finding)]
    return ". ".join([finding.message, *details])


def set_labels(report: Report) -> list[str]:
    """Each result set's verdict, but "warn" for one that passes with a warning."""
    warnings = [each for each in report.findings if each.status == "warn"]
    by_set = findings_by_result_set(report.results, warnings)
    return [
        "warn" if result.verdict == "pass" and by_set[result.path] else result.verdict or "?"
        for result in report.results
    ]


def tally(report: Report) -> str:
    """Such as "2 failed, 7 passed; 1 waived". Of several result sets, it counts those."""
    counts = report.counts
    if len(report.results) > 1:
        headline = f"{_listed(Counter(set_labels(report)))}, of {len(report.results):,} result sets"
        outside = sum(each.blocking for each in report.findings if each.result_set is None)
        if outside and "fail" not in set_labels(report):
            headline += f"; {outside:,} failed outside them"
    else:
        headline = _listed(counts)
    parts = [headline, *report.unchecked]
    waived = sum(finding.waived for finding in report.findings)
    if waived:
        parts.append(f"{waived:,} waived")
    if report.verdict == "fail" and not counts["fail"]:
        parts.append("--strict, --fail-on-warnings or --require makes that a failure")
    return "; ".join(parts)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[each]:,} {_PAST_TENSE[each]}" for each in STATUSES if counts[each])


def verdict_line(report: Report) -> str:
    return f"{report.verdict.upper()}: {tally(report)}"
