"""A report as JUnit XML: a suite for each family, and a case for each finding."""

from __future__ import annotations

from collections import defaultdict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from mlpack.common.results import Finding, Report
from mlpack.report.escaping import printable
from mlpack.report.findings import full_message, place_of

_DECLARATION = '<?xml version="1.0" encoding="utf-8"?>'


def render(report: Report) -> str:
    by_family = defaultdict(list)
    for finding in report.findings:
        by_family[finding.family].append(finding)
    root = _with_counts("testsuites", "mlpack", report.findings)
    for family, findings in by_family.items():
        suite = _with_counts("testsuite", family, findings)
        suite.extend(_case(finding) for finding in findings)
        root.append(suite)
    ElementTree.indent(root)
    return f"{_DECLARATION}\n{ElementTree.tostring(root, encoding='unicode')}\n"


def _with_counts(tag: str, name: str, findings: list[Finding]) -> Element:
    failures = sum(finding.blocking for finding in findings)
    skipped = sum(finding.status == "skip" and not finding.blocking for finding in findings)
    return Element(
        tag,
        name=name,
        tests=str(len(findings)),
        failures=str(failures),
        errors="0",
        skipped=str(skipped),
    )


def _case(finding: Finding) -> Element:
    case = Element(
        "testcase",
        classname=finding.rule,
        name=printable(f"{finding.rule} {place_of(finding)}"),
        file=printable(finding.path or ""),
    )
    if finding.blocking:
        outcome = SubElement(case, "failure", message=printable(finding.message))
    elif finding.status == "skip":
        outcome = SubElement(case, "skipped", message=printable(finding.message))
    else:
        outcome = SubElement(case, "system-out")
    outcome.text = printable(f"{finding.status}: {full_message(finding)}")
    return case
