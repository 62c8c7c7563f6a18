import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers import bert_rows, failed, message, read_rows, write_rows
from torch.utils.data import DataLoader

import mlpack
from mlpack import MlpackError, TraceRecorder, sequence_expand
from mlpack.torch import (
    FlatCollator,
    OnlinePackSampler,
    PackedDataset,
    PackLoader,
    PackSampler,
    open_unpacked,
)
from mlpack.training import ranks as rank_tools

SAMPLERS = [PackSampler, OnlinePackSampler]


@pytest.fixture
def small():
    mlpack.pack(
        write_rows("small.parquet", bert_rows(30, longest=40)), "small", max_length=48, seed=0
    )
    return PackedDataset("small")


def served(loader, epochs=2):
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
        assert {name: np.asarray(value).tolist() for name, value in dataset[index].items()} == rows[
            index
        ]
    assert len(dataset[-1]["input_ids"]) == 0


@pytest.mark.parametrize("workers", [0, 2])
def test_the_sampler_serves_the_order_that_mlpack_order_writes(packed, workers):
    mlpack.write_order(packed, "plan.parquet", ranks=3, packs_per_rank=8, seed=11, epochs=2)
    for rank in range(3):
        sampler = PackSampler(PackedDataset(packed), 4, accumulation=2, seed=11, rank=rank, ranks=3)
        steps = list(served(PackLoader(sampler, FlatCollator(), trace="run", num_workers=workers)))
        assert len(steps) == len(sampler)  # two epochs, of two batches a step
    plan = pq.read_table("plan.parquet").to_pandas()
    recorded = np.concatenate(
        [np.genfromtxt(path, int, delimiter=",", names=True) for path in Path("run").glob("*.csv")]
    )
    assert sorted(recorded[list(plan.columns)].tolist()) == sorted(
        plan.itertuples(index=False, name=None)
    )


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("ranks", [1, 4, 50])
def test_ranks_get_equal_batches_and_each_sequence_once(small, kind, ranks):
    samplers = [kind(small, 2, seed=0, rank=rank, ranks=ranks) for rank in range(ranks)]
    batches = [
        list(DataLoader(small, batch_sampler=sampler, collate_fn=FlatCollator()))
        for sampler in samplers
    ]
    assert {len(own) for own in batches} == {len(samplers[0])}
    assert sorted(
        sample for own in batches for batch in own for sample in batch["packing"].sample_ids
    ) == list(range(30))


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("workers", [0, 2])
def test_resume_is_exact_at_every_step(small, kind, workers):
    def loader(**options):
        return PackLoader(
            kind(small, 2, accumulation=2, **options), FlatCollator(), num_workers=workers
        )

    first = loader(seed=3)
    states, whole = [first.state_dict()], []
    for step in served(first):
        whole.append(step)
        states.append(json.loads(json.dumps(first.state_dict())))
    for done, state in enumerate(states):
        resumed = loader()
        resumed.load_state_dict(state)
        assert list(served(resumed)) == whole[done:]
        assert resumed.state_dict() == states[-1]


@pytest.mark.parametrize("kind", SAMPLERS)
def test_resume_on_fewer_ranks_drops_the_steps_that_were_rolled_back(packed, kind):
    dataset = PackedDataset(packed)
    for rank in range(4):
        loader = PackLoader(
            kind(dataset, 4, seed=3, rank=rank, ranks=4), FlatCollator(), trace="run"
        )
        for _ in zip(range(30), loader, strict=False):
            if loader.packs.step == 20:
                state = loader.state_dict()
    for rank in range(2):
        loader = PackLoader(
            kind(dataset, 8, seed=3, rank=rank, ranks=2), FlatCollator(), trace="run"
        )
        loader.load_state_dict(state)
        list(loader)
    report = mlpack.check("run", samples=3000, batch_size=loader.packs.batch_size)
    assert not failed(report)
    assert "3,000 rows over 1 epoch" in message(report, "coverage.repeated")
    with pytest.raises(MlpackError, match="set_epoch"):
        list(loader)


def test_states_and_seeds_that_cannot_be_trusted_are_errors(small, monkeypatch):
    sampler = PackSampler(small, 2, seed=1)
    state = sampler.state_dict(2)
    for change in ({"packs_per_step": 4}, {"checksum": 0}, {"version": 9}, {"seed": 2}):
        with pytest.raises(MlpackError):
            PackSampler(small, 2, seed=1).load_state_dict(state | change)
    next(iter(sampler))
    with pytest.raises(MlpackError, match="steps_done"):
        sampler.state_dict()
    with pytest.raises(MlpackError, match="agree on a seed"):
        PackSampler(small, 2, rank=0, ranks=2)
    monkeypatch.setattr(
        rank_tools, "gather", lambda values, _: [values, [values[0] + 1, *values[1:]]]
    )
    with pytest.raises(MlpackError, match="disagree on the seed"):
        PackSampler(small, 2, seed=1)


def test_online_packing_of_data_that_was_never_packed(bert):
    sampler = OnlinePackSampler(open_unpacked(bert), 8, seed=0)
    source = read_rows(bert, ["input_ids"])
    for row in sampler.dataset.__getitems__(next(iter(sampler))):
        assert row["input_ids"].tolist() == [
            token for sample in row["sample_ids"] for token in source[sample]["input_ids"]
        ]
        assert len(row["input_ids"]) <= 512
    assert sampler.ratio > 1.8


def test_a_torn_trace_is_read_up_to_its_last_whole_step():
    with TraceRecorder("run") as recorder:
        for step in range(12):
            recorder.record(step, torch.tensor([100 + 2 * step, 101 + 2 * step]), lengths=[5, 6])
    whole = recorder.path.read_bytes()
    for cut in (3, 8):
        recorder.path.write_bytes(whole[:-cut])
        assert "22 rows" in message(mlpack.check("run"), "coverage.repeated")
    with pytest.raises(MlpackError, match="resume_at"):
        TraceRecorder("run")
    with TraceRecorder("run", resume_at=10) as recorder:
        recorder.record(10, ['a,"b"'], lengths=[1])
    assert "21 rows" in message(mlpack.check("run"), "coverage.repeated")


def test_logged_packing_is_read_by_the_official_parser():
    from mlperf_logging.compliance_checker.mlp_parser import parse_file

    with Path("log").open("w") as file:
        mlpack.log_packing(7, 766.5, 1.996, file)
    lines, errors = parse_file("log", "5.0.0")
    assert ({line.key: line.value["value"] for line in lines}, errors) == (
        {"seed": 7, "global_batch_size": 766, "packing_ratio": 1.996},
        [],
    )
    assert lines[0].value["metadata"]["file"] == __file__


def test_sequence_expand():
    assert "".join(sequence_expand(np.array(list("abcd")), [0, 2, 4], [0, 2, 4])) == "ababcdcd"
    x = torch.ones(3, 2, requires_grad=True)
    expanded = sequence_expand(x, torch.tensor([0, 2, 2, 5], dtype=torch.int32))
    expanded.sum().backward()
    assert x.grad.tolist() == [[2, 2], [0, 0], [3, 3]]
    for offsets in ([0, 2], [1, 2, 3, 4], [0, 3, 2, 4]):
        with pytest.raises(MlpackError):
            sequence_expand(x, offsets)
