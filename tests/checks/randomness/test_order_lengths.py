"""The rules on length: files that differ, the data set's own lengths, cut-offs and covariates."""

from pathlib import Path

import numpy as np
import pytest
from helpers import failed, message, statuses, write_trace

import mlpack
from mlpack import MlpackError
from mlpack.checks.randomness.storage import stretch_of_row

SIZE = 40_000
PER_FILE = 200
FILES = SIZE // PER_FILE
EARLY = 4000
BATCH = 40
LENGTHS = np.random.default_rng(0).integers(5, 513, SIZE)


def write_runs(order, runs=2, ids=None, **columns):
    """`columns` have a value for each place."""
    for run in range(runs):
        places = order(np.random.default_rng(run))
        write_trace(
            f"run_{run}.parquet",
            step=np.arange(len(places)) // BATCH,
            sample=places if ids is None else ids[places],
            **{name: values[places] for name, values in columns.items()},
        )
    return "run_*.parquet"


def as_array(lengths):
    np.save("lengths.npy", lengths)
    return "lengths.npy"


def as_table(lengths):
    rows = zip(*np.unique(lengths, return_counts=True), strict=True)
    Path("table.csv").write_text("length,count\n" + "".join(f"{a},{b}\n" for a, b in rows))
    return "table.csv"


def shuffle(rng):
    return rng.permutation(SIZE)


def four_files_at_once(rng):
    files = rng.permutation(FILES).reshape(-1, 1, 4)
    return (files * PER_FILE + np.arange(PER_FILE)[:, None]).ravel()


def lengths_with_likeness(share):
    rng = np.random.default_rng(1)
    by_file = np.repeat(rng.normal(size=FILES), PER_FILE)
    score = np.sqrt(share) * by_file + np.sqrt(1 - share) * rng.normal(size=SIZE)
    return (256 + 60 * score).clip(5, 512).astype(int)


def objections(report):
    return [finding.rule for finding in report.findings if finding.status in ("fail", "warn")]


