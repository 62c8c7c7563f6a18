"""Megatron Bridge's Parquet, held to a plain reading of what its trainer does with it."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from helpers import bert_rows, documents, failed, faults, read_rows, rewrite, write_rows

import mlpack
from mlpack import MlpackError
from mlpack.torch import FlatCollator, PackedDataset

NEMO = {"format": "nemo", "max_length": 48, "algorithm": "lpfhp", "seed": 1}


def trained_on(folder):
    """For each sequence, its inputs and the targets that count."""
    sequences = []
    for file in [*Path(folder).glob("*.parquet"), *Path(folder).glob("*.pq")]:
        for row in read_rows(file, ["input_ids", "seq_start_id", "loss_mask"]):
            tokens, mask = row["input_ids"], row["loss_mask"]
            assert len(mask) == len(tokens) and row["seq_start_id"][0] == 0
            for start, stop in pairwise([*row["seq_start_id"], len(tokens)]):
                assert mask[stop - 1] == 0
                targets = [tokens[at + 1] if mask[at] else -100 for at in range(start, stop - 1)]
                sequences.append((tokens[start : stop - 1], targets))
    return sorted(sequences)


def with_targets_as(name, row):
    own = {"input_ids": row["input_ids"], "title": row["title"]}
    if name == "labels":
        return row
    return own | {name: [label != -100 for label in row["labels"]]} if name else own


@pytest.mark.parametrize("name", ["labels", "loss_mask", "assistant_masks", None])
def test_the_trainer_sees_the_targets_of_the_source_and_nothing_is_lost(name):
    rows = documents(60)
    write_rows("in", [with_targets_as(name, row) for row in rows])
    mlpack.pack("in", "out", **NEMO, shards=2)
    labels = "labels" if name else "input_ids"
    assert trained_on("out") == sorted((row["input_ids"][:-1], row[labels][1:]) for row in rows)
    assert not faults(mlpack.audit("out", source="in"))
    assert mlpack.unpack("out", "back").format == "nemo"
    assert read_rows("back") == read_rows("in")
    mlpack.write_order("out", "run.parquet", ranks=2, packs_per_rank=2)
    assert not failed(mlpack.check("run.parquet", packed="out"))


def test_split_documents_go_into_it():
    write_rows("in", documents(30, longest=150))
    mlpack.pack("in", "out", **NEMO, too_long="split")
    assert faults(mlpack.audit("out", source="in")) == [("pack.split", "warn")]
    mlpack.unpack("out", "back")
    assert read_rows("back") == read_rows("in")


def test_a_mask_that_disagrees_with_the_labels_fails():
    write_rows("in", documents(20))
    mlpack.pack("in", "out", **NEMO)
    (shard,) = Path("out").glob("*.parquet")
    rewrite(shard, lambda packs: packs[1].update(loss_mask=[1] * len(packs[1]["loss_mask"])))
    assert failed(mlpack.audit(shard)) == {"pack.sound"}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (bert_rows(1, longest=20)[0], "other targets"),
        ({"input_ids": [5, 6, 7], "labels": [0, 1, 1]}, "other targets"),
        ({"input_ids": [5, 6, 7], "label": 1}, "no place for label"),
        ({"input_ids": [5, 6, 7], "loss_mask": [0, 0.5, 1]}, "no place for loss_mask"),
        ({"input_ids": [5, 6, 7], "loss_weights": [1.0, 2.0, 1.0]}, "no place for loss_weights"),
        ({"input_ids": [5, 6, 7], "position_ids": [0, 4, 9]}, "no place for position_ids"),
    ],
)
def test_what_its_trainer_would_go_without_is_refused(row, expected):
    write_rows("in", [row])
    with pytest.raises(MlpackError, match=expected):
        mlpack.pack("in", "out", **NEMO)
    assert not Path("out").exists()


def test_another_packers_file_is_read_with_its_mask_moved_back():
    source = [
        {"input_ids": [5, 6, 7], "labels": [-100, -100, 7]},
        {"input_ids": [8, 9], "labels": [8, 9]},
    ]
    write_rows("source", source)
    row = {"input_ids": [5, 6, 7, 8, 9], "seq_start_id": [0, 3]}
    write_rows("theirs", [row | {"loss_mask": [0, 1, 0, 1, 0]}])
    # The model sees three of the five tokens.
    report = mlpack.audit("theirs", source="source", max_length=3)
    assert (faults(report), report.figures["efficiency"]) == ([], 1)
    assert failed(mlpack.audit("theirs", max_length=2)) == {"pack.limits"}
    mlpack.unpack("theirs", "back")
    assert [row["loss_mask"] for row in read_rows("back")] == [[0, 0, 1], [0, 1]]
    labels = FlatCollator()([PackedDataset("theirs")[0]])["labels"]
    assert labels.tolist() == [[-100, -100, 7, -100, 9]]

    write_rows("unmoved", [row | {"loss_mask": [0, 0, 1, 1, 1]}])
    assert failed(mlpack.audit("unmoved", source="source")) == {"pack.content"}


@pytest.mark.parametrize("command", [["audit"], ["unpack", "-o", "back"], ["pack"]])
def test_the_pickled_form_is_refused_with_the_reason(cli, command):
    np.save("packed.npy", np.array([{"input_ids": [5], "loss_mask": [0], "seq_start_id": [0]}]))
    result = cli(*command, "packed.npy")
    assert result.code == 2 and "pickled" in result.err
