"""What a folder's names and records say of the files in it."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import round_trip, write_rows
from stored_files import json_lines, megatron_bytes

import mlpack
from mlpack import MlpackError

ROWS = [{"input_ids": [number + 1] * (1 + number % 4)} for number in range(12)]


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("json", bytes(300)),
        ("json", bytes(1 << 17) + json_lines(ROWS)),
        ("json", b'[["a", [1, 2]], ["b", [3]]]'),
        ("json", b'["a", "b'),
        ("txt", bytes(300)),
    ],
    ids=["zeroed", "zeroed start", "values", "cut", "zeroed text"],
)
def test_a_damaged_shard_is_no_stray(suffix, content):
    put(f"in/wiki.{suffix}", json_lines(ROWS))
    put(f"in/books.{suffix}", content)
    with pytest.raises(MlpackError, match="books"):
        mlpack.plan("in")


def test_settings_are_passed_over_and_an_empty_json_shard_is_told():
    put("in/wiki.json", json_lines(ROWS))
    put("in/books.json", b"")
    put("in/names.json", b'\xef\xbb\xbf["cat", "dog"]')
    put("in/merges.json", b'[["a", "b"], ["c", 3]]')
    summary = mlpack.pack("in", "out")
    assert (summary.sequences, summary.notes) == (len(ROWS), ["books.json is an empty shard."])


def test_a_partition_column_is_never_lost_silently():
    rows = [{**row, "label": number % 2, "lang": "en"} for number, row in enumerate(ROWS)]
    for column in ("label", "lang"):
        pq.write_to_dataset(pa.Table.from_pylist(rows), column, partition_cols=[column])
    assert "'lang' is only in the names" in mlpack.pack("lang", "out").notes[0]
    assert "'label' is only in the names" in mlpack.pack("label/label=0", "one").notes[0]
    for data in ("label", "label/*/*.parquet"):
        with pytest.raises(MlpackError, match=r"'label'.*without partitions"):
            mlpack.pack(data, "refused")
    pq.write_table(pq.read_table("label"), "flat.parquet")
    assert round_trip("flat.parquet") == rows[::2] + rows[1::2]
    write_rows("kept/label=0/a.parquet", rows[::2])
    write_rows("kept/label=1/a.parquet", rows[1::2])
    assert not mlpack.pack("kept", "whole").notes


@pytest.mark.slow
def test_two_kinds_of_save_in_one_folder_are_refused():
    from datasets import Dataset, DatasetDict

    Dataset.from_list(ROWS).save_to_disk("in")
    DatasetDict(train=Dataset.from_list(ROWS[:3])).save_to_disk("in")
    with pytest.raises(MlpackError, match="DatasetDict"):
        mlpack.plan("in")
    assert (round_trip("in/train"), round_trip("in/*.arrow")) == (ROWS[:3], ROWS)


def test_a_delta_table_is_what_its_log_lists():
    def commit(version, *actions):
        put(f"in/_delta_log/{version:020}.json", json_lines(actions))

    write_rows("in/day=1/old.parquet", ROWS)
    write_rows("in/day=1/new one.parquet", ROWS[:5])
    old, new = {"path": "day=1/old.parquet"}, {"path": "day=1/new%20one.parquet"}
    commit(0, {"add": old})
    commit(1, {"remove": old}, {"add": new})
    for data in ("in", "in/day=1", "in/*/*.parquet"):
        assert round_trip(data) == ROWS[:5]
    for version, added, cause in [
        (2, {"path": "gone.parquet"}, r"gone\.parquet"),
        (2, {**new, "deletionVector": {"cardinality": 1}}, "deletion vectors"),
        (4, new, "lacks some commits"),
    ]:
        commit(version, {"add": added})
        with pytest.raises(MlpackError, match=cause):
            mlpack.plan("in")


@pytest.mark.parametrize("mark", [".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
def test_other_versioned_tables_are_refused(mark):
    write_rows("in/data/a.parquet", ROWS)
    put(f"in/{mark}", json.dumps({}).encode())
    for data in ("in", "in/data"):
        with pytest.raises(MlpackError, match="Export"):
            mlpack.plan(data)


def test_parquets_summary_must_agree_with_the_folder():
    table = pa.Table.from_pylist(ROWS)
    footers = []
    pq.write_to_dataset(table, "in", basename_template="a{i}.parquet", metadata_collector=footers)
    pq.write_metadata(table.schema, "in/_metadata", metadata_collector=footers)
    assert round_trip("in") == ROWS
    write_rows("in/b.parquet", ROWS[:2])
    with pytest.raises(MlpackError, match=r"does not list b\.parquet"):
        mlpack.plan("in")
    Path("in/a0.parquet").unlink()
    with pytest.raises(MlpackError, match=r"lists a0\.parquet"):
        mlpack.plan("in")
    assert round_trip("in/*.parquet") == ROWS[:2]


@pytest.mark.parametrize(
    ("names", "are_shards"),
    [
        (("x.npy", "y.npy"), False),
        (("tokens.npy", "targets.npy"), False),
        (("src/0.npy", "tgt/0.npy"), False),
        (("a_input_ids_document", "a_target_ids_document"), False),
        (("a_input_ids_document", "a_position_ids_document"), False),
        (("x_0.npy", "x_1.npy"), True),
        (("web_input_ids_document", "books_input_ids_document"), True),
        (("web_text_document", "yahoo_answers_text_document"), True),
    ],
)
def test_inputs_and_targets_are_not_shards(names, are_shards):
    for number, name in enumerate(names):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npy"):
            np.save(f"in/{name}", [[number, 7]] * 2)
        else:
            index, tokens = megatron_bytes([[number, 7]] * 2)
            put(f"in/{name}.idx", index)
            put(f"in/{name}.bin", tokens)
    if are_shards:
        assert mlpack.pack("in", "out").sequences == 4
    else:
        with pytest.raises(MlpackError, match=r"two columns|several of Megatron"):
            mlpack.plan("in")
