"""A submission's result sets as the HTML report lists them: those that need attention first."""

from __future__ import annotations

import os
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePath

from mlpack.common.results import Chart, Report, ResultSetVerdict, findings_by_result_set
from mlpack.report.findings import Group, groups_of, needs_attention
from mlpack.report.tables import Row, result_rows

# With more, each set's pictures start folded.
_MAX_SETS_UNFOLDED = 12


@dataclass(frozen=True)
class SetPage:
    anchor: str
    name: str  # its path, less the folders that all sets share
    organisation: str
    verdict: str  # or "warn"
    cells: Row  # of the table, between the verdict and the path
    groups: list[Group]
    charts: list[Chart]
    shows_charts: bool


def set_pages(report: Report) -> list[SetPage]:
    faults = list(filter(needs_attention, report.findings))
    findings = findings_by_result_set(report.results, faults)
    shared = shared_folder(report)
    pages = []
    for index, (result, row) in enumerate(zip(report.results, result_rows(report), strict=True)):
        verdict, *cells, _ = row
        page = SetPage(
            anchor=f"set-{index}",
            name=result.path.removeprefix(shared),
            organisation=_organisation(result),
            verdict=verdict,
            cells=tuple(cells),
            groups=groups_of(findings[result.path]),
            charts=report.result_charts.get(result.path, []),
            shows_charts=len(report.results) <= _MAX_SETS_UNFOLDED,
        )
        pages.append(page)
    return sorted(pages, key=lambda page: (not page.groups, page.groups and page.groups[0].urgency))


def _organisation(result: ResultSetVerdict) -> str:
    """Its folder holds `systems/`."""
    return PurePath(os.path.abspath(result.system)).parents[1].name if result.system else "unknown"


def shared_folder(report: Report) -> str:
    """With its last slash. It leaves each set at least its system and its benchmark."""
    lineages = [PurePath(result.path).parent.parent.parts for result in report.results]
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*lineages, strict=False))
    shared = [names[0] for names in levels]
    return os.path.join(*shared, "") if shared else ""
