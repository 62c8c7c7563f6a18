"""Hold one log against the official rule files of its round."""

from __future__ import annotations

import re
from typing import Any, Literal, NamedTuple

from mlpack.errors import brief
from mlpack.submission import official
from mlpack.submission.events import Event, Log, as_number
from mlpack.submission.official import KeyRule, RuleFile, Snippet

Kind = Literal["keys", "values", "quality"]


class Violation(NamedTuple):
    kind: Kind
    message: str
    line: int | None = None
    key: str | None = None  # a later file that has rules for this key replaces this verdict


def violations_of(log: Log, ruleset: str) -> list[Violation]:
    """Each file may queue others, by the division, benchmark or optimizer that the log names."""
    queue, events = [f"training_{ruleset}/common.yaml"], list(log.events)
    found: list[Violation] = []
    for name in queue:
        if (rules := official.rule_file(name)) is None:
            found.append(
                Violation(
                    "values",
                    f"the log asks for rules that round {ruleset} does not have: {brief(name)!r}",
                )
            )
            continue
        state = official.fresh_state(
            lambda wanted: None if wanted in queue else queue.append(wanted)
        )
        found = [violation for violation in found if violation.key not in rules.keys] + _Pass(
            rules, state
        ).run(events)
    return found


class _Pass:
    def __init__(self, rules: RuleFile, state: dict[str, Any]) -> None:
        self.rules, self.state = rules, state
        self.found: dict[tuple[str | None, str], Violation] = {}
        self.seen: dict[str, list[Event]] = {key: [] for key in rules.keys}
        self.reached: set[str] = set()

    def run(self, events: list[Event]) -> list[Violation]:
        self._run_block(self.rules.begin, {"loglines": events})
        keys = self.rules.keys
        for event in events:
            if event.key in keys and "value" in event.value:
                self._take(event, keys[event.key])
        for key, rule in keys.items():
            self._require_count(key, rule.requirement)
            if rule.at_least_once and self.seen[key] and key not in self.reached:
                self._note_unreached(key, rule.at_least_once[0])
        self._run_block(self.rules.end, None)
        self._run_block(self.rules.end_checks, None, checking=True)
        return list(self.found.values())

    def _take(self, event: Event, rule: KeyRule) -> None:
        names, first = {"ll": event, "v": event.value}, not self.seen[event.key]
        self.seen[event.key].append(event)
        if first or "submission_" not in event.key:
            for snippets, checking in (
                (rule.before, False),
                (rule.checks, True),
                (rule.after, False),
            ):
                for snippet in snippets:
                    self._run(snippet, event, names, checking)
        for snippet in rule.first_checks if first else ():
            self._run(snippet, event, names, checking=True)
        for snippet in rule.at_least_once:
            if self._run(snippet, event, names, checking=False, replaceable=False):
                self.reached.add(event.key)

    def _run(
        self,
        snippet: Snippet,
        event: Event,
        names: dict[str, Any],
        checking: bool,
        replaceable: bool = True,
    ) -> Any:
        try:
            if (result := snippet.run(self.state, names)) or not checking:
                return result
            failure = ""
        except Exception as error:  # a snippet may raise anything on a value of the wrong type
            failure = f", which raised {type(error).__name__}"
        if (event.key, snippet.text) not in self.found:
            shown = {
                key: value for key, value in event.metadata.items() if key not in ("file", "lineno")
            }
            found = _show(event.logged) + (
                f" with metadata {_show(shown)}" if "metadata" in snippet.text else ""
            )
            message = f"{event.key} is {found}; required: {self._requirement(snippet)}{failure}"
            line = event.lineno if event.lineno > 0 else None
            self.found[event.key, snippet.text] = Violation(
                "values", message, line, event.key if replaceable else None
            )
        return None

    def _run_block(
        self, snippets: list[Snippet], names: dict[str, Any] | None, checking: bool = False
    ) -> None:
        for snippet in snippets:
            try:
                if snippet.run(self.state, names) or not checking:
                    continue
                failure = ""
            except Exception as error:
                failure = f", which raised {type(error).__name__}"
            self.found[None, snippet.text] = Violation(
                "values", f"the log as a whole needs: {self._requirement(snippet)}{failure}"
            )

    def _requirement(self, snippet: Snippet) -> str:
        text = re.sub(r"\bv\['(value|metadata)'\]", r"\1", brief(snippet.text, 300))
        used = [
            name
            for name in dict.fromkeys(re.findall(r"\bs\['(\w+)'\]", text))
            if name in self.state["s"]
        ]
        where = ", ".join(f"{name} is {_show(self.state['s'][name])}" for name in used)
        return re.sub(r"\bs\['(\w+)'\]", r"\1", text) + (f" (where {where})" if where else "")

    def _require_count(self, key: str, requirement: str) -> None:
        events, (kind, _, argument) = self.seen[key], requirement.strip().rstrip(")").partition("(")
        if kind == "AT_LEAST_ONE_OR":
            choices = sorted({key, *(name.strip() for name in argument.split(","))})
            if not any(self.seen.get(name) for name in choices):
                self.found[None, str(choices)] = Violation(
                    "keys", f"none of {', '.join(choices)} is logged; required: at least one"
                )
        elif kind in ("EXACTLY_ONE", "AT_LEAST_ONE", "AT_LEAST") and len(events) < int(
            argument or 1
        ):
            wanted = "exactly one" if kind == "EXACTLY_ONE" else f"at least {argument or 'one'}"
            self.found[key, kind] = Violation(
                "keys", f"{key} is logged {len(events)} times; required: {wanted}", None, key
            )
        elif kind == "EXACTLY_ONE":  # the same value again, as from another rank, is let through
            first = events[0].logged
            if other := next(
                (
                    event
                    for event in events[1:]
                    if event.logged is not first and event.logged != first
                ),
                None,
            ):
                message = (
                    f"{key} is logged {len(events)} times, "
                    f"as {_show(first)} and as {_show(other.logged)}; required: exactly one"
                )
                self.found[key, kind] = Violation("keys", message, other.lineno, key)

    def _note_unreached(self, key: str, snippet: Snippet) -> None:
        last = self.seen[key][-1]
        numbers = [
            found for event in self.seen[key] if (found := as_number(event.logged)) is not None
        ]
        best = f" (from {min(numbers):.6g} to {max(numbers):.6g})" if numbers else ""
        message = (
            f"{key} never meets the target: it ends at {_show(last.logged)}{best}; "
            f"required: {self._requirement(snippet)}"
        )
        self.found[key, "target"] = Violation(
            "quality", message, last.lineno if last.lineno > 0 else None
        )


def _show(value: object) -> str:
    return brief(repr(value[:200] if isinstance(value, str | list) else value), 120)
