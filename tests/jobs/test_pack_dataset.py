"""`pack_dataset` gives what `pack` writes for the rows that a data set shows."""

import datasets
import pyarrow as pa
import pytest
from helpers import bert_rows, documents, padded, read_rows, write_rows

import mlpack
from mlpack import MlpackError
from mlpack.sequences import stacked

OPTIONS = {"max_length": 48, "algorithm": "lpfhp", "seed": 1}
VIEWS = {
    "whole": lambda data: data,
    "slice": lambda data: data.select(range(10, 90)),
    "shuffled": lambda data: data.shuffle(seed=0),
    "repeated": lambda data: data.select([5, 5, 150, 2]),
    "filtered": lambda data: data.shuffle(seed=0).filter(lambda row: row["input_ids"][0] % 2),
    "joined": lambda data: datasets.concatenate_datasets([data.select([9, 3]), data]),
    "for torch": lambda data: data.shuffle(seed=1).with_format("torch"),
}


def written(rows, **options):
    mlpack.pack(write_rows("in", rows), "out", **options)
    return read_rows("out")


@pytest.mark.parametrize("view", VIEWS)
def test_a_selection_or_a_shuffle_is_honoured(view, monkeypatch):
    monkeypatch.setattr(stacked, "_CHUNK_BYTES", 1)
    rows = documents(200)
    parts = [datasets.Dataset.from_list(rows[start : start + 50]) for start in range(0, 200, 50)]
    shown = VIEWS[view](datasets.concatenate_datasets(parts))
    packed = mlpack.pack_dataset(shown, **OPTIONS)
    assert isinstance(packed, datasets.Dataset)
    assert list(packed) == written(list(shown.with_format(None)), **OPTIONS)
    assert mlpack.plan(shown, "lpfhp", max_length=48).plans[0].packs == len(packed)


def test_a_table_of_padded_examples_gives_a_table():
    rows = [padded(row) for row in bert_rows(60)]
    packed = mlpack.pack_dataset(pa.Table.from_pylist(rows), algorithm="lpfhp", seed=1)
    assert packed.to_pylist() == written(rows, algorithm="lpfhp", seed=1)


@pytest.mark.parametrize("too_long", ["truncate", "drop", "split"])
def test_long_sequences_are_treated_as_by_pack_and_losses_are_told(too_long, recwarn):
    rows = documents(80, longest=120)
    packed = mlpack.pack_dataset(pa.Table.from_pylist(rows), **OPTIONS, too_long=too_long)
    assert packed.to_pylist() == written(rows, **OPTIONS, too_long=too_long)
    is_told = any("of the tokens" in str(warning.message) for warning in recwarn)
    assert is_told == (too_long != "split")


def test_what_cannot_be_packed_says_why():
    data = datasets.Dataset.from_list(documents(5))
    refused = {
        "one split": datasets.DatasetDict(train=data),
        "has a transform": data.with_transform(lambda batch: batch),
        "no sequences": data.select([]),
        "already packed": mlpack.pack_dataset(data, **OPTIONS),
        "'input_ids' is missing": data.remove_columns("input_ids"),
        "row 1 .*over the max length": pa.table({"input_ids": [[1], [2] * 49]}),
    }
    for expected, given in refused.items():
        with pytest.raises(MlpackError, match=expected):
            mlpack.pack_dataset(given, **OPTIONS)
