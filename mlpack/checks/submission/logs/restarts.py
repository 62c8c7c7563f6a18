"""Find a second run in a log. Every rank may log the same start, which is not one."""

from __future__ import annotations

from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from mlpack.checks.submission.logs.events import EVALUATION_KEYS, Event, Log

# In published logs, even thousands of ranks start within 20 seconds of one another.
_MAX_RANK_LAG_SECONDS = 30
_MAX_NODE_LAG_SECONDS = 300  # by then the other nodes have given up waiting
_MIN_RESTART_SECONDS = 5  # to end a job's processes and start new ones
# A run logs these while it is set up.
_HEADER_KEYS = ("submission_benchmark", "global_batch_size")
_END_OF_INITIALISATION = ("init_stop", "run_start")


class Restart(NamedTuple):
    line: int
    first_line: int  # of the first start
    is_certain: bool = True  # or else it may be a rank that came late


def find_restart(log: Log, ticks_per_second: int) -> Restart | None:
    max_lag = _MAX_RANK_LAG_SECONDS * ticks_per_second
    return (
        _second_initialisation(log)
        or _second_run_start(log, max_lag)
        or _restart_while_initialising(log, ticks_per_second)
    )


def _second_initialisation(log: Log) -> Restart | None:
    """An `init_start` after the first run got through its initialisation."""
    ends = log.among(_END_OF_INITIALISATION)
    late = [start for start in log.all("init_start") if ends and start.lineno > ends[0].lineno]
    for start in late:
        before = {end.key for end in ends if end.lineno < start.lineno}
        after = {end.key for end in ends if end.lineno > start.lineno}
        # A rank's line that was only written late has an early time, and no end of its own.
        if before & after or start.timestamp > ends[-1].timestamp:
            first = log.among(["init_start", *_END_OF_INITIALISATION])[0]
            return Restart(start.lineno, first.lineno)
    return None


def _second_run_start(log: Log, max_lag: float) -> Restart | None:
    first = None
    got_somewhere = False
    for event in log.among(["run_start", "run_stop", *EVALUATION_KEYS]):
        if event.key != "run_start":
            got_somewhere = first is not None
        elif first is None:
            first = event
        elif got_somewhere or abs(event.timestamp - first.timestamp) > max_lag:
            return Restart(event.lineno, first.lineno)
    return None


def _restart_while_initialising(log: Log, ticks_per_second: int) -> Restart | None:
    """A late node can log just what a second run does, so only strong signs are certain."""
    starts = log.all("init_start")
    pause, second = _longest_pause(starts, ticks_per_second)
    header_pause = max(_longest_pause(log.all(key), ticks_per_second)[0] for key in _HEADER_KEYS)
    repeats_header = header_pause > _MIN_RESTART_SECONDS
    innocent_pause = _MIN_RESTART_SECONDS if repeats_header else _MAX_RANK_LAG_SECONDS
    if second is None or pause <= innocent_pause:
        return None
    if pause > _MAX_NODE_LAG_SECONDS:
        is_certain = repeats_header or len(starts) == 2
    else:
        is_certain = repeats_header and pause > _MAX_RANK_LAG_SECONDS and _has_two_seeds(log)
    return Restart(second.lineno, starts[0].lineno, is_certain)


def _longest_pause(events: list[Event], ticks_per_second: int) -> tuple[float, Event | None]:
    """In seconds, either way, with the event that follows it."""
    pauses = [
        (abs(later.timestamp - earlier.timestamp) / ticks_per_second, later)
        for earlier, later in pairwise(events)
    ]
    return max(pauses, key=itemgetter(0), default=(0, None))


def _has_two_seeds(log: Log) -> bool:
    """Where each rank logs its own, there are more."""
    seeds = log.all("seed")
    return len(seeds) == 2 and seeds[0].logged != seeds[1].logged
