import numpy as np
import pytest
from helpers import message, statuses, write_trace

import mlpack
from mlpack.formats.containers.generated import wikipedia_lengths


def test_a_batch_size_that_counts_packs_is_called_that():
    rows = np.arange(2000)
    write_trace("run.parquet", step=rows // 20, sample=rows, pack=rows // 2)
    assert statuses(mlpack.check("run.parquet", batch_size=20), "batch.size") == {"pass"}
    advice = "It counts packs, not samples. Report a batch size of 20"
    assert advice in message(mlpack.check("run.parquet", batch_size=10), "batch.size")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "declared", "size", "factor"),
    [
        ("nnlshp", 128, "pass", {"pass"}),
        ("nnlshp", 64, "fail", set()),
        ("first-fit", 128, "fail", {"warn"}),
        ("optimal", 128, "pass", {"warn"}),
    ],
)
def test_twice_the_packs_holds_only_for_a_ratio_of_two(algorithm, declared, size, factor):
    np.save("lengths.npy", wikipedia_lengths(160_000, np.random.default_rng(0)))
    ratio = mlpack.pack("lengths.npy", "out", algorithm=algorithm, max_per_pack=3, seed=0).ratio
    mlpack.write_order("out", "run.parquet", ranks=8, packs_per_rank=8, seed=0)

    report = mlpack.check("run.parquet", packed="out", batch_size=declared)
    assert statuses(report, "batch.size") == {size}
    assert {each.status for each in report.findings if each.rule == "batch.factor"} == factor
    if size == "fail":
        assert f"Report a batch size of {round(64 * ratio)}" in message(report, "batch.size")
    assert f"{ratio:.3f} times" in message(mlpack.check(packed="out"), "batch.size")


def write_steps(sizes):
    step = np.repeat(np.arange(len(sizes)), sizes)
    return write_trace("run.parquet", step=step, sample=np.arange(len(step)))


@pytest.mark.slow
@pytest.mark.parametrize("packs", [1, 2, 16])
def test_a_short_honest_run_is_not_accused(packs):
    rng = np.random.default_rng(0)
    chances = [0.2, 0.5, 0.3]  # of a pack with 1, 2 or 3 sequences
    for steps in np.repeat(np.arange(3, 11), 8):
        sizes = rng.choice([1, 2, 3], (steps, packs), p=chances).sum(axis=1)
        report = mlpack.check(write_steps(sizes), batch_size=2.1 * packs)
        assert statuses(report, "batch.size") <= {"pass", "skip"}


@pytest.mark.parametrize(("declared", "expected"), [(32, "pass"), (33, "skip"), (64, "fail")])
def test_a_few_equal_steps_show_only_a_large_error(declared, expected):
    report = mlpack.check(write_steps([32] * 5), batch_size=declared)
    assert statuses(report, "batch.size") == {expected}


def test_the_advised_batch_size_passes():
    run = write_steps(np.tile([4] * 53 + [5] * 47, 40))
    assert message(mlpack.check(run, batch_size=4), "batch.size").endswith("batch size of 4.5")
    assert statuses(mlpack.check(run, batch_size=4.5), "batch.size") == {"pass"}


def test_steps_that_are_often_short_are_no_ragged_end():
    run = write_steps(np.tile([32, 32, 32, 16], 100))
    assert statuses(mlpack.check(run, batch_size=32), "batch.size") == {"fail"}
