import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from accelerate.state import AcceleratorState, GradientState
from helpers import ROOT, bert_rows, statuses, write_rows
from torch.utils.data import DataLoader

import mlpack
from mlpack import MlpackError
from mlpack.torch import FlatCollator, PackedDataset, PackLoader, PackSampler

SEQUENCES = 40


@pytest.fixture(autouse=True)
def _fresh_accelerate():
    """Its settings are global."""
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture
def text():
    rows = [{"input_ids": row["input_ids"]} for row in bert_rows(SEQUENCES, longest=24)]
    mlpack.pack(write_rows("text.parquet", rows), "packed", max_length=32, seed=0)
    return PackedDataset("packed")


def plain_loader(sampler):
    return DataLoader(sampler.dataset, batch_sampler=sampler, collate_fn=FlatCollator())


def samples(loader):
    return sorted(sample for batch in loader for sample in batch["packing"].sample_ids)


def require_each_once(run):
    report = mlpack.check(run, packed="packed")
    assert statuses(report, "coverage.missing") == statuses(report, "coverage.repeated") == {"pass"}


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("dispatch", [False, True])
def test_one_process_serves_each_sequence_once_or_refuses(text, split, dispatch):
    settings = DataLoaderConfiguration(split_batches=split, dispatch_batches=dispatch)
    accelerator = Accelerator(dataloader_config=settings)
    loader = accelerator.prepare(PackLoader(PackSampler(text, 3), FlatCollator(), trace="run"))
    assert samples(loader) == list(range(SEQUENCES))
    require_each_once("run")
    plain = plain_loader(PackSampler(text, 3))
    if split or dispatch:
        with pytest.raises(MlpackError, match="Use PackLoader"):
            accelerator.prepare(plain)
    else:
        assert samples(accelerator.prepare(plain)) == list(range(SEQUENCES))


def test_what_would_lose_the_place_or_falsify_the_trace_is_refused(text):
    accelerator = Accelerator(gradient_accumulation_steps=4)
    sampler = PackSampler(text, 3)
    accelerator.prepare(PackLoader(sampler, FlatCollator()))
    traced = PackLoader(sampler, FlatCollator(), trace="run")
    with pytest.raises(MlpackError, match="`accumulation=4`"):
        accelerator.prepare(traced)
    with pytest.raises(MlpackError, match="load its state_dict"):
        skip_first_batches(traced, 2)
    with pytest.raises(MlpackError, match="rank 0 of 2, but this is process 0 of 1"):
        accelerator.prepare(PackLoader(PackSampler(text, 3, seed=0, rank=0, ranks=2), list))
    sampler.load_state_dict(sampler.state_dict(steps_done=len(sampler)))
    plain = accelerator.prepare(plain_loader(sampler))
    with pytest.raises(MlpackError, match="from epoch 1 back to epoch 0"):
        samples(plain)
    for epoch in (1, 0):  # the caller may choose any
        plain.set_epoch(epoch)
        assert samples(plain) == list(range(SEQUENCES))


@pytest.mark.slow
def test_two_processes(text):
    source = write_rows("bert.parquet", bert_rows(18, longest=16))
    mlpack.pack(source, "bert", max_length=32, max_per_pack=2, seed=0)
    _, loopback_interface = socket.if_nameindex()[0]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(ROOT / name) for name in (".", "tests", "examples")),
        "GLOO_SOCKET_IFNAME": loopback_interface,
        "MASTER_ADDR": "127.0.0.1",
        "ACCELERATE_USE_CPU": "true",
        "OMP_NUM_THREADS": "1",
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
    }
    command = [sys.executable, Path(__file__).with_name("accelerate_ranks.py")]
    processes = [
        subprocess.Popen(command, env=environment | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    runs = ["runs/0", *Path("settings").iterdir()]
    assert len(runs) == 5
    for run in runs:
        require_each_once(run)
