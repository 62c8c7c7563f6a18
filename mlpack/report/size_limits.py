"""What a report keeps when its reader sets a limit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item")

# Far more than any sentence of mlpack's. Only a quoted value from a user's file gets this long.
MAX_TEXT_LENGTH = 2_000
_CUT_MARK = "... (cut)"


def clipped(text: str, length: int = MAX_TEXT_LENGTH) -> str:
    """At most `length` characters, which say so if there were more."""
    if len(text) <= length:
        return text
    return text[: length - len(_CUT_MARK)] + _CUT_MARK


def in_turns(items: Iterable[Item], kind_of: Callable[[Item], Hashable]) -> list[Item]:
    """The first of each kind, then the second, so that a flood of one kind hides no other."""
    seen: Counter[Hashable] = Counter()
    turns = []
    for item in items:
        kind = kind_of(item)
        turns.append((seen[kind], item))
        seen[kind] += 1
    turns.sort(key=lambda turn: turn[0])
    return [item for _, item in turns]
