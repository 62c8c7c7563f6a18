"""How often `check` accuses an honest loader, and how often it misses a biased one."""

import argparse
import itertools
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import loaders
import numpy as np
from loaders import BIASED, HONEST, Bias, Setup, make_trace

from mlpack.checks.judge import apply_rules
from mlpack.checks.rule_files import Scope, load_rules
from mlpack.evidence.runs.experiment import measure_experiment
from mlpack.evidence.runs.population import Population

SIZES = (20_000, 100_000, 400_000)
BATCHES = (8, 32, 96, 384)
STOPS = (0.02, 0.1, 0.4, 1, 2)
RUNS = (2, 3, 3, 5, 10)
MIN_SAMPLES = 2000
MIN_STEPS = 40
MAX_ROWS_PER_RUN = 400_000
MAX_ROWS_PER_EXPERIMENT = 1_000_000  # but three runs are always allowed
SHARE_WITH_COLUMN = 0.7  # of the experiments, for each optional column


class Curve(NamedTuple):
    loader: Callable
    strengths: tuple
    stop: float = 1


CURVES = {
    "length correlates with time": Curve(loaders.noisy_curriculum, (0.02, 0.04, 0.06, 0.08, 0.1)),
    "share of steps bucketed": Curve(loaders.some_steps_bucketed, (0.005, 0.01, 0.02, 0.05, 0.1)),
    "share of the run copied": Curve(loaders.partly_copied, (0.1, 0.15, 0.2, 0.25, 0.3)),
    "block, as a share of the data": Curve(loaders.few_blocks, (0.01, 0.025, 0.05, 0.067, 0.1)),
    "overlap of runs that stop at 5%": Curve(loaders.same_pool, (0.1, 0.2, 0.3, 0.4, 0.5), 0.05),
}


class Result(NamedTuple):
    setup: Setup
    runs: int
    failures: list


@cache
def general_rules():
    return load_rules("general")


def failures(loader, setup, runs, rng, **columns):
    """The failing findings of one simulated experiment."""
    traces = (make_trace(loader, setup, rng, run, **columns) for run in range(runs))
    experiment = measure_experiment(traces, Population(setup.size))
    findings = apply_rules(general_rules(), Scope(), experiment, path="")
    return [finding for finding in findings if finding.status == "fail"]


def usable_setups():
    for size, batch, stop in itertools.product(SIZES, BATCHES, STOPS):
        is_long_enough = size * min(stop, 1) >= max(MIN_SAMPLES, MIN_STEPS * batch)
        if is_long_enough and size * stop <= MAX_ROWS_PER_RUN:
            yield Setup(size, batch, stop)


def random_experiment(name, seed, index):
    """The size, the stopping point, the number of runs and the optional columns all vary."""
    rng = np.random.default_rng([*name.encode(), seed, index])
    loader, exists_in = BIASED.get(name) or Bias(HONEST[name])
    setups = list(filter(exists_in, usable_setups()))
    setup = setups[rng.integers(len(setups))]
    max_runs = max(3, int(MAX_ROWS_PER_EXPERIMENT // (setup.size * setup.stop)))
    runs = min(RUNS[rng.integers(len(RUNS))], max_runs)
    with_packs = rng.random() < SHARE_WITH_COLUMN
    with_epochs = rng.random() < SHARE_WITH_COLUMN
    found = failures(loader, setup, runs, rng, with_packs=with_packs, with_epochs=with_epochs)
    if name in BIASED:  # catching it for another reason does not count
        found = [finding for finding in found if finding.family == "order"]
    return Result(setup, runs, found)


def print_rates(pool, names, count, seed):
    print("| Loader | Experiments | With a `fail` | Most often by |\n|---|---|---|---|")
    surprises = []
    for name in names:
        results = pool.map(partial(random_experiment, name, seed), range(count), chunksize=8)
        failed = 0
        rules = Counter()
        for result in results:
            failed += bool(result.failures)
            rules.update(sorted({finding.rule for finding in result.failures}))
            if bool(result.failures) == (name in HONEST):
                messages = [finding.message for finding in result.failures[:1]]
                surprises.append(f"{name}, {result.setup}, {result.runs} runs: {messages}")
        usual = f"`{max(rules, key=rules.get)}`" if rules else ""
        print(f"| {name} | {count} | {failed} | {usual} |", flush=True)
    print()
    for surprise in surprises:
        print("unexpected:", surprise)


def is_caught(curve, strength, seed):
    loader = partial(curve.loader, strength=strength)
    setup = Setup(size=100_000, batch=64, stop=curve.stop)
    return bool(failures(loader, setup, runs=3, rng=np.random.default_rng(seed)))


def print_curves(pool, count):
    for name, curve in CURVES.items():
        cells = []
        for strength in curve.strengths:
            caught = sum(pool.map(partial(is_caught, curve, strength), range(count)))
            cells.append(f"{strength:g}: {caught / count:.0%}")
        print(f"| {name} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--honest", type=int, default=500, help="experiments per honest loader")
    parser.add_argument("--biased", type=int, default=200, help="experiments per biased loader")
    parser.add_argument("--curve", type=int, default=50, help="experiments per point of a curve")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        print_rates(pool, HONEST, arguments.honest, arguments.seed)
        print_rates(pool, BIASED, arguments.biased, arguments.seed)
        if arguments.curve:
            print_curves(pool, arguments.curve)


if __name__ == "__main__":
    main()
