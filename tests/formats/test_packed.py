import json
from pathlib import Path

import h5py
import numpy as np
import protobuf_peer as peer
import pytest
from helpers import ROOT, as_multiset, bert_rows, failed, read_rows, statuses, write_rows

import mlpack
from mlpack import MlpackError
from mlpack.common.choices import FormatName
from mlpack.formats.packed.format import ShardShape
from mlpack.formats.packed.registry import format_named
from mlpack.sources.packed.data import PackedData


def plain_crc32c(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


@pytest.fixture
def small():
    rows = bert_rows(40, longest=100)
    return rows, write_rows("small.parquet", rows)


@pytest.mark.parametrize(
    "name", [name for name in FormatName if name != "nemo"]
)  # it holds no BERT
def test_pack_then_unpack_is_exact_and_every_command_works(bert, name):
    mlpack.pack(bert, "out", format=name, shards=4)
    mlpack.unpack("out", "back")
    assert read_rows("back") == read_rows(bert)
    mlpack.write_order("out", "run.parquet", ranks=2, packs_per_rank=4)
    assert not failed(mlpack.check("run.parquet", packed="out"))
    assert mlpack.audit("out", source=bert, strict=True).verdict == "pass"


@pytest.mark.slow
def test_vendors_own_files_unpack_to_their_twins(data):
    twins = {
        "wiki_512_nvidia_packed": "wiki_512_tfrecord",
        "graphcore_128/sample_text_packed.tfrecord": "graphcore_128/sample_text.tfrecord",
    }
    for theirs, twin in twins.items():
        mlpack.unpack(data / theirs, "theirs", overwrite=True)
        mlpack.pack(data / twin, "packed", overwrite=True)
        mlpack.unpack("packed", "ours", overwrite=True)
        assert as_multiset(read_rows("theirs")) == as_multiset(read_rows("ours"))
    with pytest.raises(MlpackError, match="row"):
        mlpack.unpack(data / "wiki_512_nvidia_packed_corrupt", "never")
    assert not Path("never").exists()


@pytest.mark.slow
def test_datasets_reads_our_parquet(packed):
    from datasets import load_dataset

    loaded = load_dataset(
        "parquet", data_files=f"{packed}/*.parquet", split="train", cache_dir="cache"
    )
    assert list(loaded["pack"]) == list(range(len(loaded)))
    assert sum(loaded[0]["seq_lengths"]) == len(loaded[0]["input_ids"])


@pytest.mark.parametrize("name", ["graphcore", "habana"])
def test_packs_over_the_masked_budget_are_repacked_not_dropped(name):
    heavy = {
        "input_ids": [101, *range(1000, 1038), 102],
        "segment_ids": [0] * 40,
        "masked_lm_positions": list(range(1, 16)),
    }
    rows = [
        heavy | {"masked_lm_ids": [n + 1] * 15, "next_sentence_labels": n % 2} for n in range(30)
    ]
    assert mlpack.pack(write_rows("in", rows), "out", format=name, max_length=128).packs == 30
    mlpack.unpack("out", "back")
    assert read_rows("back") == rows


@pytest.mark.parametrize(
    ("change", "options", "expected"),
    [
        ({"input_ids": [101, 40_000, 102, 7, 102]}, {}, "40,000"),
        ({"extra": 1}, {}, "no place for extra"),
        ({"masked_lm_ids": None}, {}, "masked_lm_ids"),
        ({}, {"max_per_pack": 4}, "at most 3"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_before_writing(change, options, expected):
    write_rows("in", [bert_rows(1, longest=5)[0] | change])
    with pytest.raises(MlpackError, match=expected):
        mlpack.pack("in", "out", format="nvidia", **options)
    assert not Path("out").exists()


class StandInLoader:
    """As NVIDIA's: shuffled files dealt to ranks, each permuted, less its last partial batch."""

    def __init__(self, folder, rank, ranks, seed, batch):
        files = sorted(path for path in Path(folder).iterdir() if "part_" in path.name)
        self.files, self.batch = np.random.default_rng(seed).permutation(files)[rank::ranks], batch
        self.rng = np.random.default_rng((seed, rank))

    def __iter__(self):
        for path in self.files:
            with h5py.File(path) as file:
                rows = self.rng.permutation(len(file["input_ids"]))
            for start in range(0, len(rows) - self.batch + 1, self.batch):
                yield path, rows[start : start + self.batch]


@pytest.mark.parametrize("with_manifest", [True, False])
def test_the_documented_patch_writes_a_trace_that_check_expands(bert, with_manifest):
    summary = mlpack.pack(bert, "out", format="nvidia", shards=40, seed=0)
    for sidecar in [] if with_manifest else Path("out").glob("_*"):
        sidecar.unlink()
    patch = (ROOT / "docs/pack-bert.md").read_text().split("```python\n")[1].split("```")[0]
    assert len(patch.strip().splitlines()) <= 10
    names = {}
    exec(patch, names)
    for run in range(2):
        for rank in range(4):
            for step, (path, rows) in enumerate(StandInLoader("out", rank, 4, run, 4)):
                names["trace_rows"](f"run_{run}", rank, step, path, rows)
    report = mlpack.check(["run_0", "run_1"], packed="out", batch_size=16 * summary.ratio)
    assert not failed(report)
    assert statuses(report, "coverage.packs") == statuses(report, "batch.size") == {"pass"}
    assert failed(mlpack.check(["run_0"], packed="out", batch_size=16)) == {"batch.size"}


def test_we_write_graphcores_packs_as_graphcore_did(data):
    real = data / "graphcore_128" / "sample_text_packed.tfrecord"
    packs = [batch for _, batch in PackedData(real).batches(real)]
    shape = ShardShape(packs=44, max_length=128, max_per_pack=3, masked_slots=20)
    format_named("graphcore").write(Path("ours.tfrecord"), packs, shape)
    assert list(peer.read("ours.tfrecord")) == list(peer.read(real))
    assert Path("ours.index").read_text() == real.with_suffix(".index").read_text()


def examples_in_nvidia_pack(pack):
    start = 0
    slot = 0
    for number, length in enumerate(pack["packed_input_len"]):
        tokens = slice(start, start + length)
        masked = slice(slot, slot + pack["packed_masked_lm_len"][number])
        yield {
            "input_ids": pack["input_ids"][tokens],
            "segment_ids": pack["segment_ids"][tokens],
            "masked_lm_positions": [at - start for at in pack["masked_lm_positions"][masked]],
            "masked_lm_ids": pack["masked_lm_ids"][masked],
            "next_sentence_labels": pack["next_sentence_labels"][number],
        }
        start = tokens.stop
        slot = masked.stop


def test_h5py_reads_our_nvidia_files(small):
    rows, source = small
    mlpack.pack(source, "out", format="nvidia", max_length=128, shards=3)
    opened_by_trainer = sorted(path for path in Path("out").iterdir() if "part" in path.name)
    assert [path.name for path in opened_by_trainer] == ["part_00000", "part_00001", "part_00002"]
    found = []
    for path in opened_by_trainer:
        with h5py.File(path) as file:
            for name in file:
                is_narrow = name in ("segment_ids", "next_sentence_labels")
                assert h5py.check_vlen_dtype(file[name].dtype) == ("i1" if is_narrow else "i2")
            for row in range(len(file["input_ids"])):
                pack = {name: file[name][row].tolist() for name in file}
                assert pack["packed_input_len"] == sorted(pack["packed_input_len"])
                found += examples_in_nvidia_pack(pack)
    assert as_multiset(found) == as_multiset(rows)


def examples_in_habana_pack(pack):
    for slot in np.flatnonzero(pack["next_sentence_weights"] == 1.0):
        own = pack["input_mask"] == slot + 1
        masked = pack["masked_lm_weights"] == slot + 1
        start = pack["next_sentence_positions"][slot]
        assert pack["positions"][own].tolist() == list(range(own.sum()))
        yield {
            "input_ids": pack["input_ids"][own].tolist(),
            "segment_ids": pack["segment_ids"][own].tolist(),
            "masked_lm_positions": (pack["masked_lm_positions"][masked] - start).tolist(),
            "masked_lm_ids": pack["masked_lm_ids"][masked].tolist(),
            "next_sentence_labels": int(pack["next_sentence_labels"][slot]),
        }


def test_protobuf_and_a_plain_crc_read_our_habana_files(small):
    rows, source = small
    summary = mlpack.pack(source, "out", format="habana", max_length=128)
    assert peer.masked(plain_crc32c(b"123456789")) == 0xC78AB0E5
    found = []
    for record in peer.read("out/strategy_mixed_part_0", plain_crc32c):
        pack = {name: np.array(list(values)) for name, values in record.items()}
        assert len(pack["input_ids"]) == 128
        assert len(pack["masked_lm_ids"]) == 23
        assert len(pack["next_sentence_labels"]) == 3
        found += examples_in_habana_pack(pack)
    assert as_multiset(found) == as_multiset(rows)
    assert json.loads(Path("out_metadata.json").read_text())["avg_seq_per_sample"] == summary.ratio


def test_habanas_metadata_is_held_against_the_data(small):
    _, source = small
    mlpack.pack(source, "out", format="habana", max_length=128)
    Path("out_metadata.json").write_text('{"avg_seq_per_sample": 9}')
    assert failed(mlpack.audit("out")) == {"pack.manifest"}
    with pytest.raises(MlpackError, match="did not write this file"):
        mlpack.pack(source, "out", format="habana", overwrite=True)
