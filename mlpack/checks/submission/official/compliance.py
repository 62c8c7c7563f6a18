"""Hold one log against the official rule files of its round."""

from __future__ import annotations

import ast
from typing import Literal, NamedTuple

from mlpack.checks.submission.logs.events import TIMELINE_KEYS, Event, Log, as_number
from mlpack.checks.submission.official import mlperf
from mlpack.checks.submission.official.requirements import (
    UNKNOWN_REQUIREMENT,
    bounds,
    in_words,
    show,
    state_names,
)
from mlpack.checks.submission.official.rule_files import (
    KeyRule,
    Namespace,
    RuleFile,
    Snippet,
    evaluate,
    fresh_state,
    rule_file,
)
from mlpack.common.errors import brief

Kind = Literal["missing", "renamed", "conflict", "value", "time_limit", "quality"]

_START_OF_INITIALISATION = "first_init_start"  # the state that only the time limit reads
_ENDS_OF_SCALE = (0, 1)  # a target's check also keeps the metric between these


class Violation(NamedTuple):
    kind: Kind
    message: str
    keys: tuple[str, ...] = ()  # that it is about
    line: int | None = None
    is_replaceable: bool = True  # by a later file that has rules for its key
    needs_earlier_event: bool = False  # so that a missing key may be its cause


class Target(NamedTuple):
    """The quality that a run must reach, and its evaluations against that."""

    levels: dict[str, float]  # by metric; a plain value is the metric ""
    evaluations: list[Event]
    first_reached: Event | None


class Compliance(NamedTuple):
    violations: list[Violation]
    target: Target | None = None
    repeats_a_key: bool = False  # with one value, which the official checker only warns of
    stops_the_checker: bool = False  # which raises an exception on this log


def check_compliance(log: Log, ruleset: str) -> Compliance:
    """Each file may queue others, by the division, benchmark or optimizer that the log names."""
    queue = [f"{mlperf.folder(ruleset)}/common.yaml"]

    def enqueue(name: str) -> None:
        if name not in queue:
            queue.append(name)

    events = list(log.events)  # a copy, since some snippets add events of their own
    violations: list[Violation] = []
    target = None
    repeated: set[str] = set()
    stops_the_checker = False
    for name in queue:
        rules = rule_file(name)
        if rules is None:
            stops_the_checker = True
            # The check on the value that named this file has nearly always failed already.
            if not any(violation.kind == "value" for violation in violations):
                message = f"the log asks for rules that round {ruleset} lacks: {brief(name)!r}"
                violations.append(Violation("value", message))
            continue
        interpreter = _Interpreter(rules, fresh_state(enqueue), ruleset)
        violations = [
            violation
            for violation in violations
            if not (violation.is_replaceable and rules.keys.keys() & violation.keys)
        ]
        violations += interpreter.run(events)
        target = interpreter.target or target
        repeated = (repeated - rules.keys.keys()) | interpreter.repeated_keys
        stops_the_checker |= interpreter.cannot_test_target
    return Compliance(violations, target, bool(repeated), stops_the_checker)


