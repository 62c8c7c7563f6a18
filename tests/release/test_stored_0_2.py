"""What users stored with release 0.2.0 opens, whole, and its seeds give what they gave."""

import json
import shutil
from pathlib import Path

import pytest
import store_release
from helpers import FIXTURES, contents, failed, read_rows, served_after, statuses
from tiny_trainers import traced_steps

import mlpack
from mlpack.torch import PackedDataset

STORED = FIXTURES / "release_0.2.0"


@pytest.mark.parametrize("name", store_release.PACK_JOBS)
def test_packed_data_passes_its_audit_and_gives_its_source_back(name):
    source = STORED / store_release.PACK_JOBS[name][0]
    report = mlpack.audit(STORED / name, source=source)
    assert not failed(report)
    assert statuses(report, "pack.content") == statuses(report, "pack.manifest") == {"pass"}
    mlpack.unpack(STORED / name, "back")
    assert read_rows("back") == read_rows(source)
    tokens = sum(len(row["input_ids"]) for row in read_rows(source))
    assert PackedDataset(STORED / name).stored_lengths().sum() == tokens


@pytest.mark.parametrize("name", store_release.PACK_JOBS)
def test_prepared_data_gives_the_released_packs(name):
    source, options = store_release.PACK_JOBS[name]
    mlpack.pack(STORED / source, "again", seed=1, **options)
    for shard in (STORED / name).glob("*.parquet"):
        assert read_rows(Path("again", shard.name)) == read_rows(shard)


@pytest.mark.slow
def test_prepare_gives_the_released_sequences():
    store_release.prepare_all(STORED)
    for kind in ("bert", "chat", "text"):
        assert read_rows(kind) == read_rows(STORED / kind)


def test_pack_dataset_gives_the_released_packs():
    packs = store_release.packed_in_memory(STORED)
    assert packs.to_pylist() == read_rows(STORED / "pack_dataset.parquet")


def test_a_blend_has_the_released_order():
    store_release.write_blends_order(STORED, "again.csv")
    assert Path("again.csv").read_text() == (STORED / "blend_order.csv").read_text()


def test_every_state_of_a_blend_resumes_in_the_released_order():
    steps = list(map(json.loads, (STORED / "blend_states.jsonl").read_text().splitlines()))
    assert len(steps) >= 8
    for done, step in enumerate(steps, 1):
        loader = store_release.blend_loader(STORED)
        served = served_after(step["state"], loader, epochs=2)
        assert served == [later["served"] for later in steps[done:]]


@pytest.mark.slow
def test_a_checkpoint_goes_on_in_the_released_order():
    shutil.copytree(STORED / "trace", "trace")
    trainer = store_release.small_trainer(STORED)
    result = mlpack.hf.attach(trainer, trace="trace").train(str(STORED / "checkpoint-3"))
    assert result.global_step == len(traced_steps("trace")) > 3
    assert contents("trace") == contents(STORED / "trace")
