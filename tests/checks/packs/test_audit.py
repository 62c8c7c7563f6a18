import json
import shutil
from pathlib import Path

import h5py
import pytest
from helpers import FIXTURES, bert_rows, failed, message, read_rows, statuses, write_rows

import mlpack


@pytest.fixture
def theirs(packed):
    return Path(shutil.copytree(packed, "theirs"))


def edit_manifest(folder, **changes):
    path = folder / "_manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "source", ["wiki_512_tfrecord", "wiki_512_hdf5_fixed", "wiki_512_hdf5_varlen"]
)
def test_nvidias_packs_pass_against_each_copy(data, source):
    report = mlpack.audit(
        data / "wiki_512_nvidia_packed", source=data / source, claim=2.22, strict=True
    )
    assert report.verdict == "pass"
    assert (
        report.figures["packs"],
        round(report.figures["ratio"], 3),
        report.figures["lower_bound_packs"],
    ) == (
        1944,
        2.219,
        1904,
    )


@pytest.mark.parametrize(
    ("claim", "expected"), [(2.0, {"pack.claim"}), (2.5, {"pack.claim", "pack.bound"})]
)
def test_wrong_and_impossible_claims(data, claim, expected):
    assert failed(mlpack.audit(data / "wiki_512_nvidia_packed", claim=claim)) == expected


@pytest.mark.parametrize("source", [None, "wiki_512_tfrecord"])
def test_the_corrupt_twin_fails(data, source):
    report = mlpack.audit(data / "wiki_512_nvidia_packed_corrupt", source=source and data / source)
    assert "459 packs over 512 tokens (assumed" in message(report, "pack.limits")
    assert "in 988 packs, the lengths disagree" in message(report, "pack.sound")


def test_graphcores_sample_passes(data):
    report = mlpack.audit(
        data / "graphcore_128/sample_text_packed.tfrecord",
        source=data / "graphcore_128/sample_text.tfrecord",
    )
    assert (report.verdict, report.figures["sequences"], report.figures["packs"]) == (
        "pass",
        45,
        44,
    )


def test_the_fixtures():
    folder = FIXTURES / "audit"
    assert mlpack.audit(folder / "sound", source=folder / "source.parquet").verdict == "pass"
    assert failed(mlpack.audit(folder / "damaged", source=folder / "source.parquet")) == {
        "pack.sound",
        "pack.content",
    }


@pytest.mark.parametrize(
    ("column", "place", "change", "rule"),
    [
        ("input_ids", 2, 1, "pack.content"),
        ("next_sentence_labels", 0, 1, "pack.content"),
        ("input_ids", 0, 1, "pack.sound"),
        ("seq_lengths", 0, 1, "pack.sound"),
        ("masked_lm_positions", 0, 600, "pack.sound"),
    ],
)
def test_one_changed_value_is_found_and_located(theirs, bert, column, place, change, rule):
    rows = read_rows(theirs / "part-00001.parquet")
    rows[17][column][place] ^= change
    write_rows(theirs / "part-00001.parquet", rows)
    assert "pack.checksums" in failed(mlpack.audit(theirs))
    (theirs / "_manifest.json").unlink()
    assert "part-00001.parquet row 17" in message(mlpack.audit(theirs, source=bert), rule)


def test_a_removed_pack(theirs, bert):
    rows = read_rows(theirs / "part-00000.parquet")
    removed = rows.pop(5)["sample_ids"]
    write_rows(theirs / "part-00000.parquet", rows)
    report = mlpack.audit(theirs, source=bert)
    assert {"pack.ids", "pack.content"} <= failed(report)
    assert report.figures["content"] == {
        "intact": 3000 - len(removed),
        "missing": len(removed),
        "repeated": 0,
        "altered_or_foreign": 0,
    }
    assert f"part-{removed[0] // 1000}.parquet row {removed[0] % 1000}" in message(
        report, "pack.content"
    )


