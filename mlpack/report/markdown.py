"""A report as Markdown, for a job summary or a pull request."""

from __future__ import annotations

from collections.abc import Sequence

from mlpack.report.escaping import markdown
from mlpack.report.grouping import figure_rows, grouped, result_rows, verdict_line
from mlpack.results import Report


def render(report: Report) -> str:
    findings = [
        [
            group.label,
            group.first.rule,
            group.places,
            ". ".join([group.first.message, *group.details]),
        ]
        for group in grouped(report)
    ]
    sections = [
        f"# mlpack: {report.verdict}\n\n{markdown(verdict_line(report))}",
        _table([["figure", "value"], *figure_rows(report.figures)]),
        _table([["status", "rule", "where", "finding"], *findings]),
        _table(result_rows(report)),
        *(f"Note: {markdown(note)}" for note in report.notes),
        f"Rules: {markdown(', '.join(report.rule_files))}",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(markdown, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]) if len(rows) > 1 else ""
