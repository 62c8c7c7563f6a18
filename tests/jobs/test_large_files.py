"""One file is shared among tasks and decoded once, and nothing but the speed shows it."""

import json
from collections import Counter
from pathlib import Path
from unittest import mock

import format_inputs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfrecord_files
from helpers import bert_rows, contents, documents, failed, padded, read_rows, write_rows

import mlpack
from mlpack import MlpackError
from mlpack.formats import reading
from mlpack.formats.containers.arrow import arrow_ipc
from mlpack.formats.text_files import lines
from mlpack.jobs.engine import parts as tasks
from mlpack.jobs.engine.stage import Task
from mlpack.jobs.pack import row_cache
from mlpack.sources.folders.discovery import find_source
from mlpack.sources.folders.kinds import Tokens

ROWS = bert_rows(400, longest=64)
RECORDS = [padded(row, 64, 10) for row in ROWS]
SPILLING = {"memory": "10kB", "seed": 1}


def write_tfrecord(path, rows=RECORDS):
    tfrecord_files.write_tfrecords(path, rows)


def write_ofrecord(path):
    format_inputs.write_ofrecord(path, pa.RecordBatch.from_pylist(ROWS))


def write_lines(path, rows=ROWS, end="\n", encoding="utf-8"):
    path.write_bytes("".join(json.dumps(row) + end for row in rows).encode(encoding))


def write_arrow(path, new=pa.ipc.new_stream, rows_per_batch=7, **options):
    table = pa.Table.from_pylist(ROWS)
    table = table.append_column("kind", pa.array(["a", "b"] * 200).dictionary_encode())
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows_per_batch)


CAN_BE_CUT = {
    "TFRecord": write_tfrecord,
    "OFRecord": write_ofrecord,
    "JSON Lines": write_lines,
    "BOM, CRLF and blank lines": lambda path: write_lines(path, ROWS, "\n\r\n", "utf-8-sig"),
    "Arrow stream": write_arrow,
    "Arrow file": lambda path: write_arrow(path, pa.ipc.new_file),
    "one Arrow batch": lambda path: write_arrow(path, rows_per_batch=400),
    "one compressed batch": lambda path: write_arrow(path, rows_per_batch=400, compression="zstd"),
}
STAYS_WHOLE = {
    "UTF-16": lambda path: write_lines(path, encoding="utf-16"),
    "array": lambda path: path.write_text("[" + ",\n".join(map(json.dumps, ROWS)) + "]"),
    "indented": lambda path: path.write_text("\n".join(json.dumps(r, indent=0) for r in ROWS)),
    "gzip": lambda path: path.write_bytes(
        pa.compress("\n".join(map(json.dumps, ROWS)).encode(), "gzip")
    ),
}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 3001)


@pytest.fixture
def start_cutting(monkeypatch):
    def start():
        monkeypatch.setattr(tasks, "_MIN_CUT_BYTES", 1)
        monkeypatch.setattr(arrow_ipc, "BATCH_BYTES", 10_000)

    return start


@pytest.fixture
def reads(monkeypatch):
    """How often each part is decoded."""
    counts = Counter()
    read = reading.read

    def counted(part, *arguments, **options):
        counts[part] += 1
        return read(part, *arguments, **options)

    monkeypatch.setattr(reading, "read", counted)
    return counts


def parts_of(path):
    return [
        part for task in tasks.cut_into_tasks(find_source(path, Tokens()).parts()) for part in task
    ]


def error_of(path, **options):
    with pytest.raises(MlpackError) as raised:
        mlpack.pack(path, "out", **options)
    return str(raised.value)


def packs_and_files(folder):
    manifest = json.loads(Path(folder, "_manifest.json").read_text())
    return read_rows(folder), manifest["source"]


@pytest.mark.parametrize("kind", CAN_BE_CUT | STAYS_WHOLE)
def test_a_cut_file_gives_the_packs_of_the_whole_one(kind, start_cutting, reads):
    (CAN_BE_CUT | STAYS_WHOLE)[kind](Path("data"))
    mlpack.pack("data", "whole", seed=1)
    start_cutting()
    reads.clear()
    mlpack.pack("data", "cut", seed=1)
    parts = parts_of("data")
    assert len(parts) == (8 if kind in CAN_BE_CUT else 1)
    assert reads == dict.fromkeys(parts, 1)
    assert packs_and_files("cut") == packs_and_files("whole")
    assert all(any(reading.read(part)) for part in parts)


