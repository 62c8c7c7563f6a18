"""A report as SARIF 2.1.0, for code scanning. It holds only the findings that need attention."""

from __future__ import annotations

import json
import os
from typing import Any
from urllib.parse import quote

from mlpack._version import __version__
from mlpack.report.escaping import printable
from mlpack.report.findings import full_message, needs_attention, path_in_checkout, verdict_line
from mlpack.results import Finding, Report

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)


def render(report: Report) -> str:
    rules = {finding.rule: _rule(finding) for finding in report.findings}
    index_of_rule = {rule: index for index, rule in enumerate(rules)}
    results = [
        _result(finding, index_of_rule[finding.rule])
        for finding in report.findings
        if needs_attention(finding)
    ]
    driver = {"name": "mlpack", "version": __version__, "rules": list(rules.values())}
    properties = {
        "verdict": report.verdict,
        "complete": report.complete,
        "summary": verdict_line(report),
    }
    run = {"tool": {"driver": driver}, "results": results, "properties": properties}
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(finding: Finding) -> dict[str, Any]:
    return {
        "id": finding.rule,
        "shortDescription": {"text": printable(finding.title)},
        "properties": {"source": finding.source, "standing": finding.standing},
    }


def _result(finding: Finding, rule_index: int) -> dict[str, Any]:
    # In SARIF's plain text, [words](target) is a link.
    text = printable(full_message(finding)).replace("](", "\\](")
    result = {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": "error" if finding.blocking else "warning",
        "message": {"text": text},
        "locations": [{"physicalLocation": _location(finding)}],
    }
    if finding.waived:
        justification = printable(finding.waiver_reason or "")
        result["suppressions"] = [{"kind": "external", "justification": justification}]
    return result


def _location(finding: Finding) -> dict[str, Any]:
    uri = quote(os.fsencode(path_in_checkout(finding)))
    if uri.startswith("/"):
        uri = f"file://{uri}"
    location: dict[str, Any] = {"artifactLocation": {"uri": uri}}
    if finding.line:
        location["region"] = {"startLine": finding.line}
    return location
