import numpy as np
import pytest

import mlpack
from mlpack.packing.algorithms.optimal import bound_from_packs, optimal
from mlpack.packing.bounds import quick_bound
from mlpack.packing.problem import Histogram, Problem


@pytest.mark.parametrize("algorithm", ["optimal", "first-fit", "spfhp"])
@pytest.mark.parametrize("cap", [0, 3])
def test_it_is_the_bound_that_optimal_proves_from_nothing(algorithm, cap):
    needed_the_lp = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        lengths = rng.choice(rng.integers(8, 40, 9), 3000)
        problem = Problem(Histogram.of(lengths), max_length=64, max_per_pack=cap)
        ids, offsets = mlpack.pack_lengths(
            lengths, 64, algorithm=algorithm, max_per_pack=cap, seed=seed
        )
        bound = bound_from_packs(problem, len(offsets) - 1, lengths[ids], offsets)
        assert bound == optimal(problem).lower_bound
        needed_the_lp += bound > quick_bound(problem)
    assert needed_the_lp
