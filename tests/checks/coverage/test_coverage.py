import math

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import failed, message, statuses, write_trace
from simulation import buffered

import mlpack

SIZE = 5003
BATCH = 32
FILL = -SIZE % BATCH  # the rows that would fill the last batch

with_and_without_epochs = pytest.mark.parametrize("labels", ["row", None])


def shuffles(count, seed=0):
    return [np.random.default_rng((seed, epoch)).permutation(SIZE) for epoch in range(count)]


def check_epochs(orders, labels=None, *, mixed=False, samples=SIZE, **options):
    """Check one run. Each epoch starts a new step, unless they are `mixed`.

    `labels` says whose epoch the epoch column gives: the row's, or its step's first or last row's.
    """
    sample = np.concatenate(orders)
    epoch = np.repeat(np.arange(len(orders)), [len(order) for order in orders])
    step = np.arange(len(sample)) // BATCH if mixed else steps_by_epoch(orders)
    columns = {"step": step, "sample": sample}
    if labels == "row":
        columns["epoch"] = epoch
    elif labels == "first of step":
        columns["epoch"] = epoch[np.searchsorted(step, step)]
    elif labels == "last of step":
        columns["epoch"] = epoch[np.searchsorted(step, step, "right") - 1]
    return mlpack.check(write_trace("run.parquet", **columns), samples=samples, **options)


