"""The `mlpack` command: its subcommands, and what becomes of an error."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from typing import Annotated, NoReturn

import typer

import mlpack
from mlpack.cli import audit, check, order, pack, plan, prepare, rules, unpack
from mlpack.cli.console import ExitCode
from mlpack.cli.flags import FlagNamingCommand
from mlpack.cli.progress import note_when_compiling
from mlpack.common.errors import MlpackError, brief
from mlpack.common.own_process import hide_torch
from mlpack.report.escaping import terminal_json, terminal_line
from mlpack.storage import without_secrets

_COMMANDS = (
    pack.pack,
    plan.plan,
    prepare.prepare,
    unpack.unpack,
    order.order,
    check.check,
    audit.audit,
    rules.rules,
)
_CRASH_WIDTH_SHOWN = 400
# Importing and compiling make millions of objects, which Python would search every 700.
# Searching less takes a small `pack` from 0.74 s to 0.60 s.
_ALLOCATIONS_PER_COLLECTION = 50_000

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in _COMMANDS:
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
    """Pack training sequences into full rows, and check training on them by MLPerf's rules."""


def main(arguments: list[str] | None = None) -> NoReturn:
    if arguments is None:  # this process is ours alone
        arguments = sys.argv[1:]
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        atexit.register(gc.freeze)  # or Python would search them all again as it ends
        if "--json" not in arguments:
            note_when_compiling()
        if arguments[:1] == ["prepare"]:
            hide_torch()
    as_json = "--json" in arguments  # the command line may be one that cannot be parsed
    try:
        code = app(arguments, prog_name="mlpack", standalone_mode=False)
    except typer.TyperException as usage_error:
        usage_error.message = without_secrets(usage_error.message)
        _show(usage_error)
        _exit_without_result(usage_error.format_message(), as_json=as_json)
    except Exception as error:  # a crash must not exit with 1, which means that a rule failed
        if os.environ.get("MLPACK_DEBUG"):
            raise
        message = without_secrets(_describe(error))
        typer.echo(terminal_line(f"error: {message}"), err=True)
        _exit_without_result(message, as_json=as_json)
    if code == ExitCode.INTERRUPTED and arguments[:1] in (["pack"], ["prepare"], ["unpack"]):
        typer.echo("Interrupted. The same command goes on from what was finished.", err=True)
    sys.exit(int(code or ExitCode.DONE))


def _show(usage_error: typer.TyperException) -> None:
    """Its message repeats arguments, which may be the names of someone else's files."""
    shown = io.StringIO()
    usage_error.show(shown)  # type: ignore[attr-defined]
    for line in shown.getvalue().removesuffix("\n").split("\n"):
        typer.echo(terminal_line(line), err=True)


def _describe(error: Exception) -> str:
    if isinstance(error, MlpackError):
        return str(error)
    if isinstance(error, MemoryError):
        return "the machine ran out of memory. Lower --memory or --workers, and run it again."
    return (
        f"unexpected {type(error).__name__}: {brief(error, _CRASH_WIDTH_SHOWN)}. "
        "Set MLPACK_DEBUG=1 to see where, and report it."
    )


def _exit_without_result(message: str, *, as_json: bool) -> NoReturn:
    if as_json:
        typer.echo(terminal_json({"error": message}, indent=None))
    sys.exit(int(ExitCode.COULD_NOT_RUN))
