"""Non-negative least squares histogram packing (Krell and others, arXiv 2107.02027)."""

from __future__ import annotations

import numpy as np

from mlpack.arrays import Array, ranges
from mlpack.packing.algorithm import Algorithm, HistogramSolver
from mlpack.packing.decreasing import best_fit
from mlpack.packing.nnls import solve_nnls
from mlpack.packing.problem import Problem, Recipes, Solution
from mlpack.packing.slots import fill_slots

MAX_RECIPES = 500_000
MAX_ROW_LENGTH = 4096  # the solver's factor has this many rows and columns
_MAX_QUICK_ROW_LENGTH = 1024
_SHORT_LENGTH, _SHORT_WEIGHT = 8, 0.09  # a surplus of very short slots costs little padding


def nnlshp(problem: Problem) -> Solution:
    columns, weights, target = least_squares_problem(problem)
    counts = np.floor(solve_nnls(columns, weights, target) + 1e-6).astype(np.int64)
    used = columns[counts > 0].astype(np.int64)
    wanted = Recipes(used.ravel(), np.arange(len(used) + 1) * used.shape[1], counts[counts > 0])
    started, remaining = fill_slots(
        wanted, problem.histogram.lengths, problem.histogram.counts, exact=True
    )
    return Solution(best_fit(problem, remaining, started))


def least_squares_problem(problem: Problem) -> tuple[Array, Array, Array]:
    """The recipes, and the weight and the count of each length from 0."""
    target = np.zeros(problem.max_length + 1)
    target[problem.histogram.lengths] = problem.histogram.counts
    weights = np.ones(problem.max_length + 1)
    weights[: _SHORT_LENGTH + 1] = _SHORT_WEIGHT
    weights[0] = 0.0
    return all_recipes(problem.max_length, problem.max_per_pack), weights, target


def all_recipes(max_length: int, max_per_pack: int) -> Array:
    """Every way to write `max_length` as at most `max_per_pack` lengths: descending, filled up with 0."""
    depth = min(max_per_pack or max_length, max_length)
    recipes = np.zeros((1, 0), np.uint16)
    left = largest = np.array([max_length])
    for slots_left in range(depth, 0, -1):
        smallest = -(-left // slots_left)
        choices = np.minimum(largest, left) - smallest + 1
        largest = ranges(smallest, choices)
        left = np.repeat(left, choices) - largest
        recipes = np.column_stack([np.repeat(recipes, choices, axis=0), largest.astype(np.uint16)])
    return recipes


def is_tractable(max_length: int, max_per_pack: int) -> bool:
    if max_length > MAX_ROW_LENGTH:
        return False
    ways = [1] + [0] * max_length
    for part in range(1, min(max_per_pack or max_length, max_length) + 1):
        for total in range(part, max_length + 1):
            ways[total] += ways[total - part]
        if ways[max_length] > MAX_RECIPES:
            return False
    return True


def _why_not(max_length: int, max_per_pack: int) -> str | None:
    if is_tractable(max_length, max_per_pack):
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
