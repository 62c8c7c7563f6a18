import json
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import round_trip, statuses, write_rows

import mlpack
from mlpack import MlpackError


def test_natural_order_strays_and_unreadable_files():
    for number in (10, 2):
        write_rows(f"in/part-{number}", [{"input_ids": [number]}])
    for name in ("README.md", "_SUCCESS", ".hidden", "x.index", "stats.json"):
        Path("in", name).write_text('{"rows": 2}')
    Path("in/README.md").write_text("# Data")
    Path("in/x.index").write_text("0 10")
    assert round_trip("in/*") == round_trip("in") == [{"input_ids": [2]}, {"input_ids": [10]}]
    assert len(mlpack.pack("in", "packed").passed_over) == 5
    Path("in/part-3").write_bytes(b"\1garbage")
    with pytest.raises(MlpackError, match="part-3"):
        mlpack.pack("in", "out")


@pytest.mark.slow
def test_splits_are_never_mixed():
    from datasets import Dataset, DatasetDict

    splits = {"train": [{"input_ids": [1]}], "holdout": [{"input_ids": [2]}]}
    DatasetDict({name: Dataset.from_list(rows) for name, rows in splits.items()}).save_to_disk(
        "saved"
    )
    write_rows("flat/part_0", splits["train"])
    write_rows("flat/part_eval_10k", splits["holdout"])
    for folder in ("saved", "flat"):
        with pytest.raises(MlpackError, match="`split`"):
            mlpack.pack(folder, "out")
        assert round_trip(folder, split="train") == splits["train"]


ROWS = [{"input_ids": [number + 1] * (1 + number % 4)} for number in range(12)]


def write_lines(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_megatron(prefix):
    Path(prefix).parent.mkdir(parents=True, exist_ok=True)
    index = struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 8, 1, 2) + struct.pack("<iqqq", 2, 0, 0, 1)
    Path(f"{prefix}.idx").write_bytes(index)
    Path(f"{prefix}.bin").write_bytes(struct.pack("<HH", len(prefix), 7))


def test_the_summary_and_the_manifest_list_what_was_read_and_passed_over(cli):
    write_lines("in/a.jsonl", ROWS[:5])
    write_rows("in/more/b.parquet", ROWS[5:])
    write_lines("in/.ipynb_checkpoints/a.jsonl", ROWS)
    write_lines("in/validation.jsonl", ROWS)
    Path("in/README.md").write_text("length,count\n3,4\n")
    text = cli("pack", "in", "--split", "train").out
    assert "a.jsonl (5 rows), more/b.parquet (7 rows)" in text
    manifest = json.loads(Path("in_packed/_manifest.json").read_text())
    for listing in (manifest, cli("pack", "in", "--split", "train", "--json").json):
        assert [file["rows"] for file in listing["files_read"]] == [5, 7]
        assert listing["passed_over"] == ["README.md", "validation.jsonl", ".ipynb_checkpoints/"]


@pytest.mark.slow
def test_a_saved_data_set_is_what_its_state_lists():
    from datasets import Dataset, load_from_disk

    Dataset.from_list(ROWS).save_to_disk("saved", num_shards=3)
    Dataset.from_list(ROWS[:6]).save_to_disk("saved", num_shards=2)
    assert round_trip("saved") == load_from_disk("saved").to_list() == ROWS[:6]
    Path("saved/data-00001-of-00002.arrow").unlink()
    with pytest.raises(MlpackError, match=r"state\.json.*data-00001-of-00002"):
        mlpack.pack("saved", "out")


@pytest.mark.slow
def test_a_split_of_an_earlier_save_is_left_out():
    from datasets import Dataset, DatasetDict

    DatasetDict({"old": Dataset.from_list(ROWS)}).save_to_disk("saved")
    DatasetDict({"train": Dataset.from_list(ROWS[:3])}).save_to_disk("saved")
    assert round_trip("saved") == ROWS[:3]


