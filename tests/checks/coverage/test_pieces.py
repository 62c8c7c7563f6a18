"""An `offset` column excuses the pieces of one document, and nothing else."""

import re

import numpy as np
import pytest
from helpers import failed, message, statuses, write_trace

import mlpack

SIZE = 3000
ROW = 256
ROWS_PER_STEP = 8
LENGTHS = np.random.default_rng(0).geometric(1 / 200, SIZE)


def cut_documents(epochs, seed=0):
    """Each epoch joins its shuffled documents, cuts rows, and shuffles those."""
    rng = np.random.default_rng(seed)
    pieces = []
    rows_before = 0
    for epoch in range(epochs):
        rows = [[]]
        room = ROW
        for document in rng.permutation(SIZE):
            offset = 0
            while offset < LENGTHS[document]:
                if not room:
                    rows.append([])
                    room = ROW
                taken = min(room, LENGTHS[document] - offset)
                rows[-1].append((document, offset))
                offset += taken
                room -= taken
        for pack, row in enumerate(rng.permutation(len(rows)), rows_before):
            pieces += [(pack // ROWS_PER_STEP, *piece, pack, epoch) for piece in rows[row]]
        rows_before += len(rows)
    names = ("step", "sample", "offset", "pack", "epoch")
    return dict(zip(names, np.array(pieces).T, strict=True))


def check(columns, without=(), rows=slice(None), **options):
    kept = {name: values[rows] for name, values in columns.items() if name not in without}
    return mlpack.check(write_trace("run.parquet", **kept), **options)


@pytest.mark.parametrize("without", [(), ("epoch", "pack")])
@pytest.mark.parametrize("samples", [SIZE, None])
@pytest.mark.parametrize("epochs", [1, 3])
def test_pieces_are_no_repeats(without, samples, epochs):
    report = check(cut_documents(epochs), without, samples=samples, epochs=epochs)
    assert not failed(report)
    assert f"over {epochs} epoch" in message(report, "coverage.repeated")


@pytest.mark.parametrize("samples", [SIZE, None])
def test_a_run_that_stops_early_may_lack_first_pieces(samples):
    columns = cut_documents(1)
    report = check(columns, rows=slice(600), samples=samples)
    assert statuses(report, "coverage.repeated") == {"pass"}
    assert statuses(report, "coverage.missing") <= {"pass", "skip"}
    assert "coverage.repeated" in failed(check(columns, ["offset"], slice(600), samples=samples))


@pytest.mark.parametrize("without", [(), ("epoch",)])
@pytest.mark.parametrize("is_first_piece", [True, False])
@pytest.mark.parametrize("epochs", [1, 2])
def test_a_piece_that_comes_twice_is_a_repeat(without, is_first_piece, epochs):
    columns = cut_documents(epochs)
    row = np.flatnonzero((columns["offset"] == 0) == is_first_piece)[0]
    columns = {name: np.append(values, values[row]) for name, values in columns.items()}
    columns["step"][-1] = 100
    report = check(columns, without, samples=SIZE)
    assert failed(report) == {"coverage.repeated"}
    assert re.search(
        rf"repeated: {columns['sample'][row]}( from token \d+)? \(step 0",
        message(report, "coverage.repeated"),
    )


def test_the_batch_size_of_cut_documents_may_count_rows():
    columns = cut_documents(1)
    assert statuses(check(columns, batch_size=ROWS_PER_STEP), "batch.size") == {"pass"}
    assert statuses(check(columns, ["pack"], batch_size=ROWS_PER_STEP), "batch.size") == {"skip"}
    assert statuses(check(columns, batch_size=ROWS_PER_STEP / 2), "batch.size") == {"fail"}


def test_a_place_in_the_pack_does_not_excuse_a_repeat_without_a_pack_column():
    sample = np.insert(np.random.default_rng(0).permutation(SIZE), 1000, 7)
    row = np.arange(len(sample))
    first, second = np.flatnonzero(sample == 7)
    offset = row % 3
    offset[second] = offset[first] + 1
    report = check({"step": row // 48, "sample": sample, "offset": offset}, samples=SIZE)
    assert failed(report) == {"coverage.repeated"}


OTHER_MEANINGS = {
    "bytes": lambda sample, row: sample * 4096,
    "row number": lambda sample, row: row,
    "row in its epoch": lambda sample, row: row % SIZE,
    "place in the pack": lambda sample, row: row % 3,
}


@pytest.mark.parametrize("meaning", OTHER_MEANINGS)
@pytest.mark.parametrize("fault", [None, "dropped tail", "replay"])
def test_an_offset_that_means_something_else_changes_nothing(meaning, fault):
    orders = [np.random.default_rng(seed).permutation(SIZE) for seed in range(3)]
    if fault == "dropped tail":
        orders = [order[:-24] for order in orders]
    elif fault == "replay":
        orders = [np.append(orders[0][:960], orders[0][800:])]
    sample = np.concatenate(orders)
    row = np.arange(len(sample))
    columns = {"step": row // 48, "sample": sample, "pack": row // 3}
    plain = check(columns, samples=SIZE)
    assert bool(failed(plain)) == bool(fault)
    columns["offset"] = OTHER_MEANINGS[meaning](sample, row)
    assert check(columns, samples=SIZE).findings == plain.findings
