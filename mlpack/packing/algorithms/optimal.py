"""Solve the cutting-stock LP, round by diving, and finish by best fit.

Diving fixes the whole packs of the LP's answer, and solves again for the sequences that are left.
Where the LP would be too large, it works in a narrower row, with the lengths scaled to that grid.
Under a cap, best fit can be far off, so fair shares and levelling are tried too.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mlpack.common.arrays import Array, ceil_div
from mlpack.packing.algorithm import Algorithm, HistogramSolver
from mlpack.packing.algorithms.lpfhp import lpfhp
from mlpack.packing.algorithms.nnlshp import nnlshp
from mlpack.packing.algorithms.spfhp import spfhp
from mlpack.packing.bounds import quick_bound
from mlpack.packing.problem import Histogram, Problem, Recipes, Solution
from mlpack.packing.solvers import levelling
from mlpack.packing.solvers.decreasing import best_fit
from mlpack.packing.solvers.fair_share import fair_share
from mlpack.packing.solvers.slots import SOLVER_TOLERANCE, fill_slots, round_down

if TYPE_CHECKING:
    from mlpack.packing.solvers.cutting_stock import Relaxation

# These keep a solve to seconds. The effort scales each of them.
_WORK = 60_000_000  # simplex pivots times rows
_MAX_ROWS = 640
_MAX_CELLS = 20_000_000  # of one knapsack
_COARSE_WIDTH = 512
_DIVE_SHARE = 0.1  # of the fractional packs, rounded up at a time

# A knapsack's tables cost about as much as this many lengths, however few there are.
_MIN_ROWS_COUNTED = 8

# Rounding lengths to a coarse grid costs about this many packs, plus this share of them all.
_COARSE_LOSS_PACKS = 2
_COARSE_LOSS_SHARE = 0.003

# Under caps in this range best fit is far off, and least squares gives the LP a better start.
_TIGHT_CAPS = range(3, 9)
_TIGHT_PACKING = 1.02  # times the packs of the quick bound


def optimal(problem: Problem) -> Solution:
    greedy = Solution(lpfhp(problem).recipes, quick_bound(problem))
    grid = _Grid(problem, _grid_width(problem))
    if grid.is_exact:
        dived = greedy if _gap(greedy) == 0 else _dive(problem, grid, greedy)
        return _or_by_shares(problem, dived)

    quick = _or_by_shares(problem, greedy)
    expected_loss = _COARSE_LOSS_PACKS + _COARSE_LOSS_SHARE * quick.lower_bound
    if _gap(quick) <= expected_loss // problem.effort:
        return quick
    dived = _dive(problem, grid, greedy)
    return (
        dived
        if dived.recipes.packs <= quick.recipes.packs
        else quick._replace(lower_bound=dived.lower_bound)
    )


def bound_from_packs(problem: Problem, packs: int, lengths: Array, offsets: Array) -> int:
    """`optimal`'s bound, given a valid packing of so many `packs`, and the lengths in some of them.

    Tight packs are as good a start for the LP as any that could be worked out.
    """
    bound = quick_bound(problem)
    if packs == bound:
        return bound
    grid = _Grid(problem, _grid_width(problem))
    if not grid.is_exact or packs > _TIGHT_PACKING * bound:
        return max(bound, optimal(problem).lower_bound)
    from mlpack.packing.solvers.cutting_stock import certified_bound

    relaxation = _relaxation(problem, grid, lpfhp(problem).recipes)
    relaxation.add(np.searchsorted(grid.lengths, lengths), offsets)
    counts = problem.histogram.counts
    if relaxation.solve(counts) is None:
        return bound
    return max(bound, certified_bound(relaxation.prices, counts, relaxation.top_price))


def _gap(solution: Solution) -> int:
    return solution.recipes.packs - solution.lower_bound


def _or_by_shares(problem: Problem, solution: Solution) -> Solution:
    """`solution`, unless there is a cap and a packer that spreads the sequences beats it."""
    if not problem.max_per_pack or _gap(solution) == 0:
        return solution
    solution = _best_of(solution, fair_share(problem), spfhp(problem).recipes)
    return (
        _best_of(solution, levelling.level(problem)) if levelling.may_gain(solution) else solution
    )


def _best_of(solution: Solution, *others: Recipes) -> Solution:
    return solution._replace(recipes=min(solution.recipes, *others, key=lambda each: each.packs))


def _grid_width(problem: Problem) -> int:
    """The row width that the LP works in: the true one where its tables stay small."""
    rows = len(problem.histogram.lengths)
    layers = max(1, min(problem.max_per_pack, problem.cap) - 1)
    cells = max(rows, _MIN_ROWS_COUNTED) * problem.max_length * layers
    if rows <= _MAX_ROWS * problem.effort and cells <= _MAX_CELLS * problem.effort:
        return problem.max_length
    return min(problem.max_length, int(_COARSE_WIDTH * math.sqrt(problem.effort)))


class _Grid:
    """The lengths scaled to a row of `width`, and rounded up, so that what fits here truly fits."""

    def __init__(self, problem: Problem, width: int) -> None:
        self.width = width
        self.is_exact = width == problem.max_length
        self._true_width = problem.max_length
        self._true_lengths = problem.histogram.lengths
        scaled = ceil_div(self._true_lengths * width, self._true_width)
        self.lengths, self._first_true_length = np.unique(scaled, return_index=True)

    def demand(self, true_counts: Array) -> Array:
        return np.add.reduceat(true_counts, self._first_true_length)

    def true_recipes(self, recipes: Recipes) -> Recipes:
        return replace(recipes, lengths=recipes.lengths * self._true_width // self.width)

    def true_prices(self, prices: Array) -> Array:
        """Rounded down, every true pack is a pack on the grid, so the grid's prices hold for it."""
        rounded_down = self._true_lengths * self.width // self._true_width
        below = np.searchsorted(self.lengths, rounded_down, side="right") - 1
        return np.where(below >= 0, prices[below], 0)


