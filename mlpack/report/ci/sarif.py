"""A report as SARIF 2.1.0, for code scanning. Its results are the findings that need mending."""

from __future__ import annotations

import gzip
import json
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

from mlpack._version import __version__
from mlpack.common.results import Finding, Report
from mlpack.report.ci.checkout import Anchor, Checkout
from mlpack.report.escaping import printable
from mlpack.report.findings import full_message, needs_attention, place_of, verdict_line
from mlpack.report.size_limits import MAX_TEXT_LENGTH, clipped, in_turns

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
# GitHub keeps 5,000 results of a run, and refuses more than 25,000 results or rules.
_MAX_ENTRIES = 5_000
# GitHub refuses 10 MB after gzip. The rest is room for the fingerprints that the upload adds.
_MAX_GZIP_BYTES = 9_000_000
# GitHub's limit on the description of a rule.
_MAX_DESCRIPTION_LENGTH = 1_000
_MAX_FINDINGS_IN_MESSAGE = 5
_ADVICE_WITHOUT_REMEDY = "The message of each result says what is wrong or missing."


@dataclass
class _Alert:
    """What one rule says at one line.

    GitHub tells alerts apart by rule, file and a hash of the line, so they must share a result.
    The hash is left to upload-sarif, which warns of every fingerprint that is not its own.
    """

    findings: list[Finding] = field(default_factory=list)
    anchors: list[Anchor] = field(default_factory=list)

    @property
    def first(self) -> Finding:
        return self.findings[0]


def render(report: Report) -> str:
    alerts = _alerts(report)
    waived = [finding for finding in report.findings if finding.waived]
    waived = in_turns(waived, lambda finding: finding.waiver_reason)
    limit = _MAX_ENTRIES
    while True:
        run = _run(report, alerts, waived, limit)
        text = json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"
        if _fits(text.encode()):
            return text
        limit //= 2


def _fits(content: bytes) -> bool:
    if len(content) <= _MAX_GZIP_BYTES:
        return True
    # The weakest level, since the uploader's is not known.
    return len(gzip.compress(content, compresslevel=1)) <= _MAX_GZIP_BYTES


def _alerts(report: Report) -> list[_Alert]:
    """Those that block come first. GitHub ignores `suppressions`, so waived findings get none."""
    checkout = Checkout()
    faults = [each for each in report.findings if needs_attention(each) and not each.waived]
    alerts: dict[tuple[str, str, int], _Alert] = defaultdict(_Alert)
    for finding in sorted(faults, key=lambda fault: not fault.blocking):
        anchor = checkout.anchor(finding)
        alert = alerts[finding.rule, anchor.file, anchor.line or 1]
        alert.findings.append(finding)
        alert.anchors.append(anchor)
    mixed = in_turns(alerts.values(), lambda alert: alert.first.rule)
    return sorted(mixed, key=lambda alert: not alert.first.blocking)


def _run(report: Report, alerts: list[_Alert], waived: list[Finding], limit: int) -> dict[str, Any]:
    """With at most `limit` results, as many rules and as many waived findings."""
    shown = alerts[:limit]
    rules = _examples_of_rules(report, shown)[:limit]
    index_of_rule = {finding.rule: index for index, finding in enumerate(rules)}
    left_out = {"results": len(alerts[limit:]), "waived": len(waived[limit:])}
    driver = {"name": "mlpack", "version": __version__, "rules": list(map(_rule, rules))}
    run: dict[str, Any] = {
        "tool": {"driver": driver},
        "results": [_result(alert, index_of_rule[alert.first.rule]) for alert in shown],
        "properties": {
            "verdict": report.verdict,
            "complete": report.complete,
            "summary": clipped(verdict_line(report)),
            "waived": list(map(_waived, waived[:limit])),
            "leftOut": left_out,
        },
    }
    if any(left_out.values()):
        run["invocations"] = [_notice_of_cut(left_out)]
    return run


def _examples_of_rules(report: Report, shown: list[_Alert]) -> list[Finding]:
    """A finding for each rule. Those of results come first, and only they carry a remedy."""
    examples: dict[str, Finding] = {}
    for finding in [*(alert.first for alert in shown), *report.findings]:
        examples.setdefault(finding.rule, finding)
    return list(examples.values())


def _rule(finding: Finding) -> dict[str, Any]:
    title = finding.title or finding.rule
    description = f"{title.rstrip('.')}."
    if finding.source:
        description += f" Source: {finding.source} ({finding.standing})."
    return {
        "id": finding.rule,
        "shortDescription": _text(title, _MAX_DESCRIPTION_LENGTH),
        "fullDescription": _text(description, _MAX_DESCRIPTION_LENGTH),
        "help": _text(finding.remedy or _ADVICE_WITHOUT_REMEDY),
        "properties": {"source": finding.source, "standing": finding.standing},
    }


def _result(alert: _Alert, rule_index: int) -> dict[str, Any]:
    return {
        "ruleId": alert.first.rule,
        "ruleIndex": rule_index,
        "level": "error" if alert.first.blocking else "warning",
        "message": {"text": _plain(_message(alert))},
        "locations": [{"physicalLocation": _location(alert.anchors[0])}],
    }


def _message(alert: _Alert) -> str:
    """Each finding with its true place, and then the advice that they share."""
    named = zip(alert.findings[:_MAX_FINDINGS_IN_MESSAGE], alert.anchors, strict=False)
    parts = [clipped(anchor.introduce(finding.message)) for finding, anchor in named]
    unnamed = len(alert.findings) - len(parts)
    if unnamed:
        parts.append(f"{unnamed:,} more, which --json lists")
    return full_message(replace(alert.first, message=". Also: ".join(parts)))


def _location(anchor: Anchor) -> dict[str, Any]:
    uri = quote(os.fsencode(anchor.file))
    if uri.startswith("/"):
        uri = f"file://{uri}"
    line = anchor.line or 1
    # GitHub requires columns. A finding has none, so the line's first character is marked.
    region = {"startLine": line, "startColumn": 1, "endLine": line, "endColumn": 2}
    return {"artifactLocation": {"uri": uri}, "region": region}


def _waived(finding: Finding) -> dict[str, str]:
    texts = {
        "ruleId": finding.rule,
        "place": place_of(finding),
        "message": finding.message,
        "justification": finding.waiver_reason or "",
    }
    return {key: clipped(printable(text)) for key, text in texts.items()}


def _notice_of_cut(left_out: dict[str, int]) -> dict[str, Any]:
    message = (
        f"To fit GitHub's limits, {left_out['results']:,} results and {left_out['waived']:,} "
        "waived findings are left out. --json lists them all."
    )
    notification = {"level": "warning", "message": _text(message)}
    return {"executionSuccessful": True, "toolExecutionNotifications": [notification]}


def _text(text: str, length: int = MAX_TEXT_LENGTH) -> dict[str, str]:
    # The cut may part a doubled brace.
    return {"text": re.sub(r"(\{\{|\}\})|[{}]", r"\1", clipped(_plain(text), length))}


def _plain(text: str) -> str:
    # In SARIF's plain text, [words](target) is a link, and {0} is a placeholder.
    return printable(text).replace("](", "]\\(").replace("{", "{{").replace("}", "}}")
