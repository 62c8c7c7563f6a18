"""Shortest pack first: worst-fit decreasing on the histogram."""

from __future__ import annotations

from mlpack.packing.algorithm import Algorithm, HistogramSolver
from mlpack.packing.decreasing import worst_fit
from mlpack.packing.problem import Problem, Recipes, Solution


def spfhp(problem: Problem) -> Solution:
    return Solution(worst_fit(problem, problem.histogram.counts, Recipes.none()))


_SOLVER = HistogramSolver(spfhp)
ALGORITHM = Algorithm(name="spfhp", count=_SOLVER.count, pack=_SOLVER.pack)
