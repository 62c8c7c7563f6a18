"""How often `check` accuses an honest loader, and how often it misses a biased one."""

import argparse
import itertools
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import biased_loaders
import numpy as np
from biased_loaders import BIASED, Bias
from honest_loaders import HONEST
from simulation import NAMES, PLACES, SHUFFLED, Setup, make_trace

from mlpack.checks.engine.judge import Policy, Subject, apply_rules
from mlpack.checks.engine.rule_files import Scope, load_rules
from mlpack.checks.runs.experiment import measure_experiment

SIZES = (20_000, 100_000, 400_000)
BATCHES = (8, 32, 96, 384)
STOPS = (0.02, 0.04, 0.1, 0.4, 1, 2)
RUNS = (2, 3, 3, 5, 10)
FILES = (64, 200, 500, 500, 2000)
IDS = (PLACES, PLACES, PLACES, SHUFFLED, NAMES)
OPTIONAL_EVIDENCE = ("pack", "epoch", "file", "source", "difficulty")  # each is given half the time
SHARE_VARIED = 0.3  # of the data sets
MIN_SAMPLES = 2000
MIN_STEPS = 40
MIN_SAMPLES_PER_FILE = 40
MAX_ROWS_PER_RUN = 400_000
MAX_ROWS_PER_EXPERIMENT = 1_000_000  # but three runs are always allowed


class Curve(NamedTuple):
    loader: Callable
    strengths: tuple
    stop: float = 1


CURVES = {
    "length correlates with time": Curve(biased_loaders.noisy_curriculum, (0.04, 0.06, 0.08, 0.1)),
    "share of steps bucketed": Curve(biased_loaders.some_steps_bucketed, (0.005, 0.01, 0.02, 0.05)),
    "share of the run copied": Curve(biased_loaders.partly_copied, (0.02, 0.05, 0.1, 0.3)),
    "weight of a fifth of the samples": Curve(biased_loaders.weighted_sampler, (1.3, 1.6, 2, 4)),
    "block, as a share of the data": Curve(biased_loaders.few_blocks, (0.01, 0.025, 0.05, 0.1)),
    "overlap of runs that stop at 4%": Curve(
        biased_loaders.same_pool, (0.05, 0.06, 0.1, 0.5), 0.04
    ),
    "weight of short samples, at 4%": Curve(
        biased_loaders.short_ones_favoured, (1.1, 1.2, 1.3, 1.5), 0.04
    ),
}


class Result(NamedTuple):
    setup: Setup
    runs: int
    failures: list
    warnings: list  # on order

    def __str__(self):
        said = [f"{each.rule}: {each.message}" for each in [*self.failures, *self.warnings][:1]]
        return f"{self.setup}, {self.runs} runs: {said}"


@cache
def general_rules():
    return load_rules("general")


def judge(loader, setup, runs, rng):
    """One simulated experiment."""
    traces = (make_trace(loader, setup, rng, run) for run in range(runs))
    experiment = measure_experiment(traces, setup.population())
    judgement = apply_rules(general_rules(), Scope(), experiment, Subject(""))
    findings, _ = Policy(None, strict=False, require=()).decide([judgement], "")
    failures = [each for each in findings if each.status == "fail"]
    warnings = [each for each in findings if each.status == "warn" and each.family == "order"]
    return Result(setup, runs, failures, warnings)


def usable_setups():
    for size, batch, stop, files in itertools.product(SIZES, BATCHES, STOPS, FILES):
        is_long_enough = size * min(stop, 1) >= max(MIN_SAMPLES, MIN_STEPS * batch)
        if (
            is_long_enough
            and size * stop <= MAX_ROWS_PER_RUN
            and size >= MIN_SAMPLES_PER_FILE * files
        ):
            yield Setup(size, batch, stop, files)


