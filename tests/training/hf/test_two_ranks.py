"""Two real processes on loopback, with accumulation, against plain transformers on no packs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, failed, statuses, write_rows
from tiny_chats import chat_rows, seeded_model, with_labels
from tiny_trainers import assert_as_unpacked, gradient, traced_steps, unpacked_loss

import mlpack
from mlpack.order.recording.recorded_files import recorded_seed
from mlpack.torch import PackedDataset, PackSampler

pytestmark = pytest.mark.slow

CHATS = chat_rows(50)
LABELLED = [with_labels(row) for row in CHATS]
PACKS_PER_STEP = 8


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_ranks")
    for name, rows in {"packed": CHATS, "labelled": LABELLED}.items():
        source = write_rows(folder / f"{name}.parquet", rows)
        summary = mlpack.pack(source, folder / name, max_length=128, seed=0)
        # The last step is so short that some batches are empty.
        assert divmod(summary.packs, PACKS_PER_STEP) in ((2, 1), (2, 2), (2, 3))
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]),
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
    script = Path(__file__).with_name("two_ranks.py")
    subprocess.run([sys.executable, script], cwd=folder, env=environment, check=True)
    return folder


def test_all_that_two_ranks_must_do(runs, subtests):
    """One test, so that parallel workers do not each start the runs."""
    for kind in ("llama", "sft", "bert"):
        with subtests.test("loss, gradients and evaluation are the unpacked ones", kind=kind):
            check_as_unpacked(runs, kind)
    for kind in ("llama", "sft"):
        with subtests.test("killed and resumed", kind=kind):
            check_resumed(runs, kind)
    with subtests.test("the ranks are balanced"):
        check_balanced(runs)
    with subtests.test("three runs pass"):
        check_three_runs(runs)
    with subtests.test("FSDP2"):
        check_sharded(runs)
    for way in ("DDP", "FSDP2"):
        with subtests.test("unpad on padded batches", way=way):
            found = torch.load(runs / "padded.pt")
            torch.testing.assert_close(found[f"unpadded {way}"], found[f"padded {way}"])
    with subtests.test("predictions come once each, in order"):
        labels = torch.load(runs / "predicted.pt")["labels"]
        for found, row in zip(labels, map(with_labels, chat_rows(7, seed=1)), strict=True):
            assert found == row["labels"] + [-100] * (len(found) - len(row["labels"]))
    again = [row["sample"] for step in traced_steps(runs / "runs/again") for row in step]
    assert sorted(again) == list(range(50))
    assert "before the ranks met" in torch.load(runs / "early.pt")["error"]
    assert "the same `seed` on every rank" in torch.load(runs / "apart.pt")["error"]


def check_as_unpacked(runs, kind):
    result = torch.load(runs / f"{kind}.pt")
    model = seeded_model("bert" if kind == "bert" else "llama")
    held_out = [with_labels(row) for row in chat_rows(9, seed=1)]
    for name, rows in {"all": LABELLED, "few": held_out}.items():
        expected = unpacked_loss(model, rows).item()
        assert result["metrics"][f"eval_{name}_loss"] == pytest.approx(expected, rel=1e-5)
        assert result["metrics"][f"eval_{name}_sequences"] == len(rows)
    trace = runs / "runs" / kind
    assert_as_unpacked(model, LABELLED, trace, result["logs"], result["gradients"])
    assert sorted(row["sample"] for step in traced_steps(trace) for row in step) == list(range(50))
    tokens = sum(len(row["input_ids"]) for row in CHATS)
    assert result["logs"][-1]["num_input_tokens_seen"] == tokens


def check_sharded(runs):
    model = seeded_model()
    (step,) = traced_steps(runs / "runs/sharded")
    unpacked_loss(model, [LABELLED[row["sample"]] for row in step]).backward()
    found = torch.load(runs / "sharded.pt")["gradient"]
    torch.testing.assert_close(found, gradient(model), rtol=1e-4, atol=1e-5)
    result = torch.load(runs / "fsdp.pt")
    assert_as_unpacked(
        seeded_model(), LABELLED, runs / "runs/fsdp", result["logs"], result["gradients"]
    )


def check_resumed(runs, kind):
    resumed, unbroken = runs / f"resumed_{kind}", runs / f"unbroken_{kind}"
    ours, theirs = (torch.load(run.with_suffix(".pt")) for run in (resumed, unbroken))
    assert torch.equal(ours["weights"], theirs["weights"])
    assert ours["logs"][:-1] == theirs["logs"][:-1]
    assert len(traced_steps(resumed)) == 9
    for name in ("rank_0.csv", "rank_1.csv"):
        assert (resumed / name).read_bytes() == (unbroken / name).read_bytes()


def check_balanced(runs):
    run = runs / "unbroken_llama"
    options = {"accumulation": 2, "seed": recorded_seed(run), "rank": 0, "ranks": 2}
    sampler = PackSampler(PackedDataset(runs / "packed"), 2, balance=True, **options)
    rows = [row for step in traced_steps(run)[:3] for row in step if row["rank"] == 0]
    expected = [pack for batch in sampler for pack in batch if pack >= 0]
    assert list(dict.fromkeys(row["pack"] for row in rows)) == expected


def check_three_runs(runs):
    traces = [runs / "resumed_llama", runs / "resumed_sft", runs / "runs/llama"]
    report = mlpack.check(traces, packed=runs / "packed", require=["order", "coverage"])
    assert not failed(report)
    assert statuses(report, "order.distinct") == statuses(report, "coverage.missing") == {"pass"}
