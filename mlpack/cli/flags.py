"""Show the Python arguments that an error names as the running command's flags."""

from __future__ import annotations

import re
from typing import Any

from typer.core import TyperCommand

from mlpack.common.errors import MlpackError

# `name` or `name=value`
_ARGUMENT = re.compile(r"`(?P<name>[a-z_]+)(?:=(?P<value>[^`]+))?`")


class FlagNamingCommand(TyperCommand):
    """A command whose function names its parameters as the Python API does."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except MlpackError as error:
            # A remedy may need a flag that only another command has.
            flags = {}
            for name, command in reversed(ctx.parent.command.commands.items()):
                for argument, flag in _flags_of(command).items():
                    flags[argument] = f"mlpack {name} {flag}"
            flags |= _flags_of(self)
            error.cause = with_flags(error.cause, flags)
            error.remedy = with_flags(error.remedy, flags)
            raise


def _flags_of(command: TyperCommand) -> dict[str, str]:
    flags = {}
    for parameter in command.params:
        if parameter.param_type_name != "option" or parameter.name is None:
            continue
        flags[parameter.name] = parameter.opts[0]
        if parameter.multiple:  # an error may speak of one of the `algorithms`
            flags[parameter.name.removesuffix("s")] = parameter.opts[0]
    return flags


def with_flags(text: str, flags: dict[str, str]) -> str:
    """Turn `too_long="drop"` into --too-long drop. Other text in backticks stays as it is."""

    def as_flag(match: re.Match[str]) -> str:
        flag = flags.get(match["name"])
        if flag is None:
            return match[0]
        if match["value"] in (None, "True"):
            return flag
        value = match["value"].strip("[]").strip("\"'")
        return f"{flag} {value}"

    return _ARGUMENT.sub(as_flag, text)
