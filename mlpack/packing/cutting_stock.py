"""The linear relaxation of the cutting-stock problem, by column generation on warm-started HiGHS."""

from __future__ import annotations

import math

import highspy
import numpy as np

from mlpack.arrays import Array, offsets_from, ranges, row_of_value, run_offsets, scramble
from mlpack.packing.knapsack import best_packs
from mlpack.packing.problem import Recipes

_ONE_PACK = 2**40  # prices are integers in this unit, which makes the bound exact
_IMPROVING = _ONE_PACK + 2**11
_CELLS_PER_UNIT_OF_WORK = 100  # knapsack cells that cost about as much as one row of one pivot
_PIVOTS_PER_RESTART = 20
_PRIMAL, _DUAL = 4, 1  # HiGHS's simplex_strategy


class Relaxation:
    """Minimise the packs that cover a demand for each length.

    Besides recipes, the LP has free columns that hand a slot down to the next shorter length. They keep the
    prices monotone, which saves most of the rounds.
    """

    def __init__(self, lengths: Array, max_length: int, cap: int, work: int) -> None:
        self.lengths, self.max_length, self.work_left = lengths, max_length, work
        self.cap = 0 if cap >= max_length // int(lengths[0]) else cap
        self.prices, self.top_price = np.zeros(len(lengths), np.int64), 1
        self.objective = math.inf
        self._recipes = Recipes.none()
        self._known = np.zeros(0, np.uint64)
        self._solver = _new_solver(len(lengths))
        self.add(np.arange(len(lengths)), np.arange(len(lengths) + 1))

    def add(self, members: Array, offsets: Array) -> int:
        """Add the recipes that are new, given as indices into `lengths`. Returns how many were."""
        if len(offsets) < 2:
            return 0
        keys, first = np.unique(np.add.reduceat(scramble(members), offsets[:-1]), return_index=True)
        is_new = ~np.isin(keys, self._known, assume_unique=True, kind="sort")
        self._known = np.concatenate([self._known, keys[is_new]])
        new = np.sort(first[is_new])
        sizes = np.diff(offsets)[new]
        members, offsets = members[ranges(offsets[new], sizes)], offsets_from(sizes)
        self._recipes += Recipes(self.lengths[members], offsets, np.zeros(len(new), np.int64))
        cells = np.sort(row_of_value(offsets) * len(self.lengths) + members)
        runs = run_offsets(cells)
        columns, rows = np.divmod(cells[runs[:-1]], len(self.lengths))
        _add_columns(
            self._solver, 1.0, np.searchsorted(columns, np.arange(len(new))), rows, np.diff(runs)
        )
        return len(new)

    def solve(self, demand: Array) -> Array | None:
        """Packs of each recipe, as good as the work left allows; None if there was none for a first answer.

        Afterwards `prices` and `top_price` hold the best certificate found for this demand.
        """
        rows = len(demand)
        self._solver.changeRowsBounds(
            rows,
            np.arange(rows, dtype=np.int32),
            demand.astype(float),
            np.full(rows, highspy.kHighsInf),
        )
        amounts, bound, strategy = None, -1, _DUAL
        while self._pivot(strategy):
            solution, strategy = self._solver.getSolution(), _PRIMAL
            amounts = np.array(solution.col_value[rows - 1 :])
            self.objective = float(amounts.sum())
            prices = (np.clip(solution.row_dual, 0, 1) * _ONE_PACK).astype(np.int64)
            top, members, offsets = best_packs(
                self.lengths, prices, self.max_length, self.cap, _IMPROVING
            )
            self.work_left -= (
                rows * self.max_length * max(self.cap - 1, 1) // _CELLS_PER_UNIT_OF_WORK
            )
            if (proved := certified_bound(prices, demand, top)) > bound:
                bound, self.prices, self.top_price = proved, prices, top
            if bound >= self.objective - 1e-6 or not self.add(members, offsets):
                break
        return amounts

    def recipes(self, counts: Array) -> Recipes:
        used = np.flatnonzero(counts)
        sizes = np.diff(self._recipes.offsets)[used]
        slots = self._recipes.lengths[ranges(self._recipes.offsets[used], sizes)]
        return Recipes(slots, offsets_from(sizes), counts[used])

    def _pivot(self, strategy: int) -> bool:
        if self.work_left <= 0:
            return False
        rows = len(self.lengths)
        self._solver.setOptionValue("simplex_strategy", strategy)
        self._solver.setOptionValue(
            "simplex_iteration_limit", min(self.work_left // rows + 1, 2**31 - 1)
        )
        self._solver.run()
        self.work_left -= rows * (
            self._solver.getInfo().simplex_iteration_count + _PIVOTS_PER_RESTART
        )
        return self._solver.getModelStatus() == highspy.HighsModelStatus.kOptimal


def certified_bound(prices: Array, demand: Array, top_price: int) -> int:
    """No pack is worth more than `top_price`, so the demand's worth needs at least this many."""
    return -(-int(prices.astype(object) @ demand.astype(object)) // max(int(top_price), 1))


def _new_solver(rows: int) -> highspy.Highs:
    solver = highspy.Highs()
    options = {
        "output_flag": False,
        "presolve": "off",
        "solver": "simplex",
        "dual_feasibility_tolerance": 1e-9,
    }
    for name, value in options.items():
        solver.setOptionValue(name, value)
    none = np.zeros(0, np.int32)
    solver.addRows(
        rows, np.zeros(rows), np.full(rows, highspy.kHighsInf), 0, none, none, np.zeros(0)
    )
    shorter = np.arange(rows - 1)
    pairs = np.column_stack([shorter, shorter + 1]).ravel()
    _add_columns(solver, 0.0, 2 * shorter, pairs, np.tile([1, -1], rows - 1))
    return solver


def _add_columns(
    solver: highspy.Highs, cost: float, starts: Array, rows: Array, values: Array
) -> None:
    count = len(starts)
    bounds = np.zeros(count), np.full(count, highspy.kHighsInf)
    matrix = starts.astype(np.int32), rows.astype(np.int32), values.astype(float)
    solver.addCols(count, np.full(count, cost), *bounds, len(rows), *matrix)
