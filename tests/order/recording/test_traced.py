import csv
import shutil
from collections import namedtuple
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FIXTURES, failed, message

import mlpack
from mlpack import MlpackError
from mlpack.order.recording import traced
from mlpack.torch import FlatCollator, PackedDataset

LAUNCHERS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
EPOCHS = [[[10 * epoch + step] for step in range(3)] for epoch in range(3)]
WHOLE_RUN = [(3 * epoch + step, epoch, 10 * epoch + step) for epoch, step in np.ndindex(3, 3)]


@pytest.fixture(autouse=True)
def _no_launcher(monkeypatch):
    for name in LAUNCHERS:
        monkeypatch.delenv(name, raising=False)


def new_process():
    traced._runs.clear()


def column(name, path="run/rank_0.csv"):
    with open(path) as file:
        return [row[name] for row in csv.DictReader(file)]


def rows(path="run/rank_0.csv"):
    columns = [map(int, column(name, path)) for name in ("step", "epoch", "sample")]
    return list(zip(*columns, strict=True))


def take(batches, count):
    return list(islice(batches, count))


def test_it_yields_the_same_batches_and_each_pass_is_an_epoch():
    batches = [{"id": [1, 2]}, {"id": [3]}]
    loader = mlpack.trace(batches, "run", ids="id")
    for _ in range(2):
        assert all(ours is theirs for ours, theirs in zip(loader, batches, strict=True))
    assert len(loader) == 2
    assert rows() == [(0, 0, 1), (0, 0, 2), (1, 0, 3), (2, 1, 1), (2, 1, 2), (3, 1, 3)]


@pytest.mark.parametrize("kind", [list, iter])
def test_calling_it_again_goes_on_counting(kind):
    for batches in EPOCHS:
        list(mlpack.trace(kind(batches), "run"))
        list(mlpack.trace(kind([]), Path("run").absolute()))
    assert rows() == WHOLE_RUN


def test_a_step_is_several_batches_and_does_not_span_passes():
    for batches in EPOCHS[:2]:
        list(mlpack.trace(batches, "run", accumulation=2))
    assert column("step") == ["0", "0", "1", "2", "2", "3"]


def test_a_break_keeps_what_was_handed_out_and_fetches_no_more():
    source = iter(EPOCHS[0])
    loader = mlpack.trace(source, "run")
    assert [next(loader), next(loader)] == EPOCHS[0][:2]
    assert rows() == WHOLE_RUN[:2]
    assert list(mlpack.trace(source, "run")) == EPOCHS[0][2:]
    assert rows() == WHOLE_RUN[:3]


def test_a_pass_that_is_broken_off_is_an_epoch():
    take(mlpack.trace(EPOCHS[0], "run"), 2)
    take(mlpack.trace(EPOCHS[1], "run"), 1)
    take(mlpack.trace(EPOCHS[2], "run"), 1)
    assert rows() == [(0, 0, 0), (1, 0, 1), (2, 1, 10), (3, 2, 20)]


def test_a_look_at_the_first_batch_leaves_no_mark():
    loader = mlpack.trace(EPOCHS[0], "run")
    look = iter(loader)
    next(look)
    list(loader)
    with pytest.raises(MlpackError, match="would mix"):
        next(look)
    assert rows() == WHOLE_RUN[:3]


def train(first_step=0, last_step=9, **options):
    """A loop that gives the same options in each epoch's call."""
    for epoch, batches in enumerate(EPOCHS):
        start = max(0, first_step - 3 * epoch)
        count = last_step - 3 * epoch - start
        if start < 3 and count > 0:
            take(mlpack.trace(batches[start:], "run", **options), min(count, 3 - start))


@pytest.mark.parametrize("crash", range(1, 10))
def test_it_resumes_from_any_checkpoint(crash):
    for checkpoint in range(crash + 1):
        shutil.rmtree("run", ignore_errors=True)
        train(last_step=crash)
        for _ in range(2):  # the first restart dies before it trains
            new_process()
            mlpack.trace([], "run", resume_at=checkpoint)
        assert rows() == WHOLE_RUN[:checkpoint]
        train(checkpoint, resume_at=checkpoint)
        assert rows() == WHOLE_RUN


def test_one_process_may_return_to_a_checkpoint_twice():
    train(last_step=5)
    train(4, last_step=8, resume_at=4)
    train(4, resume_at=4)
    assert rows() == WHOLE_RUN


def test_an_empty_pass_after_a_resume_ends_the_epoch():
    take(mlpack.trace(iter(EPOCHS[0]), "run"), 3)
    new_process()
    for batches in ([], *EPOCHS[1:]):
        list(mlpack.trace(iter(batches), "run", resume_at=3))
    assert rows() == WHOLE_RUN


