"""What the commands print, and how they end."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import Any, NoReturn

import typer

import mlpack
from mlpack.report import text
from mlpack.report.ci import github
from mlpack.report.escaping import terminal_json, terminal_line
from mlpack.report.write import require_replaceable

_COLOURS = {
    "FAIL": "red",
    "fail": "red",
    "WARN": "yellow",
    "WAIVED": "yellow",
    "PASS": "green",
    "pass": "green",
}


class ExitCode(IntEnum):
    DONE = 0
    RULE_FAILED = 1
    COULD_NOT_RUN = 2
    INTERRUPTED = 130


def show(document: dict[str, Any], lines: Iterable[str], *, as_json: bool) -> None:
    """Print a result, for programs or for people."""
    if as_json:
        print_json(document)
    else:
        print_lines(lines)


def print_json(document: dict[str, Any]) -> None:
    typer.echo(terminal_json(document))


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(re.sub(r"^\w+", _coloured, terminal_line(line)))


def _coloured(first_word: re.Match[str]) -> str:
    word = first_word[0]
    return typer.style(word, fg=_COLOURS[word], bold=True) if word in _COLOURS else word


class ReportFiles:
    """The report files that were asked for. Making this checks them, before the work starts."""

    def __init__(self, *, inputs: Iterable[str | Path | None], **paths: Path | None) -> None:
        self._paths = {format: path for format, path in paths.items() if path is not None}
        given = [path for path in inputs if path]
        formats: dict[str, str] = {}  # by real path
        for format, path in self._paths.items():
            require_replaceable(path, given)
            first = formats.setdefault(os.path.realpath(path), format)
            if first != format and (path.is_file() or not path.exists()):
                cause = f"`{first}` and `{format}` name the same file"
                raise mlpack.MlpackError(cause, "Give each report its own.", path)

    def write(self, report: mlpack.Report) -> None:
        for format, path in self._paths.items():
            mlpack.write_report(report, path, format)


def exit_with_verdict(report: mlpack.Report, *, as_json: bool) -> NoReturn:
    """Print the report, and exit with 1 if it fails."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in github.annotation_lines(report):
            typer.echo(line, err=as_json)
    if as_json:
        print_json(report.to_dict())
    else:
        print_lines(text.report_lines(report))
    raise typer.Exit(ExitCode.RULE_FAILED if report.verdict == "fail" else ExitCode.DONE)
