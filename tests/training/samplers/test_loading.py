import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import bert_rows, contents, failed, message, read_rows, write_rows
from pyarrow import csv
from torch.utils.data import DataLoader

import mlpack
from mlpack import MlpackError
from mlpack.torch import (
    FlatCollator,
    OnlinePackSampler,
    PackedDataset,
    PackLoader,
    PackSampler,
    open_unpacked,
)
from mlpack.training import ranks as rank_tools

both_samplers = pytest.mark.parametrize("sampler_class", [PackSampler, OnlinePackSampler])
with_and_without_workers = pytest.mark.parametrize(
    "workers", [0, pytest.param(2, marks=pytest.mark.slow)]
)


@pytest.fixture
def small():
    source = write_rows("small.parquet", bert_rows(30, longest=40))
    mlpack.pack(source, "small", max_length=48, seed=0)
    return PackedDataset("small")


def served(loader, epochs=2):
    """For each step, the sample ids of each of its batches."""
    for epoch in range(loader.packs.epoch, epochs):
        loader.set_epoch(epoch)
        for batches in loader.steps():
            yield [batch["packing"].sample_ids.tolist() for batch in batches]


def test_an_item_is_the_parquet_row_even_when_builders_race(packed):
    with ThreadPoolExecutor(3) as pool:
        dataset, *_ = pool.map(PackedDataset, [packed] * 3)
    rows = read_rows(packed)
    assert len(dataset) == len(rows)
    for index in (0, 700, len(rows) - 1):
        item = {name: np.asarray(value).tolist() for name, value in dataset[index].items()}
        assert item == rows[index]
    assert len(dataset[-1]["input_ids"]) == 0


@with_and_without_workers
def test_the_sampler_serves_the_order_that_mlpack_order_writes(packed, workers):
    mlpack.write_order(packed, "plan.parquet", ranks=3, packs_per_rank=8, seed=11, epochs=2)
    for rank in range(3):
        sampler = PackSampler(PackedDataset(packed), 4, accumulation=2, seed=11, rank=rank, ranks=3)
        loader = PackLoader(sampler, FlatCollator(), trace="run", num_workers=workers)
        steps = list(served(loader))
        assert len(steps) == len(sampler)  # two epochs, of two batches per step
    plan = pq.read_table("plan.parquet")
    recorded = pa.concat_tables(csv.read_csv(path) for path in Path("run").glob("*.csv"))
    by_place = [("step", "ascending"), ("sample", "ascending")]
    assert recorded.sort_by(by_place).to_pydict() == plan.sort_by(by_place).to_pydict()


@both_samplers
@pytest.mark.parametrize("ranks", [1, 4, 50])
def test_ranks_get_equal_batches_and_each_sequence_once(small, sampler_class, ranks):
    batch_counts = set()
    samples = []
    for rank in range(ranks):
        sampler = sampler_class(small, 2, seed=0, rank=rank, ranks=ranks)
        batches = list(DataLoader(small, batch_sampler=sampler, collate_fn=FlatCollator()))
        batch_counts.add(len(batches))
        for batch in batches:
            samples += batch["packing"].sample_ids.tolist()
    assert batch_counts == {len(sampler)}
    assert sorted(samples) == list(range(30))


@both_samplers
@with_and_without_workers
def test_resume_is_exact_at_every_step(small, sampler_class, workers):
    def new_loader(seed=None):
        sampler = sampler_class(small, 2, accumulation=2, seed=seed)
        return PackLoader(sampler, FlatCollator(), num_workers=workers)

    uninterrupted = new_loader(seed=3)
    steps = []
    states = [uninterrupted.state_dict()]
    for step in served(uninterrupted):
        steps.append(step)
        states.append(json.loads(json.dumps(uninterrupted.state_dict())))
    for steps_done, state in enumerate(states):
        resumed = new_loader()
        resumed.load_state_dict(state)
        assert list(served(resumed)) == steps[steps_done:]
        assert resumed.state_dict() == states[-1]


@both_samplers
def test_resume_on_fewer_ranks_drops_the_steps_that_were_rolled_back(packed, sampler_class):
    dataset = PackedDataset(packed)

    def new_loader(rank, ranks):
        sampler = sampler_class(dataset, 16 // ranks, seed=3, rank=rank, ranks=ranks)
        return PackLoader(sampler, FlatCollator(), trace="run")

    for rank in range(4):
        loader = new_loader(rank, ranks=4)
        for _ in islice(loader, 30):
            if loader.packs.step == 20:
                state = loader.state_dict()
    for rank in range(2):
        loader = new_loader(rank, ranks=2)
        loader.load_state_dict(state)
        list(loader)
    report = mlpack.check("run", samples=3000, batch_size=loader.packs.batch_size)
    assert not failed(report)
    assert "3,000 rows over 1 epoch" in message(report, "coverage.repeated")
    with pytest.raises(MlpackError, match="set_epoch"):
        list(loader)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"packs_per_step": 4}, "packs_per_step is 2, but was 4"),
        ({"checksum": 0}, "would not continue"),
        ({"version": 9}, "version 9"),
        ({"seed": 2}, "seed is 1, but was 2"),
    ],
)
def test_the_state_of_another_run_is_refused(small, change, expected):
    state = PackSampler(small, 2, seed=1).state_dict(steps_done=2)
    with pytest.raises(MlpackError, match=expected):
        PackSampler(small, 2, seed=1).load_state_dict(state | change)


