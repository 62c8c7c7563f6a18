import itertools
from functools import cache
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, strategies as st

import mlpack
from mlpack.common.choices import AlgorithmName
from mlpack.common.seeds import packing_generator
from mlpack.packing.algorithms.nnlshp import all_recipes, least_squares_problem
from mlpack.packing.planner import algorithm_named, choose_algorithm, count_packs
from mlpack.packing.problem import Histogram, Problem
from mlpack.packing.solvers import levelling
from mlpack.packing.solvers.fair_share import fair_share
from mlpack.packing.solvers.nnls import solve_nnls
from mlpack.packing.window import pack_as_they_come


class Case(NamedTuple):
    lengths: np.ndarray
    width: int
    cap: int = 0

    @property
    def problem(self):
        return Problem(Histogram.of(self.lengths), self.width, self.cap)

    def pack(self, algorithm="optimal", seed=0):
        return mlpack.pack_lengths(
            self.lengths, self.width, algorithm=algorithm, max_per_pack=self.cap, seed=seed
        )

    def count(self, algorithm="optimal"):
        return count_packs(self.problem, algorithm, seed=0)


@st.composite
def cases(draw, max_sequences=80, max_width=36):
    width = draw(st.integers(1, max_width))
    lengths = draw(st.lists(st.integers(1, width), min_size=1, max_size=max_sequences))
    return Case(np.array(lengths), width, cap=draw(st.integers(0, 5)))


def lengths_by_pack(packs, case):
    return [part.tolist() for part in np.split(case.lengths[packs.ids], packs.offsets[1:-1])]


def assert_valid(packs, case):
    assert sorted(packs.ids) == list(range(len(case.lengths)))
    for lengths in lengths_by_pack(packs, case):
        assert 1 <= len(lengths) <= (case.cap or case.width)
        assert sum(lengths) <= case.width


def true_optimum(case):
    """Try every set of companions for the first sequence, and so on for those that are left."""

    @cache
    def fewest_packs(lengths):
        if not lengths:
            return 0
        first, *others = lengths
        outcomes = []
        for companions in range(case.cap or len(lengths)):
            for chosen in itertools.combinations(range(len(others)), companions):
                if first + sum(others[index] for index in chosen) <= case.width:
                    left = [length for index, length in enumerate(others) if index not in chosen]
                    outcomes.append(1 + fewest_packs(tuple(left)))
        return min(outcomes)

    return fewest_packs(tuple(sorted(case.lengths, reverse=True)))


def naive_fit(lengths, case, choose):
    packs = []
    for length in lengths:
        with_slot = [pack for pack in packs if len(pack) < (case.cap or case.width)]
        fitting = [pack for pack in with_slot if sum(pack) + length <= case.width]
        if fitting:
            choose(fitting).append(length)
        else:
            packs.append([length])
    return packs


@pytest.mark.parametrize("name", AlgorithmName)
def test_each_registered_name_has_its_module(name):
    assert algorithm_named(name).name == name
    assert type(algorithm_named(name).name) is str


@pytest.mark.parametrize("algorithm", AlgorithmName)
@given(cases(), st.integers(0, 2**32 - 1))
def test_each_sequence_once_within_limits_and_repeatable(algorithm, case, seed):
    packs = case.pack(algorithm, seed)
    again = case.pack(algorithm, seed)
    assert_valid(packs, case)
    assert np.array_equal(packs.ids, again.ids)
    assert np.array_equal(packs.offsets, again.offsets)


@pytest.mark.parametrize(
    ("bert", "max_length", "expected"),
    [(True, 512, "nnlshp"), (True, 8192, "optimal"), (False, 512, "optimal")],
)
def test_the_default_algorithm(bert, max_length, expected):
    chosen = choose_algorithm(None, bert=bert, max_length=max_length, max_per_pack=None)
    assert chosen.name == expected