@pytest.mark.parametrize("rows", [EARLY, SIZE])
@pytest.mark.parametrize("with_files", [True, False])
def test_files_may_differ_in_length_but_not_be_sorted(rows, with_files):
    files = {"file": np.arange(SIZE) // PER_FILE} if with_files else {}

    def check(lengths):
        runs = write_runs(lambda rng: four_files_at_once(rng)[:rows], length=lengths, **files)
        return mlpack.check(runs, source=as_array(lengths))

    assert objections(check(lengths_with_likeness(0.15))) == []
    assert failed(check(lengths_with_likeness(0.9))) & {"order.length_groups", "order.length_trend"}


def test_sorted_files_fail_even_if_they_stay_open_throughout():
    def order(rng):
        return (rng.permutation(FILES)[:16] * PER_FILE + np.arange(PER_FILE)[:, None]).ravel()

    report = mlpack.check(write_runs(order, length=np.sort(LENGTHS)), samples=SIZE)
    assert "sorted by length" in message(report, "order.length_groups")


def test_files_that_differ_are_no_excuse_for_reading_short_ones_first():
    lengths = lengths_with_likeness(0.15)
    means = lengths.reshape(FILES, -1).mean(axis=1)

    def order(rng):
        files = np.argsort(means + rng.normal(0, means.std(), FILES))
        return (files[:, None] * PER_FILE + np.arange(PER_FILE)).ravel()

    assert "order.length_trend" in failed(mlpack.check(write_runs(order, length=lengths)))


def test_files_that_cannot_be_seen_leave_a_doubt():
    names = np.array([f"doc-{place}" for place in range(SIZE)])
    runs = write_runs(four_files_at_once, ids=names, length=lengths_with_likeness(0.15))
    report = mlpack.check(runs, samples=SIZE)
    assert report.verdict == "pass"
    assert "a file column" in message(report, objections(report)[0])


@pytest.mark.parametrize("source", [as_array, as_table])
@pytest.mark.parametrize(("weight", "status"), [(1, "pass"), (1.6, "fail")])
def test_a_run_is_held_against_the_data_sets_lengths(source, weight, status):
    def order(rng):
        return np.argsort(rng.exponential(size=SIZE) / np.where(LENGTHS < 250, weight, 1))[:EARLY]

    report = mlpack.check(write_runs(order, length=LENGTHS), source=source(LENGTHS))
    assert statuses(report, "order.length_choice") == {status}
    assert statuses(report, "order.cut_off") == {"pass"}


def test_a_source_gives_lengths_to_a_trace_without_them():
    runs = write_runs(lambda rng: np.argsort(LENGTHS + 500 * rng.random(SIZE)))
    assert "order.length_trend" in failed(mlpack.check(runs, source=as_array(LENGTHS)))


def test_a_source_in_another_order_still_gives_its_mix_of_lengths():
    runs = write_runs(lambda rng: shuffle(rng)[:EARLY], length=LENGTHS)
    assert objections(mlpack.check(runs, source=as_array(np.sort(LENGTHS)))) == []


def test_a_source_of_another_size_is_refused():
    with pytest.raises(MlpackError, match="holds 40,000 sequences, but `samples` is 5"):
        mlpack.check(write_runs(shuffle), source=as_array(LENGTHS), samples=5)


@pytest.mark.parametrize("source", [as_array, as_table])
@pytest.mark.parametrize("stored", [LENGTHS, np.sort(LENGTHS)], ids=["any order", "sorted"])
@pytest.mark.parametrize("epochs", [None, 1, 2])
def test_dropping_all_long_sequences_is_one_warning(source, stored, epochs):
    kept = np.flatnonzero(stored <= 400)

    def order(rng):
        passes = np.concatenate([rng.permutation(kept) for _ in range(epochs or 1)])
        return passes if epochs else passes[:EARLY]

    report = mlpack.check(write_runs(order, length=stored), source=source(stored), epochs=epochs)
    assert objections(report) == ["order.cut_off"]
    longer = f"dropped every sequence longer than 400: {SIZE - len(kept):,} of 40,000"
    assert longer in message(report, "order.cut_off")


@pytest.mark.parametrize("source", [as_array, as_table])
def test_truncating_is_one_warning(source):
    runs = write_runs(shuffle, length=LENGTHS.clip(max=128))
    report = mlpack.check(runs, source=source(LENGTHS), epochs=1)
    assert objections(report) == ["order.cut_off"]
    assert "truncated every sequence longer than 128" in message(report, "order.cut_off")


def test_a_cut_off_excuses_no_shorter_sample():
    kept = np.flatnonzero(LENGTHS <= 400)[100:]
    runs = write_runs(lambda rng: rng.permutation(kept), length=LENGTHS)
    report = mlpack.check(runs, source=as_array(LENGTHS), epochs=1)
    assert failed(report) == {"coverage.missing"}
    assert "100 samples missing" in message(report, "coverage.missing")


def test_a_covariate_is_judged_like_length():
    loss = np.random.default_rng(5).normal(size=SIZE)
    runs = write_runs(lambda rng: np.argsort(loss + 5 * rng.normal(size=SIZE)), loss=loss)
    assert failed(mlpack.check(runs)) == set()
    report = mlpack.check(runs, covariates=["loss"])
    said = [finding.message for finding in report.findings if finding.status == "fail"]
    assert any("of the variation in loss" in text for text in said)
    assert failed(mlpack.check(write_runs(shuffle, loss=loss), covariates=["loss"])) == set()


def test_a_warm_up_too_short_to_make_a_trend_fails():
    def order(rng):
        places = shuffle(rng)
        first = np.flatnonzero(LENGTHS[places] < 200)[: 2 * BATCH]
        return np.append(places[first], np.delete(places, first))

    report = mlpack.check(write_runs(order, length=LENGTHS))
    assert statuses(report, "order.length_trend") == {"fail"}
    assert "first 2 steps" in message(report, "order.length_trend")


@pytest.mark.parametrize(("lengths", "status"), [(LENGTHS, "fail"), (np.full(SIZE, 512), "pass")])
def test_the_same_lengths_in_the_same_steps_are_one_order_if_lengths_vary(lengths, status):
    steps = np.sqrt(np.arange(SIZE)).astype(int)  # of growing size
    for run in range(2):
        ids = shuffle(np.random.default_rng(run))
        write_trace(f"run_{run}.parquet", step=steps, sample=ids, length=lengths)
    assert statuses(mlpack.check("run_*"), "order.distinct") == {status}


def test_an_id_whose_length_changes_is_only_a_warning():
    for run in range(2):
        rng = np.random.default_rng(run)
        ids = shuffle(rng)
        augmented = LENGTHS[ids] - rng.integers(3, size=SIZE)
        write_trace(f"run_{run}.csv", step=np.arange(SIZE) // BATCH, sample=ids, length=augmented)
    report = mlpack.check("run_*.csv", source=as_array(LENGTHS))
    assert objections(report) == ["order.relabelled"]
    assert report.verdict == "pass"
    steady = mlpack.check(write_runs(shuffle, length=LENGTHS))
    assert statuses(steady, "order.relabelled") == {"pass"}


@pytest.mark.parametrize(("max_length", "status"), [(5000, "pass"), (400, "warn")])
def test_files_that_were_never_opened_are_no_cut_off(max_length, status):
    lengths = LENGTHS.copy()
    lengths[-4 * PER_FILE :] = 2000

    def order(rng):
        places = four_files_at_once(rng)
        return places[lengths[places] <= min(max_length, 512)][:EARLY]

    report = mlpack.check(write_runs(order, length=lengths), source=as_array(lengths))
    assert statuses(report, "order.cut_off") == {status}


def test_a_few_packs_are_not_taken_for_stretches_of_files():
    clumps = np.array([3, 4, 5, 600, 601])
    assert stretch_of_row(clumps.repeat(10), in_use=1000) is None
    assert stretch_of_row((clumps[:, None] * 10 + np.arange(10)).ravel(), 10_000).max() == 1
