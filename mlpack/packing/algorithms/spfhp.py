"""Shortest pack first: worst-fit decreasing on the histogram."""

from __future__ import annotations

from mlpack.packing.algorithm import Algorithm, HistogramSolver
from mlpack.packing.problem import Problem, Recipes, Solution
from mlpack.packing.solvers.decreasing import worst_fit


def spfhp(problem: Problem) -> Solution:
    return Solution(worst_fit(problem, problem.histogram.counts, Recipes.none()))


_SOLVER = HistogramSolver(spfhp)
ALGORITHM = Algorithm(name="spfhp", count=_SOLVER.count, pack=_SOLVER.pack)
