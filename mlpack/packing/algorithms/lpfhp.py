"""Longest pack first: best-fit decreasing on the histogram."""

from __future__ import annotations

from mlpack.packing.algorithm import Algorithm, HistogramSolver
from mlpack.packing.problem import Problem, Recipes, Solution
from mlpack.packing.solvers.decreasing import best_fit


def lpfhp(problem: Problem) -> Solution:
    return Solution(best_fit(problem, problem.histogram.counts, Recipes.none()))


_SOLVER = HistogramSolver(lpfhp)
ALGORITHM = Algorithm(name="lpfhp", count=_SOLVER.count, pack=_SOLVER.pack)
