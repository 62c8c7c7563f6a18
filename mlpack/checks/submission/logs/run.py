"""One log, read and measured. Its faults are traced to their causes, so that each counts once."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple

from mlpack.checks.submission.logs import clock
from mlpack.checks.submission.logs.curves import Overshoot, curve_fingerprint, find_overshoot
from mlpack.checks.submission.logs.events import (
    EVALUATION_KEYS,
    TIMELINE_KEYS,
    BrokenLine,
    Log,
    as_number,
)
from mlpack.checks.submission.logs.progress import LoggedCounts, final_progress
from mlpack.checks.submission.logs.reading import read_log
from mlpack.checks.submission.logs.restarts import Restart, find_restart
from mlpack.checks.submission.logs.settings import logged_settings
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.official.compliance import (
    Compliance,
    Target,
    Violation,
    check_compliance,
)
from mlpack.checks.submission.official.seeds import SeedFault

LossKind = Literal["unfinished", "quality", "time_limit"]

# A set keeps all events of these keys, and the first and last of each other one.
_KEPT_KEYS = frozenset({"seed", "run_start", "run_stop", *EVALUATION_KEYS})
# Keys that today's official files demand of a round whose logs had another name for them.
_FORMER_NAMES = {("2.1.0", "opt_lamb_epsilon"): "opt_epsilon"}
_START_KEYS = frozenset({"init_start", "init_stop", "run_start"})


class Loss(NamedTuple):
    """Why a run does not count. The rules let a set drop one such run as its slowest."""

    kind: LossKind
    message: str
    line: int | None


@dataclass(frozen=True)
class LogRun:
    log: Log  # without the bulk of its events
    is_compliant: bool  # by the official checker
    met_its_round: bool  # the same, but for what was demanded only afterwards
    repeats_a_key: bool
    stops_the_checker: bool  # with an exception
    restart: Restart | None
    loss: Loss | None
    # These two leave out what only follows from the restart, the loss or each other.
    broken: list[BrokenLine]
    violations: list[Violation]
    target: Target | None
    settings: dict[str, str]
    progress: LoggedCounts | None
    overshoot: Overshoot | None
    minutes_to_init_stop: float | None
    minutes_to_run_start: float | None
    early_stop: clock.Reversal | None
    reversal: clock.Reversal | None
    training_reversal: clock.Reversal | None
    fingerprint: bytes | None  # the same for two copies of one run
    curve: bytes | None  # and still the same if one has new times
    span: tuple[float, float] | None  # its start and stop, by the log's clock

    @property
    def path(self) -> Path:
        return self.log.path

    @property
    def ticks(self) -> float | None:
        """How long it took. None for a run that has no place in the score."""
        if self.span is None or not self.is_compliant:
            return None
        return self.span[1] - self.span[0]

    @property
    def is_measured(self) -> bool:
        """mlpack's own rules look only at logs that hold one run that counts."""
        has_restart = self.restart is not None and self.restart.is_certain
        return bool(self.log.events) and self.loss is None and not has_restart

    @property
    def refused_keys(self) -> set[str]:
        return {key for violation in self.violations for key in violation.keys}

    @property
    def is_damaged(self) -> bool:
        """Whether a finding of its own explains why the RCP check cannot use this log."""
        is_unnamed = not self.refused_keys.isdisjoint(["global_batch_size", "submission_benchmark"])
        return bool(self.log.broken) or not self.is_measured or is_unnamed

    @property
    def timeline(self) -> list[tuple[float, object]]:
        return _timeline(self.log)

    def explains(self, fault: SeedFault) -> bool:
        """Whether a fault of the seeds only follows from one of this log's own."""
        if fault.path != self.path:
            return False
        if fault.kind == "missing":
            return self.loss is not None and self.loss.kind == "unfinished"
        if fault.kind == "logged_twice":
            return self.restart is not None and self.restart.is_certain
        return fault.kind == "unreadable"

    @property
    def gave_up(self) -> bool:
        stops = self.log.all("run_stop")
        return bool(stops) and stops[-1].metadata.get("status", "success") != "success"


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Events hold no cycles, and looking through them for some takes a sixth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_cycle_collection()
def read_run(path: Path, ruleset: str) -> LogRun:
    whole_keys = mlperf.ruled_keys(ruleset) | TIMELINE_KEYS | _KEPT_KEYS
    log = read_log(path, ruleset, whole_keys)
    ticks = mlperf.ticks_per_second(ruleset)
    compliance = check_compliance(log, ruleset) if log.events else Compliance([])
    restart = find_restart(log, ticks)
    has_restart = restart is not None and restart.is_certain
    violations = [_by_its_round(each, log, ruleset) for each in compliance.violations]
    loss = None if has_restart else _loss(log, violations)
    broken = [line for line in log.broken if not (loss and _is_cut_off(line, log))]
    on_target = compliance.target.first_reached if compliance.target else None
    reversal = clock.largest_reversal(log, ticks, with_evaluations=True)
    return LogRun(
        log=_without_bulk(log),
        is_compliant=not log.broken and not violations,
        met_its_round=not log.broken and all(each.kind == "renamed" for each in violations),
        repeats_a_key=compliance.repeats_a_key,
        stops_the_checker=compliance.stops_the_checker,
        restart=restart,
        loss=loss,
        broken=broken,
        violations=_own_faults(violations, broken, loss, has_restart=has_restart),
        target=compliance.target,
        settings=logged_settings(log, ruleset),
        progress=final_progress(log),
        overshoot=find_overshoot(log, compliance.target),
        minutes_to_init_stop=clock.minutes_until(log, "init_stop", ticks),
        minutes_to_run_start=clock.minutes_until(log, "run_start", ticks),
        early_stop=clock.early_stop(log, on_target, ticks),
        reversal=reversal,
        # With fewer events there can be none that is new.
        training_reversal=reversal and clock.largest_reversal(log, ticks, with_evaluations=False),
        fingerprint=_fingerprint(log),
        curve=curve_fingerprint(log),
        span=_span(log),
    )


