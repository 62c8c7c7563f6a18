"""What a check says about one thing. Its rule adds the id, the severity and the source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mlpack.common.results import Status
from mlpack.storage import PathLike


class Outcome(NamedTuple):
    status: Status  # "fail" stands for the rule's own severity
    message: str
    path: str | None = None  # None stands for the evidence as a whole
    line: int | None = None
    official: bool = False  # whether the official checkers reject the submission for this

    def rejected_if(self, condition: bool) -> Outcome:
        return self._replace(official=condition)


Outcomes = Iterator[Outcome]


def passed(message: str, path: PathLike | None = None) -> Outcome:
    return Outcome("pass", message, _as_text(path))


def broken(message: str, path: PathLike | None = None, line: int | None = None) -> Outcome:
    return Outcome("fail", message, _as_text(path), line)


def warned(message: str, path: PathLike | None = None, line: int | None = None) -> Outcome:
    """A warning, whatever the rule's severity."""
    return Outcome("warn", message, _as_text(path), line)


def skipped(message: str, path: PathLike | None = None) -> Outcome:
    """Evidence is missing. The message says what would let the check run."""
    return Outcome("skip", message, _as_text(path))


def or_else(outcomes: Iterable[Outcome], otherwise: Outcome) -> Outcomes:
    """The outcomes or, if there are none, `otherwise`."""
    yield from list(outcomes) or [otherwise]


def few(items: Iterable[object], total: int) -> str:
    """List some of `total` things, as "3, 8, ..."."""
    shown = [str(item) for item in items]
    if total > len(shown):
        shown.append("...")
    return ", ".join(shown)


def _as_text(path: PathLike | None) -> str | None:
    return None if path is None else str(path)
