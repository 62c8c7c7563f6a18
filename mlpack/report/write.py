"""Write a report to a file."""

from __future__ import annotations

from pathlib import Path

from mlpack.errors import require_choice
from mlpack.files import PathLike, explaining_os_errors, write_whole
from mlpack.report import html, junit, markdown, sarif
from mlpack.results import Report

_RENDERERS = {
    "html": html.render,
    "junit": junit.render,
    "sarif": sarif.render,
    "markdown": markdown.render,
}


def write_report(report: Report, path: PathLike, format: str) -> None:
    """Write `report` as `html`, `junit`, `sarif` or `markdown`."""
    require_choice("the report format", format, _RENDERERS)
    path, content = Path(path), _RENDERERS[format](report)
    with explaining_os_errors(path):
        if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
            path.write_text(content, encoding="utf-8")
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, content)
