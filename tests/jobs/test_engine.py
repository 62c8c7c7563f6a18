"""What the engine promises every job, on local workers and on Dask."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
from helpers import contents, documents, read_rows, write_rows
from small_tokenizers import WORDS, saved, word_tokenizer

import mlpack
from mlpack import MlpackError
from mlpack.jobs.engine import cluster
from mlpack.jobs.engine.job import Job
from mlpack.jobs.engine.resources import Resources
from mlpack.jobs.engine.stage import Stage, Work
from mlpack.sources import source

SETTINGS = {"shards": 3, "algorithm": "lpfhp", "seed": 9}
STAGES = {
    "pack": ["scan", "plan", "scatter", "write"],
    "prepare": ["read", "tokenize", "pair", "mask", "store"],
    "unpack": ["read", "write"],
}
# Dies, as by kill -9, once a stage has done some of its work, or one file is published.
KILLED = """
import json, os, sys, mlpack
from mlpack import storage
from mlpack.jobs.prepare import cutting, tokenizing
command, arguments, options, fatal = json.loads(sys.argv[1])
cutting._BATCH_BYTES = 8000
tokenizing._MIN_BYTES_FOR_PROCESSES = 1
def progress(stage, done, total):
    if stage == fatal and done:
        os.kill(os.getpid(), 9)
def deliver(*paths, real=storage.deliver):
    real(*paths)
    progress("publish", 1, 1)
