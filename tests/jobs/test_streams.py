"""`pack_dataset` on streams and on lists."""

from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch
from datasets import Dataset
from helpers import documents, faults, write_trace
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import default_data_collator

import mlpack
from mlpack import MlpackError
from mlpack.torch import FlatCollator

ROWS = [row | {"id": number} for number, row in enumerate(documents(3000))]


def stream(seed=0, **options):
    source = Dataset.from_list(ROWS).shuffle(seed=seed).to_iterable_dataset(num_shards=4)
    return mlpack.pack_dataset(source, 64, **({"window": 400, "ids": "id"} | options))


def test_each_sequence_comes_once_and_whole():
    seen = {}
    for pack in stream():
        assert len(pack["input_ids"]) <= 64
        pieces = np.split(pack["labels"], np.cumsum(pack["seq_lengths"])[:-1])
        for sample, title, labels in zip(pack["sample_ids"], pack["title"], pieces, strict=True):
            assert sample not in seen
            seen[sample] = (title, labels.tolist())
    assert seen == {row["id"]: (row["title"], row["labels"]) for row in ROWS}


def test_without_a_column_ids_are_places():
    ids = [sample for pack in stream(ids=None) for sample in pack["sample_ids"]]
    assert sorted(ids) == list(range(len(ROWS)))


@pytest.mark.parametrize("done", [1, 131, 140, 500])
def test_the_streams_own_resume_is_exact(done):
    first = stream()
    served = list(islice(first, done))
    second = stream()
    second.load_state_dict(first.state_dict())
    assert served + list(second) == list(stream())


@pytest.mark.slow
def test_a_stateful_loader_with_workers_resumes_a_stream():
    def loader():
        return StatefulDataLoader(stream(), batch_size=3, collate_fn=FlatCollator(), num_workers=2)

    def ids(batches):
        return [batch["packing"].sample_ids.tolist() for batch in batches]

    first, second = loader(), loader()
    served = ids(islice(first, 101))
    second.load_state_dict(first.state_dict())
    assert served + ids(second) == ids(loader())


def test_the_order_of_a_shuffled_stream_passes():
    for seed in range(3):
        packs = list(stream(seed))
        numbers = np.repeat(np.arange(len(packs)), [len(pack["sample_ids"]) for pack in packs])
        write_trace(
            f"run_{seed}.parquet",
            step=numbers // 4,
            pack=numbers,
            sample=np.concatenate([pack["sample_ids"] for pack in packs]),
            length=np.concatenate([pack["seq_lengths"] for pack in packs]),
        )
    assert faults(mlpack.check("run_*.parquet", samples=len(ROWS), epochs=1)) == []


@pytest.mark.parametrize("make", [stream, lambda: mlpack.pack_dataset(ROWS, 64)])
def test_packs_are_not_served_without_their_boundaries(make):
    with pytest.raises(MlpackError, match="let its sequences mix"):
        next(iter(DataLoader(make(), collate_fn=default_data_collator)))


@pytest.mark.parametrize("done", [131, 500, 800])
def test_a_stream_whose_shards_are_shuffled_resumes_exactly(done):
    def packs():
        source = Dataset.from_list(ROWS).to_iterable_dataset(num_shards=4)
        return mlpack.pack_dataset(source.shuffle(seed=3, buffer_size=1), 64, window=400, ids="id")

    first, second = packs(), packs()
    served = list(islice(first, done))
    second.load_state_dict(first.state_dict())
    assert served + list(second) == list(packs())


def test_all_windows_have_the_same_columns():
    tokens = [list(range(1, 12)), [1, 2], [3, 4], [5, 6, 7], [5, 13, 13, 13]]
    rows = [{"input_ids": ids, "tags": [1, 2, 3, 4]} for ids in tokens]
    source = Dataset.from_list(rows).to_iterable_dataset()
    packs = mlpack.pack_dataset(source, 8, window=2, too_long="split")
    (schema,) = {table.schema for table in packs.with_format("arrow").iter(1)}
    assert "piece_offsets" in schema.names
    assert list(packs)[-1]["tags"] == [[1, 2, 3, 4]]


def test_errors_name_the_window_and_the_remedy():
    source = Dataset.from_list([*ROWS[:450], ROWS[0] | {"input_ids": [1] * 99, "labels": [1] * 99}])
    with pytest.raises(MlpackError, match=r"from row 400 .*row 50.*99 tokens"):
        list(mlpack.pack_dataset(source.to_iterable_dataset(), 64, window=400))
    with pytest.raises(MlpackError, match="Give `max_length`"):
        mlpack.pack_dataset(source.to_iterable_dataset())
    with pytest.raises(MlpackError, match="packs a stream as it comes"):
        mlpack.pack(source.to_iterable_dataset(), "packed")


def test_a_window_may_lose_all_its_rows():
    rows = [{"input_ids": [1] * length} for length in (3, 3, 9, 9, 4, 4)]
    source = Dataset.from_list(rows).to_iterable_dataset()
    with pytest.warns(UserWarning, match="dropped"):
        packs = list(mlpack.pack_dataset(source, 8, window=2, too_long="drop"))
    assert [sorted(pack["sample_ids"]) for pack in packs] == [[0, 1], [4, 5]]


@pytest.mark.parametrize(("name", "limit"), [("wikipedia_512", 512), ("squad_384", 384)])
def test_a_window_is_within_half_a_percent_of_the_whole_bound(data, name, limit):
    table = np.loadtxt(data / f"histograms/{name}.csv", int, delimiter=",", skiprows=1)
    lengths = np.random.default_rng(0).permutation(np.repeat(*table.T))[:60_000]
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    tokens = pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], np.int8))
    rows = pa.table({"input_ids": tokens})
    packs = mlpack.pack_dataset(Dataset(rows).to_iterable_dataset(), limit, padding_as_is=True)
    count = sum(len(batch) for batch in packs.with_format("arrow").iter(1000))
    bound = mlpack.plan(rows, "optimal", max_length=limit, padding_as_is=True).lower_bound_packs
    assert count <= 1.005 * bound


def test_a_list_of_rollouts_comes_back_as_a_list():
    rollouts = [
        {"input_ids": torch.tensor([5, 6, 7]), "advantages": np.array([0.5, 0.5, 1.5])},
        {"input_ids": [8, 9], "advantages": [2.0, 2.0], "reward": 1.0},
    ]
    assert mlpack.pack_dataset(rollouts, 8) == [
        {
            "pack": 0,
            "sample_ids": [1, 0],
            "seq_lengths": [2, 3],
            "input_ids": [8, 9, 5, 6, 7],
            "advantages": [2.0, 2.0, 0.5, 0.5, 1.5],
            "reward": [1.0, None],
        }
    ]
    with pytest.raises(MlpackError, match="row 1: it is a str"):
        mlpack.pack_dataset([rollouts[0], "text"], 8)
