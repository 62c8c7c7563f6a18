"""`--too-long split` loses no token, and every command follows the pieces."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import (
    FIXTURES,
    bert_rows,
    contents,
    documents,
    failed,
    faults,
    message,
    read_rows,
    rewrite,
    statuses,
    write_rows,
)

import mlpack
from mlpack import MlpackError
from mlpack.torch import FlatCollator, OnlinePackSampler, PackedDataset, PackLoader, PackSampler

SHARD = "out/part-00000.parquet"
SPLIT = {"max_length": 16, "too_long": "split", "algorithm": "lpfhp", "seed": 1}


@pytest.fixture
def rows():
    rows = documents(300, longest=50)
    for row in rows:
        row["position_ids"] = list(range(len(row["input_ids"])))
    write_rows("in/a.parquet", rows[:100])
    write_rows("in/b.parquet", rows[100:])
    return rows


def test_pieces_are_full_rows_and_a_remainder_and_join_again(rows):
    summary = mlpack.pack("in", "out", **SPLIT)
    found = {}
    for pack in read_rows("out"):
        assert len(pack["input_ids"]) <= 16
        tokens = np.split(pack["input_ids"], np.cumsum(pack["seq_lengths"])[:-1])
        for sample, offset, own in zip(
            pack["sample_ids"], pack["piece_offsets"], tokens, strict=True
        ):
            found[sample, offset] = own.tolist()
        assert pack["position_ids"] == [place for own in tokens for place in range(len(own))]
    assert found == {
        (sample, start): row["input_ids"][start : start + 16]
        for sample, row in enumerate(rows)
        for start in range(0, len(row["input_ids"]), 16)
    }
    assert summary.split_sequences == sum(len(row["input_ids"]) > 16 for row in rows)
    assert (summary.sequences, summary.tokens_lost) == (len(found), 0)
    assert (
        mlpack.plan("in", "lpfhp", max_length=16, too_long="split").plans[0].packs == summary.packs
    )
    assert mlpack.unpack("out", "back").sequences == len(rows)
    assert read_rows("back") == rows


def test_little_memory_gives_the_same_pieces_and_the_same_sequences(rows):
    mlpack.pack("in", "out", **SPLIT, shards=3)
    mlpack.pack("in", "spilled", **SPLIT, shards=3, memory="2kB")
    assert contents("out") == contents("spilled")
    mlpack.unpack("out", "back", memory="2kB")
    assert read_rows("back") == rows


def test_empty_sequences_may_be_dropped_beside_split_ones():
    rows = [{"input_ids": tokens} for tokens in ([], list(range(40)), [], [7], list(range(32)))]
    write_rows("in", rows)
    mlpack.pack("in", "out", **SPLIT, drop_empty=True)
    assert not failed(mlpack.audit("out", source="in"))
    mlpack.unpack("out", "back")
    assert read_rows("back") == [row for row in rows if row["input_ids"]]


def test_bare_lengths_are_split_too():
    Path("lengths.csv").write_text("length,count\n40,3\n5,2\n")
    summary = mlpack.pack("lengths.csv", "out", **SPLIT)
    assert (summary.sequences, summary.tokens) == (11, 130)
    assert mlpack.plan("lengths.csv", max_length=16, too_long="split").sequences == 11
    assert not failed(mlpack.audit("out", source="lengths.csv"))
    mlpack.unpack("out", "back")
    assert sorted(row["length"] for row in read_rows("back")) == [5, 5, 40, 40, 40]


@pytest.mark.parametrize("action", ["truncate", "drop"])
def test_the_share_of_lost_tokens_is_printed(rows, cli, action):
    lengths = np.array([len(row["input_ids"]) for row in rows])
    lost = (lengths - 16).clip(0).sum() if action == "truncate" else lengths[lengths > 16].sum()
    for command in ("pack", "plan"):
        result = cli(command, "in", "--max-length", 16, "--too-long", action, "--algo", "lpfhp")
        assert f"{lost / lengths.sum():.2%}" in result.out


def test_only_data_with_pieces_has_the_new_version(rows):
    versions = []
    for max_length in (16, 50):
        mlpack.pack("in", "out", **SPLIT | {"max_length": max_length}, overwrite=True)
        versions.append(json.loads(Path("out/_manifest.json").read_text())["format_version"])
    assert versions == [2, 1]
    assert statuses(mlpack.audit("out"), "pack.split") == {"pass"}


def test_a_source_may_keep_a_column_named_like_the_offsets_unless_it_is_split():
    rows = [{"input_ids": list(range(20)), "piece_offsets": 7}]
    write_rows("in", rows)
    with pytest.raises(MlpackError, match="Rename that column"):
        mlpack.pack("in", "out", **SPLIT)
    mlpack.pack("in", "out")
    mlpack.unpack("out", "back")
    assert read_rows("back") == rows


def test_masked_examples_are_not_split():
    write_rows("in", bert_rows(5, longest=60))
    with pytest.raises(MlpackError, match="cannot be split"):
        mlpack.pack("in", "out", **SPLIT)


def test_an_audit_compares_whole_sequences_and_warns_of_the_rules(rows):
    mlpack.pack("in", "out", **SPLIT)
    report = mlpack.audit("out", source="in")
    assert faults(report) == faults(mlpack.audit("out")) == [("pack.split", "warn")]
    assert report.figures["content"]["intact"] == len(rows)
    assert "not among the listed choices" in message(report, "pack.split")


def test_pieces_need_no_manifest_to_be_compared(rows):
    pq.write_table(mlpack.pack_dataset(pq.read_table("in"), **SPLIT), "alone.parquet")
    assert faults(mlpack.audit("alone.parquet", source="in")) == [("pack.split", "warn")]


def _swap_second_pieces(packs):
    first, second, *_ = (pack for pack in packs if pack["piece_offsets"] == [16])
    first["sample_ids"], second["sample_ids"] = second["sample_ids"], first["sample_ids"]


def _lose_a_middle_piece(packs):
    long_ids = {pack["sample_ids"][0] for pack in packs if pack["piece_offsets"] == [32]}
    packs.remove(
        next(p for p in packs if p["piece_offsets"] == [16] and p["sample_ids"][0] in long_ids)
    )


@pytest.mark.parametrize(
    ("change", "expected"),
    [(_swap_second_pieces, {"pack.content"}), (_lose_a_middle_piece, {"pack.content", "pack.ids"})],
)
def test_pieces_that_do_not_make_up_their_sequence_fail(rows, change, expected):
    mlpack.pack("in", "out", **SPLIT)
    Path("out/_manifest.json").unlink()
    rewrite(SHARD, change)
    assert failed(mlpack.audit("out", source="in", max_length=16, too_long="split")) == expected


def test_unpack_refuses_a_sequence_with_a_gap(rows):
    mlpack.pack("in", "out", **SPLIT)
    rewrite(SHARD, _lose_a_middle_piece)
    with pytest.raises(MlpackError, match="leave a gap"):
        mlpack.unpack(SHARD, "back")


@pytest.mark.parametrize("known", [{"packed": "out"}, {"source": "in"}, {"samples": 300}])
def test_honest_runs_on_pieces_pass(rows, known):
    mlpack.pack("in", "out", **SPLIT)
    for seed in (1, 2):
        mlpack.write_order("out", f"{seed}.csv", ranks=2, packs_per_rank=4, epochs=2, seed=seed)
    report = mlpack.check(["1.csv", "2.csv"], epochs=2, **known)
    assert not failed(report)
    assert statuses(report, "coverage.repeated") == statuses(report, "coverage.missing") == {"pass"}


@pytest.mark.parametrize("pieces", [1, 2])
def test_a_run_that_leaves_out_the_later_pieces_is_a_cut_off(rows, pieces):
    mlpack.pack("in", "out", **SPLIT)
    mlpack.write_order("out", "run.parquet", ranks=2, packs_per_rank=4, seed=1)
    assert statuses(mlpack.check("run.parquet", source="in"), "order.cut_off") == {"pass"}
    write_rows("cut", [row for row in read_rows("run.parquet") if row["offset"] < 16 * pieces])
    expected = f"truncated every sequence longer than {16 * pieces}"
    assert expected in message(mlpack.check("cut", source="in"), "order.cut_off")


def test_coverage_names_the_piece_that_was_repeated_or_missed(rows):
    mlpack.pack("in", "out", **SPLIT)
    mlpack.write_order("out", "run.parquet", ranks=2, packs_per_rank=4, seed=1)
    planned = read_rows("run.parquet")
    third = next(row for row in planned if (row["offset"], row["length"]) == (32, 16))
    third["offset"] = 16
    write_rows("wrong.parquet", planned)
    report = mlpack.check("wrong.parquet", packed="out", epochs=1)
    assert f"{third['sample']} from token 16" in message(report, "coverage.repeated")
    assert f"{third['sample']} from token 32" in message(report, "coverage.missing")

    third["offset"] = 17
    write_rows("wrong.parquet", planned)
    assert "from token 17" in message(
        mlpack.check("wrong.parquet", packed="out"), "coverage.unknown"
    )
    pq.write_table(pq.read_table("run.parquet").drop_columns("offset"), "bare.parquet")
    with pytest.raises(MlpackError, match="column named offset"):
        mlpack.check("bare.parquet", packed="out")


@pytest.mark.parametrize(
    ("sampler", "known"), [(PackSampler, {"packed": "out"}), (OnlinePackSampler, {"source": "in"})]
)
def test_a_loader_records_the_offsets(rows, sampler, known):
    mlpack.pack("in", "out", **SPLIT)
    loader = PackLoader(sampler(PackedDataset("out"), 8, seed=1), FlatCollator(), trace="run")
    batches = list(mlpack.trace(loader, "wrapped"))
    assert max(batch["position_ids"].max() for batch in batches) == 15
    for trace in ("run", "wrapped"):
        report = mlpack.check(trace, epochs=1, **known)
        assert not failed(report) and statuses(report, "coverage.missing") == {"pass"}


def test_the_stored_version_with_pieces_opens_whole():
    shutil.copytree(FIXTURES / "stored_v2", "stored")
    assert not failed(mlpack.audit("stored/split", source="stored/chats.jsonl"))
    assert mlpack.unpack("stored/split", "back").sequences == 20
    assert mlpack.pack(
        "stored/chats.jsonl", "stored/split", max_length=8, too_long="split"
    ).already_done
