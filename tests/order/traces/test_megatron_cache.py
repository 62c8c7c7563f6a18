"""Megatron's index cache, written here as its GPTDataset writes it, token by token."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, failed, message, rules_of, statuses

import mlpack
from mlpack.order.traces.megatron_cache import by_data_set
from mlpack.order.traces.megatron_order import read_index_cache

SIZE = 2000
ROW = 128
LENGTHS = np.random.default_rng(0).geometric(1 / 100, SIZE)


def write_cache(folder, seed, epochs=1, samples=None, data="corpus"):
    """Returns the description, and the (document, offset) of each token of each sample served."""
    rng = np.random.RandomState(seed)
    documents = rng.permutation(np.tile(np.arange(SIZE, dtype=np.int32), epochs))
    place = np.repeat(np.arange(len(documents)), LENGTHS[documents])
    offset = np.concatenate([np.arange(length) for length in LENGTHS[documents]])
    count = (len(place) - 1) // ROW
    shuffle = rng.permutation(count).astype(np.uint32)
    description = {"dataset_path": data, "num_samples": samples, "random_seed": seed}

    Path(folder).mkdir(parents=True, exist_ok=True)
    stem = f"{folder}/{data}{seed}-GPTDataset-train"
    Path(f"{stem}-description.txt").write_text(json.dumps(description, indent=4))
    np.save(f"{stem}-document_index.npy", documents)
    np.save(f"{stem}-sample_index.npy", np.column_stack([place, offset])[::ROW].astype(np.int32))
    np.save(f"{stem}-shuffle_index.npy", shuffle)
    tokens = np.column_stack([documents[place], offset])[: count * ROW]
    return description, tokens.reshape(count, ROW, 2)[shuffle[:samples]]


def write_blend(folder, seed, **stated):
    parts = [write_cache(folder, seed, 2, data="small"), write_cache(folder, seed + 9, data="big")]
    description = {"class": "BlendedDataset", "datasets": [part[0] for part in parts]} | stated
    Path(folder, "0-BlendedDataset-train-description.txt").write_text(json.dumps(description))


@pytest.mark.parametrize(("epochs", "samples"), [(1, None), (1, 50), (3, 4000)])
def test_the_trace_has_each_piece_that_is_served(epochs, samples):
    _, served = write_cache("cache", 0, epochs, samples)
    starts_piece = (served[:, :, 1] == 0) | (np.arange(ROW) == 0)
    trace = read_index_cache(Path("cache"))
    assert trace.step.tolist() == np.nonzero(starts_piece)[0].tolist()
    assert np.column_stack([trace.sample, trace.offset]).tolist() == served[starts_piece].tolist()


@pytest.mark.parametrize(("epochs", "samples"), [(1, None), (1, 60), (3, 4400)])
def test_honest_caches_pass_as_plans(epochs, samples):
    for seed in range(3):
        write_cache(f"{seed}/corpus/cache/GPTDataset_indices", seed, epochs, samples)
    report = mlpack.check("*/corpus", samples=SIZE, batch_size=64)
    assert not failed(report)
    assert statuses(report, "order.planned") == {"warn"}
    assert statuses(report, "coverage.repeated") == {"pass"}
    assert ("coverage.epochs" in rules_of(report)) == (epochs > 1)
    assert "cyclic" in message(report, "order.planned")
    assert statuses(report, "batch.size") == {"skip"}


def test_one_seed_in_two_runs_fails():
    write_cache("first", 7)
    write_cache("second", 7)
    assert "order.distinct" in failed(mlpack.check(["first", "second"]))


@pytest.mark.parametrize("index", ["document_index", "shuffle_index"])
@pytest.mark.parametrize("epochs", [1, 3])
def test_a_document_that_comes_too_often_is_a_repeat(index, epochs):
    write_cache("cache", 0, epochs)
    path = f"cache/corpus0-GPTDataset-train-{index}.npy"
    values = np.load(path)
    values[10:20] = values[:10]
    np.save(path, values)
    assert "coverage.repeated" in failed(mlpack.check("cache"))


def test_a_block_counts_its_finished_epochs():
    write_cache("cache", 0, epochs=3, samples=4000)
    assert not failed(mlpack.check("cache", samples=SIZE, epochs=2))
    assert failed(mlpack.check("cache", samples=SIZE, epochs=3)) == {"coverage.missing"}


def test_the_runs_in_one_folder_must_be_named():
    write_cache("cache", 0)
    write_cache("cache", 1)
    with pytest.raises(mlpack.MlpackError, match="2 of Megatron's orders") as error:
        mlpack.check("cache")
    for pattern in (error.value.remedy.split()[-1], "cache/*"):
        report = mlpack.check(pattern)
        assert [finding.rule for finding in report.findings].count("order.planned") == 2


def test_a_blend_is_judged_one_data_set_at_a_time():
    write_blend("first", 0)
    write_blend("second", 1)
    write_blend("copy", 0)
    report = mlpack.check(["first", "second"])
    assert not failed(report)
    assert [finding.rule for finding in report.findings].count("order.planned") == 4
    assert "order.distinct" in failed(mlpack.check(["first", "copy"]))
    with pytest.raises(mlpack.MlpackError, match="blends 2 data sets"):
        mlpack.check("first", samples=SIZE)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("document_index.npy", None, "is missing"),
        ("document_index.npy", b"\x93NUMPY", "not a whole .npy file"),
        ("document_index.npy", np.array([{}, 1], object), "not a whole .npy file"),
        ("document_index.npy", np.arange(5), "past the 5 documents"),
        ("sample_index.npy", np.arange(4), "no such index"),
        ("sample_index.npy", np.array([[3, 0], [2, 0]]), "goes back"),
        ("shuffle_index.npy", np.array([0, 10**6]), "names sample 1,000,000"),
        ("shuffle_index.npy", np.array([-1]), "no place"),
        ("description.txt", b"{", "not valid JSON"),
        ("description.txt", b'{"num_samples": "all"}', "num_samples is all"),
    ],
)
def test_a_damaged_cache_is_refused(name, content, cause):
    write_cache("cache", 0)
    path = Path(f"cache/corpus0-GPTDataset-train-{name}")
    path.unlink()
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    with pytest.raises(mlpack.MlpackError, match=cause):
        mlpack.check("cache")


@pytest.mark.parametrize(("epochs", "status"), [(3, "pass"), (1, "fail")])
def test_a_cache_is_the_plan_of_the_log_with_its_seed(epochs, status):
    for run in range(10):
        write_cache(f"traces/generated/llama2_70b_lora/job_{77 - run}", 1000 + run, epochs)
    report = mlpack.check(FIXTURES / "traced/v5.1", traces="traces", require="order,coverage")
    assert report.verdict == status
    assert statuses(report, "coverage.logged") == {status}
    assert "result_9.txt" in message(report, "coverage.logged")


def test_a_blend_is_cut_to_the_samples_that_its_log_counts():
    for run in range(10):
        write_blend(
            f"traces/generated/llama2_70b_lora/run_{run}", 1000 + run, weights=[2, 1], size=10**6
        )
    report = mlpack.check(FIXTURES / "traced/v5.1", traces="traces")
    assert "2,048 samples against 2,048" in message(report, "coverage.logged")


@pytest.mark.parametrize("stated", [{"weights": [0.25, 0.75], "size": 80}, {"weights": [20, 60]}])
def test_a_blend_takes_only_its_share_of_each_set(stated):
    write_blend("run", 0, **stated)
    traces = [read_index_cache(*run) for (run,) in by_data_set([Path("run")])]
    assert [len(set(trace.step)) for trace in traces] == [20, 60]


@pytest.mark.parametrize(("first_seed", "status"), [(1000, "pass"), (5, "skip")])
def test_plans_in_one_folder_need_the_seeds_of_the_logs(first_seed, status):
    for run in range(10):
        write_cache("traces/generated/llama2_70b_lora/GPTDataset_indices", first_seed + run, 3)
    report = mlpack.check(FIXTURES / "traced/v5.1", traces="traces")
    assert statuses(report, "coverage.logged") == {status}
