"""Write a report to a file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import filterfalse
from pathlib import Path

from mlpack.errors import MlpackError, require_choice
from mlpack.files import PathLike, explaining_os_errors, is_within, write_whole
from mlpack.places import is_url, local_path
from mlpack.report import html, junit, markdown, sarif
from mlpack.results import Report

_RENDERERS = {
    "html": html.render,
    "junit": junit.render,
    "sarif": sarif.render,
    "markdown": markdown.render,
}
_REPORT_SUFFIXES = (".html", ".htm", ".xml", ".sarif", ".md")


def write_report(report: Report, path: PathLike, format: str) -> None:
    """Write `report` as `html`, `junit`, `sarif` or `markdown`. It never replaces an input."""
    require_choice("`format`", format, _RENDERERS)
    path = local_path(path, "a report")
    with explaining_os_errors(path):
        require_not_an_input(path, report.inputs)
        content = _RENDERERS[format](report)
        is_special = path.is_symlink() or (path.exists() and not path.is_file())
        if is_special:  # such as /dev/stdout, which must not be renamed over
            path.write_text(content, encoding="utf-8")
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, content)


def require_not_an_input(path: Path, inputs: Iterable[PathLike]) -> None:
    """A report may not replace an input, nor a log or shard inside one.

    Inside a folder it may be a new file, or replace one that is named like an earlier report.
    """
    path = local_path(path, "a report")
    may_hold_data = path.exists() and path.suffix.lower() not in _REPORT_SUFFIXES
    for given in filterfalse(is_url, inputs):
        if is_within(path, given) and (os.path.isfile(given) or may_hold_data):
            raise MlpackError("the report would overwrite an input", "Choose another name.", path)
