"""Judge all pairs of passes by one measure, with one chance of a false alarm among them all."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mlpack.checks.rules.order.baseline import Tier, missing_evidence
from mlpack.checks.rules.outcome import Outcome, broken, warned
from mlpack.evidence.runs.pairs import Pair
from mlpack.evidence.runs.units import Files, Samples

_MIN_CHANCE = 1e-100  # a rule file may give 0


class Measured(NamedTuple):
    pair: Pair
    share: float
    limit: float


class _Excess(NamedTuple):
    worst: Measured
    pairs_at_once: int


@dataclass(frozen=True)
class PairTest:
    pairs: list[Pair]
    # Gives a pair's limit, which that tier's loader exceeds with the given probability.
    measure: Callable[[Pair, float, Tier], Measured]
    describe: Callable[[Measured], str]
    chance: float
    doubt_chance: float

    def failures(self) -> list[Outcome]:
        """At most one per trace."""
        by_path: dict[str, Outcome] = {}
        for excess in self._excesses(self.chance, Tier.GENEROUS):
            path = excess.worst.pair.second.path
            by_path.setdefault(path, broken(self._message(excess), path))
        return list(by_path.values())

    def doubts(self) -> list[Outcome]:
        """At most one."""
        excesses = self._excesses(self.doubt_chance, Tier.STRICT)
        if not excesses:
            return []
        pair = excesses[0].worst.pair
        return [warned(f"{self._message(excesses[0])}. {doubt_about(pair)}", pair.second.path)]

    def could_miss(self) -> float:
        """Roughly the largest effect that every pair could have, and no warning come of it."""
        limits = []
        for pairs in self._by_pass:
            level = _level(self.doubt_chance / len(self._by_pass), len(pairs), len(pairs))
            limits.append(max(self.measure(pair, level, Tier.STRICT).limit for pair in pairs))
        return min([1.0, *limits])

    @cached_property
    def _by_pass(self) -> list[list[Pair]]:
        by_pass: dict[tuple[int, int], list[Pair]] = defaultdict(list)
        for pair in self.pairs:
            for one in (pair.first, pair.second):
                by_pass[one.run, one.epoch].append(pair)
        return list(by_pass.values())

    def _excesses(self, chance: float, tier: Tier) -> list[_Excess]:
        found = [self._excess(pairs, chance / len(self._by_pass), tier) for pairs in self._by_pass]
        return [excess for excess in found if excess is not None]

    def _excess(self, pairs: list[Pair], chance: float, tier: Tier) -> _Excess | None:
        """Given one pass, its pairs are independent.

        So one pair needs a large effect, and 2, 4, 8 or all of them at once a smaller one.
        """
        for count in _counts(len(pairs)):
            level = _level(chance, len(pairs), count)
            measured = [self.measure(pair, level, tier) for pair in pairs]
            over = [item for item in measured if item.share > item.limit]
            if len(over) >= count:
                return _Excess(max(over, key=lambda item: item.share), count)
        return None

    def _message(self, excess: _Excess) -> str:
        message = f"{self.describe(excess.worst)}, where the limit is {excess.worst.limit:.1%}"
        if excess.pairs_at_once > 1:
            message += f" for {excess.pairs_at_once} pairs at once"
        return message


def doubt_about(pair: Pair) -> str:
    if pair.unit == Samples(is_certain=True) or (isinstance(pair.unit, Files) and pair.unit.named):
        return "It may be luck: more runs would settle it"
    return (
        "That is either a bias, or an honest loader that shuffles large blocks or reads many files "
        f"side by side. To settle it, give {missing_evidence(pair)}"
    )


def _counts(pairs: int) -> list[int]:
    return sorted({*(2**power for power in range(pairs.bit_length())), pairs})


def _level(chance: float, pairs: int, count: int) -> float:
    """For each pair, so that `count` of them at once have this `chance`, among all counts."""
    tests = len(_counts(pairs)) * math.comb(pairs, count)
    return (max(chance, _MIN_CHANCE) / tests) ** (1 / count)
