"""Timing, peak memory, generated data and the peers' environment."""

import os
import subprocess
import sys
import time
import venv
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"
MLPACK = [sys.executable, "-m", "mlpack"]
# A child's peak starts at its parent's size, so a small process stands between us and the command.
_LAUNCHER = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print("\\n", time.perf_counter() - started, usage.ru_maxrss / 1000 * 1.024, os.waitstatus_to_exitcode(status))
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(*command, codes=(0,)):
    printed = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, *map(str, command)], stdout=subprocess.PIPE, text=True
    ).stdout
    output, _, last = printed.rstrip().rpartition("\n")
    seconds, megabytes, code = map(float, last.split())
    assert code in codes, f"{command} exited with {code}: {output[-2000:]}"
    return Run(float(seconds), megabytes, output)


def best_run(*command, times=3, **options):
    """The first run may compile, or read a cold file."""
    return min(run(*command, **options) for _ in range(times))


def best_seconds(work, times=3):
    def once():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(once() for _ in range(times))


def row(*cells):
    print(
        "| "
        + " | ".join(
            f"{c:,.2f}" if isinstance(c, float) else f"{c:,}" if isinstance(c, int) else c
            for c in cells
        )
        + " |",
        flush=True,
    )


def header(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def histogram(name):
    """Counts by length, from 0."""
    table = np.loadtxt(DATA / "histograms" / f"{name}.csv", np.int64, delimiter=",", skiprows=1)
    return np.bincount(table[:, 0], table[:, 1]).astype(np.int64)


def lengths_like(name, scale=1.0):
    counts = np.round(histogram(name) * scale).astype(np.int64)
    return np.random.default_rng(0).permutation(
        np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    )


def peers_python():
    """An environment apart from ours, made on first use. PEERS_VENV says where."""
    folder = Path(os.environ.get("PEERS_VENV", ROOT / ".venv-peers"))
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    if subprocess.run(
        [python, "-c", "import lightbinpack, trl"], stderr=subprocess.DEVNULL
    ).returncode:
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "torch==2.13.0", "trl", "lightbinpack"],
            check=True,
        )
    return python
