"""The official rule files. They embed Python, which is compiled and run here and nowhere else."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from types import CodeType
from typing import Any, Literal

import yaml

from mlpack.checks.submission.official import mlperf

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_FILE_NAME = "<mlperf-logging>"
_INTEGER_TOLERANCE = 1e-5  # as in the official `is_integer`
_FILES_CACHED = 1024  # more than the package has; logs may ask for any number of unknown names

Namespace = dict[str, Any]


@dataclass(frozen=True)
class Snippet:
    text: str
    code: CodeType | None  # None if the package ships one that does not compile

    def run(self, state: Namespace, names: Namespace | None = None) -> Any:
        if self.code is None:
            raise SyntaxError(self.text)
        return eval(self.code, state, names)

    def holds(self, state: Namespace, names: Namespace | None = None) -> bool:
        try:
            return self.code is not None and bool(eval(self.code, state, names))
        except Exception:  # a snippet may raise anything on a value of the wrong type
            return False

    @cached_property
    def expression(self) -> ast.expr | None:
        """None for a snippet that is not one expression."""
        try:
            return ast.parse(self.text, mode="eval").body
        except SyntaxError:
            return None


@dataclass(frozen=True)
class KeyRule:
    """What a rule file says of one MLLOG key."""

    requirement: str  # how often it is logged, such as "EXACTLY_ONE" or "AT_LEAST(2)"
    before: list[Snippet]
    checks: list[Snippet]
    all_checks: Snippet  # in one expression, which is quicker while they hold
    after: list[Snippet]
    first_checks: list[Snippet]  # for the first event only
    targets: list[Snippet]  # at least one event must meet one


@dataclass(frozen=True)
class RuleFile:
    begin: list[Snippet]
    keys: dict[str, KeyRule]
    end: list[Snippet]
    end_checks: list[Snippet]


def fresh_state(enqueue: Callable[[str], None]) -> Namespace:
    """The global names that snippets expect. They call `enqueue` to ask for another rule file."""
    return {
        "s": {},
        "enqueue_config": enqueue,
        "math": math,
        "is_integer": lambda value: abs(round(value) - value) < _INTEGER_TOLERANCE,
        "print": lambda *_: None,  # old snippets print, which must not reach our output
    }


def evaluate(part: ast.expr, state: Namespace, names: Namespace | None = None) -> Any:
    """The value of a part of a snippet's expression. It may raise anything."""
    return eval(compile(ast.Expression(part), _FILE_NAME, "eval"), state, names)


@lru_cache(maxsize=_FILES_CACHED)
def rule_file(name: str) -> RuleFile | None:
    """None if the package has no file of that name."""
    text = mlperf.rule_file_text(name)
    if text is None:
        return None
    bodies = {}
    keys = {}
    for block in yaml.load(text, _LOADER) or []:
        kind, body = next(iter(block.items()))
        if kind == "KEY":
            keys[body["NAME"]] = _key_rule(body)
        else:
            bodies[kind] = body
    begin = bodies.get("BEGIN", {})
    end = bodies.get("END", {})
    return RuleFile(
        begin=_snippets(begin.get("CODE"), "exec"),
        keys=keys,
        end=_snippets(end.get("PRE"), "exec"),
        end_checks=_snippets(end.get("CHECK"), "eval"),
    )


def _key_rule(body: dict[str, Any]) -> KeyRule:
    checks = _snippets(body.get("CHECK"), "eval")
    return KeyRule(
        requirement=body.get("REQ", "OPTIONAL"),
        before=_snippets(body.get("PRE"), "exec"),
        checks=checks,
        all_checks=_compile(" and ".join(f"({each.text}\n)" for each in checks) or "True", "eval"),
        after=_snippets(body.get("POST"), "exec"),
        first_checks=_snippets(body.get("FIRST_CHECK"), "eval"),
        targets=_snippets(body.get("ATLEAST_ONE_CHECK"), "eval"),
    )


def _snippets(source: str | list[str] | None, mode: Literal["exec", "eval"]) -> list[Snippet]:
    if isinstance(source, str):
        source = [source]
    return [_compile(text.strip(), mode) for text in source or []]


@cache
def _compile(text: str, mode: str) -> Snippet:
    try:
        return Snippet(text, compile(text, _FILE_NAME, mode))
    except SyntaxError:
        return Snippet(text, None)