def _by_its_round(violation: Violation, log: Log, ruleset: str) -> Violation:
    for key in violation.keys if violation.kind == "missing" else ():
        former = _FORMER_NAMES.get((ruleset, key))
        if former is not None and log.all(former):
            message = f"{key} is logged as {former}, which the round accepted"
            return Violation("renamed", message, line=log.all(former)[0].lineno)
    return violation


def _loss(log: Log, violations: list[Violation]) -> Loss | None:
    if not log.events:
        return None
    if not log.all("run_stop"):
        is_only_garbled = any(
            "run_stop" in line.text and not _is_cut_off(line, log) for line in log.broken
        )
        if not is_only_garbled:
            message = "the run has no end: run_stop is never logged"
            return Loss("unfinished", message, log.events[-1].lineno)
    for violation in violations:
        if violation.kind == "quality":
            return Loss("quality", violation.message, violation.line)
    for stop in log.all("run_stop"):
        if stop.metadata.get("status") == "aborted" and not log.among(EVALUATION_KEYS):
            return Loss("quality", "the run is aborted before its first evaluation", stop.lineno)
    for violation in violations:
        if violation.kind == "time_limit":
            return Loss("time_limit", violation.message, violation.line)
    return None


def _is_cut_off(line: BrokenLine, log: Log) -> bool:
    """A run that is killed may leave half a line."""
    is_last = line is log.broken[-1] and (line.line or 0) > log.events[-1].lineno
    return is_last and not log.all("run_stop")


def _own_faults(
    violations: list[Violation], broken: list[BrokenLine], loss: Loss | None, *, has_restart: bool
) -> list[Violation]:
    lacks_a_key = any(violation.kind == "missing" for violation in violations)
    garbled = " ".join(line.text for line in broken)

    def follows(violation: Violation) -> bool:
        if violation.needs_earlier_event and lacks_a_key:
            return True
        if violation.kind == "missing" and any(key in garbled for key in violation.keys):
            return True
        if has_restart:
            return violation.kind == "conflict" or _is_about(violation, TIMELINE_KEYS)
        return loss is not None and _follows_from(violation, loss)

    own = [violation for violation in violations if not follows(violation)]
    # Two events in the wrong order break a check on each of them.
    misplaced = [each for each in own if each.kind == "value" and _is_about(each, _START_KEYS)]
    return [violation for violation in own if violation not in misplaced[1:]]


def _follows_from(violation: Violation, loss: Loss) -> bool:
    """A forbidden hyperparameter never does."""
    if violation.kind in ("quality", "time_limit"):
        return True
    if loss.kind == "time_limit":  # such a run is whole, so its other faults are its own
        return False
    # A run may stop before it has logged any given key, or all that the log as a whole needs.
    is_incomplete = violation.kind == "missing" or not violation.keys
    return is_incomplete or _is_about(violation, TIMELINE_KEYS)


def _is_about(violation: Violation, keys: frozenset[str]) -> bool:
    return bool(violation.keys) and keys.issuperset(violation.keys)


def _without_bulk(log: Log) -> Log:
    """So that a set takes little more memory than its largest log."""
    ends = {events[end].lineno for events in log.by_key.values() for end in (0, -1)}
    kept = [
        event
        for event in log.events
        if event.key in _KEPT_KEYS or event.full_string or event.lineno in ends
    ]
    return replace(log, events=tuple(kept))


def _timeline(log: Log) -> list[tuple[float, object]]:
    events = log.among(["run_start", "run_stop", *EVALUATION_KEYS])
    return [(event.timestamp, event.logged) for event in events]


def _fingerprint(log: Log) -> bytes | None:
    """Two runs never log the same evaluations at the same times, whatever else was edited."""
    timeline = _timeline(log)
    return sha256(ascii(timeline).encode()).digest() if timeline else None


def _span(log: Log) -> tuple[float, float] | None:
    """From the last start to the first stop that follows one, as the official summariser reads."""
    times = {}
    for event in log.among(["run_start", "run_stop"]):
        times[event.key] = event.timestamp
        if "run_start" in times and "run_stop" in times:
            if as_number(times["run_stop"] - times["run_start"]) is None:
                return None
            return times["run_start"], times["run_stop"]
    return None
