"""The one way in which every statistic on order becomes a verdict."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlpack.checks.engine.outcome import Outcome, broken, passed, skipped, warned

# From a probability to the size that an honest loader exceeds with it.
Limit = Callable[[float], float]

GIVE_FILES = "a file column, which names the files that the loader opened"
GIVE_PACKS = "a pack column, or --packed"

_MAX_USEFUL_LIMIT = 0.95  # as a share of the way from chance to the worst bias


class Effect(NamedTuple):
    seen: str  # with {} where the size goes
    size: float  # from `expected` to about 1
    limit: Limit  # of any honest loader that could leave these traces
    usual_limit: Limit | None = None  # of a usual one, where the traces leave that open
    missing: str = ""  # the evidence that would close it
    expected: float = 0.0
    path: str | None = None

    def against(self, limit: float) -> str:
        return f"{self.seen.replace('{}', f'{self.size:.1%}')}, where the limit is {limit:.1%}"

    def excess_over(self, limit: float) -> float:
        """Above 1, it is too large."""
        return (self.size - self.expected) / max(limit - self.expected, 1e-9)


def judge(effects: Sequence[Effect], chance: float, causes: str) -> list[Outcome]:
    """`chance` is that of a false failure among all `effects`, and its root that of a warning."""
    limits = [effect.limit(chance / len(effects)) for effect in effects]
    failures: dict[str | None, Outcome] = {}
    for effect, limit in _worst_first(effects, limits):
        if effect.size > limit:
            failures.setdefault(
                effect.path, broken(f"{effect.against(limit)}. {causes}", effect.path)
            )
    if failures:
        return list(failures.values())

    level = math.sqrt(chance) / max(len(effects), 1)
    limits = [(effect.usual_limit or effect.limit)(level) for effect in effects]
    for effect, limit in _worst_first(effects, limits):
        if effect.size > limit:
            return [_doubt(effect, limit)]
        if limit - effect.expected < _MAX_USEFUL_LIMIT * (1 - effect.expected):
            more = f". To see more, give {effect.missing}" if effect.missing else ""
            nearest = f"nearest to its limit, {effect.against(limit)}"
            return [passed(f"{nearest}; it could miss an effect under that{more}")]
    return [skipped("too few steps, packs or files to tell: give longer traces, or more")]


def _worst_first(effects: Sequence[Effect], limits: list[float]) -> list[tuple[Effect, float]]:
    return sorted(zip(effects, limits, strict=True), key=lambda each: -each[0].excess_over(each[1]))


def _doubt(effect: Effect, limit: float) -> Outcome:
    seen = effect.against(limit)
    if effect.missing == GIVE_PACKS:  # nothing limits how large a pack usually is
        return skipped(f"{seen}. Large packs could explain that: give {GIVE_PACKS}", effect.path)
    remedy = effect.missing or "more runs, or longer ones"
    return warned(
        f"{seen}. An honest loader could do that. To settle it, give {remedy}", effect.path
    )