def test_a_sampler_alone_does_not_know_its_place(small):
    sampler = PackSampler(small, 2, seed=1)
    next(iter(sampler))
    with pytest.raises(MlpackError, match="steps_done"):
        sampler.state_dict()


def test_ranks_that_cannot_talk_need_a_seed(small):
    with pytest.raises(MlpackError, match="agree on a seed"):
        PackSampler(small, 2, rank=0, ranks=2)


def test_ranks_with_different_seeds_are_refused(small, monkeypatch):
    def gather_with_a_higher_seed(values, group):
        seed, *settings = values
        return [values, [seed + 1, *settings]]

    monkeypatch.setattr(rank_tools, "gather", gather_with_a_higher_seed)
    with pytest.raises(MlpackError, match="disagree on the seed"):
        PackSampler(small, 2, seed=1)


def test_online_packing_of_data_that_was_never_packed(bert):
    sampler = OnlinePackSampler(open_unpacked(bert), 8, seed=0)
    source = read_rows(bert, ["input_ids"])
    first_batch = next(iter(sampler))
    for row in sampler.dataset.__getitems__(first_batch):
        sequences = [source[sample]["input_ids"] for sample in row["sample_ids"]]
        assert row["input_ids"].tolist() == np.concatenate(sequences).tolist()
        assert len(row["input_ids"]) <= 512
    assert sampler.ratio > 1.8


def test_logged_packing_is_read_by_the_official_parser():
    from mlperf_logging.compliance_checker.mlp_parser import parse_file

    with Path("log").open("w") as file:
        mlpack.log_packing(7, 766.5, 1.996, file)
    lines, errors = parse_file("log", "5.0.0")
    assert errors == []
    logged = {line.key: line.value["value"] for line in lines}
    assert logged == {"seed": 7, "global_batch_size": 766, "packing_ratio": 1.996}
    assert lines[0].value["metadata"]["file"] == __file__


def traced_loader(dataset, folder, seed=None, sampler_class=PackSampler):
    sampler = sampler_class(dataset, 2, accumulation=2, seed=seed)
    return PackLoader(sampler, FlatCollator(), trace=folder)


@both_samplers
@pytest.mark.parametrize("names_its_seed", [True, False])
def test_a_state_does_not_cut_the_trace_of_another_run(small, sampler_class, names_its_seed):
    list(served(traced_loader(small, "other", 1, sampler_class)))
    if not names_its_seed:  # as the first release left it
        Path("other/_trace.json").write_text('{"format_version": 1}\n')
    before = contents("other")
    state = sampler_class(small, 2, accumulation=2, seed=2).state_dict(steps_done=2)
    with pytest.raises(MlpackError, match="this run's own folder"):
        traced_loader(small, "other", None, sampler_class).load_state_dict(state)
    assert contents("other") == before

    own = traced_loader(small, "other", None, sampler_class)
    own.load_state_dict(sampler_class(small, 2, accumulation=2, seed=1).state_dict(steps_done=2))
    list(served(own))
    assert contents("other")["rank_0.csv"] == before["rank_0.csv"]


@pytest.mark.parametrize("look_at", [iter, PackLoader.steps])
def test_a_look_at_the_first_step_leaves_no_mark(small, look_at):
    expected = list(served(traced_loader(small, "plain", seed=1)))
    loader = traced_loader(small, "run", seed=1)
    for _ in range(2):
        next(look_at(loader))
    assert list(served(loader)) == expected
    assert contents("run") == contents("plain")


def test_trained_steps_are_not_taken_for_a_look(small):
    loader = traced_loader(small, "run", seed=1)
    list(islice(loader.steps(), 2))
    before = contents("run")
    with pytest.raises(MlpackError, match="served already"):
        list(loader)
    assert contents("run") == before


@both_samplers
@pytest.mark.parametrize("sets_epoch", ["never", "once", "after each pass"])
def test_a_resume_at_the_end_of_an_epoch_goes_on_with_the_next(small, sampler_class, sets_epoch):
    list(served(traced_loader(small, "plain", 1, sampler_class), epochs=3))
    first = traced_loader(small, "run", 1, sampler_class)
    list(first)
    loader = traced_loader(small, "run", 1, sampler_class)
    loader.load_state_dict(first.state_dict())
    assert len(loader) > 0
    if sets_epoch == "once":
        loader.set_epoch(0)
    for epoch in range(2 if sets_epoch == "never" else 3):
        list(loader)
        if sets_epoch == "after each pass":
            loader.set_epoch(epoch + 1)
    assert contents("run") == contents("plain")


def test_only_the_first_pass_after_a_resume_is_short(small):
    sampler = PackSampler(small, 2, seed=1)
    whole = list(sampler)
    sampler.load_state_dict(sampler.state_dict(steps_done=2))
    assert list(sampler) == whole[2:]
    assert list(sampler) == whole
