"""How often `check` accuses an honest loader, and how often it misses a biased one."""

import argparse
import itertools
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import loaders
import numpy as np
from loaders import BIASED, HONEST, Setup, make_trace

from mlpack.checks.judge import apply_rules
from mlpack.checks.rule_files import Scope, load_rules
from mlpack.evidence.runs.experiment import measure_experiment
from mlpack.evidence.runs.population import Population

SETUPS = [
    Setup(size, batch, stop)
    for size, batch, stop in itertools.product(
        (20_000, 100_000, 400_000), (8, 32, 96, 384), (0.02, 0.1, 0.4, 1, 2)
    )
    if size * min(stop, 1) >= max(2000, 40 * batch) and size * stop <= 400_000
]
RUNS = (2, 3, 3, 5, 10)
CURVES = {
    "length correlates with time": (loaders.noisy_curriculum, 1, (0.02, 0.04, 0.06, 0.08, 0.1)),
    "share of steps bucketed": (loaders.some_steps_bucketed, 1, (0.005, 0.01, 0.02, 0.05, 0.1)),
    "share of the run copied": (loaders.partly_copied, 1, (0.1, 0.15, 0.2, 0.25, 0.3)),
    "block, as a share of the data": (loaders.few_blocks, 1, (0.01, 0.025, 0.05, 0.067, 0.1)),
    "overlap of runs that stop at 5%": (loaders.same_pool, 0.05, (0.1, 0.2, 0.3, 0.4, 0.5)),
}
general_rules = cache(partial(load_rules, "general"))


def failures(loader, setup, runs, rng, **columns):
    traces = (make_trace(loader, setup, rng, run, **columns) for run in range(runs))
    findings = apply_rules(
        general_rules(), Scope(), measure_experiment(traces, Population(setup.size)), ""
    )
    return [finding for finding in findings if finding.status == "fail"]


def experiment(job):
    """Sizes, stopping points, the number of runs and the optional columns all vary."""
    name, seed = job
    rng = np.random.default_rng([*name.encode(), *seed])
    loader, applies = BIASED.get(name) or (HONEST[name], loaders.any_stop)
    setups = [setup for setup in SETUPS if applies(setup)]
    setup, runs = setups[rng.integers(len(setups))], RUNS[rng.integers(len(RUNS))]
    runs = min(runs, max(3, int(1_000_000 // (setup.size * setup.stop))))
    found = failures(
        loader, setup, runs, rng, with_packs=rng.random() < 0.7, with_epochs=rng.random() < 0.7
    )
    return name, setup, runs, [(finding.rule, finding.message) for finding in found]


def curve_point(job):
    name, strength, seed = job
    loader, stop, _ = CURVES[name]
    return bool(
        failures(
            partial(loader, strength=strength),
            Setup(100_000, 64, stop),
            3,
            np.random.default_rng(seed),
        )
    )


def print_rates(pool, names, count, seed):
    print("| Loader | Experiments | With a `fail` | Most often by |\n|---|---|---|---|")
    surprises = []
    for name in names:
        results = list(
            pool.map(experiment, [(name, (seed, index)) for index in range(count)], chunksize=8)
        )
        relevant = [
            [r for r, _ in found if name in HONEST or r.startswith("order.")]
            for *_, found in results
        ]
        rules = Counter(rule for found in relevant for rule in set(found))
        usual = f"`{rules.most_common(1)[0][0]}`" if rules else ""
        print(f"| {name} | {count} | {sum(map(bool, relevant))} | {usual} |", flush=True)
        surprises += [
            result
            for result, found in zip(results, relevant, strict=True)
            if bool(found) == (name in HONEST)
        ]
    print()
    for name, setup, runs, found in surprises:
        print("unexpected:", name, setup, f"{runs} runs", found[:1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--honest", type=int, default=500, help="experiments for each honest loader"
    )
    parser.add_argument(
        "--biased", type=int, default=200, help="experiments for each biased loader"
    )
    parser.add_argument(
        "--curve", type=int, default=50, help="experiments for each point of a curve"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        print_rates(pool, HONEST, arguments.honest, arguments.seed)
        print_rates(pool, BIASED, arguments.biased, arguments.seed)
        for name, (_, _, strengths) in CURVES.items() if arguments.curve else ():
            caught = [
                np.mean(list(pool.map(curve_point, [(name, s, i) for i in range(arguments.curve)])))
                for s in strengths
            ]
            print(
                f"| {name} | "
                + " | ".join(f"{s:g}: {c:.0%}" for s, c in zip(strengths, caught, strict=True))
                + " |"
            )


if __name__ == "__main__":
    main()
