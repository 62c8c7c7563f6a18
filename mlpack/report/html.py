"""A report as one self-contained HTML page, with no script and no network use."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from mlpack.report import svg
from mlpack.report.escaping import printable
from mlpack.report.grouping import Group, figure_rows, grouped, result_rows, verdict_line
from mlpack.results import Chart, Report

# Together these keep the page under 2 MB, whatever was checked.
_FINDING_BYTES, _TABLE_BYTES, _CHART_BYTES = 600_000, 400_000, 800_000
_STYLE = """
body{font:15px/1.45 system-ui,sans-serif;color:#1d2530;background:#fff;max-width:1040px;margin:24px auto;padding:0 16px}
header{border-left:8px solid var(--tone);background:#f4f6f8;padding:10px 18px}h1{margin:0;color:var(--tone)}
header p{margin:4px 0}h2{margin:26px 0 8px;font-size:18px}table{border-collapse:collapse;width:100%}
td,th{text-align:left;vertical-align:top;padding:5px 12px 5px 0;border-bottom:1px solid #e3e7ec}
td:last-child{overflow-wrap:anywhere;width:70%}th,b.status{white-space:nowrap}
small,figcaption span{display:block;color:#566170}
.fail{--tone:#b3261e}.warn,.waived{--tone:#8a5a00}.skip{--tone:#566170}.pass{--tone:#1b6e3c}b.status{color:var(--tone)}
.charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(320px,100%),1fr));gap:18px}figure{margin:0}
figcaption{font-weight:600;overflow-wrap:anywhere}figcaption span{font-weight:400;font-size:13px}
svg{width:100%}svg text{font-size:14px;fill:#566170}.grid{stroke:#dfe4ea}.data{fill:#2f6db5}.second{fill:#e0a030}
.third{fill:#3aa08a}.over{fill:#b3261e}.padding{fill:#d9dee4}.band{fill:#2f6db5;opacity:.16}
.line{fill:none;stroke:#2f6db5;stroke-width:1.5}.level{stroke:#b3261e;stroke-width:2;stroke-dasharray:7 4}
.dots{stroke:#2f6db5;stroke-width:3;stroke-linecap:round;opacity:.6}
"""


def render(report: Report) -> str:
    groups, tally = grouped(report), verdict_line(report).partition(": ")[2]
    figures = "".join(
        f"<tr><th>{_text(label)}</th><td>{_text(value)}</td></tr>"
        for label, value in figure_rows(report.figures)
    )
    sections = [
        _table("Figures", [figures]),
        _table(
            "What needs attention",
            (_finding(group) for group in groups if group.first.status != "pass"),
            _FINDING_BYTES,
        ),
        f'<h2>Pictures</h2><div class="charts">{_within(map(_figure, report.charts), _CHART_BYTES)}</div>'
        * bool(report.charts),
        _table(
            "Result sets",
            (_row(row, "td" if index else "th") for index, row in enumerate(result_rows(report))),
        ),
        _table(
            "What passed",
            (_finding(group) for group in groups if group.first.status == "pass"),
            _TABLE_BYTES // 4,
        ),
        *(f"<p>Note: {_text(note)}</p>" for note in report.notes[:20]),
    ]
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>mlpack: {report.verdict}</title><style>{_STYLE}</style></head><body>"
        f'<header class="{report.verdict}"><h1>{report.verdict.capitalize()}</h1><p>{_text(tally)}</p>'
        f"<small>mlpack, with {_text(', '.join(report.rule_files))}</small></header>{''.join(sections)}</body></html>\n"
    )


def _text(text: str) -> str:
    return escape(printable(text[:2000]))


def _within(pieces: Iterable[str], budget: int, notice: str = "") -> str:
    kept: list[str] = []
    for piece in pieces:
        if (budget := budget - len(piece.encode())) < 0:
            return "".join(kept) + notice
        kept.append(piece)
    return "".join(kept)


def _table(title: str, rows: Iterable[str], budget: int = _TABLE_BYTES) -> str:
    body = _within(rows, budget, '<tr><td colspan="3">More are left out; --json has all.</td></tr>')
    return f"<h2>{title}</h2><table>{body}</table>" * bool(body)


def _row(cells: Sequence[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _finding(group: Group) -> str:
    notes = "".join(
        f"<small>{_text(line)}</small>"
        for line in [group.places] * (group.label != "pass") + group.details
    )
    status = f'<td><b class="status {group.label}">{group.label}</b></td>'
    return f"<tr>{status}<th>{_text(group.first.rule)}</th><td>{_text(group.first.message)}{notes}</td></tr>"


def _figure(chart: Chart) -> str:
    caption = f"<figcaption>{_text(chart.title)}<span>{_text(chart.caption)}</span></figcaption>"
    return f"<figure>{caption}{svg.draw(chart)}</figure>"
