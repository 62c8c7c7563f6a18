"""A report as Markdown, for a job summary or a pull request."""

from __future__ import annotations

from mlpack.report.escaping import markdown
from mlpack.report.findings import Group, grouped, verdict_line
from mlpack.report.tables import RESULT_HEADER, Row, figure_rows, result_rows
from mlpack.results import Report


def render(report: Report) -> str:
    tables = {
        ("figure", "value"): figure_rows(report.figures),
        ("status", "rule", "where", "finding"): [_finding_row(group) for group in grouped(report)],
        RESULT_HEADER: result_rows(report),
    }
    paragraphs = [f"# mlpack: {report.verdict}", markdown(verdict_line(report))]
    paragraphs += [_table(header, rows) for header, rows in tables.items() if rows]
    paragraphs += [f"Note: {markdown(note)}" for note in report.notes]
    paragraphs.append(f"Rules: {markdown(', '.join(report.rule_files))}")
    return "\n\n".join(paragraphs) + "\n"


def _finding_row(group: Group) -> Row:
    message = ". ".join([group.first.message, *group.details])
    return (group.label, group.first.rule, group.places, message)


def _table(header: Row, rows: list[Row]) -> str:
    ruler = "|---" * len(header) + "|"
    return "\n".join([_line(header), ruler, *map(_line, rows)])


def _line(row: Row) -> str:
    return f"| {' | '.join(map(markdown, row))} |"
