"""Annotations for GitHub Actions."""

from __future__ import annotations

from dataclasses import replace

from mlpack.common.results import Report
from mlpack.report.ci.checkout import Checkout
from mlpack.report.escaping import annotation_message, annotation_property
from mlpack.report.findings import Group, full_message, grouped, needs_attention
from mlpack.report.size_limits import clipped


def annotation_lines(report: Report) -> list[str]:
    """One for each group of findings, since GitHub shows only the first few."""
    checkout = Checkout()
    groups = [group for group in grouped(report) if needs_attention(group.first)]
    return [_annotation(group, checkout) for group in groups]


def _annotation(group: Group, checkout: Checkout) -> str:
    finding = group.first
    anchor = checkout.anchor(finding)
    level = "error" if finding.blocking else "warning"
    properties = [f"file={annotation_property(anchor.file)}"]
    if anchor.line:
        properties.append(f"line={anchor.line}")
    properties.append(f"title={annotation_property(finding.rule)}")
    # The runner drops the end of a long annotation, which is where the waiver and the fix are.
    shortened = replace(finding, message=clipped(finding.message))
    message = anchor.introduce(full_message(shortened))
    if len(group.findings) > 1:
        message += f" (and {len(group.findings) - 1} more like it)"
    return f"::{level} {','.join(properties)}::{annotation_message(message)}"