def test_a_copied_shard_is_found_without_a_source(bert):
    mlpack.pack(bert, "out", format="nvidia", shards=3)
    for sidecar in Path("out").glob("_*"):
        sidecar.unlink()
    shutil.copy("out/part_00000", "out/part_00003")
    assert failed(mlpack.audit("out")) == {"pack.copies"}
    with h5py.File("out/part_00000") as file:
        assert mlpack.audit("out", source=bert).figures["content"]["repeated"] == sum(
            map(len, file["packed_input_len"])
        )


@pytest.mark.parametrize(
    "change",
    [{"ratio": 2.5}, {"packs": 1}, {"max_length": 1024}, {"algorithm": "lpfhp"}, {"truncated": 1}],
)
def test_an_edited_manifest(theirs, change):
    edit_manifest(theirs, **change)
    report = mlpack.audit(theirs)
    assert failed(report) == {"pack.manifest"}
    assert report.figures["sequences"] == 3000


def test_a_manifest_cannot_choose_a_path(theirs):
    edit_manifest(theirs, sidecars=[{"name": "/dev/zero", "bytes": 0, "sha256": ""}])
    assert "/dev/zero is in the manifest, but missing" in message(
        mlpack.audit(theirs), "pack.checksums"
    )


def test_an_unreadable_shard_fails_its_checksum(theirs):
    content = bytearray((theirs / "part-00000.parquet").read_bytes())
    content[len(content) // 2] ^= 1
    (theirs / "part-00000.parquet").write_bytes(content)
    assert failed(mlpack.audit(theirs)) == failed(mlpack.check(packed=theirs)) == {"pack.checksums"}


def test_truncation_must_be_disclosed(bert):
    mlpack.pack(bert, "out", max_length=256, too_long="truncate")
    assert statuses(mlpack.check(packed="out"), "pack.disclosed") == {"warn"}
    edit_manifest(Path("out"), truncated=0)
    assert "pack.disclosed" in failed(mlpack.check(packed="out"))


def test_limits_and_the_factor_of_two(packed):
    assert (
        failed(mlpack.audit(packed, max_length=511))
        == failed(mlpack.audit(packed, max_per_pack=2))
        == {"pack.limits"}
    )
    Path("t.csv").write_text("length,count\n4,100\n")
    for algorithm, status in (("nnlshp", "pass"), ("lpfhp", "warn")):
        mlpack.pack("t.csv", algorithm, max_length=8, algorithm=algorithm)
        assert statuses(mlpack.audit(algorithm, source="t.csv", claim=2), "pack.factor") == {status}


def test_a_source_may_repeat_itself():
    mlpack.pack(write_rows("in", bert_rows(20) * 2), "out")
    assert mlpack.audit("out", source="in").verdict == "pass"
    assert statuses(mlpack.audit("out"), "pack.copies") == {"warn"}


def test_sorted_packs_are_a_warning(packed):
    write_rows("sorted.parquet", sorted(read_rows(packed), key=lambda row: row["seq_lengths"]))
    assert statuses(mlpack.audit("sorted.parquet"), "pack.stored_order") == {"warn"}
    assert statuses(mlpack.audit(packed), "pack.stored_order") == {"pass"}


@pytest.mark.slow
def test_data_packed_by_trl():
    from datasets import Dataset
    from trl import pack_dataset

    rows = [
        {"input_ids": row["input_ids"], "labels": row["segment_ids"]}
        for row in bert_rows(200, longest=60)
    ]
    pack_dataset(Dataset.from_list(rows), 64).to_parquet("trl.parquet")
    unknown = mlpack.audit("trl.parquet", source=write_rows("in", rows))
    assert (unknown.verdict, unknown.figures["efficiency"], statuses(unknown, "pack.bound")) == (
        "pass",
        None,
        {"skip"},
    )
    assert "--max-length" in message(unknown, "pack.limits")
    assert statuses(mlpack.audit("trl.parquet", max_length=64), "pack.limits") == {"pass"}


@pytest.mark.parametrize(
    ("positions", "status"),
    [([0, 1, 0, 1], "pass"), ([2, 3, 2, 3], "pass"), ([0, 1, 2, 3], "fail")],
)
def test_position_ids_must_restart(positions, status):
    write_rows(
        "packs", [{"input_ids": [5, 6, 7, 8], "seq_lengths": [2, 2], "position_ids": positions}]
    )
    assert statuses(mlpack.audit("packs"), "pack.sound") == {status}


@pytest.mark.parametrize(
    ("params", "rows", "seconds", "devices", "published"),
    [(5.3e11, 1920, 60.1, 2240, 92.9), (1.75e11, 1536, 32, 1024, 100.8)],
)
def test_published_throughput(params, rows, seconds, devices, published):
    write_rows("packs", [{"input_ids": [1] * 1024, "seq_lengths": [512, 512]}])
    machine = {
        "params": params,
        "packs_per_step": rows,
        "step_seconds": seconds,
        "devices": devices,
    }
    rates = mlpack.audit("packs", max_length=2048, **machine).figures["throughput"]
    found = [
        rates[a][b]["teraflops_per_device"]
        for a, b in (("packed", "all_slots"), ("packed", "real_tokens"), ("padded", "real_tokens"))
    ]
    assert found == pytest.approx([published, published / 2, published / 4], abs=0.05)


def test_another_vocabulary_has_its_own_markers():
    rows = [row | {"input_ids": [2, *row["input_ids"][1:-1], 3]} for row in bert_rows(100)]
    mlpack.pack(write_rows("in", rows), "out")
    assert statuses(mlpack.audit("out"), "pack.sound") == {"pass"}
    packs = read_rows("out")
    packs[4]["input_ids"][-1] = 9
    assert "row 4" in message(mlpack.audit(write_rows("edited", packs)), "pack.sound")


def test_types_that_were_widened_across_shards_are_not_called_altered():
    Path("in").mkdir()
    Path("in/a.jsonl").write_text(
        '{"input_ids": [1], "score": 1, "meta": {"a": 1}, "note": null}\n'
    )
    Path("in/b.jsonl").write_text(
        '{"input_ids": [2], "score": 1.5, "meta": {"b": "x"}, "note": "y"}\n'
    )
    mlpack.pack("in", "out", max_length=2)
    assert mlpack.audit("out", source="in").verdict == "pass"


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        (1.0, set()),
        (1.1, {"pack.claim"}),
        (2.0, {"pack.claim"}),
        (2.1, {"pack.claim", "pack.bound"}),
    ],
)
def test_a_claim_must_be_the_measured_ratio_and_a_possible_one(claim, expected):
    """Ten sequences of half a row, each in a pack of its own: 1 is true, and 2 is the most."""
    packs = [{"input_ids": [number] * 4, "seq_lengths": [4]} for number in range(10)]
    report = mlpack.audit(write_rows("packs", packs), max_length=8, claim=claim)
    assert failed(report) == expected
    assert report.figures["lower_bound_packs"] == 5
    assert statuses(report, "pack.claim") | statuses(report, "pack.bound") <= {"pass", "fail"}


def test_a_damaged_id_sidecar_is_a_finding(bert):
    mlpack.pack(bert, "out", format="nvidia")
    Path("out/_sample_ids.parquet").write_bytes(b"PAR1 and nothing else")
    assert failed(mlpack.audit("out")) == {"pack.checksums"}


def test_a_report_cannot_replace_what_was_audited(theirs, bert):
    report = mlpack.audit(theirs / "part-*.parquet", source=bert)
    for path in (theirs / "part-00000.parquet", bert / "part-0.parquet"):
        with pytest.raises(mlpack.MlpackError, match="overwrite an input"):
            mlpack.write_report(report, path, "html")