class _Interpreter:
    """Runs one rule file over one log. Each requirement is reported once, where it first fails."""

    def __init__(self, rules: RuleFile, state: Namespace, ruleset: str) -> None:
        self.target: Target | None = None
        self.repeated_keys: set[str] = set()
        self.cannot_test_target = False
        self._rules = rules
        self._state = state
        self._ticks_per_minute = 60 * mlperf.ticks_per_second(ruleset)
        self._violations: dict[tuple[str | None, str], Violation] = {}  # by key and requirement
        self._seen: dict[str, list[Event]] = {key: [] for key in rules.keys}
        self._first_on_target: dict[str, Event] = {}

    def run(self, events: list[Event]) -> list[Violation]:
        key_rules = self._rules.keys
        for snippet in self._rules.begin:
            self._run_on_log(snippet, {"loglines": events})
        for event in [event for event in events if event.key in key_rules]:
            self._take(event, key_rules[event.key])
        for key, rule in key_rules.items():
            self._require_count(key, rule.requirement)
            if rule.targets and self._seen[key]:
                self._note_target(key, rule.targets[0])
        for snippet in self._rules.end:
            self._run_on_log(snippet)
        for snippet in self._rules.end_checks:
            self._run_on_log(snippet, must_hold=True)
        return list(self._violations.values())

    def _take(self, event: Event, rule: KeyRule) -> None:
        names = {"ll": event, "v": {"value": event.logged, "metadata": event.metadata}}
        seen = self._seen[event.key]
        is_first = not seen
        seen.append(event)
        # Of the submission_* keys, the official checker reads only the first event.
        if is_first or "submission_" not in event.key:
            for snippet in rule.before:
                self._execute(snippet, event, names)
            if not rule.all_checks.holds(self._state, names):
                for snippet in rule.checks:
                    self._require(snippet, event, names)
            for snippet in rule.after:
                self._execute(snippet, event, names)
        if is_first:
            for snippet in rule.first_checks:
                self._require(snippet, event, names)
        for snippet in rule.targets:
            if self._execute(snippet, event, names, is_target=True):
                self._first_on_target.setdefault(event.key, event)

    def _require(self, check: Snippet, event: Event, names: Namespace) -> None:
        if (event.key, check.text) not in self._violations and not check.holds(self._state, names):
            self._violations[event.key, check.text] = self._explain(check, event, names)

    def _execute(
        self, snippet: Snippet, event: Event, names: Namespace, *, is_target: bool = False
    ) -> object:
        """The snippet's value. One that raises is a violation."""
        try:
            return snippet.run(self._state, names)
        except Exception as error:
            lacks_state = isinstance(error, KeyError)
        self.cannot_test_target |= is_target
        is_reported = any(key == event.key for key, _ in self._violations)
        if is_target or not is_reported:
            violation = Violation(
                "value",
                f"{_describe(event)}, which the round's official rules cannot work with",
                keys=(event.key,),
                line=_line_of(event),
                is_replaceable=not is_target,
                needs_earlier_event=lacks_state,
            )
            self._violations.setdefault((event.key, "usable"), violation)
        return None

    def _explain(self, check: Snippet, event: Event, names: Namespace) -> Violation:
        read = state_names(check.expression) if check.expression else []
        overrun = self._overrun(check, event) if _START_OF_INITIALISATION in read else None
        if overrun is not None:
            return Violation("time_limit", overrun, (event.key,), _line_of(event))
        subject = _describe(event, with_metadata="metadata" in check.text)
        required = in_words(check, self._state, names)
        if _START_OF_INITIALISATION in read and required == UNKNOWN_REQUIREMENT:
            required = "a time within the limit for initialisation, which the division sets"
        return Violation(
            "value",
            f"{subject}; required: {required}",
            keys=(event.key,),
            line=_line_of(event),
            needs_earlier_event=any(not self._state["s"].get(name) for name in read),
        )

    def _overrun(self, check: Snippet, event: Event) -> str | None:
        """In words, if initialisation took longer than the check's comparison allows."""
        taken = event.timestamp - self._state["s"][_START_OF_INITIALISATION]
        for node in ast.walk(check.expression or ast.Pass()):
            if isinstance(node, ast.Compare) and _START_OF_INITIALISATION in state_names(node):
                limit = evaluate(node.comparators[0], self._state)
                # The limit stays 0 in a log that names no division.
                if 0 < limit <= taken:
                    return (
                        f"initialisation took {taken / self._ticks_per_minute:,.1f} minutes, "
                        f"where the limit is {limit / self._ticks_per_minute:g} minutes"
                    )
        return None

    def _run_on_log(
        self, snippet: Snippet, names: Namespace | None = None, *, must_hold: bool = False
    ) -> None:
        try:
            if snippet.run(self._state, names) or not must_hold:
                return
        except Exception:
            pass
        message = "the round's official rules cannot work with the events of this log"
        if must_hold:
            message = f"the log needs {in_words(snippet, self._state)}"
        self._violations[None, snippet.text] = Violation("value", message, needs_earlier_event=True)

    def _require_count(self, key: str, requirement: str) -> None:
        kind, _, argument = requirement.strip().rstrip(")").partition("(")
        count = len(self._seen[key])
        if kind == "AT_LEAST_ONE_OR":
            self._require_any({key, *(name.strip() for name in argument.split(","))})
        elif kind in ("EXACTLY_ONE", "AT_LEAST_ONE", "AT_LEAST") and count < int(argument or 1):
            wanted = "exactly one" if kind == "EXACTLY_ONE" else f"at least {argument or 'one'}"
            message = f"{key} is logged {count} times; required: {wanted}"
            self._violations[key, kind] = Violation("missing", message, (key,))
        elif kind == "EXACTLY_ONE" and count > 1:
            self._require_one_value(key)

    def _require_any(self, keys: set[str]) -> None:
        if not any(self._seen.get(key) for key in keys):
            listed = ", ".join(sorted(keys))
            message = f"none of {listed} is logged; required: at least one"
            violation = Violation("missing", message, tuple(sorted(keys)), is_replaceable=False)
            self._violations[None, listed] = violation

    def _require_one_value(self, key: str) -> None:
        """The same value again, as from another rank, is let through."""
        events = self._seen[key]
        first = events[0].logged
        for event in events[1:]:
            # A logged NaN is the same object each time, but is not equal to itself.
            if event.logged is not first and event.logged != first:
                message = (
                    f"{key} is logged {len(events)} times, "
                    f"as {show(first)} and as {show(event.logged)}; required: exactly one"
                )
                violation = Violation("conflict", message, (key,), event.lineno)
                self._violations[key, "EXACTLY_ONE"] = violation
                return
        self.repeated_keys.add(key)

    def _note_target(self, key: str, check: Snippet) -> None:
        events = self._seen[key]
        levels: dict[str, float] = {}
        for metric, limit in bounds(check, self._state):
            # The target comes first. A second bound only keeps out what is too good to be true.
            if as_number(limit) is not None and limit not in _ENDS_OF_SCALE:
                levels.setdefault(metric, limit)
        self.target = Target(levels, events, self._first_on_target.get(key))
        if self.target.first_reached is not None:
            return
        numbers = [event.logged for event in events if as_number(event.logged) is not None]
        message = f"{key} never meets the target: it ends at {show(events[-1].logged)}"
        if numbers:
            message += f" (from {min(numbers):.6g} to {max(numbers):.6g})"
        message += f"; required: {in_words(check, self._state)}"
        self._violations[key, "target"] = Violation(
            "quality", message, (key,), _line_of(events[-1]), is_replaceable=False
        )


def _line_of(event: Event) -> int | None:
    """An event that a snippet made up has no line."""
    return event.lineno if event.lineno > 0 else None


def _describe(event: Event, *, with_metadata: bool = False) -> str:
    is_mark = event.logged is None and event.key in TIMELINE_KEYS
    words = f"{event.key} is logged here" if is_mark else f"{event.key} is {show(event.logged)}"
    if with_metadata:
        words += f" with {show(event.metadata) if event.metadata else 'no metadata'}"
    return words
