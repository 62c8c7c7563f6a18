"""A run's evaluations: what identifies them, and where they go on past the target."""

from __future__ import annotations

from hashlib import sha256
from typing import NamedTuple

from mlpack.checks.submission.logs.events import EVALUATION_KEYS, Event, Log
from mlpack.checks.submission.logs.progress import POSITION_FIELDS, fields_of, position_in
from mlpack.checks.submission.official.compliance import Target

# Of all its distinct values. Two runs could share a shorter curve by chance.
_MIN_CURVE_DIGITS = 16


class Overshoot(NamedTuple):
    field: str  # that counts how far the run had got
    reached_at: float
    went_on_to: float
    line: int


def curve_fingerprint(log: Log) -> bytes | None:
    """The same for two copies of a run, whatever seed and times they were given."""
    values = [ascii(event.logged) for event in log.among(EVALUATION_KEYS)]
    digits = sum(character.isdigit() for value in set(values) for character in value.lstrip("0."))
    return sha256(" ".join(values).encode()).digest() if digits >= _MIN_CURVE_DIGITS else None


def find_overshoot(log: Log, target: Target | None) -> Overshoot | None:
    """How far the run trained, by its last evaluation or its stop, if that is past the target."""
    if target is None or target.first_reached is None:
        return None
    counted = fields_of(target.first_reached)
    field = next((name for name in POSITION_FIELDS if name in counted), "")
    reached_at = position_in(target.first_reached, field)
    # A stop may count whole epochs from 1 where evaluations count from 0.
    lead = 1 if field == "epoch_num" and float(reached_at or 0).is_integer() else 0

    def position(event: Event) -> float:
        return position_in(event, field) or 0

    stops = [stop for stop in log.all("run_stop") if position(stop) > (reached_at or 0) + lead]
    last = max([*target.evaluations, *stops], key=position)
    if reached_at is None or position(last) <= reached_at:
        return None
    return Overshoot(field, reached_at, position(last), last.lineno)