@given(cases(max_sequences=10, max_width=100))
def test_bound_and_packs_enclose_the_true_optimum(case):
    found = case.count()
    assert found.lower_bound <= true_optimum(case) <= found.packs <= case.count("lpfhp").packs


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("width", [200, 100_000])
def test_triples_that_fill_a_pack_exactly(seed, width):
    pairs = np.random.default_rng(seed).integers(width // 4 + 1, 3 * width // 8, (20, 2))
    triples = np.column_stack([pairs, width - pairs.sum(axis=1)])
    found = Case(triples.ravel(), width).count()
    assert found.lower_bound == 20
    assert found.packs <= 21


@pytest.mark.slow
@pytest.mark.parametrize(("width", "cap"), [(8192, 0), (8192, 3), (131_072, 4), (1_048_576, 0)])
def test_long_contexts_are_valid_and_never_behind_best_fit(width, cap):
    heavy_tail = np.random.default_rng(0).lognormal(np.log(width / 6), 0.9, 30_000)
    case = Case(heavy_tail.astype(int).clip(1, width), width, cap)
    packs = case.pack()
    assert_valid(packs, case)
    assert case.count().lower_bound <= len(packs.offsets) - 1 <= case.count("lpfhp").packs


@given(cases())
def test_lpfhp_is_best_fit_decreasing(case):
    case = case._replace(cap=0)
    longest_first = sorted(case.lengths, reverse=True)
    expected = naive_fit(longest_first, case, choose=lambda packs: max(packs, key=sum))
    assert case.count("lpfhp").packs == len(expected)


@given(cases())
def test_first_fit_and_its_window_match_the_naive_loop(case):
    arrivals = packing_generator(5).permutation(len(case.lengths))
    expected = naive_fit(case.lengths[arrivals].tolist(), case, choose=lambda packs: packs[0])
    offline = case.pack("first-fit", seed=5)
    online = pack_as_they_come(arrivals, case.lengths, case.width, case.cap, window=100)
    assert sorted(lengths_by_pack(offline, case)) == sorted(expected)
    assert lengths_by_pack(online, case) == expected


@given(cases(max_sequences=300, max_width=48))
def test_our_least_squares_objective_is_scipys(case):
    recipes, weights, target = least_squares_problem(case._replace(cap=case.cap or 3).problem)
    columns = [np.bincount(recipe, minlength=case.width + 1) for recipe in recipes]
    matrix = weights[:, None] * np.column_stack(columns)
    wanted = weights * target
    ours = solve_nnls(recipes, weights, target)
    theirs, _ = scipy.optimize.nnls(matrix, wanted, maxiter=10_000)
    assert ours.min() >= 0
    their_objective = np.linalg.norm(matrix @ theirs - wanted)
    assert np.linalg.norm(matrix @ ours - wanted) == pytest.approx(their_objective, abs=1e-6)


def test_recipes_of_bert():
    recipes = all_recipes(512, 3)
    assert len({tuple(recipe) for recipe in recipes}) == len(recipes) == 22_102
    assert (recipes.sum(axis=1) == 512).all()


def test_too_many_recipes_names_another_algorithm():
    with pytest.raises(mlpack.MlpackError, match='`algorithm="optimal"`'):
        mlpack.pack_lengths([5, 6], 8192, algorithm="nnlshp")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "cap", "max_packs", "bound"),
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
def test_published_histograms(data, table, cap, max_packs, bound):
    summary = mlpack.plan(data / "histograms" / f"{table}.csv", list(max_packs), max_per_pack=cap)
    assert len(summary.plans) == len(max_packs)
    for plan in summary.plans:
        assert bound <= plan.packs <= max_packs[plan.algorithm]
    assert summary.lower_bound_packs == bound


@pytest.mark.slow
def test_real_examples_reach_their_bound(data):
    summary = mlpack.plan(data / "wiki_512_tfrecord", ["nnlshp", "optimal"])
    nnlshp, optimal = summary.plans
    assert nnlshp.packs <= 1943  # what Graphcore's code makes of them
    assert summary.lower_bound_packs == 1904 <= optimal.packs <= 1910