storage.deliver = deliver
getattr(mlpack, command)(*arguments, progress=progress, **options)
"""


def run_until(fatal, command, arguments, options):
    job = json.dumps([command, arguments, options, fatal], default=str)
    return subprocess.run([sys.executable, "-c", KILLED, job], stderr=subprocess.DEVNULL).returncode


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


class DaskCluster:
    """Its processes have another current folder."""

    def __init__(self):
        self.address = free_address()
        self.processes = []

    def start(self, *arguments, **options):
        quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *quiet]
        options = {"stderr": subprocess.DEVNULL} | options
        self.processes.append(subprocess.Popen(command, cwd="/", **options))

    def add_workers(self, count, **options):
        from distributed import Client

        with Client(self.address, timeout=60, set_as_default=False) as client:
            wanted = len(client.nthreads()) + count
            for _ in range(count):
                self.start("worker", self.address, "--no-nanny", "--nthreads", "1", **options)
            client.wait_for_workers(wanted, timeout=60)

    def ask(self, function):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            return list(client.run(function).values())


@contextmanager
def running_cluster(workers, **options):
    dask = DaskCluster()
    try:
        dask.start("scheduler", "--port", dask.address.rpartition(":")[2])
        dask.add_workers(workers, **options)
        yield dask
    finally:
        for process in dask.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def shared_cluster():
    with running_cluster(2) as dask:
        yield dask


@pytest.fixture
def jobs(bert, packed):
    """The arguments before the output, and the options."""
    words = [f"w{number}" for number in range(5, WORDS)]
    lines = [" ".join(words[start : start + 5]) for start in range(0, len(words), 5)]
    Path("in.txt").write_text("\n\n".join(map("\n".join, np.array_split(lines, 60))))
    preparing = {"tokenizer": saved(word_tokenizer(), "words"), "max_length": 32, "dupe_factor": 12}
    return {
        "pack": ([bert], {"shards": 3, "algorithm": "lpfhp"}),
        "prepare": (["bert", "in.txt"], preparing),
        "unpack": ([packed], {}),
    }


@pytest.mark.slow
@pytest.mark.parametrize("where", ["here", "dask"])
@pytest.mark.parametrize("command", STAGES)
def test_every_job_killed_at_each_stage_writes_the_unbroken_content(command, where, jobs, request):
    arguments, options = jobs[command]
    resources = {"memory": "1MB"}
    if where == "dask":
        resources = {"scheduler": request.getfixturevalue("shared_cluster").address}

    for stage in [*STAGES[command], "publish"]:
        assert (
            run_until(stage, command, [*arguments, "out"], options | resources) == -signal.SIGKILL
        )
        for read in (mlpack.plan, mlpack.audit):
            with pytest.raises(MlpackError, match="unfinished"):
                read("out")
    seed = json.loads(Path("out/.mlpack-work/job.json").read_text())["seed"]
    assert run_until(STAGES[command][0], command, [*arguments, "out"], options | resources) == 0

    seeded = options if command == "unpack" else options | {"seed": seed}
    assert run_until(None, command, [*arguments, "unbroken"], seeded) == 0
    assert contents("out") == contents("unbroken")
    assert sorted(os.listdir("out")) == sorted(os.listdir("unbroken"))


@pytest.mark.slow
def test_the_processes_of_a_killed_job_end(jobs, monkeypatch):
    arguments, options = jobs["prepare"]
    run_until("tokenize", "prepare", [*arguments, "out"], options)

    def left_here():
        found = psutil.process_iter(["cwd", "cmdline"])
        here = (each.info for each in found if each.info["cwd"] == os.getcwd())
        return [info for info in here if "loky" in " ".join(info["cmdline"] or [])]

    deadline = time.monotonic() + 30
    while left_here() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not left_here()


def interrupt(stage, done, total):
    raise KeyboardInterrupt


def test_an_interrupted_replacement_is_not_taken_for_finished(bert):
    old = mlpack.pack(bert, "out", algorithm="lpfhp")
    with pytest.raises(KeyboardInterrupt):
        mlpack.pack(bert, "out", algorithm="lpfhp", overwrite=True, progress=interrupt)
    new = mlpack.pack(bert, "out", algorithm="lpfhp")
    assert (new.already_done, new.seed == old.seed) == (False, False)


@pytest.mark.parametrize("format", ["parquet", "habana"])
def test_an_output_with_a_changed_byte_is_not_finished(bert, format):
    mlpack.pack(bert, "out", format=format, **SETTINGS)
    shard = max(Path("out").iterdir())
    shard.write_bytes(shard.read_bytes()[:99] + b"\xa5" + shard.read_bytes()[100:])
    with pytest.raises(MlpackError, match="a shard is missing or damaged"):
        mlpack.pack(bert, "out", format=format, **SETTINGS)


@pytest.mark.parametrize("other", ["b/rows.jsonl", "a/rows.jsonl"])
def test_a_large_file_with_the_same_size_and_time_is_another_source(other, monkeypatch):
    def write(name, token):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(json.dumps({"input_ids": [token]}))
        os.utime(name, ns=(1, 1))
        return name

    monkeypatch.setattr(source, "_MAX_BYTES_HASHED", 0)
    mlpack.pack(write("a/rows.jsonl", 1), "out")
    assert mlpack.pack("a/rows.jsonl", "out").already_done
    with pytest.raises(MlpackError, match="source has changed, or is another"):
        mlpack.pack(write(other, 2), "out")


def test_a_file_that_is_out_of_reach_for_a_while_costs_no_finished_scan(bert):
    shutil.copytree(bert, "in")
    scanned = []

    def take_away(stage, done, total):
        if done and os.path.exists("in/part-2.parquet"):
            os.rename("in/part-2.parquet", "away")

    with pytest.raises(MlpackError, match=r"part-2\.parquet: No such file"):
        mlpack.pack("in", "out", workers=1, progress=take_away, **SETTINGS)
    os.rename("away", "in/part-2.parquet")
    mlpack.pack("in", "out", progress=lambda *state: scanned.append(state), **SETTINGS)
    assert scanned[0] == ("scan", 0, os.path.getsize("in/part-2.parquet"))


def test_work_on_a_file_that_was_changed_and_changed_back_is_not_used(bert):
    shutil.copytree(bert, "in")
    path = Path("in/part-2.parquet")
    rows = read_rows(path)
    rows[0]["input_ids"][1] += 1

    def change_and_stop(stage, done, total):
        if stage == "scan" and not done:
            write_rows(path, rows)
        if stage == "scatter" and done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mlpack.pack("in", "out", memory="1MB", progress=change_and_stop, **SETTINGS)
    shutil.copy2(bert / path.name, path)
    mlpack.pack("in", "out", memory="1MB", **SETTINGS)
    assert mlpack.audit("out", source=bert).verdict == "pass"


def test_pack_takes_data_in_memory_as_it_takes_a_file():
    rows = documents(200)
    mlpack.pack(write_rows("in.parquet", rows), "file", **SETTINGS)
    for is_again in (False, True):
        assert mlpack.pack(pa.Table.from_pylist(rows), "out", **SETTINGS).already_done == is_again
    assert read_rows("out") == read_rows("file")
    with pytest.raises(MlpackError, match="source has changed"):
        mlpack.pack(pa.Table.from_pylist(rows[::-1]), "out", **SETTINGS)


# Dask


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_and_gains_one_gives_the_local_packs(bert):
    def tasks_run(dask_worker):
        return dask_worker.state.executed_count

    def change_workers(stage, done, total):
        if (stage, done) == ("plan", 0):
            dask.add_workers(2)
        if stage == "scatter" and done:
            dask.processes[1].kill()

    with running_cluster(1) as dask:
        settings = SETTINGS | {"shards": 12}
        mlpack.pack(bert, "out", scheduler=dask.address, progress=change_workers, **settings)
        assert [count > 0 for count in dask.ask(tasks_run)] == [True, True]
    mlpack.pack(bert, "local", **settings)
    assert contents("out") == contents("local")


@pytest.mark.slow
def test_a_cluster_that_cannot_do_the_job_says_why(bert, shared_cluster, monkeypatch):
    with (
        cluster.connected(shared_cluster.address) as dask,
        pytest.raises(MlpackError, match="cannot see"),
    ):
        dask.require_visible([Path("only_here")])
    monkeypatch.setattr(cluster, "__version__", "0.0.0")
    with pytest.raises(MlpackError, match=r"has mlpack .* not 0\.0\.0"):
        mlpack.pack(bert, "out", scheduler=shared_cluster.address)
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with pytest.raises(MlpackError, match="cannot be reached"):
        mlpack.pack(bert, "out", scheduler=free_address())
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_failed_job_stops_its_tasks(shared_cluster):
    def tasks_held(dask_worker):
        return len(dask_worker.state.executing)

    def never_ends(item, task):
        if item == "fails":
            raise MlpackError("the row is bad")
        while True:
            task.tick(0)
            time.sleep(0.01)

    work = Work(Path.cwd(), Path.cwd() / "spill")
    work.spill.mkdir()
    work.receipts.mkdir()
    with cluster.connected(shared_cluster.address) as dask:
        job = Job(seed=0, resources=Resources.of(), work=work, cluster=dask)
        with pytest.raises(MlpackError, match="the row is bad"):
            job.run(Stage(name="x", run=never_ends, items=["fails", *"abc"], weights=[1] * 4))
    assert shared_cluster.ask(tasks_held) == [0, 0]


@pytest.mark.slow
def test_a_workers_write_error_is_told_as_such(bert):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    with (
        open("log", "w") as log,
        running_cluster(1, preexec_fn=limit_files, stderr=log) as dask,
        pytest.raises(MlpackError, match=r"out.*File too large.*free space"),
    ):
        mlpack.pack(bert, "out", scheduler=dask.address, **SETTINGS)
    assert "Traceback" not in Path("log").read_text()
