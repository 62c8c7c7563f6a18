"""The `mlpack` command. Exit codes: 0 done or passed, 1 a rule failed, 2 the job could not be done."""

from __future__ import annotations

import json
import os
import sys
from typing import Annotated

import typer

import mlpack
from mlpack.cli import audit, check, order, pack, plan, rules, unpack
from mlpack.cli.flags import FlagNamingCommand
from mlpack.errors import MlpackError, brief
from mlpack.report.escaping import terminal_line

_INTERRUPTED = 130

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    pack.pack,
    plan.plan,
    unpack.unpack,
    order.order,
    check.check,
    audit.audit,
    rules.rules,
):
    app.command(cls=FlagNamingCommand)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"mlpack {mlpack.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Pack training sequences into full rows, and check that training on them follows MLPerf's rules."""


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        app(arguments, prog_name="mlpack")
    except SystemExit as stop:
        if stop.code == _INTERRUPTED and arguments[:1] == ["pack"]:
            typer.echo("Interrupted. The same command goes on from what was finished.", err=True)
        raise
    except Exception as error:  # a crash must not exit with 1, which means that a rule failed
        if os.environ.get("MLPACK_DEBUG"):
            raise
        message = str(error)
        if isinstance(error, MemoryError):
            message = (
                "the machine ran out of memory. Lower --memory or --workers, and run it again."
            )
        elif not isinstance(error, MlpackError):
            message = (
                f"unexpected {type(error).__name__}: {brief(error, 400)}. "
                "Set MLPACK_DEBUG=1 to see where, and report it."
            )
        typer.echo(terminal_line(f"error: {message}"), err=True)
        if "--json" in arguments:
            typer.echo(json.dumps({"error": message}).replace("##[", "#\\u0023["))
        sys.exit(2)
