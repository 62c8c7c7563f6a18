"""`optimal` where both the row and the cap bind, beside first fit and best fit."""

from functools import partial

import numpy as np
from measure import DATA, best_seconds, header, row

from mlpack.packing.planner import count_packs
from mlpack.packing.problem import Histogram, Problem

SEQUENCES = 300_000
ROWS = (2048, 8192, 131_072)
CAP_FACTORS = (0.8, 0.95, 1.05, 1.3, 2)  # times the mean sequences per pack
# Generated lengths, as shares of the row.
SHAPES = {
    "log-normal": lambda rng: rng.lognormal(np.log(1 / 40), 1, SEQUENCES),
    "log-normal, wide": lambda rng: rng.lognormal(np.log(1 / 40), 1.5, SEQUENCES),
    "log-normal, narrow": lambda rng: rng.lognormal(np.log(1 / 12), 0.4, SEQUENCES),
    "uniform to a tenth": lambda rng: rng.uniform(0, 0.1, SEQUENCES),
    "uniform to two fifths": lambda rng: rng.uniform(0, 0.4, SEQUENCES),
    "a thirtieth to a twentieth": lambda rng: rng.uniform(1 / 30, 1 / 20, SEQUENCES),
    "two modes": lambda rng: (
        rng.choice([0.01, 0.25], SEQUENCES, p=[0.9, 0.1]) * rng.normal(1, 0.2, SEQUENCES)
    ),
    "three modes": lambda rng: (
        rng.choice([0.003, 0.05, 0.4], SEQUENCES, p=[0.7, 0.26, 0.04])
        * rng.lognormal(0, 0.15, SEQUENCES)
    ),
    "Pareto": lambda rng: 0.004 + rng.pareto(1.3, SEQUENCES) / 150,
}


def problems(shape):
    for max_length in ROWS:
        lengths = SHAPES[shape](np.random.default_rng(0)) * max_length
        histogram = Histogram.of(lengths.clip(1, max_length).astype(int))
        mean = max_length * histogram.sequences / histogram.tokens
        caps = {round(mean * factor) for factor in CAP_FACTORS} | {int(mean), int(mean) + 1}
        yield from (Problem(histogram, max_length, cap) for cap in sorted(caps))


def print_table_of_41():
    path = DATA.parent / "faults" / "long_context_cap_41.csv"
    lengths, counts = np.loadtxt(path, np.int64, delimiter=",", skiprows=1).T.copy()
    problem = Problem(Histogram(lengths, counts), max_length=8192, max_per_pack=41)
    header("Algorithm", "Packs", "Over the bound", "Seconds")
    for name in ("optimal", "first-fit", "lpfhp"):
        solve = partial(count_packs, problem, name, seed=0)
        count = solve()
        row(name, count.packs, f"{count.packs / count.lower_bound - 1:.3%}", best_seconds(solve))


def print_sweep():
    header(
        "Lengths", "Cases", "Within 0.1%", "Worst", "First fit's worst", "Best fit's worst", "Lost"
    )
    for shape in SHAPES:
        excesses = []
        for problem in problems(shape):
            counts = [count_packs(problem, name, 0) for name in ("optimal", "first-fit", "lpfhp")]
            excesses.append([each.packs / counts[0].lower_bound - 1 for each in counts])
        ours, *others = np.transpose(excesses)
        worst = [f"{each.max():.2%}" for each in (ours, *others)]
        lost = int(np.sum(ours > np.min(others, axis=0)))
        row(shape, len(ours), int(np.sum(ours <= 0.001)), *worst, lost)


if __name__ == "__main__":
    print_table_of_41()
    print_sweep()
