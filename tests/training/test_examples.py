import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import ROOT, bert_rows, failed, statuses, write_rows

import mlpack

STEPS = 24


def start_bert(run, *options):
    """The ranks meet through files, since torchrun's own store would listen on every interface."""
    meeting = Path(tempfile.mkdtemp(dir=".")).absolute()
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--local-addr=127.0.0.1",
    ]
    torchrun += [
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint={meeting}/agents",
        "--rdzv-conf=store_type=file",
    ]
    script = [
        ROOT / "examples/bert_pretraining.py",
        "packed",
        f"runs/{run}",
        f"--init-method=file://{meeting}/ranks",
    ]
    command = [*torchrun, *script, f"--steps={STEPS}", *options]
    loopback = {
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | loopback)


def kill_after(process, line):
    assert any(printed.startswith(line) for printed in process.stdout)
    members = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    listening = {
        link.laddr.ip
        for member in members
        for link in member.net_connections()
        if link.status == "LISTEN"
    }
    for member in members:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    assert listening <= {"127.0.0.1", "::1"}
    process.communicate()


@pytest.mark.parametrize("options", [[], ["--online"]], ids=["offline", "online"])
def test_three_bert_runs_pass_and_one_of_them_was_killed(options):
    mlpack.pack(write_rows("in.parquet", bert_rows(300, longest=32)), "packed")
    kill_after(start_bert(0, *options), "step 12:")
    for run in range(3):
        process = start_bert(run, *options)
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0
        assert ("step 1:" in output) == (run > 0)
        assert output.splitlines()[-1].startswith("PASS")
    report = mlpack.check("runs/*", samples=300)
    assert not failed(report)
    assert statuses(report, "order.distinct") == statuses(report, "coverage.steps") == {"pass"}


def test_the_chat_example(monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", "cache")
    for options in ([], ["--trl"]):
        command = [sys.executable, ROOT / "examples/chat_sft.py", "chat", *options]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "pass   order.distinct" in output
