"""A report as SARIF 2.1.0, for code scanning. Passes are left out, and so are skips that do not count."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import mlpack
from mlpack.report.escaping import printable
from mlpack.report.grouping import full_message, verdict_line
from mlpack.results import Finding, Report


def render(report: Report) -> str:
    shown = [f for f in report.findings if f.blocking or f.waived or f.status == "warn"]
    rules = {finding.rule: _rule(finding) for finding in report.findings}
    run = {
        "tool": {
            "driver": {
                "name": "mlpack",
                "version": mlpack.__version__,
                "rules": list(rules.values()),
            }
        },
        "results": [_result(finding, list(rules).index(finding.rule)) for finding in shown],
        "properties": {
            "verdict": report.verdict,
            "complete": report.complete,
            "summary": verdict_line(report),
        },
    }
    schema = (
        "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
    )
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def relative_path(path: str) -> str:
    """CI systems match findings to files by their path from the checkout."""
    absolute = Path(os.path.abspath(path))
    return (
        absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute
    ).as_posix()


def _rule(finding: Finding) -> dict[str, Any]:
    properties = {"source": finding.source, "standing": finding.standing}
    return {
        "id": finding.rule,
        "shortDescription": {"text": printable(finding.title)},
        "properties": properties,
    }


def _result(finding: Finding, rule_index: int) -> dict[str, Any]:
    path = relative_path(finding.path or ".")
    location: dict[str, Any] = {
        "artifactLocation": {"uri": "file://" * path.startswith("/") + quote(os.fsencode(path))}
    }
    if finding.line:
        location["region"] = {"startLine": finding.line}
    result = {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": "error" if finding.blocking else "warning",
        # In SARIF's plain text, square brackets open a link.
        "message": {"text": re.sub(r"\](?=\()", r"\\]", printable(full_message(finding)))},
        "locations": [{"physicalLocation": location}],
    }
    if finding.waived:
        result["suppressions"] = [
            {"kind": "external", "justification": printable(finding.waiver_reason)}
        ]
    return result
