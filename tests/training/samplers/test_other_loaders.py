"""torchdata's loader and Lightning, each against its own unbroken run."""

import os
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
from helpers import ROOT, documents, faults, write_rows
from tiny_trainers import traced_steps
from torchdata.stateful_dataloader import StatefulDataLoader

import mlpack
from mlpack.torch import FlatCollator, PackedDataset, PackSampler

pytestmark = pytest.mark.slow

EPOCHS = 3


@pytest.fixture(autouse=True)
def packs():
    source = write_rows("source.parquet", documents(110))
    return mlpack.pack(source, "packed", max_length=64, seed=0, algorithm="lpfhp").packs


def stateful(workers, seed):
    sampler = PackSampler(PackedDataset("packed"), 2, accumulation=2, seed=seed)
    return StatefulDataLoader(
        sampler.dataset, batch_sampler=sampler, collate_fn=FlatCollator(), num_workers=workers
    )


def served(loader, first_epoch=0):
    for epoch in range(first_epoch, EPOCHS):
        loader.batch_sampler.set_epoch(epoch)
        for batch in loader:
            yield epoch, batch["packing"].sample_ids.tolist()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_loader_resumes_exactly(workers):
    whole = list(served(stateful(0, seed=7)))
    per_epoch = len(whole) // EPOCHS
    for done in (3, per_epoch, per_epoch + 4, len(whole)):
        first = stateful(workers, seed=7)
        before = list(islice(served(first), done))
        second = stateful(workers, seed=None)
        second.load_state_dict(first.state_dict())
        assert before + list(served(second, first_epoch=before[-1][0])) == whole


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("first_epoch", [0, 1])
def test_a_state_from_after_an_epoch_goes_on_with_the_next(workers, first_epoch):
    first, second = stateful(workers, seed=7), stateful(workers, seed=7)
    done = len(list(first))
    second.load_state_dict(first.state_dict())
    rest = [samples for _, samples in served(second, first_epoch)]
    assert rest == [samples for _, samples in served(stateful(0, seed=7))][done:]


def test_a_loop_that_starts_before_the_saved_epoch_is_refused():
    first, second = stateful(0, seed=7), stateful(0, seed=7)
    next(served(first, first_epoch=1))
    second.load_state_dict(first.state_dict())
    with pytest.raises(mlpack.MlpackError, match="Start the loop at epoch 1"):
        next(served(second))


def test_a_stateful_loaders_trace_passes():
    loader = stateful(2, seed=7)
    for epoch in range(EPOCHS):
        loader.batch_sampler.set_epoch(epoch)
        assert list(mlpack.trace(loader, "run", accumulation=2))
    assert faults(mlpack.check("run", packed="packed", epochs=EPOCHS)) == []


@pytest.mark.parametrize("devices", [1, 2])
def test_lightning_reshuffles_and_resumes(packs, devices):
    per_epoch = -(-packs // (2 * devices))
    stops = [per_epoch, per_epoch + 3]  # the first is at an epoch's end
    script = Path(__file__).with_name("lightning_run.py")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, script, *map(str, [devices, *stops])], env=environment, check=True
    )

    def samples(folder):
        return [sorted(row["sample"] for row in step) for step in traced_steps(folder)]

    whole = samples("unbroken")
    assert len(whole) == EPOCHS * per_epoch
    assert whole[:per_epoch] != whole[per_epoch : 2 * per_epoch]
    for run in [*(f"stopped_{stop}" for stop in stops), "by_epochs", "by_steps"]:
        assert samples(run) == whole, run
        assert faults(mlpack.check(run, packed="packed", epochs=EPOCHS)) == []
