"""The one error that users are meant to see."""

from __future__ import annotations

import os
from collections.abc import Collection


class MlpackError(ValueError):
    """The job cannot be done. The message gives the file, the place, the cause and the remedy."""

    def __init__(
        self, cause: str, remedy: str = "", path: str | os.PathLike[str] | None = None, place: str | None = None
    ) -> None:
        super().__init__(cause, remedy, path, place)
        self.cause, self.remedy, self.place = cause, remedy, place
        self.path = None if path is None else os.fspath(path)

    def __str__(self) -> str:
        where = ", ".join(part for part in (self.path, self.place) if part)
        cause = f"{where}: {self.cause}" if where else self.cause
        return f"{cause.rstrip('.')}. {self.remedy}".strip()


def require_range(name: str, value: int, lowest: int, highest: int = 2**31 - 1) -> None:
    if not hasattr(value, "__index__") or not lowest <= value <= highest:
        raise MlpackError(f"{name} is {value!r}", f"Give a whole number from {lowest:,} to {highest:,}.")


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise MlpackError(f"{name} {value!r} is unknown", f"Choose from: {', '.join(choices)}.")


def brief(value: object, width: int = 160) -> str:
    """Shorten text that came from a file or a library, so that it fits in a message."""
    text = " ".join(str(value)[: width * 4].split())
    return text if len(text) <= width else text[: width - 3] + "..."
