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

pytestmark = pytest.mark.slow

STEPS = 24


def start_bert(run, options):
    """The ranks meet through files, since torchrun's own store would listen on every interface."""
    meeting = Path(tempfile.mkdtemp(dir=".")).absolute()
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--local-addr=127.0.0.1",
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint={meeting}/agents",
        "--rdzv-conf=store_type=file",
    ]
    script = [
        ROOT / "examples/bert_pretraining.py",
        "packed",
        f"runs/{run}",
        f"--init-method=file://{meeting}/ranks",
        f"--steps={STEPS}",
        *options,
    ]
    _, loopback_interface = socket.if_nameindex()[0]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": loopback_interface,
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    return subprocess.Popen(torchrun + script, stdout=subprocess.PIPE, text=True, env=environment)


def listening_addresses(processes):
    return {
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }


def kill_after(process, line):
    assert any(printed.startswith(line) for printed in process.stdout)
    launcher = psutil.Process(process.pid)
    family = [launcher, *launcher.children(recursive=True)]
    addresses = listening_addresses(family)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.communicate()
    assert addresses <= {"127.0.0.1", "::1"}


@pytest.mark.parametrize(
    ("options", "runs"), [([], 3), (["--online"], 1)], ids=["offline", "online"]
)
def test_bert_runs_pass_and_the_first_was_killed(options, runs):
    mlpack.pack(write_rows("in.parquet", bert_rows(300, longest=32)), "packed")
    kill_after(start_bert(0, options), "step 12:")
    for run in range(runs):
        process = start_bert(run, options)
        output, _ = process.communicate(timeout=300)
        assert process.returncode == 0
        started_afresh = "step 1:" in output
        assert started_afresh == (run > 0)
        assert output.splitlines()[-1].startswith("PASS")
    report = mlpack.check("runs/*", samples=300)
    assert not failed(report)
    assert statuses(report, "coverage.steps") == {"pass"}
    if runs > 1:
        assert statuses(report, "order.distinct") == {"pass"}
