"""`epochs` declares how many epochs each run finished."""

import numpy as np
import pytest
from helpers import failed, message, statuses, write_trace
from simulation import buffered

import mlpack

SIZE = 2003
BATCH = 32
WITHOUT_TAIL = SIZE // BATCH * BATCH

with_and_without_labels = pytest.mark.parametrize("labelled", [True, False])


def shuffled(seed, rows=SIZE):
    return np.random.default_rng(seed).permutation(SIZE)[:rows]


def write_epochs(orders, labelled=False, path="run.parquet"):
    steps = [epoch * 1000 + np.arange(len(order)) // BATCH for epoch, order in enumerate(orders)]
    numbers, step = np.unique(np.concatenate(steps), return_inverse=True)
    columns = {"step": step, "sample": np.concatenate(orders)}
    if labelled:
        columns["epoch"] = numbers[step] // 1000
    return write_trace(path, **columns)


def test_a_dropped_tail_fails_if_declared_and_is_otherwise_a_warning():
    order = shuffled(0)
    run = write_epochs([order[:WITHOUT_TAIL]])
    declared = mlpack.check(run, samples=SIZE, epochs=1)
    assert failed(declared) == {"coverage.missing"}
    expected = f"19 samples missing: {order[WITHOUT_TAIL:].min()}, "
    assert expected in message(declared, "coverage.missing")
    undeclared = mlpack.check(run, samples=SIZE)
    assert statuses(undeclared, "coverage.missing") == {"warn"}
    assert "drop_last" in message(undeclared, "coverage.missing")


def test_an_early_stop_misses_nothing_unless_it_is_declared_finished():
    run = write_epochs([shuffled(0, WITHOUT_TAIL - BATCH)])
    assert statuses(mlpack.check(run, samples=SIZE), "coverage.missing") == {"pass"}
    assert failed(mlpack.check(run, samples=SIZE, epochs=1)) == {"coverage.missing"}
    assert "coverage.missing" in failed(mlpack.check(run, samples=2**40, epochs=1))


@pytest.mark.parametrize("epochs", [None, 1])
def test_dlrm_may_drop_its_tail_without_a_warning(epochs):
    run = write_epochs([np.arange(WITHOUT_TAIL)])
    report = mlpack.check(run, samples=SIZE, epochs=epochs, benchmark="dlrm_dcnv2")
    assert statuses(report, "coverage.missing_beyond_tail") == {"pass"}


@with_and_without_labels
@pytest.mark.parametrize("samples", [SIZE, None])
@pytest.mark.parametrize(("epochs", "fails"), [(1, False), (2, False), (3, True), (4, True)])
def test_a_run_may_go_on_past_its_finished_epochs(labelled, samples, epochs, fails):
    run = write_epochs([shuffled(0), shuffled(1), shuffled(2, 700)], labelled)
    report = mlpack.check(run, samples=samples, epochs=epochs)
    assert ("coverage.missing" in failed(report)) == fails


@pytest.mark.parametrize("samples", [SIZE, None])
def test_fewer_epochs_than_declared_fail(samples):
    report = mlpack.check(write_epochs([shuffled(0)]), samples=samples, epochs=2)
    assert failed(report) == {"coverage.missing"}
    assert "holds only 1" in message(report, "coverage.missing")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [(SIZE, {"skip"}), (WITHOUT_TAIL, {"warn"}), (1000, {"warn", "fail"})],
)
def test_without_a_size_finished_runs_are_held_against_each_other(rows, expected):
    first = write_epochs([shuffled(0, max(rows, WITHOUT_TAIL))], path="first.parquet")
    second = write_epochs([shuffled(1, rows)], path="second.parquet")
    assert statuses(mlpack.check([first, second], epochs=1), "coverage.missing") == expected


@pytest.mark.parametrize(("rows", "expected"), [(2 * SIZE, "pass"), (2 * SIZE - 50, "fail")])
def test_blurred_epochs_are_finished_by_their_rows(rows, expected):
    epochs = np.concatenate([shuffled(seed) for seed in range(3)])
    stream = buffered(epochs, 200, np.random.default_rng(0))
    report = mlpack.check(write_epochs([stream[:rows]]), samples=SIZE, epochs=2)
    assert statuses(report, "coverage.missing") == {expected}


def test_an_epoch_counter_that_turns_over_in_the_last_step_is_understood():
    """Hugging Face's Trainer counts the fraction done, which is whole at an epoch's last step."""
    steps_per_epoch = SIZE // BATCH + 1
    in_epoch = np.arange(SIZE) // BATCH
    step = np.append(in_epoch, in_epoch + steps_per_epoch)
    sample = np.append(shuffled(0), shuffled(1))
    write_trace("run.parquet", step=step, sample=sample, epoch=(step + 1) / steps_per_epoch)
    assert not failed(mlpack.check("run.parquet", samples=SIZE, epochs=2))
    assert failed(mlpack.check("run.parquet", samples=SIZE, epochs=3)) == {"coverage.missing"}


def test_a_loader_that_repeats_under_one_label_is_a_warning():
    sample = np.append(shuffled(0), shuffled(1, 900))
    step = np.arange(len(sample)) // BATCH
    write_trace("run.parquet", step=step, sample=sample, epoch=0 * step)
    report = mlpack.check("run.parquet", samples=SIZE)
    assert not failed(report)
    assert statuses(report, "coverage.repeated") == {"warn"}
