"""In long rows, a few packs hold hundreds of short sequences. A short run on them is still fair."""

from functools import cache

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import failed

import mlpack

# The mean and the deviation of the log of the length, the sequences, and the row.
DATA = {"chats": (6, 1.2, 60_000, 4096), "long": (6, 2.2, 20_000, 131_072)}


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    @cache
    def make(name):
        """Stored by length, so that a pack holds neighbours."""
        mean, deviation, count, row = DATA[name]
        lengths = np.random.default_rng(0).lognormal(mean, deviation, count).clip(1, row)
        folder = tmp_path_factory.mktemp(name)
        np.save(folder / "lengths.npy", np.sort(lengths.astype(int)))
        mlpack.pack(folder / "lengths.npy", folder / "packed", max_length=row, seed=0)
        return folder / "packed"

    return make


def planned_runs(packed, ranks, packs_per_rank, steps):
    paths = [f"run_{run}.parquet" for run in range(4)]
    for run, path in enumerate(paths):
        sizes = {"ranks": ranks, "packs_per_rank": packs_per_rank, "steps": steps}
        mlpack.write_order(packed, path, seed=run + ranks, **sizes)
    return paths


@pytest.mark.parametrize("name", DATA)
@pytest.mark.parametrize("sizes", [(2, 2, 40), (8, 2, 30), (4, 32, 1)])
def test_fresh_orders_are_not_accused(packed, name, sizes):
    runs = planned_runs(packed(name), *sizes)
    assert not failed(mlpack.check(runs))
    assert not failed(mlpack.check(runs, packed=packed(name)))


def test_a_choice_of_long_samples_is_still_caught(packed):
    (path, *_) = planned_runs(packed("chats"), 8, 2, 200)
    rows = pq.read_table(path).to_pandas()
    rows[rows.groupby("pack")["length"].transform("min") > 300].to_parquet("long.parquet")
    assert "order.length_choice" in failed(mlpack.check("long.parquet", packed=packed("chats")))
