"""Annotations for GitHub Actions."""

from __future__ import annotations

from mlpack.report.escaping import annotation_message, annotation_property
from mlpack.report.findings import Group, full_message, grouped, needs_attention, path_in_checkout
from mlpack.results import Report


def annotation_lines(report: Report) -> list[str]:
    """One for each group of findings, since GitHub shows only the first few."""
    return [_annotation(group) for group in grouped(report) if needs_attention(group.first)]


def _annotation(group: Group) -> str:
    finding = group.first
    level = "error" if finding.blocking else "warning"
    properties = [f"file={annotation_property(path_in_checkout(finding))}"]
    if finding.line:
        properties.append(f"line={finding.line}")
    properties.append(f"title={annotation_property(finding.rule)}")
    message = full_message(finding)
    if len(group.findings) > 1:
        message += f" (and {len(group.findings) - 1} more like it)"
    return f"::{level} {','.join(properties)}::{annotation_message(message)}"