@pytest.mark.parametrize("write", [write_tfrecord, write_lines])
def test_rows_that_do_not_fit_the_memory_are_still_decoded_once(write, start_cutting, reads):
    write(Path("data"))
    start_cutting()
    mlpack.pack("data", "spilled", workers=1, **SPILLING)
    assert set(reads.values()) == {1}
    mlpack.pack("data", "partly", seed=1, memory=Path("data").stat().st_size * 16)
    mlpack.pack("data", "held", seed=1)
    assert contents("spilled") == contents("partly") == contents("held")


def without(row, name):
    return {key: values for key, values in row.items() if key != name}


FAULTY_ROWS = {
    "the tokens are missing": lambda row: without(row, "input_ids"),
    "a position is outside": lambda row: row | {"masked_lm_positions": [99] * 10},
    "it is empty": lambda row: row | {"input_mask": [0] * 64, "masked_lm_weights": [0.0] * 10},
}


@pytest.mark.parametrize("write", [write_tfrecord, write_lines])
@pytest.mark.parametrize("fault", FAULTY_ROWS)
def test_an_error_counts_from_the_start_of_the_file(write, fault, start_cutting):
    write(Path("data"), [*RECORDS[:333], FAULTY_ROWS[fault](RECORDS[333]), *RECORDS[334:]])
    whole = error_of("data")
    start_cutting()
    assert error_of("data") == whole
    assert " 333" in whole


@pytest.mark.parametrize("kind", ["TFRecord", "OFRecord", "JSON Lines", "Arrow stream"])
def test_bytes_lost_at_any_cut_are_found_as_in_the_whole_file(kind, start_cutting, monkeypatch):
    CAN_BE_CUT[kind](Path("data"))
    content = Path("data").read_bytes()
    start_cutting()
    for part in parts_of("data")[1:]:
        Path("short").write_bytes(content[: part.start - 3] + content[part.start :])
        in_parts = error_of("short")
        with monkeypatch.context() as patch:
            patch.setattr(tasks, "_MIN_CUT_BYTES", 2**30)
            assert in_parts == error_of("short")


def numbered(extra):
    return [{"input_ids": [5 + n, 6, 7, 0], "text": "x" * 99} | extra(n) for n in range(400)]


def doubtful_padding(n):
    mask = [2, 2, 2, 0] if n < 5 else [1, 1, 1, 0]
    return {"attention_mask": mask, "input_ids": [5, 6, 7, 9 if n == 390 else 0]}


REFUSED_ONLY_TOGETHER = {
    "changes its type": lambda n: {0: {"x": 1}, 399: {"x": "a"}}.get(n, {}),
    "different keys": lambda n: {"meta": {f"{n}-{key}": 1 for key in range(3)}},
    "not just ones and zeros": doubtful_padding,
}


@pytest.mark.parametrize("cause", REFUSED_ONLY_TOGETHER)
def test_what_only_distant_rows_show_together_is_refused(cause, start_cutting):
    write_lines(Path("data"), numbered(REFUSED_ONLY_TOGETHER[cause]))
    whole = error_of("data", not_packed=True)
    start_cutting()
    assert error_of("data", not_packed=True) == whole
    assert cause in whole


@pytest.mark.parametrize("odd_row", range(44, 56, 3))
def test_values_that_depend_on_nearby_rows_do_not_depend_on_the_cut(odd_row, start_cutting):
    write_lines(Path("data"), numbered(lambda n: {"meta": {"b": 1} if n == odd_row else {}}))
    mlpack.pack("data", "whole", seed=1)
    start_cutting()
    mlpack.pack("data", "cut", seed=1)
    assert packs_and_files("cut") == packs_and_files("whole")
    assert not failed(mlpack.audit("cut", source="data"))


def test_without_room_on_the_disk_the_source_is_read_again(start_cutting, reads, monkeypatch):
    write_lines(Path("data"))
    start_cutting()
    monkeypatch.setattr(row_cache, "_BYTES_LEFT_FREE", 2**60)
    mlpack.pack("data", "out", **SPILLING)
    assert set(reads.values()) == {2}
    mlpack.pack("data", "held", seed=1)
    assert contents("out") == contents("held")


def test_rows_that_a_killed_scan_cached_are_not_used(monkeypatch):
    rows = [with_padding(row) | {"embedding": [0.5] * 40} for row in documents(50)]
    write_lines(Path("data"), rows)
    options = {"per_sequence": ["embedding"], **SPILLING}
    killed = mock.patch.object(Task, "save_arrays", side_effect=KeyboardInterrupt)
    with killed, pytest.raises(KeyboardInterrupt):
        mlpack.pack("data", "out", **options)
    monkeypatch.setattr(row_cache, "_is_slow_to_read", lambda part: False)
    mlpack.pack("data", "out", **options)
    assert {len(each) for pack in read_rows("out") for each in pack["embedding"]} == {40}


