import logging
import os
import pty
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from helpers import bert_rows, contents, write_rows

import mlpack
from mlpack.cli.progress import note_when_compiling
from mlpack.common import compiled


def limit_interpreting(monkeypatch, steps):
    monkeypatch.setattr(compiled, "_steps_so_far", Counter())
    monkeypatch.setattr(compiled, "_MAX_INTERPRETED_STEPS", steps)
    monkeypatch.setattr(compiled, "_MAX_INTERPRETED_STEPS_IN_ALL", steps)


@pytest.mark.parametrize("algorithm", ["optimal", "nnlshp", "lpfhp", "spfhp"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_packs_are_the_same_interpreted_and_compiled(algorithm, dtype, monkeypatch):
    lengths = np.random.default_rng(0).integers(1, 50, 700).astype(dtype)
    results = []
    for steps in (-1, 10**9):
        limit_interpreting(monkeypatch, steps)
        packs = mlpack.pack_lengths(lengths, 64, algorithm=algorithm, max_per_pack=3, seed=0)
        results.append((packs.ids.tolist(), packs.offsets.tolist()))
    assert results[0] == results[1]


def test_shards_are_the_same_interpreted_and_compiled(tmp_path, monkeypatch):
    write_rows(tmp_path / "bert.parquet", bert_rows(200, seed=0))
    shards = []
    for steps in (-1, 10**9):
        limit_interpreting(monkeypatch, steps)
        output = tmp_path / f"packed{steps}"
        mlpack.pack("bert.parquet", output, algorithm="lpfhp", seed=0)
        shards.append({path.name: path.read_bytes() for path in output.glob("*.parquet")})
    assert shards[0]
    assert shards[0] == shards[1]


def test_many_small_calls_are_compiled_in_the_end(monkeypatch):
    limit_interpreting(monkeypatch, 10)
    loop = compiled.compiled(limit_interpreting)  # never called
    chosen = [compiled.interpreted_if_small(loop, steps=4) for _ in range(3)]
    assert chosen == [loop.py_func, loop.py_func, loop]


def notes_on_a_terminal(cache, *options):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "mlpack", "plan", "lengths.npy", "--max-length=8"]
    printed = subprocess.check_output(
        [*command, "--algo=first-fit", *options],
        env={**os.environ, "NUMBA_CACHE_DIR": str(cache)},
        stderr=terminal,
    )
    os.write(terminal, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"Compiling" not in printed
    return shown.count(b"Compiling")


@pytest.mark.slow
@pytest.mark.parametrize(("options", "notes"), [([], 1), (["--json"], 0)])
def test_a_terminal_is_told_of_compiling_unless_json_is_asked_for(tmp_path, options, notes):
    np.save("lengths.npy", [3, 5, 4])
    assert notes_on_a_terminal(tmp_path / "empty", *options) == notes


def test_a_pipe_is_not_told_of_compiling(capsys):
    note_when_compiling()
    logging.getLogger(compiled.__name__).info("Compiling")
    assert capsys.readouterr().err == ""


@pytest.mark.slow
def test_nnlshp_packs_the_same_freshly_compiled_and_from_the_cache(tmp_path):
    """Its sums run in SIMD lanes, and their order must not depend on how a loop was loaded."""
    np.save("lengths.npy", [len(row["input_ids"]) for row in bert_rows(3000)])
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for output in ("fresh", "cached"):
        command = ["pack", "lengths.npy", "--algo=nnlshp", "--seed=0", "-o", output]
        subprocess.run([sys.executable, "-m", "mlpack", *command], env=environment, check=True)
    assert contents("fresh") == contents("cached")
