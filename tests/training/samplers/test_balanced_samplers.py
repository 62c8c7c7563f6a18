from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import bert_rows, failed, write_rows
from pyarrow import csv

import mlpack
from mlpack.torch import FlatCollator, OnlinePackSampler, PackedDataset, PackLoader, PackSampler
from mlpack.training import ranks as rank_tools

both_samplers = pytest.mark.parametrize("sampler_class", [PackSampler, OnlinePackSampler])


def small(name="small", count=125):
    source = write_rows(f"{name}.parquet", bert_rows(count, seed=count, longest=40))
    mlpack.pack(source, name, max_length=48, seed=0)
    return name


def loaders(sampler_class, dataset, *, ranks, trace=None, **options):
    """One for each rank, with 12 packs in a step."""
    shape = {"packs_per_batch": 6 // ranks, "accumulation": 2, "ranks": ranks}
    samplers = [sampler_class(dataset, rank=r, seed=3, **shape, **options) for r in range(ranks)]
    return [PackLoader(sampler, FlatCollator(), trace=trace) for sampler in samplers]


def infos(everyone, steps=None):
    """By step and rank, those of the batches."""
    by_rank = [list(islice(loader.steps(), steps)) for loader in everyone]
    return [
        [[batch["packing"] for batch in batches] for batches in step]
        for step in zip(*by_rank, strict=True)
    ]


def samples(step):
    return sorted(sample for own in step for info in own for sample in info.sample_ids)


@pytest.mark.parametrize("weights", [None, [0.6, 0.4]])
def test_a_sampler_serves_what_order_writes(weights):
    sets = [small()] if weights is None else [small(), small("other", 50)]
    options = {"ranks": 3, "weights": weights, "balance": True}
    mlpack.write_order(sets, "plan.parquet", packs_per_rank=4, seed=3, epochs=2, **options)
    everyone = loaders(PackSampler, PackedDataset(sets), trace="run", **options)
    for epoch in range(2):
        for loader in everyone:
            loader.set_epoch(epoch)
        infos(everyone)
    plan = pq.read_table("plan.parquet").sort_by("rank")
    recorded = pa.concat_tables(csv.read_csv(path) for path in sorted(Path("run").glob("*.csv")))
    assert recorded.to_pydict() == plan.to_pydict()


@both_samplers
def test_steps_keep_their_packs_and_get_no_slower(sampler_class):
    def slowest(step):
        by_rank = [[int(n) for info in own for n in info.lengths] for own in step]
        return max(sum(n * (49152 + n) for n in lengths) for lengths in by_rank)

    def packs(step):
        return [[len(set(info.pack_ids)) for info in own] for own in step]

    dataset = PackedDataset(small())
    before = infos(loaders(sampler_class, dataset, ranks=3))
    after = infos(loaders(sampler_class, dataset, ranks=3, balance=True))
    assert sum(map(sum, packs(before[-1]))) < 12
    for plain, balanced in zip(before, after, strict=True):
        assert samples(plain) == samples(balanced)
        assert packs(plain) == packs(balanced)
        assert slowest(balanced) <= slowest(plain)
    assert sum(map(slowest, after)) < sum(map(slowest, before))


@both_samplers
@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
def test_a_state_resumes_on_other_ranks_with_or_without_balance(sampler_class, first, second):
    dataset = PackedDataset(small())
    unbroken = infos(loaders(sampler_class, dataset, ranks=1))
    everyone = loaders(sampler_class, dataset, ranks=3, trace="run", balance=first)
    steps = infos(everyone, 2)
    state, *_ = [loader.state_dict() for loader in everyone]
    everyone = loaders(sampler_class, dataset, ranks=2, trace="run", balance=second)
    for loader in everyone:
        loader.load_state_dict(state)
    steps += infos(everyone)
    assert list(map(samples, steps)) == list(map(samples, unbroken))
    assert not failed(mlpack.check("run", samples=125))


def test_ranks_must_agree_on_balance(monkeypatch):
    first_rank = {}  # what it said, by the number of values

    def gather(values, group):
        return [first_rank.setdefault(len(values), list(values)), list(values)]

    dataset = PackedDataset(small())
    monkeypatch.setattr(rank_tools, "gather", gather)
    PackSampler(dataset, 2, seed=0, rank=0, ranks=2)
    with pytest.raises(mlpack.MlpackError, match="disagree on the balance"):
        PackSampler(dataset, 2, seed=0, rank=1, ranks=2, balance=True)
