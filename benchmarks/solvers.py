"""Our solvers beside dense `scipy.optimize.nnls`, on the Wikipedia histogram at 3 a pack."""

import numpy as np
import scipy.optimize
from measure import DATA, MLPACK, best_run, best_seconds, header, histogram, row

from mlpack.packing.algorithms.nnlshp import least_squares_problem
from mlpack.packing.nnls import solve_nnls
from mlpack.packing.planner import count_packs
from mlpack.packing.problem import Histogram, Problem

problem = Problem(Histogram.from_counts(histogram("wikipedia_512")), 512, 3)
columns, weights, target = least_squares_problem(problem)
matrix = np.zeros((len(target), len(columns)))
np.add.at(matrix, (columns, np.arange(len(columns))[:, None]), 1)
matrix, wanted, answers = (weights[:, None] * matrix)[1:], (weights * target)[1:], []
dense = best_seconds(lambda: answers.append(scipy.optimize.nnls(matrix, wanted)[1]), times=1)
objective = np.linalg.norm(matrix @ solve_nnls(columns, weights, target) - wanted)
print(f"Objectives: SciPy {answers[0]:.6f}, ours {objective:.6f}")

plan = [
    *MLPACK,
    "plan",
    DATA / "histograms/wikipedia_512.csv",
    "--max-per-pack",
    3,
    "--algo",
    "nnlshp",
]
header("What", "Seconds", "Times faster than SciPy")
for name, seconds in {
    "dense `scipy.optimize.nnls`": dense,
    "our least squares solver": best_seconds(lambda: solve_nnls(columns, weights, target)),
    "`optimal`": best_seconds(lambda: count_packs(problem, "optimal", 0)),
    "the whole `plan --algo nnlshp`": best_run(*plan).seconds,
    "the same with `--algo first-fit` too": best_run(*plan, "--algo", "first-fit").seconds,
}.items():
    row(name, seconds, dense / seconds)
