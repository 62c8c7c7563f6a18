import itertools
from functools import cache

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

import mlpack
from mlpack.choices import AlgorithmName
from mlpack.packing.algorithms.nnlshp import all_recipes, least_squares_problem
from mlpack.packing.nnls import solve_nnls
from mlpack.packing.planner import count_packs
from mlpack.packing.problem import Histogram, Problem
from mlpack.packing.window import pack_as_they_come
from mlpack.seeds import packing_generator
from mlpack.traces.order import permutation


@st.composite
def problems(draw, most_sequences=80, longest=36):
    width = draw(st.integers(1, longest))
    return (
        draw(st.lists(st.integers(1, width), min_size=1, max_size=most_sequences)),
        width,
        draw(st.integers(0, 5)),
    )


def assert_valid(packs, lengths, width, cap):
    ids, offsets = packs
    assert sorted(ids) == list(range(len(lengths)))
    sizes = np.diff(offsets)
    assert sizes.min() >= 1
    assert sizes.max() <= (cap or width)
    assert np.add.reduceat(np.asarray(lengths, np.int64)[ids], offsets[:-1]).max() <= width


def true_optimum(lengths, width, cap):
    @cache
    def fewest(left):
        if not left:
            return 0
        rests = (
            chosen
            for size in range(cap or len(left))
            for chosen in itertools.combinations(range(1, len(left)), size)
        )
        fitting = (chosen for chosen in rests if left[0] + sum(left[i] for i in chosen) <= width)
        return 1 + min(
            fewest(tuple(v for i, v in enumerate(left) if i and i not in chosen))
            for chosen in fitting
        )

    return fewest(tuple(sorted(lengths, reverse=True)))


def naive_fit(lengths, width, cap, choose):
    packs = []
    for length in lengths:
        fitting = [
            pack for pack in packs if sum(pack) + length <= width and len(pack) < (cap or width)
        ]
        if fitting:
            choose(fitting).append(length)
        else:
            packs.append([length])
    return packs


def solved(lengths, width, cap, algorithm="optimal", effort=1):
    return count_packs(Problem(Histogram.of(np.array(lengths)), width, cap, effort), algorithm, 0)


@pytest.mark.parametrize("algorithm", AlgorithmName)
@given(problems(), st.integers(0, 2**32 - 1))
def test_each_sequence_once_within_limits_and_repeatable(algorithm, problem, seed):
    lengths, width, cap = problem
    first, again = (
        mlpack.pack_lengths(lengths, width, algorithm=algorithm, max_per_pack=cap, seed=seed)
        for _ in "12"
    )
    assert_valid(first, lengths, width, cap)
    assert all(np.array_equal(a, b) for a, b in zip(first, again, strict=True))


@given(problems(most_sequences=10, longest=100))
def test_bound_and_packs_enclose_the_true_optimum(problem):
    packs, bound = solved(*problem)
    assert bound <= true_optimum(*problem) <= packs <= solved(*problem, "lpfhp")[0]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("width", [200, 100_000])