def steps_by_epoch(orders):
    steps = []
    first = 0
    for order in orders:
        steps.append(first + np.arange(len(order)) // BATCH)
        first += math.ceil(len(order) / BATCH)
    return np.concatenate(steps)


@pytest.mark.parametrize("labels", ["row", "first of step", "last of step", None])
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_allowed_ends_of_an_epoch(labels, seed):
    orders = shuffles(3, seed)
    one_repeat = [np.append(order, order[:1]) for order in orders]
    last_filled = [np.append(order, order[:FILL]) for order in orders]
    first_filled = [np.append(order[1000 : 1000 + FILL], order) for order in orders]
    stopped_early = [orders[0], orders[1][:777]]
    assert not failed(check_epochs(orders, labels, batch_size=BATCH))
    assert not failed(check_epochs(orders, labels, mixed=True))
    assert not failed(check_epochs(one_repeat, labels))
    assert not failed(check_epochs(last_filled, labels))
    assert not failed(check_epochs(first_filled, labels))
    assert not failed(check_epochs(stopped_early, labels))


@pytest.mark.slow
@pytest.mark.parametrize("buffer", [5, 100, 1000])
@pytest.mark.parametrize("rows", [SIZE - 2, SIZE + 40, 2 * SIZE + 2000])
def test_a_shuffle_buffer_may_blur_the_boundary(buffer, rows):
    stream = buffered(np.concatenate(shuffles(4)), buffer, np.random.default_rng(0))
    assert not failed(check_epochs([stream[:rows]]))


@with_and_without_epochs
@pytest.mark.parametrize("samples", [SIZE, None])
def test_a_dropped_tail_fails_except_for_dlrm(labels, samples):
    orders = [order[: SIZE // BATCH * BATCH] for order in shuffles(3)]
    report = check_epochs(orders, labels, samples=samples)
    assert failed(report) == {"coverage.missing"}
    assert "11 samples missing" in message(report, "coverage.missing")
    assert "drop_last" in message(report, "coverage.missing")
    dlrm = check_epochs(orders, labels, benchmark="dlrm_dcnv2")
    assert "coverage.missing_beyond_tail" not in failed(dlrm)


def test_dlrm_may_not_drop_more_than_its_tail():
    report = check_epochs([np.arange(4000)] * 2, "row", benchmark="dlrm_dcnv2")
    assert "coverage.missing_beyond_tail" in failed(report)


@with_and_without_epochs
@pytest.mark.parametrize("place", [40, 2500, 4800])
@pytest.mark.parametrize("epochs", [1, 2])
def test_one_repeat_is_found_and_named(labels, place, epochs):
    first, *later = shuffles(epochs)
    repeated = first[3]
    inserted = np.insert(first, place, repeated)
    overwritten = np.where(np.arange(SIZE) == place, repeated, first)
    for faulty in (inserted, overwritten):
        report = check_epochs([faulty, *later], labels)
        assert "coverage.repeated" in failed(report)
        expected = f"{repeated} (step 0, again at step {place // BATCH})"
        assert expected in message(report, "coverage.repeated")


def test_repeats_in_the_last_step_of_an_unfinished_epoch_are_no_padding():
    start = shuffles(1)[0][:1000]
    order = np.append(start, start[:3])
    assert failed(check_epochs([order])) == {"coverage.repeated"}
    assert statuses(check_epochs([order], samples=None), "coverage.repeated") == {"skip"}


@with_and_without_epochs
@pytest.mark.parametrize("restart", [640, 4480])
def test_a_replay_is_called_one(labels, restart):
    order = shuffles(1)[0]
    replayed = np.append(order[:restart], order[restart - 10 * BATCH :])
    assert "were replayed" in message(check_epochs([replayed], labels), "coverage.repeated")


def test_two_ranks_on_the_same_data_are_named():
    write_trace(
        "run.parquet",
        step=np.tile(np.arange(1600) // 16, 2),
        sample=np.tile(shuffles(1)[0][:1600], 2),
        rank=np.repeat([0, 1], 1600),
    )
    report = mlpack.check("run.parquet", samples=SIZE)
    assert "Ranks 0 and 1 read the same data" in message(report, "coverage.repeated")


def test_sampling_with_replacement_fails():
    draws = np.random.default_rng(0).integers(0, SIZE, 3 * SIZE)
    assert "coverage.repeated" in failed(check_epochs([draws]))


def test_an_unknown_id_is_named():
    order = np.append(shuffles(1)[0][:999], 9999)
    assert "9999 (step 31)" in message(check_epochs([order]), "coverage.unknown")


def test_ids_that_are_not_places_are_not_accused():
    order = shuffles(1)[0]
    for ids in (order + 1, order * 1000 + 7, order - 2**40):
        assert statuses(check_epochs([ids]), "coverage.unknown") == {"pass"}
    assert statuses(check_epochs([order[:999] * 1000]), "coverage.unknown") == {"skip"}


def test_a_gap_in_the_steps_is_a_warning():
    write_trace("run.parquet", step=[0, 1, 2, 3, 9], sample=[4, 2, 0, 1, 3])
    assert statuses(mlpack.check("run.parquet"), "coverage.steps") == {"warn"}


@pytest.mark.parametrize("fault", ["removed", "moved", "merged", "length"])
def test_traced_packs_must_be_real_and_whole(packed, fault):
    mlpack.write_order(packed, "plan.parquet", ranks=2, packs_per_rank=8, seed=0, steps=20)
    planned = pq.read_table("plan.parquet").to_pydict()
    trace = {name: np.array(column) for name, column in planned.items()}
    report = mlpack.check(write_trace("run.parquet", **trace), packed=packed)
    assert statuses(report, "coverage.packs") == {"pass"}

    row = np.flatnonzero(trace["pack"][1:] == trace["pack"][:-1])[0]  # not alone in its pack
    if fault == "removed":
        trace = {name: np.delete(column, row) for name, column in trace.items()}
    elif fault == "moved":
        trace["step"][row] += 1
    elif fault == "merged":
        trace["pack"][trace["step"] == 3] = 0
    else:
        trace["length"][row] += 1
    report = mlpack.check(write_trace("run.parquet", **trace), packed=packed)
    assert failed(report) == {"coverage.packs"}


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (np.tile(np.arange(100), 2), set()),
        (np.append(np.arange(100), np.arange(90)), {"coverage.evaluation"}),
        (np.arange(100)[::-1], {"order.evaluation"}),
    ],
    ids=["twice whole", "cut short", "reversed"],
)
def test_evaluation_traces(samples, expected):
    write_trace("eval.parquet", step=np.arange(len(samples)) // 10, sample=samples)
    assert failed(mlpack.check(eval_traces=["eval.parquet"], eval_samples=100)) == expected


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([1, 2, 3, 4], "has every step"),
        ([0, 10, 20, 30], "go up by 10 at a time"),
        ([0, 10, 20, 24], "go up by 10 at a time"),
        ([0, 10, 20, 90], "jumps from step 20 to step 90"),
    ],
)
def test_steps_that_skip_at_a_stride_are_a_warning(steps, expected):
    report = mlpack.check(write_trace("run.parquet", step=steps, sample=[2, 0, 1, 3]))
    assert expected in message(report, "coverage.steps")
    assert statuses(report, "coverage.steps") == {"pass" if "every" in expected else "warn"}


def one_run(sample, **columns):
    return write_trace("run.parquet", step=np.arange(len(sample)) // 20, sample=sample, **columns)


@pytest.mark.parametrize("edge", [3, -3])
def test_a_repeat_from_the_middle_is_no_padding_unless_the_epoch_is_known_to_end(edge):
    sample = np.random.default_rng(0).permutation(1999)
    run = one_run(np.insert(sample, edge, sample[900]))
    assert statuses(mlpack.check(run), "coverage.repeated") == {"fail"}
    assert statuses(mlpack.check(run, samples=1999), "coverage.repeated") == {"pass"}
    wrapped = one_run(np.append(sample, sample[0]))
    assert statuses(mlpack.check(wrapped), "coverage.repeated") == {"skip"}


def test_a_chunk_that_is_served_twice_is_no_restart():
    by_rank = np.random.default_rng(0).permutation(8000).reshape(4, -1)
    by_rank[3, 1500:1620] = by_rank[0, 400:520]
    report = mlpack.check(
        one_run(by_rank.T.ravel(), rank=np.arange(8000) % 4), samples=8000, epochs=1
    )
    assert failed(report) == {"coverage.repeated"}
    assert "a chunk twice" in message(report, "coverage.repeated")


@pytest.mark.parametrize(("kept", "is_advised"), [(1990, True), (1000, False)])
def test_keeping_the_last_batch_is_advised_only_if_that_would_do(kept, is_advised, cli):
    run = one_run(np.random.default_rng(0).permutation(2000)[:kept])
    assert ("last batch" in cli("check", run, "--samples=2000", "--epochs=1").out) == is_advised


def test_a_trace_that_lacks_a_rank_does_not_show_the_batch_size():
    sample = np.random.default_rng(0).permutation(2000)
    report = mlpack.check(one_run(sample, rank=np.resize([0, 1, 3, 3], 2000)), batch_size=20)
    assert statuses(report, "coverage.ranks") == {"warn"}
    assert statuses(report, "batch.size") == {"skip"}
    whole = mlpack.check(one_run(sample, rank=np.arange(2000) % 4), batch_size=20)
    assert statuses(whole, "coverage.ranks") == statuses(whole, "batch.size") == {"pass"}