def test_ranks_may_join_and_leave_at_a_resume(monkeypatch):
    train(last_step=5)
    monkeypatch.setenv("RANK", "1")
    train(4, resume_at=4)
    assert rows("run/rank_1.csv") == WHOLE_RUN[4:]
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    train(5, resume_at=5)
    assert rows("run/rank_1.csv") == WHOLE_RUN[4:5]


def test_a_released_folder_resumes():
    shutil.copytree(FIXTURES / "stored_v1/recorded", "run")
    before = rows()
    list(mlpack.trace([[99]], "run", resume_at=5))
    assert rows() == [*(row for row in before if row[0] < 5), (5, 0, 99)]


def test_another_run_cannot_use_the_folder():
    train()
    new_process()
    with pytest.raises(MlpackError, match="resume_at"):
        train()
    assert rows() == WHOLE_RUN


@pytest.mark.parametrize("variable", LAUNCHERS)
def test_the_launcher_gives_the_rank_unless_the_caller_does(monkeypatch, variable):
    monkeypatch.setenv("SLURM_PROCID", "7")
    monkeypatch.setenv(variable, "3")
    list(mlpack.trace([[1]], "run"))
    list(mlpack.trace([[2]], "run", rank=0))
    assert column("sample", "run/rank_3.csv") == ["1"]
    assert column("sample", "run/rank_0.csv") == ["2"]


def test_torch_distributed_comes_before_the_environment(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 5)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 8)
    list(mlpack.trace([[1]], "run"))
    assert column("rank", "run/rank_5.csv") == ["5"]


@pytest.mark.parametrize(
    ("batch", "ids"),
    [
        (torch.tensor([1, 2, 3]), None),
        ([b"1", b"2", b"3"], None),
        ([{"id": 1}, {"id": 2}, {"id": 3}], "id"),
        ((torch.zeros(3, 4), torch.tensor([1, 2, 3])), 1),
        (namedtuple("Batch", "id")(np.array([1, 2, 3])), "id"),
        ({"id": [[1, 2], [], [3]]}, "id"),
        ({"meta": {"id": (1, 2, 3)}}, lambda batch: batch["meta"]["id"]),
    ],
)
def test_ids_come_from_any_kind_of_batch(batch, ids):
    list(mlpack.trace([batch], "run", ids))
    assert column("sample") == ["1", "2", "3"]


def test_a_collated_pack_needs_no_ids(packed):
    batch = FlatCollator()([PackedDataset(packed)[5]])
    list(mlpack.trace([batch], "run"))
    assert column("length") == [str(length) for length in batch["packing"].lengths]
    assert set(column("pack")) == {"5"}


def test_columns_hold_names_numbers_and_floats():
    loss = torch.tensor([0.5, -1.25], dtype=torch.bfloat16, requires_grad=True)
    batch = {"id": [7, 8], "path": Path('é,"1".tar'), "at": [0, 64], "loss": loss}
    columns = {"file": "path", "offset": "at", "loss": "loss", "length": lambda _: [64, 3]}
    list(mlpack.trace([batch], "run", "id", columns=columns))
    assert column("file") == ['é,"1".tar'] * 2
    assert column("loss") == ["0.5", "-1.25"]
    assert column("offset") == ["0", "64"]
    assert "2 rows" in message(mlpack.check("run", covariates=["loss"]), "coverage.repeated")


def test_an_endless_loader_can_leave_the_epochs_to_check():
    rng = np.random.default_rng(0)
    batches = np.concatenate([rng.permutation(640) for _ in range(2)]).reshape(-1, 32)
    list(mlpack.trace(batches, "run", columns={"epoch": None}))
    report = mlpack.check("run", samples=640)
    assert not failed(report)
    assert "2 epochs" in message(report, "coverage.repeated")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ids": None}, "with the keys id, three"),
        ({"ids": "index"}, "`ids` is 'index'"),
        ({"columns": {"length": "three"}}, "length has 3 values for 2 samples"),
        ({"columns": {"step": "id"}}, "mlpack's own"),
        ({"columns": {"a,b": "id"}}, "has the name 'a,b'"),
        ({"columns": {"file": lambda _: ["a", None]}}, "file is None"),
        ({"accumulation": 0}, "`accumulation` is 0"),
        ({"resume_at": -1}, "`resume_at` is -1"),
    ],
)
def test_mistakes_are_named(options, expected):
    batches = [{"id": [1, 2], "three": [1, 2, 3]}]
    with pytest.raises(MlpackError, match=expected):
        list(mlpack.trace(batches, "run", **{"ids": "id"} | options))
