"""A report as one self-contained HTML page, with no script and no network use."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from mlpack.common.results import Chart, Report
from mlpack.report.charts import drawing
from mlpack.report.escaping import printable
from mlpack.report.findings import groups_of, tally
from mlpack.report.overview import overview_of
from mlpack.report.set_pages import set_pages, shared_folder
from mlpack.report.tables import figure_rows, result_header

if TYPE_CHECKING:
    import jinja2

# Together these keep the page under 5 MB, or 2 MB without result sets, whatever was checked.
_MAX_ATTENTION_BYTES = 600_000
_MAX_CHART_BYTES = 800_000
_MAX_RESULT_BYTES = 500_000
_MAX_SET_BYTES = 2_900_000
_MAX_PASS_BYTES = 100_000
_MAX_NOTES = 20
_MAX_TEXT_CHARACTERS = 2000


class _Section(NamedTuple):
    pieces: list[str]  # each already rendered
    is_cut_short: bool


def render(report: Report) -> str:
    environment = _environment()
    macros: Any = environment.get_template("pieces.html").module

    def figures(charts: list[Chart]) -> Iterable[str]:
        return (macros.figure(chart, drawing.draw(chart)) for chart in charts)

    pages = set_pages(report)
    sets = _as_many_as_fit(
        (macros.result_set(page, figures(page.charts)) for page in pages), _MAX_SET_BYTES
    )
    drawn = pages[: len(sets.pieces)]
    results = (macros.row(page, index < len(drawn)) for index, page in enumerate(pages))
    shown = {each for page in drawn for group in page.groups for each in group.findings}
    others = groups_of(
        each for each in report.findings if each.status != "pass" and each not in shown
    )
    # A submission's passes are left to its table of result sets.
    passes = groups_of(each for each in report.findings if each.status == "pass" and not pages)
    return environment.get_template("page.html").render(
        verdict=report.verdict,
        has_warnings=bool(report.counts["warn"]),
        overview=overview_of(pages) if len(pages) > 1 else None,
        drawn={page.anchor for page in drawn},
        faulty=sum(bool(page.groups) for page in drawn),
        tally=tally(report),
        rule_files=report.rule_files,
        figures=figure_rows(report.figures),
        result_header=result_header(report),
        results=_as_many_as_fit(results, _MAX_RESULT_BYTES),
        shared_folder=shared_folder(report),
        sets=sets,
        attention=_as_many_as_fit(map(macros.finding, others), _MAX_ATTENTION_BYTES),
        charts=_as_many_as_fit(figures(report.charts), _MAX_CHART_BYTES),
        passes=_as_many_as_fit(map(macros.finding, passes), _MAX_PASS_BYTES),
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
