"""The linear relaxation of the cutting-stock problem, by column generation on HiGHS.

Work is counted in simplex pivots times rows, and not in seconds, so that results can be repeated.
"""

from __future__ import annotations

import math

import highspy
import numpy as np

from mlpack.common.arrays import (
    Array,
    ceil_div,
    offsets_from,
    ranges,
    row_of_value,
    run_offsets,
    scramble,
)
from mlpack.packing.problem import Recipes
from mlpack.packing.solvers.knapsack import BestPacks, best_packs
from mlpack.packing.solvers.slots import SOLVER_TOLERANCE

_ONE_PACK = 2**40  # prices are integers in this unit, which makes the bound exact
_IMPROVING = _ONE_PACK + 2**11  # worth more than a pack, by more than the solver's tolerance
_CELLS_PER_UNIT_OF_WORK = 100  # knapsack cells that cost about as much as one row of one pivot
_PIVOTS_PER_RESTART = 20  # what starting the solver again costs
_MAX_ITERATION_LIMIT = 2**31 - 1  # HiGHS keeps it in 32 bits

# Values of HiGHS's simplex_strategy.
_DUAL_SIMPLEX = 1
_PRIMAL_SIMPLEX = 4

_SOLVER_OPTIONS = {
    "output_flag": False,
    "presolve": "off",  # it would throw away the warm start
    "solver": "simplex",
    "dual_feasibility_tolerance": 1e-9,
}


