"""The one error that users are meant to see.

A message names a Python argument in backticks, as `max_length` or `too_long="drop"`. The command
line shows those as its flags.
"""

from __future__ import annotations

import os
from collections.abc import Iterable


class MlpackError(ValueError):
    """The job cannot be done. The message gives the file, the place, the cause and the remedy."""

    def __init__(
        self,
        cause: str,
        remedy: str = "",
        path: str | os.PathLike[str] | None = None,
        place: str | None = None,
    ) -> None:
        super().__init__(cause, remedy, path, place)
        self.cause = cause
        self.remedy = remedy
        self.path = None if path is None else str(path)
        self.place = place

    def __str__(self) -> str:
        where = ", ".join(part for part in (self.path, self.place) if part)
        cause = f"{where}: {self.cause}" if where else self.cause
        return f"{cause.rstrip('.')}. {self.remedy}".strip()


class Outage(MlpackError):
    """The fault is a disk's, a store's or a worker's. The input may be sound, so work is kept."""


def require_range(name: str, value: int, lowest: int, highest: int = 2**31 - 1) -> None:
    if not hasattr(value, "__index__") or not lowest <= value <= highest:
        remedy = f"Give a whole number from {lowest:,} to {highest:,}."
        raise MlpackError(f"{name} is {value!r}", remedy)


def require_choice(name: str, value: str, choices: Iterable[str]) -> None:
    known = list(choices)
    if value not in known:
        raise MlpackError(f"{name} {value!r} is unknown", f"Choose from: {', '.join(known)}.")


def brief(value: object, width: int = 160) -> str:
    """Shorten text that came from a file or a library, so that it fits in a message."""
    text = " ".join(str(value)[: width * 4].split())
    return text if len(text) <= width else text[: width - 3] + "..."
