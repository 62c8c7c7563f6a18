import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import failed, message, statuses, write_trace
from loaders import buffered

import mlpack
from mlpack import MlpackError

SIZE, BATCH = 5003, 32


def epochs(count, seed=0):
    return [np.random.default_rng((seed, epoch)).permutation(SIZE) for epoch in range(count)]


def check_epochs(orders, labelled, mixed=False, **options):
    """Each epoch starts a new step, unless they are `mixed`."""
    sample, epoch = (
        np.concatenate(orders),
        np.repeat(np.arange(len(orders)), [len(order) for order in orders]),
    )
    firsts = np.cumsum([0] + [-(-len(order) // BATCH) for order in orders])
    step = np.concatenate(
        [
            first + np.arange(len(order)) // BATCH
            for first, order in zip(firsts, orders, strict=False)
        ]
    )
    step = np.arange(len(sample)) // BATCH if mixed else step
    labels = {
        "row": epoch,
        "first of step": epoch[np.searchsorted(step, step)],
        "last of step": epoch[np.searchsorted(step, step, "right") - 1],
    }
    columns = {"epoch": labels[labelled]} if labelled else {}
    write_trace("run.parquet", step=step, sample=sample, **columns)
    return mlpack.check("run.parquet", **{"samples": SIZE} | options)


@pytest.mark.parametrize("labelled", ["row", "first of step", "last of step", None])
@pytest.mark.parametrize("seed", range(4))
def test_allowed_ends_of_an_epoch(labelled, seed):
    orders, fill = epochs(3, seed), -SIZE % BATCH
    assert not failed(check_epochs(orders, labelled, batch_size=BATCH))
    assert not failed(check_epochs(orders, labelled, mixed=True))
    assert not failed(check_epochs([np.append(order, order[:1]) for order in orders], labelled))
    assert not failed(check_epochs([np.append(order, order[:fill]) for order in orders], labelled))
    assert not failed(
        check_epochs([np.append(order[1000 : 1000 + fill], order) for order in orders], labelled)
    )
    assert not failed(check_epochs([orders[0], orders[1][:777]], labelled))


@pytest.mark.parametrize("buffer", [5, 100, 1000])
@pytest.mark.parametrize("rows", [SIZE - 2, SIZE + 40, 2 * SIZE + 2000])
def test_a_shuffle_buffer_may_blur_the_boundary(buffer, rows):
    stream = buffered(np.concatenate(epochs(4)), buffer, np.random.default_rng(0))
    assert not failed(check_epochs([stream[:rows]], None))


@pytest.mark.parametrize("labelled", ["row", None])
@pytest.mark.parametrize("samples", [SIZE, None])
def test_a_dropped_tail_fails_except_for_dlrm(labelled, samples):
    orders = [order[: SIZE // BATCH * BATCH] for order in epochs(3)]
    report = check_epochs(orders, labelled, samples=samples)
    assert failed(report) == {"coverage.missing"}
    assert "11 samples missing" in message(report, "coverage.missing")
    assert "drop_last" in message(report, "coverage.missing")
    assert "coverage.missing_beyond_tail" not in failed(
        check_epochs(orders, labelled, benchmark="dlrm_dcnv2")
    )


def test_dlrm_may_not_drop_more_than_its_tail():
    assert "coverage.missing_beyond_tail" in failed(
        check_epochs([np.arange(4000)] * 2, "row", benchmark="dlrm_dcnv2")
    )


@pytest.mark.parametrize("labelled", ["row", None])
@pytest.mark.parametrize("place", [40, 2500, 4800])
@pytest.mark.parametrize("count", [1, 2])
def test_one_repeat_is_found_and_named(labelled, place, count):
    orders = epochs(count)
    repeated = orders[0][3]
    for faulty in (
        np.insert(orders[0], place, repeated),
        np.where(np.arange(SIZE) == place, repeated, orders[0]),
    ):
        report = check_epochs([faulty, *orders[1:]], labelled)
        assert "coverage.repeated" in failed(report)
        assert f"{repeated} (step 0, again at step {place // BATCH})" in message(
            report, "coverage.repeated"
        )


def test_repeats_in_the_last_step_of_an_unfinished_epoch_are_no_padding():
    order = epochs(1)[0][:1000]
    assert failed(check_epochs([np.append(order, order[:3])], None)) == {"coverage.repeated"}
    assert statuses(
        check_epochs([np.append(order, order[:3])], None, samples=None), "coverage.repeated"
    ) == {"skip"}


@pytest.mark.parametrize("labelled", ["row", None])
@pytest.mark.parametrize("restart", [640, 4480])
def test_a_replay_is_called_one(labelled, restart):
    order = epochs(1)[0]
    report = check_epochs([np.append(order[:restart], order[restart - 320 :])], labelled)
    assert "were replayed" in message(report, "coverage.repeated")


def test_two_ranks_on_the_same_data_are_named():
    order = epochs(1)[0][:1600]
    write_trace(
        "run.parquet",
        step=np.tile(np.arange(1600) // 16, 2),
        sample=np.tile(order, 2),
        rank=np.repeat([0, 1], 1600),
    )
    assert "Ranks 0 and 1 read the same data" in message(
        mlpack.check("run.parquet", samples=SIZE), "coverage.repeated"
    )


def test_sampling_with_replacement_fails():
    assert "coverage.repeated" in failed(
        check_epochs([np.random.default_rng(0).integers(0, SIZE, 3 * SIZE)], None)
    )


def test_unknown_ids_are_named_and_sparse_ones_are_not_accused():
    order = epochs(1)[0]
    assert "9999 (step 31)" in message(
        check_epochs([np.append(order[:999], 9999)], None), "coverage.unknown"
    )
    for ids in (order + 1, order * 1000 + 7, order - 2**40):
        assert statuses(check_epochs([ids], None), "coverage.unknown") == {"pass"}
    assert statuses(check_epochs([order[:999] * 1000], None), "coverage.unknown") == {"skip"}


def test_a_gap_in_the_steps_is_a_warning():
    write_trace("run.parquet", step=[0, 1, 2, 3, 9], sample=[4, 2, 0, 1, 3])
    assert statuses(mlpack.check("run.parquet"), "coverage.steps") == {"warn"}


@pytest.mark.parametrize("fault", ["removed", "moved", "merged", "length"])
def test_traced_packs_must_be_real_and_whole(packed, fault):
    mlpack.write_order(packed, "plan.parquet", ranks=2, packs_per_rank=8, seed=0, steps=20)
    trace = {
        name: np.array(column) for name, column in pq.read_table("plan.parquet").to_pydict().items()
    }
    assert statuses(
        mlpack.check(write_trace("run.parquet", **trace), packed=packed), "coverage.packs"
    ) == {"pass"}
    row = int(np.argmax(trace["pack"][1:] == trace["pack"][:-1]))
    if fault == "removed":
        trace = {name: np.delete(column, row) for name, column in trace.items()}
    elif fault == "merged":
        trace["pack"][trace["step"] == 3] = 0
    else:
        trace["step" if fault == "moved" else "length"][row] += 1
    assert failed(mlpack.check(write_trace("run.parquet", **trace), packed=packed)) == {
        "coverage.packs"
    }


@pytest.mark.parametrize(
    ("algorithm", "declared", "size", "factor"),
    [
        ("nnlshp", 128, "pass", {"pass"}),
        ("nnlshp", 64, "fail", set()),
        ("first-fit", 128, "fail", {"warn"}),
        ("optimal", 128, "pass", {"warn"}),
    ],
)
def test_twice_the_packs_holds_only_for_a_ratio_of_two(data, algorithm, declared, size, factor):
    table = np.loadtxt(data / "histograms/wikipedia_512.csv", int, delimiter=",", skiprows=1)
    np.save("lengths.npy", np.repeat(table[:, 0], np.round(table[:, 1] / 100).astype(int)))
    ratio = mlpack.pack("lengths.npy", "out", algorithm=algorithm, max_per_pack=3, seed=0).ratio
    mlpack.write_order("out", "run.parquet", ranks=8, packs_per_rank=8, seed=0)
    report = mlpack.check("run.parquet", packed="out", batch_size=declared)
    assert (statuses(report, "batch.size"), statuses(report, "batch.factor")) == ({size}, factor)
    assert size == "pass" or f"Report a batch size of {round(64 * ratio)}" in message(
        report, "batch.size"
    )
    assert f"{ratio:.3f} times" in message(mlpack.check(packed="out"), "batch.size")


def test_traces_as_people_write_them():
    rows = [(step + 1, f"doc-{step * 4 + n}", n % 2) for step in range(5) for n in range(4)] + [
        (3, "doc-0", 1)
    ]
    Path("a.csv").write_bytes(
        (
            "\ufeffMy run\r\nLoss;STEP;Sample;Rank\r\n"
            + "".join("0,5;{};{};{}\r\n;;;\r\n".format(*r) for r in rows[::-1])
        ).encode()
    )
    Path("b.jsonl").write_text(
        "".join(
            json.dumps({"Step": s, "sample": i, "rank": r, "x": [1]}) + "\n" for s, i, r in rows
        )
    )
    Path("c").mkdir()
    for rank in (0, 1):
        Path(f"c/rank_{rank}.csv").write_text(
            "step,sample\n" + "".join(f"{s},{i}\n" for s, i, r in rows if r == rank)
        )
    for path in ("a.csv", "b.jsonl", "c"):
        assert "'doc-0' (step 1 rank 0, again at step 3 rank 1)" in message(
            mlpack.check(path, samples=1000), "coverage.repeated"
        )


def test_a_folder_is_one_run_only_if_it_holds_different_ranks():
    Path("runs").mkdir()
    for rank in (0, 1):
        write_trace(f"runs/{rank}.parquet", step=[0, 1], sample=[rank, rank + 2], rank=[rank, rank])
    assert "4 rows" in message(mlpack.check("runs"), "coverage.repeated")
    write_trace("runs/1.parquet", step=[0, 1], sample=[1, 3], rank=[0, 0])
    with pytest.raises(MlpackError, match=r"runs/\*"):
        mlpack.check("runs")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("step,sample\n", "no rows"),
        ("step,sample\n0,1\nx,2\n", "line 3"),
        ("step,sample\n0,\n", "row 1"),
        ("a,b\n1,2\n", "neither"),
        ("step;sample\n0;7\n0;1.234\n", "row 2.*ambiguous"),
    ],
)
def test_bad_traces_say_where(content, expected):
    Path("t.csv").write_text(content)
    with pytest.raises(MlpackError, match=f"^t.csv.*{expected}"):
        mlpack.check("t.csv")
