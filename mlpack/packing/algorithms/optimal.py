"""`optimal`: solve the cutting-stock LP, round by diving, and finish by best fit."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mlpack.arrays import Array
from mlpack.packing.algorithm import Algorithm, HistogramSolver
from mlpack.packing.algorithms.lpfhp import lpfhp
from mlpack.packing.algorithms.nnlshp import nnlshp
from mlpack.packing.bounds import quick_bound
from mlpack.packing.decreasing import best_fit
from mlpack.packing.problem import Histogram, Problem, Recipes, Solution
from mlpack.packing.slots import fill_slots

# Each of these is scaled by the effort.
_WORK = 60_000_000  # simplex pivots times rows
_MOST_ROWS = 640
_MOST_CELLS = 20_000_000  # of one knapsack
_COARSE_WIDTH = 512
_GAP_WORTH_COARSENING = 0.003  # rounding lengths to the grid costs about this share

_TIGHT_CAP = 8
_DIVE_SHARE = 0.1  # of the fractional packs, rounded up at a time


def optimal(problem: Problem) -> Solution:
    greedy = Solution(lpfhp(problem).recipes, quick_bound(problem))
    width = _grid_width(problem)
    gap = greedy.recipes.packs - greedy.lower_bound
    tolerated = (
        0 if width == problem.max_length else (2 + _GAP_WORTH_COARSENING * greedy.lower_bound)
    )
    if gap <= tolerated // problem.effort:
        return greedy
    return _dive(problem, width, greedy)


def _grid_width(problem: Problem) -> int:
    """The row width that the LP works in: the true one where its tables stay small."""
    rows, layers = (
        len(problem.histogram.lengths),
        max(1, min(problem.max_per_pack, problem.cap) - 1),
    )
    cells = max(rows, 8) * problem.max_length * layers
    if rows <= _MOST_ROWS * problem.effort and cells <= _MOST_CELLS * problem.effort:
        return problem.max_length
    return min(problem.max_length, int(_COARSE_WIDTH * math.sqrt(problem.effort)))


def _dive(problem: Problem, width: int, greedy: Solution) -> Solution:
    from mlpack.packing.cutting_stock import Relaxation, certified_bound  # HiGHS takes time to load

    lengths, remaining, full = (
        problem.histogram.lengths,
        problem.histogram.counts,
        problem.max_length,
    )
    # Rounded up, whatever fits on the grid fits in truth.
    classes, first, class_of = np.unique(
        -(-lengths * width // full), return_index=True, return_inverse=True
    )
    relaxation = Relaxation(classes, width, problem.cap, _WORK * problem.effort)
    start = _starting_recipes(
        Problem(Histogram(classes, np.add.reduceat(remaining, first)), width, problem.max_per_pack)
    )
    relaxation.add(np.searchsorted(classes, start.lengths), start.offsets)

    best, bound, fixed = greedy.recipes, greedy.lower_bound, Recipes.none()
    while (amounts := relaxation.solve(np.add.reduceat(remaining, first))) is not None:
        if not fixed.packs:
            # Rounded down, every true pack is a pack on the grid, so the grid's prices hold for it.
            below = (
                class_of
                if width == full
                else np.searchsorted(classes, lengths * width // full, "right") - 1
            )
            prices = np.where(below >= 0, relaxation.prices[below], 0)
            bound = max(bound, certified_bound(prices, remaining, relaxation.top_price))
        if best.packs <= bound or (
            width == full and fixed.packs + relaxation.objective > best.packs - 1 + 1e-6
        ):
            break
        wanted = relaxation.recipes(_round(amounts, problem.effort))
        wanted = replace(wanted, lengths=wanted.lengths * full // width)
        filled, remaining = fill_slots(wanted, lengths, remaining, exact=False)
        fixed += filled
        best = min(best, best_fit(problem, remaining, fixed), key=lambda recipes: recipes.packs)
        if not filled.packs or not remaining.any() or best.packs <= bound:
            break
    return Solution(best, bound)


def _starting_recipes(problem: Problem) -> Recipes:
    """Under a tight cap best fit is far off, and least squares saves the LP most of its rounds."""
    recipes = lpfhp(problem).recipes
    if 3 <= problem.max_per_pack <= _TIGHT_CAP and problem.max_length <= _MOST_ROWS:
        recipes += nnlshp(replace(problem, max_per_pack=3)).recipes
    return recipes


def _round(amounts: Array, effort: int) -> Array:
    """Round down; where that leaves nothing, round the largest fractions up."""
    counts = np.floor(amounts + 1e-6).clip(0).astype(np.int64)
    if not counts.any():
        largest = np.argsort(-amounts, kind="stable")[
            : 1 + int(amounts.sum() * _DIVE_SHARE / effort)
        ]
        counts[largest[amounts[largest] >= min(0.5, amounts.max())]] = 1
    return counts


_SOLVER = HistogramSolver(optimal)
ALGORITHM = Algorithm(name="optimal", count=_SOLVER.count, pack=_SOLVER.pack)
