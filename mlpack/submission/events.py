"""A log as data: its MLLOG events, and the lines that could not be read."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

# No count or time in a real log comes near this, and products of smaller numbers stay finite.
MAX_NUMBER = 1e18


@dataclass(slots=True)
class Event:
    """One MLLOG line. The official rule files read these fields by name."""

    full_string: str
    timestamp: float
    key: str
    value: dict[str, Any]  # {"value": ..., "metadata": ...}
    lineno: int

    @property
    def logged(self) -> Any:
        """The logged value, which may be any JSON."""
        return self.value.get("value")

    @property
    def metadata(self) -> dict[str, Any]:
        metadata = self.value.get("metadata")
        return metadata if isinstance(metadata, dict) else {}


class BrokenLine(NamedTuple):
    line: int | None  # None for a fault of the whole file
    cause: str
    text: str = ""


class PackingSign(NamedTuple):
    """Text such as `packed_samples=True`, anywhere in a log."""

    line: int
    text: str


@dataclass(frozen=True)
class Log:
    path: Path
    events: tuple[Event, ...] = ()
    broken: tuple[BrokenLine, ...] = ()
    packing_sign: PackingSign | None = None

    def all(self, key: str) -> list[Event]:
        """The events with this key, in order."""
        return self._by_key.get(key, [])

    def text(self, key: str) -> str | None:
        """The first text that is logged under this key."""
        for event in self.all(key):
            if isinstance(event.logged, str):
                return event.logged
        return None

    def number(self, key: str) -> float | None:
        """The first number that is logged under this key."""
        for event in self.all(key):
            number = as_number(event.logged)
            if number is not None:
                return number
        return None

    @cached_property
    def _by_key(self) -> dict[str, list[Event]]:
        by_key = defaultdict(list)
        for event in self.events:
            by_key[event.key].append(event)
        return by_key


def as_number(value: object) -> float | None:
    """A JSON value if it is a finite number of a plausible size, or else None."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if abs(value) < MAX_NUMBER else None
