"""A report as one self-contained HTML page, with no script and no network use."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from mlpack.report import drawing
from mlpack.report.escaping import printable
from mlpack.report.findings import grouped, tally
from mlpack.report.tables import RESULT_HEADER, figure_rows, result_rows
from mlpack.results import Report

if TYPE_CHECKING:
    import jinja2

# Together these keep the page under 2 MB, whatever was checked.
_MAX_ATTENTION_BYTES = 600_000
_MAX_CHART_BYTES = 800_000
_MAX_RESULT_BYTES = 400_000
_MAX_PASS_BYTES = 100_000
_MAX_NOTES = 20
_MAX_TEXT_CHARACTERS = 2000


class _Section(NamedTuple):
    pieces: list[str]  # each already rendered
    is_cut_short: bool


def render(report: Report) -> str:
    environment = _environment()
    macros: Any = environment.get_template("pieces.html").module
    groups = grouped(report)
    attention = (macros.finding(group) for group in groups if group.first.status != "pass")
    passes = (macros.finding(group) for group in groups if group.first.status == "pass")
    charts = (macros.figure(chart, drawing.draw(chart)) for chart in report.charts)
    results = (macros.row(cells) for cells in result_rows(report))
    return environment.get_template("page.html").render(
        verdict=report.verdict,
        tally=tally(report),
        rule_files=report.rule_files,
        figures=figure_rows(report.figures),
        attention=_as_many_as_fit(attention, _MAX_ATTENTION_BYTES),
        charts=_as_many_as_fit(charts, _MAX_CHART_BYTES),
        result_header=RESULT_HEADER,
        results=_as_many_as_fit(results, _MAX_RESULT_BYTES),
        passes=_as_many_as_fit(passes, _MAX_PASS_BYTES),
        notes=report.notes[:_MAX_NOTES],
    )


@cache
def _environment() -> jinja2.Environment:
    import jinja2  # every `check` imports this module, and few write HTML

    return jinja2.Environment(
        loader=jinja2.PackageLoader("mlpack.report"),
        autoescape=True,
        finalize=_tidy,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _tidy(value: Any) -> Any:
    """Runs on every value that a template prints, before it is escaped."""
    is_plain_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(value[:_MAX_TEXT_CHARACTERS]) if is_plain_text else value


def _as_many_as_fit(pieces: Iterable[str], max_bytes: int) -> _Section:
    kept: list[str] = []
    size = 0
    for piece in pieces:
        size += len(piece.encode())
        if size > max_bytes:
            return _Section(kept, is_cut_short=True)
        kept.append(piece)
    return _Section(kept, is_cut_short=False)
