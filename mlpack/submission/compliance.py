"""Hold one log against the official rule files of its round."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from mlpack.errors import brief
from mlpack.submission.events import Event, Log, as_number
from mlpack.submission.official_rules import (
    KeyRule,
    Namespace,
    RuleFile,
    Snippet,
    fresh_state,
    rule_file,
)

Kind = Literal["keys", "values", "quality"]

# Snippets read an event as v['value'] and their own state as s['name'].
_EVENT_FIELD = re.compile(r"\bv\['(value|metadata)'\]")
_STATE_FIELD = re.compile(r"\bs\['(\w+)'\]")


class Violation(NamedTuple):
    kind: Kind
    message: str
    line: int | None = None
    key: str | None = None  # a later file that has rules for this key replaces this verdict


def violations_of(log: Log, ruleset: str) -> list[Violation]:
    """Each file may queue others, by the division, benchmark or optimizer that the log names."""
    queue = [f"training_{ruleset}/common.yaml"]

    def enqueue(name: str) -> None:
        if name not in queue:
            queue.append(name)

    events = list(log.events)  # a copy, since some snippets add events of their own
    violations: list[Violation] = []
    for name in queue:
        rules = rule_file(name)
        if rules is None:
            message = f"the log asks for rules that round {ruleset} does not have: {brief(name)!r}"
            violations.append(Violation("values", message))
            continue
        violations = [violation for violation in violations if violation.key not in rules.keys]
        violations += _Interpreter(rules, fresh_state(enqueue)).run(events)
    return violations


class _Interpreter:
    """Runs one rule file over one log. Each requirement is reported once, where it first fails."""

    def __init__(self, rules: RuleFile, state: Namespace) -> None:
        self._rules = rules
        self._state = state
        self._violations: dict[tuple[str | None, str], Violation] = {}  # by key and requirement
        self._seen: dict[str, list[Event]] = {key: [] for key in rules.keys}
        self._keys_on_target: set[str] = set()

    def run(self, events: list[Event]) -> list[Violation]:
        key_rules = self._rules.keys
        for snippet in self._rules.begin:
            self._run_on_log(snippet, {"loglines": events})
        for event in events:
            if event.key in key_rules and "value" in event.value:
                self._take(event, key_rules[event.key])
        for key, rule in key_rules.items():
            self._require_count(key, rule.requirement)
            if rule.targets and self._seen[key] and key not in self._keys_on_target:
                self._note_missed_target(key, rule.targets[0])
        for snippet in self._rules.end:
            self._run_on_log(snippet)
        for snippet in self._rules.end_checks:
            self._run_on_log(snippet, must_hold=True)
        return list(self._violations.values())

    def _take(self, event: Event, rule: KeyRule) -> None:
        names = {"ll": event, "v": event.value}
        is_first = not self._seen[event.key]
        self._seen[event.key].append(event)
        # Of the submission_* keys, the official checker reads only the first event.
        if is_first or "submission_" not in event.key:
            for snippet in rule.before:
                self._run_on_event(snippet, event, names)
            for snippet in rule.checks:
                self._run_on_event(snippet, event, names, must_hold=True)
            for snippet in rule.after:
                self._run_on_event(snippet, event, names)
        if is_first:
            for snippet in rule.first_checks:
                self._run_on_event(snippet, event, names, must_hold=True)
        for snippet in rule.targets:
            if self._run_on_event(snippet, event, names, replaceable=False):
                self._keys_on_target.add(event.key)

    def _run_on_event(
        self,
        snippet: Snippet,
        event: Event,
        names: Namespace,
        *,
        must_hold: bool = False,
        replaceable: bool = True,
    ) -> bool:
        """Whether the snippet holds. One that raises is always a violation."""
        raised = ""
        try:
            holds = bool(snippet.run(self._state, names))
            if holds or not must_hold:
                return holds
        except Exception as error:  # a snippet may raise anything on a value of the wrong type
            raised = f", which raised {type(error).__name__}"
        if (event.key, snippet.text) not in self._violations:
            value = _show_event(event, with_metadata="metadata" in snippet.text)
            self._violations[event.key, snippet.text] = Violation(
                "values",
                f"{event.key} is {value}; required: {self._in_words(snippet)}{raised}",
                line=_line_of(event),
                key=event.key if replaceable else None,
            )
        return False

    def _run_on_log(
        self, snippet: Snippet, names: Namespace | None = None, *, must_hold: bool = False
    ) -> None:
        raised = ""
        try:
            if snippet.run(self._state, names) or not must_hold:
                return
        except Exception as error:
            raised = f", which raised {type(error).__name__}"
        message = f"the log as a whole needs: {self._in_words(snippet)}{raised}"
        self._violations[None, snippet.text] = Violation("values", message)

    def _in_words(self, snippet: Snippet) -> str:
        """A snippet's text with plain names, and the values of the state that it reads."""
        text = _EVENT_FIELD.sub(r"\1", brief(snippet.text, 300))
        state = self._state["s"]
        names = dict.fromkeys(_STATE_FIELD.findall(text))
        values = [f"{name} is {_show(state[name])}" for name in names if name in state]
        text = _STATE_FIELD.sub(r"\1", text)
        if values:
            text += f" (where {', '.join(values)})"
        return text

    def _require_count(self, key: str, requirement: str) -> None:
        kind, _, argument = requirement.strip().rstrip(")").partition("(")
        count = len(self._seen[key])
        if kind == "AT_LEAST_ONE_OR":
            self._require_any({key, *(name.strip() for name in argument.split(","))})
        elif kind in ("EXACTLY_ONE", "AT_LEAST_ONE", "AT_LEAST") and count < int(argument or 1):
            wanted = "exactly one" if kind == "EXACTLY_ONE" else f"at least {argument or 'one'}"
            message = f"{key} is logged {count} times; required: {wanted}"
            self._violations[key, kind] = Violation("keys", message, key=key)
        elif kind == "EXACTLY_ONE":
            self._require_one_value(key)

    def _require_any(self, keys: set[str]) -> None:
        if not any(self._seen.get(key) for key in keys):
            listed = ", ".join(sorted(keys))
            message = f"none of {listed} is logged; required: at least one"
            self._violations[None, listed] = Violation("keys", message)

    def _require_one_value(self, key: str) -> None:
        """The same value again, as from another rank, is let through."""
        events = self._seen[key]
        first = events[0].logged
        for event in events[1:]:
            # A logged NaN is the same object each time, but is not equal to itself.
            if event.logged is not first and event.logged != first:
                message = (
                    f"{key} is logged {len(events)} times, "
                    f"as {_show(first)} and as {_show(event.logged)}; required: exactly one"
                )
                self._violations[key, "EXACTLY_ONE"] = Violation("keys", message, event.lineno, key)
                return

    def _note_missed_target(self, key: str, target: Snippet) -> None:
        events = self._seen[key]
        numbers = [event.logged for event in events if as_number(event.logged) is not None]
        message = f"{key} never meets the target: it ends at {_show(events[-1].logged)}"
        if numbers:
            message += f" (from {min(numbers):.6g} to {max(numbers):.6g})"
        message += f"; required: {self._in_words(target)}"
        self._violations[key, "target"] = Violation("quality", message, _line_of(events[-1]))


def _line_of(event: Event) -> int | None:
    """An event that a snippet made up has no line."""
    return event.lineno if event.lineno > 0 else None


def _show_event(event: Event, *, with_metadata: bool) -> str:
    if not with_metadata:
        return _show(event.logged)
    metadata = {key: item for key, item in event.metadata.items() if key not in ("file", "lineno")}
    return f"{_show(event.logged)} with metadata {_show(metadata)}"


def _show(value: object) -> str:
    if isinstance(value, str | list):
        value = value[:200]  # before `repr` copies all of it
    return brief(repr(value), 120)
