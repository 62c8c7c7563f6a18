"""Sequences that are padded to a multiple, and rows of a fixed length."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers import documents, failed, faults, read_rows, rewrite, write_rows
from tiny_chats import seeded_model
from tiny_trainers import unpacked_loss

import mlpack
from mlpack import MlpackError
from mlpack.hf import unpad
from mlpack.torch import FlatCollator, OnlinePackSampler, PackedDataset, collator_for, verify

ROWS = [row | {"labels": [-100, *row["labels"][1:]]} for row in documents(200)]


def pack(**options):
    source = write_rows("source.parquet", ROWS)
    return mlpack.pack(source, "packed", max_length=64, seed=0, **options)


@pytest.mark.parametrize("format", ["parquet", "nemo"])
def test_the_plan_counts_the_padding_and_the_data_does_not(format):
    summary = pack(multiple_of=16, format=format)
    padded = sum(-(-len(row["input_ids"]) // 16) * 16 for row in ROWS)
    assert summary.packs >= summary.lower_bound_packs >= padded / 64
    assert summary.tokens == sum(len(row["input_ids"]) for row in ROWS)
    (plan,) = mlpack.plan("source.parquet", "optimal", max_length=64, multiple_of=16).plans
    assert (plan.packs, plan.efficiency) == (summary.packs, summary.efficiency)

    report = mlpack.audit("packed", source="source.parquet")
    assert faults(report) == []
    assert report.figures["lower_bound_packs"] == summary.lower_bound_packs
    mlpack.unpack("packed", "back")
    assert read_rows("back", list(ROWS[0])) == ROWS

    dataset = PackedDataset("packed")
    for items in (*([number] for number in range(len(dataset))), *OnlinePackSampler(dataset, 1)):
        boundaries = FlatCollator()(dataset.__getitems__(items))["cu_seq_lens_q"]
        assert boundaries[-1] <= 64
        assert not (boundaries % 16).any()


def test_nemos_trainer_sees_aligned_sequences_and_the_same_targets():
    """It takes all but a sequence's last token as inputs, with the mask of those."""
    pack(multiple_of=16, format="nemo")
    rows = pq.read_table(sorted(Path("packed").glob("*.parquet"))).to_pylist()
    for row in rows:
        cuts = row["seq_start_id"][1:]
        parts = zip(np.split(row["input_ids"], cuts), np.split(row["loss_mask"], cuts), strict=True)
        for sample, (tokens, mask) in zip(row["sample_ids"], parts, strict=True):
            assert (len(tokens) - 1) % 16 == 0
            targets = [label for label in ROWS[sample]["labels"] if label != -100]
            assert tokens[1:][mask[:-1] == 1].tolist() == targets
        assert len(row["input_ids"]) - len(row["seq_start_id"]) <= 64
    (metadata,) = json.loads(Path("packed/_packing_metadata.json").read_text())
    assert metadata["max_samples_per_bin"] == max(len(row["seq_start_id"]) for row in rows)
    assert json.loads(Path("packed/_manifest.json").read_text())["format_version"] == 3


def test_a_loss_on_nemos_padding_fails_the_audit():
    pack(multiple_of=16, format="nemo")
    (shard,) = Path("packed").glob("*.parquet")
    shard = shard.rename("alone.parquet")
    rewrite(shard, lambda rows: [row["loss_mask"].__setitem__(-1, 1) for row in rows])
    assert "pack.sound" in failed(mlpack.audit(shard))


def test_the_limit_must_be_a_multiple():
    with pytest.raises(MlpackError, match="no multiple of 24"):
        pack(multiple_of=24)


@pytest.mark.parametrize("is_unpadded", [False, True])
@pytest.mark.parametrize(
    ("options", "width"),
    [({}, 8), ({"pad_to_length": 400}, 400), ({"pad_to_multiple_of": 50}, 200)],
)
def test_padding_leaves_the_loss_as_it_is_unpacked(options, width, is_unpadded):
    pack(multiple_of=8)
    dataset = PackedDataset("packed")
    model = unpad(seeded_model()) if is_unpadded else seeded_model()
    collator = FlatCollator(**options, multiple_of=8)
    verify(model, collator, dataset)
    batch = collator(dataset.__getitems__([0, 1, 2]))
    info = batch.pop("packing")
    rows = [ROWS[sample] for sample in info.sample_ids]
    assert batch["input_ids"].shape[1] % width == 0
    tokens = [token for row in rows for token in row["input_ids"]]
    assert batch["input_ids"][0, info.token_places].tolist() == tokens
    torch.testing.assert_close(model(**batch).loss, unpacked_loss(seeded_model(), rows))


def test_a_row_is_never_cut_and_an_encoder_is_not_padded_inside():
    pack(multiple_of=8)
    dataset = PackedDataset("packed")
    with pytest.raises(MlpackError, match="needs a row of"):
        FlatCollator(pad_to_length=64)(dataset.__getitems__([0, 1, 2]))
    batch = collator_for(unpad(seeded_model("bert")), dataset)(dataset.__getitems__([0, 1]))
    assert batch["packing"].token_places is None
