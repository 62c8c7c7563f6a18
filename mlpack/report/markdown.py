"""A report as Markdown, for a job summary or a pull request."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from mlpack.common.results import Report
from mlpack.report.escaping import markdown
from mlpack.report.findings import Group, grouped, verdict_line
from mlpack.report.size_limits import clipped, in_turns
from mlpack.report.tables import Row, figure_rows, result_header, result_rows

# GitHub drops a step summary of more than 1 MiB. The 48 kB that are left hold the lines that are
# always there: the verdict, the headers, the rule files and the notice of a cut.
_MAX_BYTES = 1_000_000
# What each of these may take before the blocking findings take theirs.
_BYTES_FOR_RESULT_SETS = 500_000
_BYTES_FOR_WAIVERS = 100_000
_BYTES_FOR_FIGURES_AND_NOTES = 20_000
_LINE_BREAK_BYTES = len("\n\n")


@dataclass
class _Line:
    """A row or a note, which is shown if there is room."""

    text: str
    is_shown: bool = False


class _Room:
    """The bytes that the page has left."""

    def __init__(self) -> None:
        self._free = _MAX_BYTES

    def admit(self, lines: Iterable[_Line], at_most: int = _MAX_BYTES) -> None:
        """Show the lines in order, up to the first that does not fit."""
        floor = max(self._free - at_most, 0)
        for line in lines:
            if line.is_shown:
                continue
            size = len(line.text.encode()) + _LINE_BREAK_BYTES
            if self._free - size < floor:
                return
            self._free -= size
            line.is_shown = True


def render(report: Report) -> str:
    figures = [_row(row) for row in figure_rows(report.figures)]
    findings = [(group, _finding_row(group)) for group in grouped(report)]
    results = [(row, _row(row)) for row in result_rows(report)]
    notes = [_Line(f"Note: {_text(note)}") for note in report.notes]
    _choose(findings, results, figures + notes)

    finding_lines = [line for _, line in findings]
    result_lines = [line for _, line in results]
    paragraphs = [
        f"# mlpack: {report.verdict}",
        _text(verdict_line(report)),
        _notice_of_cut(findings, result_lines, figures + notes),
        _table(("figure", "value"), figures),
        _table(("status", "rule", "where", "finding"), finding_lines),
        _table(result_header(report), result_lines),
        *_shown(notes),
        f"Rules: {_text(', '.join(report.rule_files))}",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _choose(
    findings: list[tuple[Group, _Line]], results: list[tuple[Row, _Line]], others: list[_Line]
) -> None:
    """Give out the room, to what matters most first."""
    failing_first = [line for _, line in sorted(results, key=lambda pair: "fail" not in pair[0])]
    waived = [pair for pair in findings if pair[0].first.waived]
    waived = in_turns(waived, lambda pair: pair[0].first.waiver_reason)
    blocking = [pair for pair in findings if pair[0].first.blocking]
    blocking = in_turns(blocking, lambda pair: pair[0].first.rule)

    room = _Room()
    room.admit(failing_first, at_most=_BYTES_FOR_RESULT_SETS)
    room.admit([line for _, line in waived], at_most=_BYTES_FOR_WAIVERS)
    room.admit(others, at_most=_BYTES_FOR_FIGURES_AND_NOTES)
    rest = [line for _, line in blocking]
    rest += failing_first
    rest += [line for _, line in waived + findings]
    room.admit(rest + others)


def _notice_of_cut(
    findings: list[tuple[Group, _Line]], results: list[_Line], others: list[_Line]
) -> str:
    hidden = [each for group, line in findings if not line.is_shown for each in group.findings]
    counts = {
        "blocking findings": sum(finding.blocking for finding in hidden),
        "waived findings": sum(finding.waived for finding in hidden),
        "other findings": sum(not (finding.blocking or finding.waived) for finding in hidden),
        "result sets": sum(not line.is_shown for line in results),
        "figures and notes": sum(not line.is_shown for line in others),
    }
    listed = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    if not listed:
        return ""
    return f"**Left out to fit a job summary:** {listed}. `--json` lists them all."


def _finding_row(group: Group) -> _Line:
    # Each part is clipped alone, so that a long message cannot push out a waiver.
    parts = [group.first.message, *group.details]
    message = ". ".join(_text(part.rstrip(".")) for part in parts)
    cells = map(_text, (group.label, group.first.rule, group.places))
    return _Line(_joined([*cells, message]))


def _row(row: Row) -> _Line:
    return _Line(_joined(map(_text, row)))


def _table(header: Row, lines: list[_Line]) -> str:
    rows = _shown(lines)
    if not rows:
        return ""
    ruler = "|---" * len(header) + "|"
    return "\n".join([_row(header).text, ruler, *rows])


def _shown(lines: list[_Line]) -> list[str]:
    return [line.text for line in lines if line.is_shown]


def _joined(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    return markdown(clipped(text))