class Relaxation:
    """Minimise the packs that cover a demand for each length.

    Besides recipes, the LP has free columns that hand a slot down to the next shorter length. They
    keep the prices monotone, which saves most of the rounds.
    """

    def __init__(self, lengths: Array, *, max_length: int, cap: int, work: int) -> None:
        self.prices = np.zeros(len(lengths), np.int64)
        self.top_price = 1
        self.objective = math.inf
        self._lengths = lengths
        self._max_length = max_length
        cap_binds = cap < max_length // int(lengths[0])
        self._cap = cap if cap_binds else 0
        self._work_left = work
        self._recipes = Recipes.none()
        self._known_hashes = np.zeros(0, np.uint64)
        self._solver = _new_solver(len(lengths))
        # With each length alone in a pack, any demand can be met.
        self.add(np.arange(len(lengths)), np.arange(len(lengths) + 1))

    def add(self, members: Array, offsets: Array) -> int:
        """Add recipes, given as indices into the lengths. Returns how many were new."""
        if len(offsets) < 2:
            return 0
        new = self._remember(members, offsets)
        sizes = np.diff(offsets)[new]
        members = members[ranges(offsets[new], sizes)]
        offsets = offsets_from(sizes)
        self._recipes += Recipes(self._lengths[members], offsets, np.zeros(len(new), np.int64))

        # A recipe's column counts how often it holds each length.
        cells = np.sort(row_of_value(offsets) * len(self._lengths) + members)
        runs = run_offsets(cells)
        columns, rows = np.divmod(cells[runs[:-1]], len(self._lengths))
        starts = np.searchsorted(columns, np.arange(len(new)))
        _add_columns(self._solver, cost=1.0, starts=starts, rows=rows, values=np.diff(runs))
        return len(new)

    def solve(self, demand: Array) -> Array | None:
        """The packs of each recipe, as good as the work left allows; None if it allows no answer.

        Afterwards `prices` and `top_price` hold the best certificate found for this demand.
        """
        self._set_demand(demand)
        free_columns = len(demand) - 1
        amounts = None
        bound = -1
        # A new demand leaves the basis dual feasible, and new columns leave it primal feasible.
        strategy = _DUAL_SIMPLEX
        while self._run_simplex(strategy):
            strategy = _PRIMAL_SIMPLEX
            solution = self._solver.getSolution()
            amounts = np.array(solution.col_value[free_columns:])
            self.objective = float(amounts.sum())

            prices = (np.clip(solution.row_dual, 0, 1) * _ONE_PACK).astype(np.int64)
            best = self._best_packs(prices)
            proved = certified_bound(prices, demand, best.top_value)
            if proved > bound:
                bound = proved
                self.prices = prices
                self.top_price = best.top_value
            if bound >= self.objective - SOLVER_TOLERANCE:
                break
            if self.add(best.members, best.offsets) == 0:
                break
        return amounts

    def recipes(self, counts: Array) -> Recipes:
        """The recipes that `counts` uses. It has an item for each of `solve`'s amounts."""
        return self._recipes.with_counts(counts)

    def _remember(self, members: Array, offsets: Array) -> Array:
        """The numbers of the recipes that were not known before."""
        hashes = np.add.reduceat(scramble(members), offsets[:-1])
        hashes, first = np.unique(hashes, return_index=True)
        is_new = ~np.isin(hashes, self._known_hashes, assume_unique=True, kind="sort")
        self._known_hashes = np.concatenate([self._known_hashes, hashes[is_new]])
        return np.sort(first[is_new])

    def _set_demand(self, demand: Array) -> None:
        rows = np.arange(len(demand), dtype=np.int32)
        no_limit = np.full(len(demand), highspy.kHighsInf)
        self._solver.changeRowsBounds(len(rows), rows, demand.astype(float), no_limit)

    def _run_simplex(self, strategy: int) -> bool:
        """Whether it reached the optimum with the work that was left."""
        if self._work_left <= 0:
            return False
        rows = len(self._lengths)
        max_pivots = min(self._work_left // rows + 1, _MAX_ITERATION_LIMIT)
        self._solver.setOptionValue("simplex_strategy", strategy)
        self._solver.setOptionValue("simplex_iteration_limit", max_pivots)
        self._solver.run()
        pivots = self._solver.getInfo().simplex_iteration_count + _PIVOTS_PER_RESTART
        self._work_left -= rows * pivots
        return self._solver.getModelStatus() == highspy.HighsModelStatus.kOptimal

    def _best_packs(self, prices: Array) -> BestPacks:
        cells = len(self._lengths) * self._max_length * max(self._cap - 1, 1)
        self._work_left -= cells // _CELLS_PER_UNIT_OF_WORK
        return best_packs(
            self._lengths, prices, max_length=self._max_length, cap=self._cap, worth=_IMPROVING
        )


def certified_bound(prices: Array, demand: Array, top_price: int) -> int:
    """No pack is worth more than `top_price`, so the demand's worth needs at least this many."""
    worth = int(prices.astype(object) @ demand.astype(object))  # it may not fit in 64 bits
    return ceil_div(worth, max(int(top_price), 1))


def _new_solver(rows: int) -> highspy.Highs:
    """An LP with a row for each length, and the columns that hand a slot down."""
    solver = highspy.Highs()
    for name, value in _SOLVER_OPTIONS.items():
        solver.setOptionValue(name, value)
    lower = np.zeros(rows)
    upper = np.full(rows, highspy.kHighsInf)
    no_entries = np.zeros(0, np.int32)
    solver.addRows(rows, lower, upper, 0, no_entries, no_entries, np.zeros(0))

    shorter = np.arange(rows - 1)
    _add_columns(
        solver,
        cost=0.0,
        starts=2 * shorter,
        rows=np.column_stack([shorter, shorter + 1]).ravel(),
        values=np.tile([1, -1], rows - 1),
    )
    return solver


def _add_columns(
    solver: highspy.Highs, *, cost: float, starts: Array, rows: Array, values: Array
) -> None:
    """Add a sparse matrix in compressed column form. HiGHS takes arguments only by position."""
    count = len(starts)
    costs = np.full(count, cost)
    lower = np.zeros(count)
    upper = np.full(count, highspy.kHighsInf)
    entries = (starts.astype(np.int32), rows.astype(np.int32), values.astype(float))
    solver.addCols(count, costs, lower, upper, len(rows), *entries)
