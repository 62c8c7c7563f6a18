"""Printing, progress bars and the options that commands share."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from mlpack.errors import MlpackError
from mlpack.files import is_within
from mlpack.report.escaping import terminal_line
from mlpack.results import Report


def option(*names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="A file, folder or glob; or wiki_512, the built-in example."
    ),
]
Packed = Annotated[
    str, typer.Argument(metavar="PACKED", help="Packed data: a folder, file or glob.")
]
Json = Annotated[
    bool, option("--json", help="Print one JSON document, and nothing else, on stdout.")
]
MaxLength = Annotated[
    int | None,
    option(help="Tokens in a pack. Default: the padded width, else the longest sequence."),
]
MaxPerPack = Annotated[
    int | None,
    option(help="Sequences in a pack; 0 is no limit. Default: 3 for BERT and nnlshp, else 0."),
]
TooLong = Annotated[
    str,
    option(
        metavar="error|truncate|drop",
        help="What to do with sequences over the max length. Default: error.",
    ),
]
DropEmpty = Annotated[
    bool, option("--drop-empty", help="Drop empty sequences instead of refusing them.")
]
Seed = Annotated[
    int | None, option(help="0 to 2**32 - 1. Default: drawn from the system, and printed.")
]
Effort = Annotated[int, option(help="Multiplies the work that `optimal` may do. Default: 1.")]
Split = Annotated[
    str | None, option(metavar="NAME", help="The split to read, where there are several.")
]
Column = Annotated[
    str | None, option(metavar="NAME", help="The column of token ids. Default: input_ids.")
]
Memory = Annotated[
    str, option(metavar="SIZE", help="The budget for data, over all workers. Default: 2GB.")
]
Overwrite = Annotated[
    bool, option("--overwrite", help="Replace an earlier output, once the new one is whole.")
]
Rules = Annotated[
    str | None, option(metavar="FILE", help="A rule file, or the name of a shipped one.")
]
Waivers = Annotated[
    Path | None,
    option(metavar="FILE", help="Known failures, each with a rule, a path and a reason."),
]
Strict = Annotated[bool, option("--strict", help="Fail on warnings and skipped rules too.")]
Require = Annotated[
    list[str] | None,
    option(metavar="FAMILY,...", help="Fail if a rule of these families is skipped."),
]
ReportFile = Annotated[
    Path | None, option(metavar="FILE", help="Also write the report in this form.")
]

_COLOURS = {
    "FAIL": "red",
    "WARN": "yellow",
    "WAIVED": "yellow",
    "PASS": "green",
    "pass": "green",
    "fail": "red",
}


def show(document: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(document, indent=2).replace("##[", "#\\u0023["))
        return
    for line in map(terminal_line, lines):
        word = re.match(r"\w*", line)[0]  # type: ignore[index]
        typer.echo(
            typer.style(word, fg=_COLOURS[word], bold=True) + line[len(word) :]
            if word in _COLOURS
            else line
        )


def require_harmless(files: dict[str, Path | None], inputs: Iterable[str | Path | None]) -> None:
    """A report may not replace an input, nor a log or shard inside one."""
    for path in filter(None, files.values()):
        for given in filter(None, inputs):
            is_report = path.suffix.lower() in (".html", ".htm", ".xml", ".sarif", ".md")
            if is_within(path, given) and (
                os.path.isfile(given) or (path.exists() and not is_report)
            ):
                raise MlpackError(
                    "the report would overwrite an input", "Choose another name.", path
                )


def finish(report: Report, files: dict[str, Path | None], as_json: bool) -> None:
    from mlpack.report import github, text
    from mlpack.report.write import write_report

    for kind, path in files.items():
        if path is not None:
            write_report(report, path, kind)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in github.annotation_lines(report):
            typer.echo(line, err=as_json)
    show(report.to_dict() if as_json else {}, [] if as_json else text.report_lines(report), as_json)
    raise typer.Exit(int(report.verdict == "fail"))


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    def rate(task: progress.Task) -> str:
        unit = {"scan": "bytes", "write": "packs", "plan": ""}.get(task.description, "sequences")
        return f"{task.speed:,.0f} {unit}/s" if task.speed and unit else ""

    class Rate(progress.ProgressColumn):
        def render(self, task: progress.Task) -> str:
            return rate(task)

    columns = (
        "{task.description:8}",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        Rate(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bars:
        stages: dict[str, progress.TaskID] = {}

        def update(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage)
            bars.update(stages[stage], completed=done, total=total)

        yield update
