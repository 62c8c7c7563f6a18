"""Write a report to a file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from mlpack.common.errors import MlpackError, require_choice
from mlpack.common.results import Report
from mlpack.report import html, markdown
from mlpack.report.ci import junit, sarif
from mlpack.storage import (
    PathLike,
    explaining_os_errors,
    is_on_disk,
    is_within,
    local_path,
    write_whole,
)

_RENDERERS = {
    "html": html.render,
    "junit": junit.render,
    "sarif": sarif.render,
    "markdown": markdown.render,
}
_HEAD_BYTES = 1024
_START_OF_REPORT = re.compile(
    rb"<!doctype html>.*<title>mlpack: "
    rb'|<\?xml [^>]*>\s*<testsuites name="mlpack"'
    rb'|\{\s*"\$schema": "[^"]*sarif.*"name": "mlpack"'
    rb"|# mlpack: (pass|fail)",
    re.DOTALL,
)
_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"))  # /dev/stdout may lead to a job's log


def write_report(report: Report, path: PathLike, format: str) -> None:
    """Write `report` as `html`, `junit`, `sarif` or `markdown`. It replaces only a report."""
    require_choice("`format`", format, _RENDERERS)
    path = local_path(path, "a report")
    with explaining_os_errors(path):
        require_replaceable(path, report.inputs)
        content = _RENDERERS[format](report)
        is_special = path.is_symlink() or (path.exists() and not path.is_file())
        if is_special:  # such as /dev/stdout, which must not be renamed over
            path.write_text(content, encoding="utf-8")
        else:
            write_whole(path, content)


def require_replaceable(path: Path, inputs: Iterable[PathLike]) -> None:
    """A report replaces only an earlier report, or an empty file that is no input."""
    path = local_path(path, "a report")
    if not path.is_file() or path.parent in _STREAM_FOLDERS:
        return
    with explaining_os_errors(path), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if _START_OF_REPORT.match(head):
        return
    if head or any(is_within(path, given) for given in filter(is_on_disk, inputs)):
        cause = "the report would overwrite an input, or another file that is no report"
        raise MlpackError(cause, "Give the report a name of its own.", path)
