"""What every packing algorithm offers, so that no caller needs to know which one it has."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError
from mlpack.packing.assign import assign, shuffle_by_length
from mlpack.packing.bounds import quick_bound
from mlpack.packing.problem import Packs, Problem, Solution

# MLPerf's packed BERT models have room for this many sequences in a row.
BERT_MAX_PER_PACK = 3

Solver = Callable[[Problem], Solution]


class PackCount(NamedTuple):
    packs: int
    lower_bound: int


class Packing(NamedTuple):
    packs: Packs
    lower_bound: int


def _no_objection(max_length: int, max_per_pack: int) -> str | None:
    return None


def _always(problem: Problem) -> bool:
    return True


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    name: str
    # The packs needed for a problem, given a seed.
    count: Callable[[Problem, int], PackCount]
    # The packs themselves, in random order, given every sequence's length. Length 0 is left out.
    pack: Callable[[Array, Problem, np.random.Generator], Packing]
    # The cap when the user gives none. 0 is no limit.
    default_max_per_pack: int = 0
    # The reason why it cannot work with this max length and cap, or None if it can.
    why_not: Callable[[int, int], str | None] = _no_objection
    # Whether it takes only seconds, so that `plan` runs it without being asked.
    is_quick: Callable[[Problem], bool] = _always
    # Whether the number of packs depends on the seed. Their contents always do.
    count_depends_on_seed: bool = False

    def max_per_pack(self, requested: int | None, *, bert: bool = False) -> int:
        """The cap to use: the user's, else BERT's for BERT data, else the algorithm's own."""
        if requested is not None:
            return int(requested)
        return BERT_MAX_PER_PACK if bert else self.default_max_per_pack

    def applies(self, max_length: int, max_per_pack: int) -> bool:
        return self.why_not(max_length, max_per_pack) is None

    def require_applicable(self, max_length: int, max_per_pack: int) -> None:
        reason = self.why_not(max_length, max_per_pack)
        if reason is not None:
            remedy = 'Use `algorithm="optimal"` (or first-fit), which has no such limit.'
            raise MlpackError(reason, remedy)


@dataclass(frozen=True)
class HistogramSolver:
    """Gives `count` and `pack` to an algorithm that only turns a histogram into recipes."""

    solve: Solver

    def count(self, problem: Problem, seed: int) -> PackCount:
        recipes, proved = self.solve(problem)
        return PackCount(recipes.packs, max(proved, quick_bound(problem)))

    def pack(self, lengths: Array, problem: Problem, generator: np.random.Generator) -> Packing:
        with ThreadPoolExecutor(1) as pool:  # the two do not depend on each other
            decks = pool.submit(shuffle_by_length, lengths, problem.histogram, generator)
            recipes, proved = self.solve(problem)
        packs = assign(decks.result(), recipes, generator)
        return Packing(packs, max(proved, quick_bound(problem)))
