"""Say in words what a check in an official rule file requires.

A check is a Python expression. It reads the event as `v['value']`, `v['metadata']` and
`ll.timestamp`, and what the log has said so far as `s['name']`.
"""

from __future__ import annotations

import ast
from functools import cache
from itertools import islice, pairwise
from typing import Any

from mlpack.checks.submission.official.rule_files import Namespace, Snippet, evaluate
from mlpack.common.errors import brief

UNKNOWN_REQUIREMENT = "what the round's official rule file says of it"

_MAX_ITEMS_SHOWN = 16
_MAX_DEPTH_SHOWN = 3
_MAX_BITS_SHOWN = 128
_MAX_TENSORS_SHOWN = 3
_DIGITS = 8  # so that the slack for rounding in a limit does not show
_WORKED_OUT = ("lr_min", "lr_max")  # fields of the state that no log holds
_RELATIONS = {
    ast.Eq: "",
    ast.NotEq: "other than",
    ast.Lt: "below",
    ast.LtE: "at most",
    ast.Gt: "above",
    ast.GtE: "at least",
}
_MIRRORED = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}
_OPERATIONS = {ast.Add: "plus", ast.Sub: "minus", ast.Mult: "times", ast.Div: "divided by"}
# What each flag of the state means when it is set, and when it is not.
_FLAGS = {
    "init_started": ("init_start before it", "no init_start before it"),
    "init_stopped": ("init_stop before it", "no init_stop before it"),
    "run_started": ("run_start before it", "no run_start before it"),
    "run_stopped": ("run_stop before it", "no run_stop before it"),
    "staging_started": ("staging_start before it", "no staging_start before it"),
    "in_epoch": ("an open epoch", "no open epoch"),
    "in_block": ("an open block", "no open block"),
    "in_eval": ("an open evaluation", "no open evaluation"),
    "accuracy_printed": ("the last evaluation's accuracy before it", "no accuracy before it"),
    "model_saved": ("a saved model", "no model saved in this epoch"),
}


class _NoWords(Exception):
    """The check has a shape that no round has used so far."""


def in_words(snippet: Snippet, state: Namespace, names: Namespace | None = None) -> str:
    """With the `names` of an event, only the parts that this event breaks are given."""
    if snippet.expression is None:
        return UNKNOWN_REQUIREMENT
    try:
        return _Wording(state, names).condition(snippet.expression)
    except _NoWords:
        return UNKNOWN_REQUIREMENT


