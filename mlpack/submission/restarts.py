"""Find a second run in a log. Every rank may log the same start, which is not one."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from mlpack.submission.events import EVALUATION_KEYS, Event, Log

# In published logs, even thousands of ranks start within 20 seconds of one another.
_MAX_RANK_LAG_SECONDS = 30
# A run logs these while it is set up.
_HEADER_KEYS = ("submission_benchmark", "global_batch_size")


class Restart(NamedTuple):
    line: int
    first_line: int  # of the first start
    is_certain: bool = True  # or else it may be a rank that came late


def find_restart(log: Log, ticks_per_second: int) -> Restart | None:
    max_lag = _MAX_RANK_LAG_SECONDS * ticks_per_second
    return (
        _second_initialisation(log)
        or _second_run_start(log, max_lag)
        or _restart_while_initialising(log, max_lag)
    )


def _second_initialisation(log: Log) -> Restart | None:
    """The first run got through its initialisation."""
    ends = log.among(["init_stop", "run_start"])
    if not ends:
        return None
    for start in log.all("init_start"):
        if start.lineno < ends[0].lineno:
            continue
        ends_again = any(
            log.all(key)[0].lineno < start.lineno < log.all(key)[-1].lineno
            for key in ("init_stop", "run_start")
            if log.all(key)
        )
        # A rank's line that was only written late keeps its early time.
        if ends_again or start.timestamp > ends[-1].timestamp:
            return Restart(start.lineno, min(log.all("init_start")[0].lineno, ends[0].lineno))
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


def _restart_while_initialising(log: Log, max_lag: float) -> Restart | None:
    starts = log.all("init_start")
    second = _after_a_pause(starts, max_lag)
    if second is None:
        return None
    repeats_header = any(_after_a_pause(log.all(key), max_lag) for key in _HEADER_KEYS)
    return Restart(second.lineno, starts[0].lineno, is_certain=repeats_header)


def _after_a_pause(events: list[Event], max_lag: float) -> Event | None:
    for earlier, later in pairwise(events):
        if abs(later.timestamp - earlier.timestamp) > max_lag:
            return later
    return None