def random_experiment(name, seed, index):
    """The data, the stopping point, the number of runs and the evidence all vary."""
    rng = np.random.default_rng([*name.encode(), seed, index])
    bias = BIASED.get(name) or Bias(HONEST[name])
    setups = list(filter(bias.exists_in, usable_setups()))
    setup = setups[rng.integers(len(setups))]
    ids = IDS[rng.integers(len(IDS))]
    setup = replace(
        setup,
        files=500 if name.startswith("reference") else setup.files,
        # Files that were written from shuffled data are all alike.
        varied_files=ids != SHUFFLED and rng.random() < SHARE_VARIED,
        ids=ids,
        evidence=frozenset(each for each in OPTIONAL_EVIDENCE if rng.random() < 0.5),
    )
    max_runs = max(3, int(MAX_ROWS_PER_EXPERIMENT // (setup.size * setup.stop)))
    result = judge(bias.loader, setup, min(RUNS[rng.integers(len(RUNS))], max_runs), rng)
    if name in BIASED:  # catching it for another reason does not count
        return result._replace(
            failures=[each for each in result.failures if each.family == "order"]
        )
    return result


def experiments(pool, name, count, seed):
    return list(pool.map(partial(random_experiment, name, seed), range(count), chunksize=4))


def print_honest(pool, names, count, seed):
    print("| Honest loader | Experiments | Failed | Warned of order |\n|---|---|---|---|")
    totals = Counter()
    for name in names:
        results = experiments(pool, name, count, seed)
        failed = [result for result in results if result.failures]
        warned = [result for result in results if result.warnings and not result.failures]
        totals.update(experiments=count, failed=len(failed), warned=len(warned))
        print(f"| {name} | {count} | {len(failed)} | {len(warned)} |", flush=True)
        for result in failed + warned:
            print(f"{'failed' if result.failures else 'warned'}: {name}, {result}", file=sys.stderr)
    print(f"| all | {totals['experiments']:,} | {totals['failed']} | {totals['warned']} |\n")


def print_biased(pool, names, count, seed):
    print(
        "| Biased loader | With evidence, failed | Without, failed | Warned | Passed | Mostly by |"
    )
    print("|---|---|---|---|---|---|")
    totals = Counter()
    for name in names:
        counts = Counter()
        rules = Counter()
        for result in experiments(pool, name, count, seed):
            rules.update(sorted({finding.rule for finding in result.failures}))
            if BIASED[name].has_evidence(result.setup):
                counts.update(evident=1, caught=int(bool(result.failures)))
                if not result.failures:
                    print(f"missed: {name}, {result}", file=sys.stderr)
            else:
                counts[_verdict(result)] += 1
        totals += counts
        usual = f"`{max(rules, key=rules.get)}`" if rules else ""
        print(f"| {name} | {_biased_cells(counts)} | {usual} |", flush=True)
    print(f"| all | {_biased_cells(totals)} | |\n")


def _verdict(result):
    if result.failures:
        return "failed"
    return "warned" if result.warnings else "passed"


def _biased_cells(counts):
    without = " | ".join(str(counts[verdict]) for verdict in ("failed", "warned", "passed"))
    return f"{counts['caught']:,} of {counts['evident']:,} | {without}"


def is_caught(curve, strength, seed):
    loader = partial(curve.loader, strength=strength)
    setup = Setup(size=100_000, batch=64, stop=curve.stop, evidence=frozenset({"file", "source"}))
    return bool(judge(loader, setup, runs=3, rng=np.random.default_rng(seed)).failures)


def print_curves(pool, count):
    for name, curve in CURVES.items():
        cells = []
        for strength in curve.strengths:
            caught = sum(pool.map(partial(is_caught, curve, strength), range(count)))
            cells.append(f"{strength:g} → {caught / count:.0%}")
        print(f"| {name} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--honest", type=int, default=250, help="experiments per honest loader")
    parser.add_argument("--biased", type=int, default=50, help="experiments per biased loader")
    parser.add_argument("--curve", type=int, default=10, help="experiments per point of a curve")
    parser.add_argument("--only", default="", help="loaders whose name has this in it")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    honest = [name for name in HONEST if arguments.only in name]
    biased = [name for name in BIASED if arguments.only in name]
    with ProcessPoolExecutor() as pool:
        if arguments.honest:
            print_honest(pool, honest, arguments.honest, arguments.seed)
        if arguments.biased:
            print_biased(pool, biased, arguments.biased, arguments.seed)
        if arguments.curve:
            print_curves(pool, arguments.curve)


if __name__ == "__main__":
    main()
