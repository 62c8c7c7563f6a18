"""A report as JUnit XML: a suite for each family, and a case for each finding."""

from __future__ import annotations

from xml.etree import ElementTree

from mlpack.report.escaping import printable
from mlpack.report.grouping import full_message, place_of
from mlpack.results import Finding, Report


def render(report: Report) -> str:
    root = ElementTree.Element("testsuites", name="mlpack", **_counts(report.findings))  # type: ignore[arg-type]
    for family in dict.fromkeys(finding.family for finding in report.findings):
        findings = [finding for finding in report.findings if finding.family == family]
        suite = ElementTree.SubElement(root, "testsuite", {"name": family, **_counts(findings)})
        for finding in findings:
            name = printable(f"{finding.rule} {place_of(finding)}")
            case = ElementTree.SubElement(
                suite,
                "testcase",
                classname=finding.rule,
                name=name,
                file=printable(finding.path or ""),
            )
            text = printable(f"{finding.status}: {full_message(finding)}")
            if finding.blocking or finding.status == "skip":
                ElementTree.SubElement(
                    case,
                    "failure" if finding.blocking else "skipped",
                    message=printable(finding.message),
                ).text = text
            else:
                ElementTree.SubElement(case, "system-out").text = text
    ElementTree.indent(root)
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n'
        + ElementTree.tostring(root, encoding="unicode")
        + "\n"
    )


def _counts(findings: list[Finding]) -> dict[str, str]:
    failures = sum(finding.blocking for finding in findings)
    skipped = sum(finding.status == "skip" and not finding.blocking for finding in findings)
    return {
        "tests": str(len(findings)),
        "failures": str(failures),
        "errors": "0",
        "skipped": str(skipped),
    }
