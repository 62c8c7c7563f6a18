"""Our solvers beside dense `scipy.optimize.nnls`, on the Wikipedia histogram at 3 per pack."""

import time

import numpy as np
import scipy.optimize
from measure import DATA, MLPACK, best_run, best_seconds, header, histogram, row

from mlpack.packing.algorithms.nnlshp import least_squares_problem
from mlpack.packing.planner import count_packs
from mlpack.packing.problem import Histogram, Problem
from mlpack.packing.solvers.nnls import solve_nnls

TABLE = DATA / "histograms/wikipedia_512.csv"
PLAN = (*MLPACK, "plan", TABLE, "--max-per-pack=3", "--algo=nnlshp")


def dense_problem(recipes, weights, target):
    """The weighted matrix and target, without the row for length 0."""
    matrix = np.zeros((len(target), len(recipes)))
    np.add.at(matrix, (recipes, np.arange(len(recipes))[:, None]), 1)
    return (weights[:, None] * matrix)[1:], (weights * target)[1:]


def main():
    wikipedia = Histogram.from_counts(histogram("wikipedia_512"))
    problem = Problem(wikipedia, max_length=512, max_per_pack=3)
    sparse = least_squares_problem(problem)
    matrix, target = dense_problem(*sparse)

    started = time.perf_counter()
    _, scipy_objective = scipy.optimize.nnls(matrix, target)
    scipy_seconds = time.perf_counter() - started
    our_objective = np.linalg.norm(matrix @ solve_nnls(*sparse) - target)
    print(f"Objectives: SciPy {scipy_objective:.6f}, ours {our_objective:.6f}")

    timings = {
        "dense `scipy.optimize.nnls`": scipy_seconds,
        "our least squares solver": best_seconds(lambda: solve_nnls(*sparse)),
        "`optimal`": best_seconds(lambda: count_packs(problem, "optimal", seed=0)),
        "the whole `plan --algo nnlshp`": best_run(*PLAN).seconds,
        "the same with `--algo first-fit` too": best_run(*PLAN, "--algo=first-fit").seconds,
    }
    header("What", "Seconds", "Times faster than SciPy")
    for name, seconds in timings.items():
        row(name, seconds, scipy_seconds / seconds)


if __name__ == "__main__":
    main()
