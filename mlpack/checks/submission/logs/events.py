"""A log as data: its MLLOG events, and the lines that could not be read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

# No count or time in a real log comes near this, and products of smaller numbers stay finite.
MAX_NUMBER = 1e18


EVALUATION_KEYS = ("eval_accuracy", "eval_error")
TRAINING_KEYS = ("block_start", "block_stop", "epoch_start", "epoch_stop")
# The keys that tell how a run went, and not how it was set up.
TIMELINE_KEYS = frozenset(
    {
        "init_start",
        "init_stop",
        "staging_start",
        "staging_stop",
        "run_start",
        "run_stop",
        "eval_start",
        "eval_stop",
        "eval_result",
        "aggregated_eval_accuracy",
        "averaged_validation_loss",
        *TRAINING_KEYS,
        *EVALUATION_KEYS,
    }
)


@dataclass(slots=True)
class Event:
    """One MLLOG line. The official rule files read `timestamp`, `key` and `value` by name."""

    timestamp: float
    key: str
    logged: Any  # the logged value, which may be any JSON
    metadata: dict[str, Any]
    lineno: int
    full_string: str = ""  # kept only where the official RCP checker would find a word in it

    @property
    def value(self) -> dict[str, Any]:
        return {"value": self.logged, "metadata": self.metadata}

    @value.setter
    def value(self, fields: dict[str, Any]) -> None:
        """Stable Diffusion's rule files make events of their own."""
        self.logged = fields["value"]
        self.metadata = fields["metadata"]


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
        return self.by_key.get(key, [])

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

    def among(self, keys: Iterable[str]) -> list[Event]:
        """The events with any of these keys, in order."""
        events = [event for key in keys for event in self.all(key)]
        return sorted(events, key=attrgetter("lineno"))

    @cached_property
    def by_key(self) -> dict[str, list[Event]]:
        by_key = defaultdict(list)
        for event in self.events:
            by_key[event.key].append(event)
        return dict(by_key)


def as_number(value: object) -> float | None:
    """A JSON value if it is a finite number of a plausible size, or else None."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if abs(value) < MAX_NUMBER else None
