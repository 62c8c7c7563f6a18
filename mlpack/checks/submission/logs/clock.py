"""Measure a log's time stamps against the order of its events."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from mlpack.checks.submission.logs.events import EVALUATION_KEYS, TRAINING_KEYS, Event, Log
from mlpack.checks.submission.logs.progress import position_of

_EVALUATING_KEYS = ("eval_start", "eval_stop", *EVALUATION_KEYS)
_MILESTONE_KEYS = ("init_start", "init_stop", "run_start", "run_stop")


class Reversal(NamedTuple):
    """An event that is stamped before one that must have happened first."""

    seconds: float
    event: Event
    first: Event


def early_stop(log: Log, on_target: Event | None, ticks_per_second: int) -> Reversal | None:
    """`run_stop` against the evaluation that first reached the target."""
    stops = log.all("run_stop")
    if not stops or on_target is None or stops[0].timestamp >= on_target.timestamp:
        return None
    seconds = (on_target.timestamp - stops[0].timestamp) / ticks_per_second
    return Reversal(seconds, stops[0], on_target)


def minutes_until(log: Log, key: str, ticks_per_second: int) -> float | None:
    """From the earliest `init_start` to the first event of this key."""
    starts = [event.timestamp for event in log.all("init_start")]
    if not starts or not log.all(key):
        return None
    return (log.all(key)[0].timestamp - min(starts)) / ticks_per_second / 60


def largest_reversal(log: Log, ticks_per_second: int, *, with_evaluations: bool) -> Reversal | None:
    """Settings are left out, since launch scripts log them with clocks of their own."""
    sequences = [_milestones(log), _while_training(log, with_evaluations=with_evaluations)]
    if with_evaluations:
        sequences.append(_evaluations(log))
    reversals = (each for events in sequences for each in _reversals(events, ticks_per_second))
    return max(reversals, key=attrgetter("seconds"), default=None)


def _reversals(events: list[Event], ticks_per_second: int) -> Iterator[Reversal]:
    latest = None
    for event in events:
        if latest is None or event.timestamp >= latest.timestamp:
            latest = event
        else:
            yield Reversal((latest.timestamp - event.timestamp) / ticks_per_second, event, latest)


def _milestones(log: Log) -> list[Event]:
    return [log.all(key)[0] for key in _MILESTONE_KEYS if log.all(key)]


def _while_training(log: Log, *, with_evaluations: bool) -> list[Event]:
    """From the start to the last training that an evaluation follows.

    The events that close a run may carry a checkpoint's time, which `early_stop` judges. And
    checkpoints that are evaluated after training may be stamped as they were saved.
    """
    last_result = max((event.lineno for event in log.among(EVALUATION_KEYS)), default=0)
    lines = (event.lineno for event in log.among(TRAINING_KEYS))
    end = max((line for line in lines if line < last_result), default=0)
    keys = ["run_start", *TRAINING_KEYS, *_EVALUATING_KEYS]
    events = [event for event in log.among(keys) if event.lineno <= end]
    return events if with_evaluations else list(_outside_evaluations(events))


def _outside_evaluations(events: list[Event]) -> Iterator[Event]:
    """An evaluation may have blocks of its own."""
    is_evaluating = False
    for event in events:
        if event.key in ("eval_start", "eval_stop"):
            is_evaluating = event.key == "eval_start"
        elif not is_evaluating and event.key not in EVALUATION_KEYS:
            yield event


def _evaluations(log: Log) -> list[Event]:
    """By how far the run had got, since results may come in out of order."""
    results = sorted(log.among(EVALUATION_KEYS), key=lambda event: position_of(event) or 0)
    return log.all("run_start")[:1] + results
