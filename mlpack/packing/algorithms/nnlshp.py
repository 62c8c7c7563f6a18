"""Non-negative least squares histogram packing (Krell and others, arXiv 2107.02027).

List every recipe that fills a row exactly, find the mix of them that comes closest to the
histogram, round it down, and give what is left to best fit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlpack.common.arrays import Array, ceil_div, ranges
from mlpack.packing.algorithm import Algorithm, HistogramSolver
from mlpack.packing.problem import Problem, Recipes, Solution
from mlpack.packing.solvers.decreasing import best_fit
from mlpack.packing.solvers.nnls import solve_nnls
from mlpack.packing.solvers.slots import fill_slots, round_down

MAX_RECIPES = 500_000  # every step of the solver looks at them all
MAX_ROW_LENGTH = 4096  # the solver's factor has this many rows and columns
_MAX_QUICK_ROW_LENGTH = 1024  # past this it takes minutes

# A surplus of very short slots costs little padding. Both values are the paper's.
_SHORT_LENGTH = 8
_SHORT_WEIGHT = 0.09


class LeastSquares(NamedTuple):
    recipes: Array  # one a row, filled up with 0
    weights: Array  # by length, from 0
    target: Array  # the count of each length, from 0


def nnlshp(problem: Problem) -> Solution:
    recipes, weights, target = least_squares_problem(problem)
    counts = round_down(solve_nnls(recipes, weights, target))
    used = recipes[counts > 0].astype(np.int64)
    wanted = Recipes(
        lengths=used.ravel(),
        offsets=np.arange(len(used) + 1) * used.shape[1],
        counts=counts[counts > 0],
    )
    histogram = problem.histogram
    started, remaining = fill_slots(wanted, histogram.lengths, histogram.counts, exact=True)
    return Solution(best_fit(problem, remaining, started))


def least_squares_problem(problem: Problem) -> LeastSquares:
    target = np.zeros(problem.max_length + 1)
    target[problem.histogram.lengths] = problem.histogram.counts
    weights = np.ones(problem.max_length + 1)
    weights[: _SHORT_LENGTH + 1] = _SHORT_WEIGHT
    weights[0] = 0.0
    return LeastSquares(all_recipes(problem.max_length, problem.max_per_pack), weights, target)


def all_recipes(max_length: int, max_per_pack: int) -> Array:
    """Every way to write `max_length` as at most `max_per_pack` lengths, descending."""
    recipes = np.zeros((1, 0), np.uint16)
    room = np.array([max_length])
    previous = np.array([max_length])
    # Each round extends every recipe by each length that its next slot can have.
    for slots_left in range(_slots(max_length, max_per_pack), 0, -1):
        smallest = ceil_div(room, slots_left)
        choices = np.minimum(previous, room) - smallest + 1
        chosen = ranges(smallest, choices)
        recipes = np.column_stack([np.repeat(recipes, choices, axis=0), chosen.astype(np.uint16)])
        room = np.repeat(room, choices) - chosen
        previous = chosen
    return recipes


def _slots(max_length: int, max_per_pack: int) -> int:
    return min(max_per_pack or max_length, max_length)


def _is_tractable(max_length: int, max_per_pack: int) -> bool:
    if max_length > MAX_ROW_LENGTH:
        return False
    # A number has as many partitions into at most k parts as into parts of at most k.
    ways = [1] + [0] * max_length
    for part in range(1, _slots(max_length, max_per_pack) + 1):
        for total in range(part, max_length + 1):
            ways[total] += ways[total - part]
        if ways[max_length] > MAX_RECIPES:
            return False
    return True


def _why_not(max_length: int, max_per_pack: int) -> str | None:
    if _is_tractable(max_length, max_per_pack):
        return None
    sequences = max_per_pack or "any number of"
    return (
        f"rows of {max_length:,} tokens with {sequences} sequences per pack are past the limit "
        f"of nnlshp: {MAX_RECIPES:,} recipes, and rows of {MAX_ROW_LENGTH:,} tokens"
    )


_SOLVER = HistogramSolver(nnlshp)
ALGORITHM = Algorithm(
    name="nnlshp",
    count=_SOLVER.count,
    pack=_SOLVER.pack,
    default_max_per_pack=3,
    why_not=_why_not,
    is_quick=lambda problem: problem.max_length <= _MAX_QUICK_ROW_LENGTH,
)
