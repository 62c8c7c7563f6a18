"""Resuming trusts nothing unchecked: work files, staged shards, and the source itself."""

import errno
import fcntl
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import bert_rows, contents, read_rows, write_rows

import mlpack
from mlpack import MlpackError, storage

SETTINGS = {"shards": 6, "memory": "1MB", "algorithm": "lpfhp", "seed": 5, "workers": 1}
WORK = Path("out/.mlpack-work")


def at(wanted_stage, act):
    """A progress callback that acts once, when a stage has done something."""
    acts = [act]

    def progress(stage, done, total):
        if stage == wanted_stage and done >= total / 2 and acts:
            acts.pop()()

    return progress


def interrupt():
    raise KeyboardInterrupt


def interrupted(source, stage="write", **options):
    with pytest.raises(KeyboardInterrupt):
        mlpack.pack(source, "out", progress=at(stage, interrupt), **SETTINGS | options)


@pytest.fixture(scope="module")
def unbroken(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "out"
    mlpack.pack(bert, folder, **SETTINGS)
    return contents(folder)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def change_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 2 // 3] ^= 1
    path.write_bytes(content)


WORK_FILES = [
    "staged/part-00000.parquet",
    ".*spill*/shuffle*/1.spill",
    "receipts/scan-0.json",
    "scan-0-lengths.npy",
    "ids.npy",
    "places.npy",
    "receipts/plan-0.json",
    "receipts/scatter-0.json",
    "receipts/write-0.json",
    "job.json",
]


@pytest.mark.parametrize("damage", [Path.unlink, cut, change_a_byte])
@pytest.mark.parametrize("name", WORK_FILES)
def test_a_damaged_work_file_is_built_again(bert, unbroken, name, damage):
    interrupted(bert)
    damage(next(WORK.glob(name)))
    mlpack.pack(bert, "out", **SETTINGS)
    assert contents("out") == unbroken


@pytest.mark.parametrize("name", WORK_FILES[:2])
def test_one_that_is_damaged_while_the_job_runs_is_never_published(bert, unbroken, name):
    progress = at("write", lambda: cut(next(WORK.glob(name))))
    with pytest.raises(MlpackError, match="work file was damaged"):
        mlpack.pack(bert, "out", progress=progress, **SETTINGS)
    assert not Path("out/_manifest.json").exists()
    mlpack.pack(bert, "out", **SETTINGS)
    assert contents("out") == unbroken


@pytest.mark.parametrize("moves", [0, 3])
@pytest.mark.parametrize(
    "name", [".mlpack-work/staged/part-00005.parquet", "**/part-00000.parquet"]
)
def test_a_job_that_died_while_publishing_checks_its_shards(
    bert, unbroken, monkeypatch, name, moves
):
    steps = [storage.deliver] * moves + [lambda *_: interrupt()]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "deliver", lambda *paths: steps.pop(0)(*paths))
        mlpack.pack(bert, "out", **SETTINGS)
    cut(next(Path("out").glob(name)))
    mlpack.pack(bert, "out", **SETTINGS)
    assert contents("out") == unbroken


def change_a_token(path):
    rows = read_rows(path)
    rows[0]["input_ids"][1] += 1
    write_rows(path, rows)


@pytest.mark.parametrize("overwrite", [True, False])
def test_work_from_a_source_that_changed_is_discarded(overwrite):
    for part in range(3):
        write_rows(f"in/part-{part}.parquet", bert_rows(300, seed=part))
    shutil.copytree("in", "kept")
    progress = at("plan", lambda: change_a_token("in/part-1.parquet"))
    with pytest.raises(MlpackError, match=r"part-1\.parquet.*changed"):
        mlpack.pack("in", "out", progress=progress, **SETTINGS)
    shutil.copytree("kept", "in", dirs_exist_ok=True)
    mlpack.pack("in", "out", overwrite=overwrite, **SETTINGS)
    assert mlpack.audit("out", source="kept").verdict == "pass"


def test_a_source_that_is_changed_and_changed_back_is_noticed(bert):
    shutil.copytree(bert, "in")
    original = Path("in/part-2.parquet").read_bytes()

    def progress(stage, done, total):
        if stage == "plan" and done:
            change_a_token("in/part-2.parquet")
        elif stage == "scatter" and done == total:
            Path("in/part-2.parquet").write_bytes(original)

    with pytest.raises(MlpackError, match="changed"):
        mlpack.pack("in", "out", progress=progress, **SETTINGS)


def test_overwrite_starts_again(bert):
    interrupted(bert)
    stages = set()
    mlpack.pack(bert, "out", overwrite=True, progress=lambda name, *_: stages.add(name), **SETTINGS)
    assert stages == {"scan", "plan", "scatter", "write"}


def test_without_overwrite_an_interrupted_replacement_goes_on(bert, unbroken):
    mlpack.pack(bert, "out", shards=2)
    interrupted(bert, overwrite=True)
    assert mlpack.pack(bert, "out", shards=2).already_done
    mlpack.pack(bert, "out", **SETTINGS)
    assert contents("out") == unbroken


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named(bert, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(MlpackError, match="no locks"):
        mlpack.pack(bert, "out")


@pytest.mark.parametrize("name", ["packed-2026-12-25T12:00", os.fsdecode(b"donn\xe9es")])
def test_any_name_is_only_a_name(bert, name):
    shutil.copytree(bert, f"{name}.in")
    mlpack.pack(f"{name}.in", name, memory="1MB")
    mlpack.unpack(name, f"{name}.back")
    assert mlpack.audit(name, source=f"{name}.in").verdict == "pass"
    with open(f"{name}.back/part-00000.parquet", "rb") as file:
        assert pq.read_table(file).to_pylist() == read_rows(bert)