@pytest.mark.parametrize("algorithm", AlgorithmName)
def test_faults_that_other_packers_shipped(algorithm):
    def packs_for(lengths, width, cap=3):
        return len(Case(np.asarray(lengths), width, cap).pack(algorithm).offsets) - 1

    assert packs_for([64, 65], 128) == 2  # one token over
    assert packs_for([1] * 12, 128, cap=2) >= 6  # the cap
    assert packs_for(np.array([120, 120, 120], np.int8), 200) == 3  # sums that overflow int8
    alike = Case(np.full(99, 3), width=6, cap=3)  # a seed that is ignored
    assert not np.array_equal(alike.pack(algorithm, seed=1).ids, alike.pack(algorithm, seed=2).ids)


@pytest.mark.parametrize("lengths", [[0, 1], [9], [1.5], [[1]], [-1]])
def test_bad_lengths_are_refused(lengths):
    with pytest.raises(mlpack.MlpackError):
        mlpack.pack_lengths(lengths, 8)


def level_in_parts(problem):
    with mock.patch.object(levelling, "_MAX_SEQUENCES", 4):
        return levelling.level(problem)


@pytest.mark.parametrize("solve", [fair_share, levelling.level, level_in_parts])
@given(case=cases())
def test_packers_for_a_cap_hold_each_sequence_once_within_the_limits(solve, case):
    recipes = solve(case.problem)
    slots = np.repeat(recipes.lengths, np.repeat(recipes.counts, recipes.sizes))
    assert sorted(slots) == sorted(case.lengths)
    assert np.add.reduceat(recipes.lengths, recipes.offsets[:-1]).max() <= case.width
    assert recipes.sizes.max() <= (case.cap or case.width)


@pytest.mark.parametrize("width", [2048, 131_072])
@pytest.mark.parametrize("cap", [22, 25, 26, 32])
def test_optimal_is_tight_where_the_row_and_the_cap_both_bind(width, cap):
    lengths = np.random.default_rng(0).lognormal(np.log(width / 40), 1, 100_000)
    case = Case(lengths.clip(1, width).astype(int), width, cap)
    packs = case.pack()
    assert_valid(packs, case)
    count = len(packs.offsets) - 1
    assert count <= 1.001 * case.count().lower_bound
    assert count <= min(case.count(name).packs for name in ("first-fit", "lpfhp", "spfhp"))


@pytest.mark.parametrize("cap", [5, 6, 10])
def test_optimal_is_tight_with_few_sequences_to_a_pack(cap):
    case = Case(np.random.default_rng(0).integers(1, 3277, 50_000), 8192, cap)
    packs = case.pack()
    assert_valid(packs, case)
    by_totals = max(case.lengths.sum() / case.width, len(case.lengths) / cap)
    assert len(packs.offsets) - 1 <= 1.001 * by_totals


def test_long_contexts_under_a_cap_of_41(data):
    table = data.parent / "faults" / "long_context_cap_41.csv"
    lengths, counts = np.loadtxt(table, np.int64, delimiter=",", skiprows=1).T.copy()
    count = count_packs(Problem(Histogram(lengths, counts), 8192, 41), "optimal", seed=0)
    assert 263_339 <= count.lower_bound <= count.packs <= 1.001 * 263_339


def test_the_bound_counts_the_slots_that_a_long_sequence_leaves_empty():
    # Each 95 has room for one 5. The other forty go four to a pack.
    case = Case(np.repeat([95, 5], [10, 50]), 100, cap=4)
    assert case.count("lpfhp").lower_bound == case.count().packs == 20


@given(st.lists(st.integers(1, 3) | st.integers(9, 20), min_size=1, max_size=9), st.integers(0, 5))
def test_the_quick_bound_holds_for_long_sequences_among_short_ones(lengths, cap):
    case = Case(np.array(lengths), 20, cap)
    assert case.count("lpfhp").lower_bound <= true_optimum(case)