def test_a_feature_that_ends_just_at_a_cut_is_missed(start_cutting):
    start_cutting()
    first = [row | {"extra": [1]} for row in RECORDS[:200]]
    write_tfrecord(Path("first"), first)
    write_tfrecord(Path("second"), RECORDS[200:])
    Path("data").write_bytes(Path("first").read_bytes() + Path("second").read_bytes())
    size = Path("second").stat().st_size
    start = Path("first").stat().st_size
    second = reading.Part("data", "tfrecord", size, start, start + size, is_cut=True)
    with pytest.raises(MlpackError, match="'extra' is missing"):
        list(reading.read(second))


def test_records_inside_a_record_are_no_rows(start_cutting, monkeypatch):
    write_tfrecord(Path("inner"), [{"input_ids": [7, 7, 7]}] * 300)
    plain = tfrecord_files.feature
    as_bytes = tfrecord_files.field(1, tfrecord_files.field(1, Path("inner").read_bytes()))
    monkeypatch.setattr(tfrecord_files, "feature", lambda v: plain(v) if v else as_bytes)
    write_tfrecord(Path("data"), [{"input_ids": [n, n], "attached": []} for n in range(5)])
    start_cutting()
    assert len(parts_of("data")) > 5
    assert mlpack.plan("data", max_length=8).sequences == 5
    mlpack.pack("data", "out", max_length=8)
    mlpack.unpack("out", "back")
    assert [row["input_ids"] for row in read_rows("back")] == [[n, n] for n in range(5)]


def test_a_file_with_an_index_is_still_held_to_it(start_cutting):
    write_tfrecord(Path("data.tfrecord"))
    Path("data.index").write_text("0 1\n")
    start_cutting()
    assert "data.index gives this record another place" in error_of("data.tfrecord")


def with_padding(row, width=40):
    spare = width - len(row["input_ids"])
    mask = [1] * len(row["input_ids"]) + [0] * spare
    return {"input_ids": row["input_ids"] + [0] * spare, "attention_mask": mask}


def test_a_column_that_the_scan_wrongly_trimmed_is_read_again():
    rows = [with_padding(row) | {"embedding": [0.5] * 40} for row in documents(50)]
    mlpack.pack(write_rows("data.parquet", rows), "out", per_sequence=["embedding"])
    mlpack.unpack("out", "back")
    assert [row["embedding"] for row in read_rows("back")] == [[0.5] * 40] * 50


def test_a_mask_that_only_a_later_file_needs_is_read_again():
    rows = [with_padding(row) for row in documents(50)]
    write_rows("data/0.parquet", rows)
    write_rows("data/1.parquet", [{"input_ids": [5, 6, 7], "attention_mask": [1, 0, 1]}])
    mlpack.pack("data", "out", not_packed=True)
    mlpack.unpack("out", "back")
    masks = [[1] * sum(row["attention_mask"]) for row in rows] + [[1, 0, 1]]
    assert [row["attention_mask"] for row in read_rows("back")] == masks


@pytest.mark.parametrize("options", [{"seed": 1}, SPILLING])
@pytest.mark.parametrize("extreme", [2**15 - 1, 2**15, -(2**15) - 1, 2**31, -(2**63), None])
def test_rows_wait_in_narrow_types_and_come_back_in_their_own(extreme, options, start_cutting):
    rows = [{"input_ids": [5 + n, 6], "tags": [1, extreme if n == 300 else 2]} for n in range(400)]
    write_lines(Path("data"), rows)
    start_cutting()
    mlpack.pack("data", "out", max_length=8, **options)
    mlpack.unpack("out", "back")
    assert read_rows("back") == rows
    assert pq.read_table("out")["input_ids"].type == pa.list_(pa.int64())


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [Path.unlink, flip_a_bit, lambda path: path.write_bytes(b"")])
def test_cached_rows_that_are_damaged_are_read_from_the_source(damage, start_cutting):
    write_tfrecord(Path("data"))
    start_cutting()
    damaged = []

    def progress(stage, done, total):
        if stage == "plan" and done:
            damaged.extend(Path("out").rglob("3.rows"))
            damage(*damaged)

    mlpack.pack("data", "out", progress=progress, **SPILLING)
    mlpack.pack("data", "unharmed", **SPILLING)
    assert damaged
    assert contents("out") == contents("unharmed")
