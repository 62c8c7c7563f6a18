"""Timing, peak memory, tables, generated data and the peers' environment."""

import compileall
import math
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
PEERS = ("torch==2.13.0", "trl", "lightbinpack")
DIGITS = 3  # timings vary too much between runs for more to mean anything

# A child's peak starts at its parent's size, so a small process stands between us and the command.
_LAUNCHER = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
seconds = time.perf_counter() - started
megabytes = usage.ru_maxrss * 1024 / 1e6
print("\\n", seconds, megabytes, os.waitstatus_to_exitcode(status))
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(*command, codes=(0,)):
    """Run a command once. It must exit with one of `codes`."""
    launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    printed = subprocess.run(launch, stdout=subprocess.PIPE, text=True).stdout
    output, _, last_line = printed.rstrip().rpartition("\n")
    seconds, megabytes, code = last_line.split()
    if int(code) not in codes:
        raise RuntimeError(f"{command} exited with {code}: {output[-2000:]}")
    return Run(float(seconds), float(megabytes), output)


def best_run(*command, times=3, **options):
    """The fastest of several runs, since the first may compile, or read a cold file."""
    return min(run(*command, **options) for _ in range(times))


def best_in_turns(commands, rounds=3, before=lambda: None):
    """The fastest run of each command, by its name. They take turns, so a busy spell slows all."""
    runs = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            before()
            runs[name].append(run(*command))
    return {name: min(own) for name, own in runs.items()}


def export_commit(commit, folder):
    """Its code, from git."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def mlpack_from(code):
    """The command of the mlpack in that folder, with its bytecode, as an install has it."""
    compileall.compile_dir(code / "mlpack", quiet=1)
    return ["env", f"PYTHONPATH={code}", sys.executable, "-P", "-m", "mlpack"]


def best_seconds(work, times=3):
    """The fastest of several calls of `work`."""
    timings = []
    for _ in range(times):
        started = time.perf_counter()
        work()
        timings.append(time.perf_counter() - started)
    return min(timings)


def header(*names):
    """Start a Markdown table."""
    print()
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    print(f"| {' | '.join(map(_cell, cells))} |", flush=True)


def _cell(value):
    """Counts are exact, and measurements are rounded."""
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return value
    if value == 0:
        return "0"
    decimals = DIGITS - 1 - math.floor(math.log10(abs(value)))
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def histogram(name):
    """Counts by length, from 0."""
    path = DATA / "histograms" / f"{name}.csv"
    lengths, counts = np.loadtxt(path, np.int64, delimiter=",", skiprows=1, unpack=True)
    return np.bincount(lengths, counts).astype(np.int64)


def lengths_like(name, scale=1.0):
    """Shuffled lengths that follow a histogram, with `scale` times its sequences."""
    counts = np.round(histogram(name) * scale).astype(np.int64)
    lengths = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return np.random.default_rng(0).permutation(lengths)


def peers_python():
    """An environment apart from ours, made on first use. PEERS_VENV says where."""
    folder = Path(os.environ.get("PEERS_VENV", ROOT / ".venv-peers"))
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    probe = subprocess.run([python, "-c", "import lightbinpack, trl"], stderr=subprocess.DEVNULL)
    if probe.returncode != 0:
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS], check=True)
    return python
