"""What a check says about one thing. The rule that called it adds the id, the severity and the source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mlpack.results import Status


class Outcome(NamedTuple):
    status: Status  # "fail" stands for the rule's own severity
    message: str
    path: str | None = None
    line: int | None = None


Outcomes = Iterator[Outcome]


def passed(message: str, path: object = None) -> Outcome:
    return Outcome("pass", message, _text(path))


def broken(message: str, path: object = None, line: int | None = None) -> Outcome:
    return Outcome("fail", message, _text(path), line)


def warned(message: str, path: object = None, line: int | None = None) -> Outcome:
    return Outcome("warn", message, _text(path), line)


def skipped(message: str, path: object = None) -> Outcome:
    return Outcome("skip", message, _text(path))


def or_else(outcomes: Iterable[Outcome], otherwise: Outcome) -> Outcomes:
    yield from list(outcomes) or [otherwise]


def few(items: Iterable[object], total: int) -> str:
    shown = list(map(str, items))
    return ", ".join(shown) + (", ..." if total > len(shown) else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _text(path: object) -> str | None:
    return None if path is None else str(path)
