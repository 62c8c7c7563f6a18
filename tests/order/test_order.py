from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import mlpack
from mlpack.order.steps import permutation
from mlpack.order.traces.reading import read_trace


@pytest.mark.parametrize("size", [2**8 + 1, 2**16 + 1, 2**20 + 1])
def test_an_order_is_a_shuffled_permutation_just_over_a_power_of_two(size):
    order = permutation(size, seed=7, epoch=0)
    places = np.arange(size)
    assert np.array_equal(np.sort(order), places)
    # A random order has one fixed point on average, and a correlation near 1 / sqrt(size).
    assert np.count_nonzero(order == places) < 8
    assert abs(np.corrcoef(order, places)[0, 1]) < 4 / np.sqrt(size)


def test_an_order_of_one_pack():
    assert permutation(1, seed=7, epoch=0).tolist() == [0]


def test_neighbouring_seeds_share_no_epoch():
    assert not np.array_equal(permutation(100, seed=1, epoch=1), permutation(100, seed=2, epoch=0))


def test_every_pack_is_dealt_once_in_each_epoch(packed):
    summary = mlpack.write_order(packed, "t.parquet", ranks=3, packs_per_rank=7, epochs=2, seed=5)
    trace = pq.read_table("t.parquet").to_pandas()
    samples_by_epoch = [sorted(rows["sample"]) for _, rows in trace.groupby("epoch")]
    assert samples_by_epoch == [list(range(3000))] * 2
    assert sorted(set(trace["step"])) == list(range(summary.steps))
    assert trace.groupby(["step", "rank"])["pack"].nunique().median() == 7


@pytest.mark.parametrize(
    ("limits", "epochs", "steps"),
    [
        ({}, 1, 2),
        ({"steps": 5}, 3, 5),
        ({"epochs": 3}, 3, 6),
        ({"epochs": 2, "steps": 5}, 2, 4),
        ({"epochs": 2, "steps": 1}, 1, 1),
    ],
)
def test_a_run_ends_at_the_first_limit(packed, limits, epochs, steps):
    summary = mlpack.write_order(packed, "t.parquet", ranks=1, packs_per_rank=1000, **limits)
    assert (summary.epochs, summary.steps) == (epochs, steps)
    assert summary.sequences == pq.read_table("t.parquet").num_rows


def test_each_file_type_holds_the_same_plan(packed):
    traces = []
    for name in ("t.parquet", "t.csv", "t.jsonl"):
        mlpack.write_order(packed, name, ranks=2, packs_per_rank=5, seed=1)
        traces.append(read_trace(Path(name)))
    for trace in traces:
        assert trace.planned
        for column in ("step", "epoch", "rank", "pack", "sample", "length"):
            assert np.array_equal(getattr(trace, column), getattr(traces[0], column))


def test_only_a_plan_is_replaced_without_asking(packed):
    for _ in range(2):
        mlpack.write_order(packed, "plan.csv", ranks=1, packs_per_rank=1)
    Path("mine.csv").write_text("step,sample\n0,0\n")
    with pytest.raises(mlpack.MlpackError, match="`overwrite=True`"):
        mlpack.write_order(packed, "mine.csv", ranks=1, packs_per_rank=1)