def _relaxation(problem: Problem, grid: _Grid, start: Recipes) -> Relaxation:
    from mlpack.packing.solvers.cutting_stock import Relaxation  # HiGHS takes time to load

    relaxation = Relaxation(
        grid.lengths, max_length=grid.width, cap=problem.cap, work=_WORK * problem.effort
    )
    relaxation.add(np.searchsorted(grid.lengths, start.lengths), start.offsets)
    return relaxation


def _dive(problem: Problem, grid: _Grid, greedy: Solution) -> Solution:
    from mlpack.packing.solvers.cutting_stock import certified_bound

    relaxation = _relaxation(problem, grid, _starting_recipes(problem, grid))
    best, bound = greedy
    fixed = Recipes.none()
    remaining = problem.histogram.counts
    while True:
        amounts = relaxation.solve(grid.demand(remaining))
        if amounts is None:
            break
        if fixed.packs == 0:  # only the whole problem's prices prove a bound
            prices = grid.true_prices(relaxation.prices)
            bound = max(bound, certified_bound(prices, remaining, relaxation.top_price))
        cannot_improve = fixed.packs + relaxation.objective > best.packs - 1 + SOLVER_TOLERANCE
        if best.packs <= bound or (grid.is_exact and cannot_improve):
            break

        wanted = grid.true_recipes(relaxation.recipes(_round(amounts, problem.effort)))
        filled, remaining = fill_slots(wanted, problem.histogram.lengths, remaining, exact=False)
        fixed += filled
        finished = best_fit(problem, remaining, fixed)
        if finished.packs < best.packs:
            best = finished
        if filled.packs == 0 or not remaining.any() or best.packs <= bound:
            break
    return Solution(best, bound)


def _starting_recipes(problem: Problem, grid: _Grid) -> Recipes:
    """Good recipes on the grid, which save the LP most of its rounds."""
    histogram = Histogram(grid.lengths, grid.demand(problem.histogram.counts))
    on_grid = Problem(histogram, grid.width, problem.max_per_pack)
    recipes = lpfhp(on_grid).recipes
    if problem.max_per_pack in _TIGHT_CAPS and grid.width <= _MAX_ROWS:
        recipes += nnlshp(replace(on_grid, max_per_pack=_TIGHT_CAPS.start)).recipes
    return recipes


def _round(amounts: Array, effort: int) -> Array:
    """Round down; where that leaves nothing, round the largest fractions up."""
    counts = round_down(amounts)
    if not counts.any():
        how_many = 1 + int(amounts.sum() * _DIVE_SHARE / effort)
        largest = np.argsort(-amounts, kind="stable")[:how_many]
        is_large_enough = amounts[largest] >= min(0.5, amounts.max())
        counts[largest[is_large_enough]] = 1
    return counts


_SOLVER = HistogramSolver(optimal)
ALGORITHM = Algorithm(name="optimal", count=_SOLVER.count, pack=_SOLVER.pack)
