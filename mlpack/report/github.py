"""Annotations for GitHub Actions."""

from __future__ import annotations

from mlpack.report.escaping import annotation
from mlpack.report.grouping import full_message, grouped
from mlpack.report.sarif import relative_path
from mlpack.results import Report


def annotation_lines(report: Report) -> list[str]:
    """One for each group, since GitHub shows only the first few."""
    lines = []
    for group in grouped(report):
        first = group.first
        if first.blocking or first.waived or first.status == "warn":
            properties = {
                "file": relative_path(first.path or "."),
                "line": first.line,
                "title": first.rule,
            }
            listed = ",".join(
                f"{key}={annotation(value, True)}" for key, value in properties.items() if value
            )
            more = f" (and {len(group.findings) - 1} more like it)" * (len(group.findings) > 1)
            lines.append(
                f"::{'error' if first.blocking else 'warning'} {listed}::{annotation(full_message(first) + more)}"
            )
    return lines
