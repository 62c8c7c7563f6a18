"""The order rules judge by what a run shuffles: single samples, files, or something unseen."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import failed, faults, message, statuses, write_trace
from simulation import buffered, round_robin

import mlpack

SIZE = 50_000
PER_FILE = 100
FILES = SIZE // PER_FILE
EARLY = 2000
BATCH = 25
SCATTERED = np.random.default_rng(0).permutation(SIZE)


def write_runs(order, runs=3, *, file=None, ids=None):
    """`order` gives one run's places in storage. `file` and `ids` are functions of those."""
    for run in range(runs):
        places = order(np.random.default_rng(run))
        columns = {"sample": places if ids is None else ids(places)}
        if file is not None:
            columns["file"] = file(places)
        write_trace(f"run_{run}.parquet", step=np.arange(len(places)) // BATCH, **columns)
    return "run_*.parquet"


def numbered(places):
    return places // PER_FILE


def read(files):
    return (files[:, None] * PER_FILE + np.arange(PER_FILE)).ravel()


def shuffled_files(rng):
    return read(rng.permutation(FILES))[:EARLY]


def pool_of(share):
    return lambda rng: rng.permutation(SCATTERED[: round(share * SIZE)])[:EARLY]


def write_source(files):
    for number in range(files):
        rows = pa.table({"input_ids": [[1]] * (SIZE // files)})
        pq.write_table(rows, f"source_{number}.parquet")
    return "source_*.parquet"


def test_a_pool_fails_with_files_and_is_in_doubt_without():
    report = mlpack.check(write_runs(pool_of(0.5), file=numbered), samples=SIZE)
    assert failed(report) == {"order.overlap"}
    assert "favours a subset" in message(report, "order.overlap")
    report = mlpack.check(write_runs(pool_of(0.5)), samples=SIZE)
    assert statuses(report, "order.overlap") == {"warn"}
    assert "a file column" in message(report, "order.overlap")


def test_a_source_may_not_be_what_the_loader_read():
    source = write_source(files=50)
    report = mlpack.check(write_runs(pool_of(0.5)), source=source)
    assert faults(report) == [("order.overlap", "warn")]
    assert failed(mlpack.check(write_runs(pool_of(1)), source=source)) == set()


@pytest.mark.parametrize("rows", [EARLY, SIZE])
def test_a_source_that_was_shuffled_into_other_shards_accuses_nobody(rows):
    def with_three_files_in_common(rng):
        files = rng.permutation(FILES)
        if rows == EARLY:
            files[rng.choice(EARLY // PER_FILE, 3, replace=False)] = [-1, -2, -3]
        return np.array(list(dict.fromkeys(read(files % FILES))))[:rows]

    runs = write_runs(with_three_files_in_common, runs=2, ids=SCATTERED.take)
    assert failed(mlpack.check(runs, source=write_source(files=50))) == set()


@pytest.mark.parametrize(
    "name",
    [
        numbered,
        lambda places: [f"/data/{hash((file, 1)):x}.tar" for file in numbered(places).tolist()],
        lambda places: [f"part-{file}-of-{FILES}" for file in numbered(places)],
    ],
    ids=["numbers", "hashes", "of a total"],
)
def test_runs_that_pick_from_the_same_few_files_fail(name):
    few = np.random.default_rng(9).permutation(FILES)[:40]

    def order(rng):
        return read(rng.permutation(few))[:EARLY]

    report = mlpack.check(write_runs(order, file=name, ids=SCATTERED.take), samples=SIZE)
    assert "order.overlap" in failed(report)
    runs = write_runs(shuffled_files, file=name, ids=SCATTERED.take)
    assert statuses(mlpack.check(runs, samples=SIZE), "order.overlap") == {"pass"}


def test_a_file_for_each_sample_is_no_shard():
    runs = write_runs(shuffled_files, file=lambda places: places)
    assert failed(mlpack.check(runs, samples=SIZE)) == set()


@pytest.mark.parametrize(("runs", "status"), [(2, "warn"), (3, "fail")])
def test_runs_that_all_start_with_one_subset(runs, status):
    def order(rng):
        return np.append(rng.permutation(SCATTERED[:500]), rng.permutation(SCATTERED[500:]))

    report = mlpack.check(write_runs(order, runs), samples=SIZE)
    assert statuses(report, "order.overlap") == {status}


@pytest.mark.parametrize("rows", [EARLY, SIZE])
@pytest.mark.parametrize("file", [numbered, None])
def test_a_small_shard_buffer_is_named(rows, file):
    def order(rng):
        return read(buffered(np.arange(FILES), 100, rng))[:rows]

    report = mlpack.check(write_runs(order, file=file), samples=SIZE)
    assert statuses(report, "order.file_order") == {"fail"}
    assert "small buffer" in message(report, "order.file_order")


def test_one_unshuffled_run_is_enough():
    report = mlpack.check(write_runs(lambda rng: buffered(np.arange(SIZE), 1000, rng), runs=1))
    assert "not shuffled" in message(report, "order.file_order")
    assert failed(report) == {"order.file_order"}


def test_too_few_shards_are_named():
    def order(rng):
        shards = rng.permutation(np.arange(SIZE).reshape(10, -1))
        return rng.permuted(shards, axis=1).ravel()

    runs = write_runs(order, file=lambda places: places * 10 // SIZE)
    assert "too few shards" in message(mlpack.check(runs, samples=SIZE), "order.blocks")


@pytest.mark.parametrize("rows", [EARLY, SIZE])
def test_few_files_are_no_fault_if_blocks_inside_them_are_shuffled(rows):
    runs = write_runs(
        lambda rng: read(rng.permutation(FILES))[:rows], file=lambda places: places * 20 // SIZE
    )
    assert failed(mlpack.check(runs, samples=SIZE)) == set()


def test_each_passing_rule_says_what_it_could_miss():
    report = mlpack.check(write_runs(shuffled_files, file=numbered), samples=SIZE)
    for rule in ("order.overlap", "order.blocks", "order.file_order"):
        assert statuses(report, rule) == {"pass"}
        assert "could miss" in message(report, rule)


def dealt_to_workers(files, workers, rng):
    """`files` are arrays of places. Each worker reads its own in turn."""
    order = rng.permutation(len(files))
    streams = [np.concatenate([files[each] for each in order[w::workers]]) for w in range(workers)]
    return round_robin(streams)


@pytest.mark.parametrize("rows", [2 * EARLY, SIZE])
@pytest.mark.parametrize("has_column", [True, False])
def test_large_files_at_one_end_of_the_list_are_no_fault(rows, has_column):
    file_of = np.repeat(np.arange(FILES), np.repeat([50, 150], FILES // 2))
    files = np.split(np.arange(SIZE), np.flatnonzero(np.diff(file_of)) + 1)
    runs = write_runs(
        lambda rng: dealt_to_workers(files, 32, rng)[:rows],
        runs=5,
        file=file_of.take if has_column else None,
    )
    assert statuses(mlpack.check(runs, samples=SIZE), "order.file_order") == {"pass"}


def test_a_gap_in_the_numbers_of_the_files_is_no_fault():
    def with_gap(places):
        return np.where(numbered(places) < 450, numbered(places), numbered(places) + 1000)

    runs = write_runs(shuffled_files, file=with_gap, ids=SCATTERED.take)
    assert statuses(mlpack.check(runs, samples=SIZE), "order.file_order") == {"pass"}


def test_runs_that_read_only_the_tail_of_the_list_fail():
    runs = write_runs(lambda rng: read(rng.permutation(np.arange(350, FILES)))[:EARLY])
    assert "predicts whether" in message(mlpack.check(runs, samples=SIZE), "order.file_order")


@pytest.mark.parametrize(("file", "status"), [(numbered, "fail"), (None, "warn")])
def test_runs_that_start_at_different_steps_of_one_order(file, status):
    starts = iter(range(0, SIZE, EARLY // 4))
    runs = write_runs(
        lambda rng: SCATTERED[next(starts) :][:EARLY],
        file=file,
        ids=lambda places: [f"doc-{place}" for place in places],
    )
    assert [found for _, found in faults(mlpack.check(runs, samples=SIZE))] == [status]


@pytest.mark.parametrize("rows", [EARLY, SIZE])
def test_neighbouring_files_may_be_shuffled_as_one(rows):
    def order(rng):
        folders = rng.permutation(np.arange(SIZE).reshape(100, -1))
        return rng.permuted(folders, axis=1).ravel()[:rows]

    assert failed(mlpack.check(write_runs(order, runs=5, file=numbered), samples=SIZE)) == set()


@pytest.mark.parametrize("file", [numbered, None])
def test_runs_that_all_leave_out_the_same_tenth(file):
    kept = SIZE * 9 // 10
    runs = write_runs(lambda rng: rng.permutation(SCATTERED[:kept]), file=file)
    assert failed(mlpack.check(runs, samples=SIZE)) == {"order.overlap"}
    runs = write_runs(lambda rng: rng.permutation(SIZE)[:kept], file=file)
    assert faults(mlpack.check(runs, samples=SIZE)) == []


@pytest.mark.parametrize("runs", [1, 3])
@pytest.mark.parametrize("workers", [1, 2, 4])
@pytest.mark.parametrize("rows", [SIZE // 100, SIZE // 20, SIZE // 4])
def test_a_short_run_over_a_handful_of_large_shards_is_no_clean_pass(rows, workers, runs):
    shards = np.split(np.arange(SIZE), 8)
    paths = write_runs(
        lambda rng: dealt_to_workers(shards, workers, rng)[:rows],
        runs,
        file=lambda places: [f"shard-{place * 8 // SIZE}" for place in places],
    )
    assert "order.blocks" in dict(faults(mlpack.check(paths, samples=SIZE)))


@pytest.mark.parametrize("files", [1, 8])
def test_single_samples_from_a_handful_of_files_are_no_fault(files):
    runs = write_runs(pool_of(1), file=lambda places: places * files // SIZE)
    assert faults(mlpack.check(runs, samples=SIZE)) == []


@pytest.mark.parametrize(("stop", "file"), [(0.5, numbered), (0.85, numbered), (0.85, None)])
def test_a_rotated_copy_fails_although_the_runs_stop_early(stop, file):
    shifts = iter(range(0, SIZE, SIZE // 3))
    runs = write_runs(lambda _: np.roll(SCATTERED, next(shifts))[: int(stop * SIZE)], file=file)
    assert failed(mlpack.check(runs, samples=SIZE)) == {"order.predictable"}


@pytest.mark.parametrize("seed", range(3))
def test_files_of_very_unequal_size_are_no_fault(seed):
    sizes = np.random.default_rng(seed).lognormal(0, 1, 240)
    file_of = np.searchsorted(np.cumsum(sizes) / sizes.sum() * SIZE, np.arange(SIZE))
    files = np.split(np.arange(SIZE), np.flatnonzero(np.diff(file_of)) + 1)
    for order in (
        lambda rng: read(rng.permutation(FILES))[: SIZE // 10],
        lambda rng: dealt_to_workers(files, 32, rng),
    ):
        assert not failed(mlpack.check(write_runs(order, 5, file=file_of.take), samples=SIZE))


def test_batches_may_stay_together_in_a_fresh_order():
    runs = write_runs(
        lambda rng: rng.permutation(SCATTERED.reshape(-1, BATCH)).ravel(), file=numbered
    )
    assert not failed(mlpack.check(runs, samples=SIZE))