def test_triples_that_fill_a_pack_exactly(seed, width):
    pairs = np.random.default_rng(seed).integers(width // 4 + 1, 3 * width // 8, (20, 2))
    lengths = np.column_stack([pairs, width - pairs.sum(axis=1)]).ravel()
    packs, bound = solved(lengths, width, 0)
    assert bound == 20
    assert packs <= 21


@pytest.mark.parametrize(("width", "cap"), [(8192, 0), (8192, 3), (131_072, 4), (1_048_576, 0)])
def test_long_contexts_are_valid_and_never_behind_best_fit(width, cap):
    lengths = (
        np.random.default_rng(0)
        .lognormal(np.log(width / 6), 0.9, 30_000)
        .astype(int)
        .clip(1, width)
    )
    packs = mlpack.pack_lengths(lengths, width, max_per_pack=cap)
    assert_valid(packs, lengths, width, cap)
    assert (
        solved(lengths, width, cap)[1]
        <= len(packs.offsets) - 1
        <= solved(lengths, width, cap, "lpfhp")[0]
    )


@given(problems())
def test_lpfhp_is_best_fit_decreasing(problem):
    lengths, width, _ = problem
    expected = naive_fit(sorted(lengths, reverse=True), width, 0, lambda packs: max(packs, key=sum))
    assert solved(lengths, width, 0, "lpfhp")[0] == len(expected)


@given(problems())
def test_first_fit_and_its_window_match_the_naive_loop(problem):
    lengths, width, cap = np.array(problem[0]), *problem[1:]
    arrivals = packing_generator(5).permutation(len(lengths))
    expected = naive_fit(lengths[arrivals].tolist(), width, cap, lambda packs: packs[0])
    offline = mlpack.pack_lengths(lengths, width, algorithm="first-fit", max_per_pack=cap, seed=5)
    online = pack_as_they_come(arrivals, lengths, width, cap, window=100)
    found = [
        [part.tolist() for part in np.split(lengths[ids], offsets[1:-1])]
        for ids, offsets in (offline, online)
    ]
    assert sorted(found[0]) == sorted(expected)
    assert found[1] == expected


@given(problems(most_sequences=300, longest=48))
def test_our_least_squares_objective_is_scipys(problem):
    lengths, width, cap = problem
    columns, weights, target = least_squares_problem(
        Problem(Histogram.of(np.array(lengths)), width, cap or 3)
    )
    matrix = (
        np.stack([np.bincount(column, minlength=width + 1) for column in columns], axis=1)
        * weights[:, None]
    )
    ours = solve_nnls(columns, weights, target)
    assert ours.min() >= 0
    theirs = scipy.optimize.nnls(matrix, weights * target, maxiter=10_000)[0]
    objectives = [np.linalg.norm(matrix @ x - weights * target) for x in (ours, theirs)]
    assert objectives[0] == pytest.approx(objectives[1], abs=1e-6)


def test_recipes_of_bert():
    recipes = all_recipes(512, 3)
    assert len({tuple(recipe) for recipe in recipes}) == len(recipes) == 22_102
    assert (recipes.sum(axis=1) == 512).all()


def test_too_many_recipes_names_another_algorithm():
    with pytest.raises(mlpack.MlpackError, match="optimal"):
        mlpack.pack_lengths([5, 6], 8192, algorithm="nnlshp")


@pytest.mark.parametrize(
    ("table", "cap", "most", "bound"),
    [
        (
            "wikipedia_512",
            3,
            {"nnlshp": 8_155_059, "spfhp": 9_094_695, "lpfhp": 9_090_154, "optimal": 8_143_870},
            8_143_829,
        ),
        (
            "wikipedia_512",
            0,
            {"spfhp": 8_166_708, "lpfhp": 8_138_483, "optimal": 8_135_735},
            8_135_727,
        ),
        (
            "wikipedia_512",
            2,
            {"spfhp": 10_101_683, "lpfhp": 10_099_081, "optimal": 10_099_081},
            10_099_081,
        ),
        (
            "squad_384",
            3,
            {"nnlshp": 40_778, "spfhp": 40_711, "lpfhp": 40_631, "optimal": 40_200},
            40_195,
        ),
    ],
)
def test_published_histograms(data, table, cap, most, bound):
    summary = mlpack.plan(data / "histograms" / f"{table}.csv", most, max_per_pack=cap)
    assert all(bound <= plan.packs <= most[plan.algorithm] for plan in summary.plans)
    assert summary.lower_bound_packs == bound


def test_real_examples_reach_their_bound(data):
    summary = mlpack.plan(data / "wiki_512_tfrecord", ["nnlshp", "optimal"])
    assert summary.plans[0].packs <= 1943
    assert summary.lower_bound_packs == 1904 <= summary.plans[1].packs <= 1910


@pytest.mark.parametrize("algorithm", AlgorithmName)
def test_faults_that_other_packers_shipped(algorithm):
    def count(lengths, width, cap=3):
        return (
            len(mlpack.pack_lengths(lengths, width, algorithm=algorithm, max_per_pack=cap).offsets)
            - 1
        )

    assert count([64, 65], 128) == 2  # one token over
    assert count([1] * 12, 128, cap=2) >= 6  # the cap
    assert count(np.array([120, 120, 120], np.int8), 200) == 3  # sums that overflow int8
    one, other = (
        mlpack.pack_lengths([3] * 99, 6, algorithm=algorithm, seed=seed).ids for seed in (1, 2)
    )
    assert not np.array_equal(one, other)


@pytest.mark.parametrize("size", [1, 2**8 + 1, 2**16 + 1, 2**20 + 1])
def test_an_order_is_a_permutation_just_over_a_power_of_two(size):
    assert np.array_equal(np.sort(permutation(size, 7, 0)), np.arange(size))


def test_neighbouring_seeds_share_no_epoch():
    assert not np.array_equal(permutation(100, 1, 1), permutation(100, 2, 0))


@pytest.mark.parametrize("lengths", [[0, 1], [9], [1.5], [[1]], [-1]])
def test_bad_lengths_are_refused(lengths):
    with pytest.raises(mlpack.MlpackError):
        mlpack.pack_lengths(lengths, 8)