def test_shards_of_two_writes_are_refused_and_a_gap_that_is_meant_is_told():
    for name in ("x-0-of-3", "x-2-of-3"):
        write_lines(f"in/{name}.jsonl", [{"input_ids": [len(name)], "name": name}])
    assert "missing are 1" in mlpack.pack("in", "out", files_as_is=True).notes[0]
    write_lines("in/x-0-of-2.jsonl", ROWS)
    with pytest.raises(MlpackError, match="two writes"):
        mlpack.pack("in", "again")
    assert mlpack.pack("in/*of-2*", "again", files_as_is=True).sequences == len(ROWS)


@pytest.mark.parametrize("name", ["_first.jsonl", "_more/rows.jsonl", "part-1.json", "rows.txt"])
def test_what_may_be_data_is_never_passed_over(name):
    write_lines("in/part-0.json", ROWS)
    write_lines(f"in/{name}", ROWS)
    if not name.startswith("_"):
        Path("in", name).write_bytes(b"\0" * 40 + Path("in", name).read_bytes())
    with pytest.raises(MlpackError, match=name):
        mlpack.pack("in", "out")


def test_a_shard_may_be_named_like_metadata():
    write_lines("in/rows_with_metadata.json", ROWS[:4])
    write_lines("in/rows_without.json", ROWS[4:])
    assert round_trip("in") == ROWS


@pytest.mark.parametrize("content", [b"", b"\n"])
def test_an_empty_shard_is_named_where_the_format_allows_one(content):
    write_lines("in/a-0.jsonl", ROWS)
    Path("in/a-1.jsonl").write_bytes(content)
    summary = mlpack.pack("in", "out")
    assert (summary.sequences, summary.notes) == (len(ROWS), ["a-1.jsonl is an empty shard."])
    write_rows("other/a-0.parquet", ROWS)
    Path("other/a-1.parquet").write_bytes(content)
    with pytest.raises(MlpackError, match=r"a-1\.parquet"):
        mlpack.pack("other", "refused")


def test_megatrons_keys_are_not_merged_and_its_cache_is_no_data():
    write_megatron("in/web_00_text_document")
    write_megatron("in/web_1_text_document")
    np.save("in/web_00_text_document_train_indexmap_9ns_8sl_1s_doc_idx.npy", np.arange(4))
    np.save("in/5e2f-BlendedDataset-train-dataset_index.npy", np.arange(4))
    assert mlpack.pack("in", "out").sequences == 2
    write_megatron("in/web_00_title_document")
    with pytest.raises(MlpackError, match=r"text_document.*title_document"):
        mlpack.pack("in", "all")
    assert mlpack.pack("in/*.idx", "all").sequences == 3


def test_copies_of_a_shard_are_named_in_any_format():
    write_lines("in/a.jsonl", ROWS)
    write_rows("in/b.parquet", ROWS[::-1])
    write_rows("in/c.parquet", ROWS[1:])
    (note,) = mlpack.pack("in", "out").notes
    assert note.endswith(": a.jsonl, b.parquet.")
    report = mlpack.audit("out", source="in")
    assert (report.verdict, statuses(report, "pack.source_copies")) == ("pass", {"warn"})
    Path("in/b.parquet").unlink()
    mlpack.pack("in", "out", overwrite=True)
    assert statuses(mlpack.audit("out", source="in"), "pack.source_copies") == {"pass"}


def test_a_copied_shard_of_packs_fails_whatever_its_row_groups():
    packs = pa.table({"input_ids": [[n, 6, 7] for n in range(900)], "seq_lengths": [[1, 2]] * 900})
    Path("in").mkdir()
    pq.write_table(packs, "in/a.parquet")
    pq.write_table(packs, "in/b.parquet", row_group_size=70)
    assert "fail" in statuses(mlpack.audit("in"), "pack.copies")


def test_two_outputs_under_one_pattern_are_refused():
    write_lines("in.jsonl", ROWS)
    for name in "ab":
        mlpack.pack("in.jsonl", f"both/{name}")
    with pytest.raises(MlpackError, match="several data sets"):
        mlpack.write_order("both/*/part-*.parquet", "run.csv", ranks=1, packs_per_rank=1)
