import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, failed

import mlpack


def modules_after(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stderr.split()
    )


def test_the_main_job(cli, data):
    summary = cli(
        "pack", data / "wiki_512_tfrecord", "--algo", "nnlshp", "-o", "packed", "--json"
    ).json
    assert {"algorithm", "tokens", "ratio", "efficiency", "seed", "dropped", "truncated"} <= set(
        summary
    )
    assert (summary["sequences"], summary["max_length"], summary["max_per_pack"]) == (4314, 512, 3)
    for run in range(3):
        assert (
            cli(
                "order", "packed", "--ranks", 4, "--packs-per-rank", 8, "-o", f"run_{run}.parquet"
            ).code
            == 0
        )
    assert cli("check", "run_*.parquet", "--packed", "packed").code == 0
    assert cli("check", "run_*.parquet", "--packed", "packed", "--batch-size", 32).code == 1
    assert cli("unpack", "packed", "-o", "back", "--json").json["tokens"] == 974_048
    again = cli("pack", data / "wiki_512_tfrecord", "--algo", "nnlshp", "-o", "packed")
    assert (again.code, "--overwrite" in again.out) == (0, True)


def test_the_built_in_data_says_that_it_is_generated(cli):
    assert "not for training" in cli("pack", "wiki_512", "--algo", "nnlshp").out
    assert cli("pack", "wiki_512", "--algo", "nnlshp", "--json").json["generated"]
    assert json.loads(Path("wiki_512_packed/_manifest.json").read_text())["generated"]
    lengths = (
        pq.read_table("wiki_512_packed", columns=["seq_lengths"])["seq_lengths"]
        .combine_chunks()
        .flatten()
        .to_numpy()
    )
    assert np.mean(lengths == 512) == pytest.approx(0.2343, abs=0.005)
    assert np.quantile(lengths[lengths < 512], [0.1, 0.5, 0.9]) == pytest.approx(
        [43, 135, 392], abs=3
    )
    assert not failed(mlpack.audit("wiki_512_packed", source="wiki_512"))


def test_order_deals_every_pack_once_an_epoch(cli, packed):
    summary = cli(
        "order",
        packed,
        "--ranks",
        3,
        "--packs-per-rank",
        7,
        "--epochs",
        2,
        "--seed",
        5,
        "-o",
        "t.parquet",
        "--json",
    ).json
    trace = pq.read_table("t.parquet").to_pandas()
    assert all(sorted(epoch["sample"]) == list(range(3000)) for _, epoch in trace.groupby("epoch"))
    assert sorted(set(trace["step"])) == list(range(summary["steps"]))
    assert trace.groupby(["step", "rank"])["pack"].nunique().median() == 7
    assert (
        cli(
            "order",
            packed,
            "--ranks",
            1,
            "--packs-per-rank",
            1000,
            "--steps",
            5,
            "-o",
            "t.parquet",
            "--json",
        ).json["epochs"]
        == 3
    )
    Path("mine.csv").write_text("step,sample\n0,0\n")
    assert cli("order", packed, "--ranks", 1, "--packs-per-rank", 1, "-o", "mine.csv").code == 2


def test_plan_and_rules(cli, bert):
    plans = cli("plan", bert, "--json").json["plans"]
    assert len(plans) == 5
    assert (
        min(plans, key=lambda plan: plan["packs"])["packs"]
        == plans[-1]["packs"]
        >= plans[-1]["lower_bound_packs"]
    )
    assert "coverage.repeated" in cli("rules").out
    assert "Training Data Order" in cli("rules", "order.distinct").out


@pytest.mark.parametrize(
    "arguments",
    [
        "pack nowhere",
        "pack .",
        "pack wiki_512 --algo best",
        "pack wiki_512 --seed -1",
        "pack wiki_512 --seed 4294967296",
        "pack wiki_512 --memory lots",
        "plan wiki_512 --max-length 0",
        "unpack . -o x",
        "check",
        "check .",
        "audit nowhere",
        "check . --require oder",
        "rules nothing",
        "audit . --claim nan",
        "pack",
    ],
)
def test_bad_usage_exits_two_with_no_traceback(cli, arguments):
    result = cli(*arguments.split())
    assert (result.code, result.out) == (2, "")
    assert "Traceback" not in result.err
    assert not list(Path().iterdir())


def test_start_up_imports_little_and_torch_stays_optional():
    assert not {"numpy", "scipy", "numba", "pyarrow"} & modules_after(
        "from mlpack.cli.main import main; main(['--help'])"
    )
    assert "torch" not in modules_after("from mlpack import *")
    assert not {"pyarrow", "numba"} & modules_after(
        "from mlpack import TraceRecorder, sequence_expand"
    )
    assert sorted(mlpack.__all__) == sorted(mlpack._HOMES)


def test_the_wheel_finds_its_rule_files(monkeypatch):
    from hatchling.builders.wheel import WheelBuilder

    (wheel,) = WheelBuilder(str(ROOT)).build(directory="dist", versions=["standard"])
    zipfile.ZipFile(wheel).extractall("site")
    monkeypatch.setenv("PYTHONPATH", "site")
    code = "import mlpack; print(mlpack.__file__, len(mlpack.load_rules().rules))"
    path, count = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert (Path(path).parent, int(count)) == (
        Path("site/mlpack").absolute(),
        len(mlpack.load_rules().rules),
    )
