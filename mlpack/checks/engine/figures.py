"""A value that the rules or the data fix, as a rule file states it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from mlpack.checks.engine.scope import Entry


@dataclass(frozen=True, kw_only=True)
class Figure(Entry):
    key: str  # under which logs state it
    value: float
    source: str
    varies: bool = False  # accepted logs put other things under this key too


def figures_for(
    figures: Iterable[Figure], benchmark: str | None, ruleset: str
) -> dict[str, Figure]:
    """By key. The first that fits counts."""
    fitting = [each for each in figures if each.is_for(benchmark) and each.holds_in(ruleset)]
    return {figure.key: figure for figure in reversed(fitting)}
