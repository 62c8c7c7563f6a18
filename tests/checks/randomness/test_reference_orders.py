"""What a benchmark's reference does, and what counts as a submission's trace."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, failed, message, statuses, write_trace

import mlpack

SIZE = 12_800
BATCH = 32
STEPS = np.arange(SIZE) // BATCH
LENGTHS = np.random.default_rng(0).integers(5, 500, SIZE)


def write_runs(orders):
    return [
        write_trace(f"run_{run}.parquet", step=STEPS, sample=order, length=LENGTHS[order])
        for run, order in enumerate(orders)
    ]


def bucketed(seed):
    """Batches come from one of five buckets of length each, in random order."""
    rng = np.random.default_rng(seed)
    buckets = np.argsort(LENGTHS).reshape(5, -1)
    return rng.permutation(rng.permuted(buckets, axis=1).reshape(-1, BATCH)).ravel()


def test_dlrmv4_reads_in_a_fixed_order():
    stored = write_runs([np.arange(SIZE)] * 2)
    assert not failed(mlpack.check(stored, samples=SIZE, benchmark="dlrmv4"))
    shuffled = write_runs([np.random.default_rng(seed).permutation(SIZE) for seed in (1, 2)])
    assert failed(mlpack.check(shuffled, samples=SIZE, benchmark="dlrmv4")) == {"order.fixed"}


@pytest.mark.parametrize("benchmark", ["rnnt", "RNN-T", "gnmt"])
def test_buckets_are_allowed_where_the_reference_has_them(benchmark):
    runs = write_runs([bucketed(1), bucketed(2)])
    assert not failed(mlpack.check(runs, samples=SIZE, benchmark=benchmark))
    assert "order.length_groups" in failed(mlpack.check(runs, samples=SIZE, benchmark="bert"))
    one_seed = write_runs([bucketed(1)] * 2)
    assert "order.distinct" in failed(mlpack.check(one_seed, samples=SIZE, benchmark=benchmark))


@pytest.mark.parametrize(("benchmark", "fails"), [("rgat", False), ("gnn", False), ("bert", True)])
def test_only_rgat_evaluates_in_random_order(benchmark, fails):
    traces = write_runs([np.random.default_rng(0).permutation(SIZE)])
    report = mlpack.check(eval_traces=traces, eval_samples=SIZE, benchmark=benchmark)
    assert failed(report) == ({"order.evaluation"} if fails else set())


@pytest.mark.parametrize("inside", [True, False], ids=["in traces/", "named beside"])
def test_a_plan_cannot_stand_in_for_the_trace_of_a_submission(packed, inside):
    shutil.copytree(FIXTURES / "passing", "submission", ignore=shutil.ignore_patterns("traces"))
    folder = next(Path("submission").rglob("bert")) / "traces" if inside else Path("plans")
    folder.mkdir()
    for seed, suffix in enumerate(["parquet", "csv"]):
        mlpack.write_order(
            packed, folder / f"{seed}.{suffix}", ranks=2, packs_per_rank=8, seed=seed
        )
    paths = ["submission"] if inside else ["submission", "plans/*"]

    report = mlpack.check(paths)
    assert report.verdict == "pass"
    assert message(report, "order.planned").count("cannot stand in") == 2
    assert statuses(report, "order.distinct") == statuses(report, "coverage.repeated") == {"skip"}
    assert report.unchecked
    for family in ("order", "coverage"):
        assert mlpack.check(paths, require=[family]).verdict == "fail"
