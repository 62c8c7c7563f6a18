import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, read_rows, write_rows

import mlpack
from mlpack import MlpackError
from mlpack.jobs import unpack
from mlpack.jobs.engine import shuffle
from mlpack.jobs.engine.sources import output_for
from mlpack.jobs.pack import placement

# Dies, as by kill -9, at the n-th rename. Each finished piece and each step of publishing is one.
KILLED_AT_RENAME = """
import os, sys, mlpack
left, rename = [int(sys.argv[1])], os.replace
def replace(*paths):
    left[0] -= 1
    if left[0] < 0:
        os.kill(os.getpid(), 9)
    rename(*paths)
os.replace = replace
overwrite = len(sys.argv) > 3
mlpack.pack(sys.argv[2], "out", shards=3, memory="1MB", algorithm="lpfhp", overwrite=overwrite)
"""
SETTINGS = {"shards": 3, "memory": "1MB", "algorithm": "lpfhp"}


def killed_at(rename, source, *overwrite):
    return subprocess.run(
        [sys.executable, "-c", KILLED_AT_RENAME, str(rename), str(source), *overwrite]
    ).returncode


def assert_equals_unbroken_run(source, seed):
    mlpack.pack(source, "unbroken", seed=seed, **SETTINGS)
    assert contents("out") == contents("unbroken")


def test_the_output_is_the_same_for_any_workers_and_memory(bert, monkeypatch):
    monkeypatch.setattr(placement, "_SLOTS_PER_BLOCK", 50_000)
    monkeypatch.setattr(shuffle, "_MIN_BUFFER_BYTES", 300_000)
    monkeypatch.setattr(unpack, "_BLOCKS_PER_FILE", 1)
    for name, options in {
        "a": {"workers": 1},
        "b": {"workers": 2},
        "c": {"memory": "1MB", "spill_dir": "spill"},
    }.items():
        mlpack.pack(bert, name, seed=3, shards=2, **options)
    assert contents("a") == contents("b") == contents("c")
    assert os.listdir("spill") == []
    mlpack.unpack("c", "back", memory="1MB")
    assert read_rows("back") == read_rows(bert)


def test_stored_order_has_no_trend_in_length(packed):
    longest = [max(row["seq_lengths"]) for row in read_rows(packed, ["seq_lengths"])]
    assert abs(np.corrcoef(longest, np.arange(len(longest)))[0, 1]) < 0.1


@pytest.mark.parametrize("rename", [2, 6, 11, 16, 21, 24, 26])
@pytest.mark.slow
def test_a_job_killed_at_any_stage_resumes_to_the_same_bytes(bert, rename):
    assert killed_at(rename, bert) == -signal.SIGKILL
    seed = json.loads(Path("out/.mlpack-work/job.json").read_text())["seed"]
    for command in (
        mlpack.audit,
        lambda folder: mlpack.unpack(folder, "x"),
        lambda folder: mlpack.check(packed=folder),
    ):
        with pytest.raises(MlpackError, match="unfinished"):
            command("out")
    assert mlpack.pack(bert, "out", **SETTINGS).seed == seed
    assert_equals_unbroken_run(bert, seed)


@pytest.mark.slow
def test_resuming_keeps_finished_work_and_refuses_changes(bert):
    shutil.copytree(bert, "in")
    killed_at(24, "in")
    with pytest.raises(MlpackError, match=r"`shards` was 3.*`overwrite=True`"):
        mlpack.pack("in", "out", **SETTINGS | {"shards": 2})
    write_rows("in/part-3.parquet", [{"input_ids": [1]}])
    with pytest.raises(MlpackError, match="source has changed"):
        mlpack.pack("in", "out", **SETTINGS)
    os.remove("in/part-3.parquet")
    stages = {}
    mlpack.pack(
        "in", "out", progress=lambda stage, done, total: stages.update({stage: total}), **SETTINGS
    )
    assert set(stages) == {"write"}


@pytest.mark.slow
def test_overwrite_keeps_the_old_output_until_the_new_is_whole(bert):
    mlpack.pack(bert, "out", shards=5)
    before = contents("out")
    killed_at(20, bert, "overwrite")
    assert before.items() <= contents("out").items()
    assert mlpack.audit("out").verdict == "pass"
    assert_equals_unbroken_run(bert, mlpack.pack(bert, "out", overwrite=True, **SETTINGS).seed)


@pytest.mark.parametrize("limit", [5_000, 300_000])
@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_resumes(bert, limit):
    """A limit on file size makes writes fail as a full disk does, and needs no privileges."""
    mlpack.pack(bert, "warm", **SETTINGS)
    command = [
        sys.executable,
        "-m",
        "mlpack",
        "pack",
        bert,
        "-o",
        "out",
        "--shards=3",
        "--memory=1MB",
        "--algo=lpfhp",
    ]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert done.returncode == 2
    assert "free space" in done.stderr
    assert_equals_unbroken_run(bert, mlpack.pack(bert, "out", **SETTINGS).seed)


def test_free_space_is_checked_first(bert, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 1000))
    with pytest.raises(MlpackError, match="MB of disk space"):
        mlpack.pack(bert, "out")


def test_ctrl_c_resumes(bert):
    def interrupt(stage, done, total):
        if stage == "write" and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mlpack.pack(bert, "out", progress=interrupt, **SETTINGS)
    assert_equals_unbroken_run(bert, mlpack.pack(bert, "out", **SETTINGS).seed)


def test_two_jobs_cannot_write_one_folder(bert):
    refusals = []

    def second_job(stage, done, total):
        if stage == "plan":
            with pytest.raises(MlpackError, match="another job") as refusal:
                mlpack.pack(bert, "out", overwrite=True)
            refusals.append(refusal)

    assert mlpack.pack(bert, "out", progress=second_job).sequences == 3000
    assert refusals


def test_only_our_own_output_is_ever_replaced(bert):
    mlpack.pack(bert, "out")
    Path("out/notes.txt").write_text("mine")
    shutil.copytree(bert, "in")
    for target in ("out", "in", ".", "in/part-0.parquet"):
        before = contents(".")
        with pytest.raises(MlpackError, match="`output`"):
            mlpack.pack("in", target, overwrite=True)
        assert contents(".") == before


def test_the_same_command_again_reports_the_finished_output(bert):
    shutil.copytree(bert, "wiki_512")  # a real path wins over the built-in data
    first, again = mlpack.pack("wiki_512"), mlpack.pack("wiki_512", algorithm="nnlshp")
    assert (first.output, first.generated, first.already_done) == ("wiki_512_packed", False, False)
    assert (again.seed, again.already_done) == (first.seed, True)
    with pytest.raises(MlpackError, match="`overwrite=True`"):
        mlpack.pack("wiki_512", max_per_pack=2)
    assert output_for("wiki_512/*.parquet", None, "_packed") == Path("wiki_512_packed")


@pytest.mark.slow
def test_more_files_than_may_be_open():
    for number in range(150):
        write_rows(f"in/{number}", [{"input_ids": [number] * (1 + number % 7)}])
    command = [sys.executable, "-m", "mlpack", "pack", "in", "--memory=1KB", "--shards=70"]
    subprocess.run(
        command, check=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
    )
    assert mlpack.audit("in_packed", source="in").figures["content"]["intact"] == 150