def show(value: object, depth: int = _MAX_DEPTH_SHOWN) -> str:
    """A logged value, as a reader would write it."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int):
        return f"{value:,}" if value.bit_length() < _MAX_BITS_SHOWN else "a huge number"
    if isinstance(value, float):
        return f"{value:,.10g}"
    if isinstance(value, dict | list) and not depth:
        return "..."
    if isinstance(value, dict):
        fields = islice(value.items(), _MAX_ITEMS_SHOWN)
        parts = [f"{brief(name, 40)} {show(item, depth - 1)}" for name, item in fields]
        return brief(", ".join(parts), 120) or "{}"
    if isinstance(value, list):
        parts = [show(item, depth - 1) for item in value[:_MAX_ITEMS_SHOWN]]
        return brief(f"[{', '.join(parts)}]", 120)
    return f"'{brief(value, 80)}'"


def state_names(node: ast.AST) -> list[str]:
    """The fields of the state that an expression reads."""
    names = (_state_name(part) for part in ast.walk(node))
    return list(dict.fromkeys(name for name in names if name is not None))


def bounds(snippet: Snippet, state: Namespace) -> list[tuple[str, Any]]:
    """What a target compares each metric with. A plain value is the metric ""."""
    return [(metric, _value_of(limit, state)) for metric, limit in _limits(snippet)]


@cache
def _limits(snippet: Snippet) -> list[tuple[str, ast.expr]]:
    found = []
    for node in ast.walk(snippet.expression or ast.Pass()):
        if not isinstance(node, ast.Compare):
            continue
        for pair in pairwise([node.left, *node.comparators]):
            limit, metric = sorted(pair, key=_reads_event)
            if _reads_event(metric) and not _reads_event(limit):
                found.append((_field_name(metric) or "", limit))
    return found


class _Wording:
    def __init__(self, state: Namespace, names: Namespace | None) -> None:
        self._state = state
        self._names = names

    def condition(self, node: ast.expr) -> str:
        match node:
            case ast.BoolOp(ast.And(), parts):
                unmet = [part for part in parts if not self._holds(part)]
                return " and ".join(map(self.condition, unmet or parts))
            case ast.BoolOp(ast.Or(), parts):
                return ", or ".join(map(self.condition, parts))
            case ast.BinOp(first, ast.BitOr(), second):
                return f"{self.condition(first)}, or {self.condition(second)}"
            case ast.IfExp(_, body, ast.Constant(True)):
                return self.condition(body)
            case ast.IfExp(test, body, otherwise):
                return self.condition(body if _value_of(test, self._state) else otherwise)
            case ast.UnaryOp(ast.Not(), flag):
                return _flag(flag, is_set=False)
            case ast.Compare(left, relations, others):
                pairs = zip(relations, pairwise([left, *others]), strict=True)
                return " and ".join(self._comparison(relation, *pair) for relation, pair in pairs)
            case ast.Call(ast.Name("is_integer"), [argument]):
                return self._whole_number(argument)
            case ast.Call(ast.Name("isinstance"), [_, ast.Name("int")]):
                return "a whole number"
            case ast.Call(ast.Attribute(_, "isclose"), [subject, expected]):
                return self._relation(ast.Eq, subject, expected)
        return "true" if _is_value(node) else _flag(node, is_set=True)

    def _comparison(self, relation: ast.cmpop, left: ast.expr, right: ast.expr) -> str:
        match relation, left, right:
            case ast.In(), ast.Constant(str(name)), _:
                return f"{name} in its {_part_of_event(right) or 'line'}"
            case ast.In(), _, ast.List(choices) | ast.Set(choices):
                listed = ", ".join(map(self._amount, choices))
                return f"{self._subject(left)} one of {listed}".strip()
            case ast.IsNot(), _, ast.Constant(None):
                return "the settings that it depends on before it"
            case ast.Eq(), _, ast.Constant(bool(is_set)) if _state_name(left):
                return _flag(left, is_set=is_set)
            case ast.NotEq(), _, ast.Constant(""):
                return "a value that is not empty"
            case ast.Eq(), ast.Call(ast.Name("type")), ast.Name("bool"):
                return "true or false"
            case ast.Eq(), ast.Call(ast.Name("sorted"), [logged]), _:
                return self._same_tensors(logged, right)
            case ast.Eq(), ast.BinOp(subject, ast.Mod(), step), ast.Constant(0):
                return f"{self._subject(subject)} a multiple of {self._amount(step)}".strip()
            case ast.Lt(), ast.Call(ast.Name("abs"), [ast.BinOp(subject, ast.Sub(), wanted)]), _:
                return f"{self._relation(ast.Eq, subject, wanted)}, within {self._amount(right)}"
        if _reads_event(right) and not _reads_event(left):
            return self._relation(_MIRRORED.get(type(relation), type(relation)), right, left)
        return self._relation(type(relation), left, right)

    def _relation(self, relation: type, subject: ast.expr, limit: ast.expr) -> str:
        if relation not in _RELATIONS:
            raise _NoWords
        match subject:
            case ast.BinOp(value, ast.Mult(), factor) | ast.BinOp(factor, ast.Mult(), value) if (
                relation is ast.Eq and _is_value(value) and not _reads_event(factor)
            ):
                subject = value
                limit = ast.copy_location(ast.BinOp(limit, ast.Div(), factor), limit)
        name = self._subject(subject)
        link = "of" if name and relation is ast.Eq else _RELATIONS[relation]
        return " ".join(filter(None, (name, link, self._amount(limit))))

    def _whole_number(self, node: ast.expr) -> str:
        match node:
            case ast.BinOp(value, ast.Div(), step) if _is_value(value):
                return f"a whole multiple of {self._amount(step)}"
            case ast.BinOp(whole, ast.Div(), value) if _is_value(value):
                return f"{self._amount(whole)} divided by a whole number"
            case ast.Call(ast.Attribute(_, "log2"), [ast.BinOp(_, ast.Div(), base)]):
                return f"{self._amount(base)} times a power of 2"
        return "a whole number" if _is_value(node) else f"a whole number for {self._quantity(node)}"

    def _same_tensors(self, logged: ast.expr, required: ast.expr) -> str:
        wanted = _value_of(required, self._state) or []
        given = _value_of(logged, self._state) or []
        missing = [name for name in wanted if name not in given]
        words = f"weights_initialization once for each of the reference's {len(wanted):,} tensors"
        if not missing:
            return f"{words}, where it has {len(given):,}"
        listed = ", ".join(missing[:_MAX_TENSORS_SHOWN])
        return f"{words}, where it lacks {len(missing):,}, such as {listed}"

    def _subject(self, node: ast.expr) -> str:
        """Nothing for the logged value itself, which the message has already named."""
        return "" if _is_value(node) else self._quantity(node)

    def _amount(self, node: ast.expr) -> str:
        """The number that it comes to for this log, with the settings that decide it."""
        value = None if _reads_event(node) else _value_of(node, self._state)
        if value is None:
            return self._quantity(node)
        words = show(float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value)
        names = [name for name in state_names(node) if name not in _WORKED_OUT]
        if _state_name(node) is None and names:
            settings = [f"{name} {show(self._state['s'].get(name))}" for name in names]
            words += f" at {' and '.join(settings)}"
        return words

    def _quantity(self, node: ast.expr) -> str:
        node = _unwrapped(node)
        if name := _state_name(node) or _field_name(node):
            return name
        match node:
            case ast.Constant(value):
                return show(value)
            case ast.Call(ast.Name("len")):
                return "a length"
            case ast.Subscript(value, ast.Constant(int(place))) if _is_value(value):
                return f"its item {place + 1}"
            case ast.BinOp(left, operation, right) if type(operation) in _OPERATIONS:
                sides = [self._operand(left), self._operand(right)]
                return f" {_OPERATIONS[type(operation)]} ".join(sides)
        if _is_value(node):
            return "the value"
        raise _NoWords

    def _operand(self, node: ast.expr) -> str:
        words = self._quantity(node)
        return f"({words})" if isinstance(node, ast.BinOp) else words

    def _holds(self, node: ast.expr) -> bool:
        return self._names is not None and bool(_value_of(node, self._state, self._names))


def _value_of(node: ast.expr, state: Namespace, names: Namespace | None = None) -> Any:
    """None if it cannot be worked out."""
    try:
        return evaluate(node, state, names)
    except Exception:  # the log may have put a value of any type into the state
        return None


def _flag(node: ast.expr, *, is_set: bool) -> str:
    name = _state_name(node)
    if name not in _FLAGS:
        raise _NoWords
    when_set, when_not = _FLAGS[name]
    return when_set if is_set else when_not


def _unwrapped(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(ast.Name("int"), [inner]):
            return inner
    return node


def _state_name(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(ast.Name("s"), ast.Constant(str(name))):
            return name
    return None


def _part_of_event(node: ast.expr) -> str | None:
    """Either "value" or "metadata", or None for anything else."""
    match node:
        case ast.Subscript(ast.Name("v"), ast.Constant(str(part))):
            return part
    return None


def _is_value(node: ast.expr) -> bool:
    return _part_of_event(node) == "value"


def _field_name(node: ast.expr) -> str | None:
    """The name of a field in the event's value or metadata."""
    match node:
        case ast.Subscript(part, ast.Constant(str(name))) if _part_of_event(part):
            return name
    return None


def _reads_event(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) and part.id in ("v", "ll") for part in ast.walk(node))
