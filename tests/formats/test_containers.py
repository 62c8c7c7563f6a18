import gzip
import json
import struct
import zlib
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import protobuf_peer as peer
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import as_multiset, bert_rows, padded, read_rows, round_trip
from hypothesis import given, settings, strategies as st
from stored_files import stored_rows

import mlpack
from mlpack import MlpackError
from mlpack.sequences.columns.layout import BERT_COLUMNS

ROWS = bert_rows(12, longest=30)
PAYLOADS = [peer.encode(padded(row, 32, 6)) for row in ROWS]
RECORDS = b"".join(map(peer.framed, PAYLOADS))
CHATS = [
    {
        "input_ids": [70_000, 0, 5],
        "labels": [-100, 0, 5],
        "tags": [1, 2, 3],
        "when": "2020-01-02",
        "meta": {"a": 1.5},
    },
    {"input_ids": [0, 0], "labels": [-100, 0], "tags": [], "when": "2021-03-04", "meta": None},
]


def ofrecord(row):
    """Written by hand, with 32-bit integer lists, since OneFlow's schema is not protobuf_peer's."""

    def varint(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    def field(number, content):
        return bytes([number * 8 + 2]) + varint(len(content)) + content

    def feature(values):
        if isinstance(values[0], float):
            return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
        return field(4, field(1, b"".join(map(varint, values))))

    payload = b"".join(
        field(1, field(1, name.encode()) + field(2, feature(values)))
        for name, values in row.items()
    )
    return struct.pack("<q", len(payload)) + payload


@pytest.mark.slow
def test_real_copies_have_one_digest_and_the_stated_figures(data):
    names = ("wiki_512_tfrecord", "wiki_512_hdf5_fixed", "wiki_512_hdf5_varlen")
    assert len({mlpack.pack(data / name, name).source_digest for name in names}) == 1
    mlpack.unpack("wiki_512_tfrecord", "back")
    rows = read_rows("back")
    assert [len(row["input_ids"]) for row in rows[:6]] == [128, 215, 220, 138, 119, 58]
    assert sum(sum(row["input_ids"]) for row in rows) == 4_152_003_369
    assert sum(len(row["masked_lm_ids"]) for row in rows) == 145_621
    records = [record for path in sorted((data / names[0]).iterdir()) for record in peer.read(path)]
    assert [padded({name: row[name] for name in BERT_COLUMNS}) for row in rows] == [
        {name: list(values) for name, values in record.items()} for record in records
    ]


@pytest.mark.parametrize(
    "name", ["demo_text_document", "demo_text_document.bin", "demo_text_document.idx", "."]
)
def test_real_megatron_by_any_of_its_names(data, name):
    rows = [row["input_ids"] for row in round_trip(data / "megatron" / name)]
    assert [len(row) for row in rows[:3]] == [626, 772, 9158]
    assert (len(rows), sum(map(len, rows)), sum(map(sum, rows))) == (20, 33_063, 220_133_418)


def test_real_ofrecord(data):
    rows = stored_rows(data / "ofrecord_demo" / "part-0")
    assert [row["labels"] for row in rows] == [[1], [2], [1]]
    assert len(rows[0]["images"]) == 784
    assert rows[0]["images"][0] == pytest.approx(0.14150754)


@pytest.mark.parametrize(
    "content",
    [
        RECORDS,
        gzip.compress(RECORDS),
        zlib.compress(RECORDS),
        b"".join(
            peer.framed(peer.encode(padded(row, 32, 6), peer.UnpackedExample)) for row in ROWS
        ),
        b"".join(ofrecord(padded(row, 32, 6)) for row in ROWS),
    ],
    ids=["plain", "gzip", "zlib", "one tag a number", "ofrecord"],
)
def test_records_are_known_by_content(content):
    Path("misleading.csv").write_bytes(content)
    assert [
        {name: row[name] for name in BERT_COLUMNS} for row in round_trip("misleading.csv")
    ] == ROWS
    assert mlpack.plan("misleading.csv", ["lpfhp"]).plans[0].max_length == 32


@given(
    st.lists(
        st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300), max_size=20),
        min_size=1,
        max_size=5,
    )
)
def test_any_integers_decode_as_protobuf_wrote_them(rows):
    Path("r").write_bytes(b"".join(peer.framed(peer.encode({"x": row})) for row in rows))
    assert [row["x"] for row in stored_rows("r")] == rows


@given(st.integers(0, len(RECORDS) - 1), st.integers(1, 255), st.booleans())
@settings(max_examples=300)
def test_cut_or_altered_tfrecords_are_refused(place, flip, cut):
    whole_records = np.cumsum([len(payload) + 16 for payload in PAYLOADS])
    altered = RECORDS[:place] + bytes([RECORDS[place] ^ flip]) + RECORDS[place + 1 :]
    Path("r").write_bytes(RECORDS[:place] if cut and place not in whole_records else altered)
    with pytest.raises(MlpackError, match=r"^r, (record|byte)"):
        mlpack.plan("r", ["lpfhp"])


@pytest.mark.parametrize("kind", ["ofrecord", "parquet", "arrow", "gzip", "megatron"])
@given(st.floats(0.01, 0.99))
@settings(max_examples=15)
def test_other_formats_cut_short_are_refused(kind, share):
    table, sink = pa.Table.from_pylist(ROWS), pa.BufferOutputStream()
    if kind == "parquet":
        pq.write_table(table, sink)
    elif kind == "arrow":
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQiq2q", 1, 8, 1, 2, 3, 0, 0, 1)
    given_bytes = {
        "ofrecord": ofrecord(padded(ROWS[0], 32, 6)),
        "gzip": gzip.compress(RECORDS),
        "megatron": index,
    }
    content = given_bytes.get(kind) or sink.getvalue().to_pybytes()
    Path("f.bin").write_bytes(bytes(6))
    Path("f.idx").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(MlpackError, match=r"^f\.idx"):
        mlpack.plan("f.idx", ["lpfhp"])


def without(name):
    return peer.framed(
        peer.encode({key: value for key, value in padded(ROWS[0], 32, 6).items() if key != name})
    )


def huge_claim():
    size = struct.pack("<Q", 5 << 30)
    return size + struct.pack("<I", peer.masked(peer.google_crc32c.value(size))) + bytes(50)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (RECORDS[:-3], "record 11 .*cut off"),
        (RECORDS[:-1] + b"x", "record 11 .*checksum"),
        (RECORDS + without("segment_ids"), "record 12 .*'segment_ids' is missing"),
        (without("input_mask"), "record 0: .*'input_mask' is missing"),
        (RECORDS + huge_claim(), "record 12 .*claims a size of 5,368,709,120"),
        (b'{"input_ids": [1]}\n\n{"input_ids": [1,\n', "line 3: not valid JSON"),
        (b'{"input_ids": [1]}\n{"input_ids": "x"}\n', "line 2"),
        (b'{"input_ids": [1]}\n{"other": 1}\n', "row 1: input_ids is null"),
        (b'{"input_ids": [1.5]}\n', "fraction"),
        (b'{"input_ids": [1], "x": ' + b"[" * 10_000 + b"]" * 10_000 + b"}", "line 1: .*nests"),
        (b'{"text": "hello"}\n', "`column`"),
        (b'{"input_ids": [1], "seq_lengths": [1]}\n', "already packed"),
        (b'{"input_ids": [1]}\n{"input_ids": []}\n', "row 1 .*`drop_empty=True`"),
        (b"length,count\n5,3\n6,x\n", "line 3: count 'x'"),
        (b"length;count\n5;1.234\n", "line 2: .*ambiguous"),
        (b"length,count\n#DIV/0!,3\n", "line 2: length '#DIV/0!'"),
        (b"length,count\n5,-3\n", "count -3"),
        (b"", "empty"),
    ],
    ids=range(18),
)
def test_bad_input_says_where_and_leaves_nothing(cli, content, expected):
    Path("bad").write_bytes(content)
    with pytest.raises(MlpackError, match=f"^bad.*{expected}"):
        mlpack.pack("bad", "out")
    assert cli("pack", "bad", "-o", "out").code == 2
    assert not Path("out").exists()


@pytest.mark.parametrize("kind", ["parquet", "file", "stream", "jsonl", "jsonl.gz", "utf-16"])
def test_every_column_travels_with_its_sequence(kind):
    table, text = pa.Table.from_pylist(CHATS), "\r\n\r\n".join(map(json.dumps, CHATS))
    if kind == "parquet":
        pq.write_table(table, "in")
    elif kind in ("file", "stream"):
        with getattr(pa.ipc, f"new_{kind}")("in", table.schema) as writer:
            writer.write_table(table)
    else:
        content = text.encode("utf-16" if kind == "utf-16" else "utf-8-sig")
        Path("in").write_bytes(gzip.compress(content) if kind.endswith("gz") else content)
    assert round_trip("in", max_length=5) == CHATS
    (row,) = read_rows("packed")
    assert row["labels"] == [-100, 0, -100, 0, 5]
    assert row["tags"] == [[], [1, 2, 3]]


def test_nvidias_per_length_files_may_be_empty():
    Path("in").mkdir()
    for length in range(4, 31):
        rows = [padded(row, 32, 6) for row in ROWS if len(row["input_ids"]) == length]
        with h5py.File(f"in/seqlength_{length:03}.hdf5", "w") as file:
            for name, width in {
                "input_ids": 32,
                "input_mask": 32,
                "segment_ids": 32,
                "masked_lm_positions": 6,
                "masked_lm_ids": 6,
            }.items():
                file[name] = np.array([row[name] for row in rows], np.int16).reshape(-1, width)
            file["next_sentence_labels"] = np.array(
                [row["next_sentence_labels"][0] for row in rows], np.int8
            )
    assert as_multiset(round_trip("in")) == as_multiset(ROWS)


def test_hdf5_cannot_point_at_other_files():
    with h5py.File("in", "w") as file:
        file["input_ids"] = h5py.ExternalLink("elsewhere", "/x")
    with pytest.raises(MlpackError, match="not a data set stored in this file"):
        mlpack.pack("in", "out")


@pytest.mark.parametrize(
    "content",
    [
        b"length,count\n3,1200\n5,7",
        b'\xef\xbb\xbfLengths of the corpus\r\n\r\n"Count"; Length \r\n1200;3\r\n;\r\n7,0;5\r\n',
        "LENGTH\tCOUNT\n3\t1 200\n5\t7\n".encode("utf-16"),
        b'# note\rlength,count,\r3,"1,200",\r5.0,7,\r',
    ],
)
def test_tables_as_people_save_them(content):
    Path("t").write_bytes(content)
    summary = mlpack.plan("t", ["lpfhp"])
    assert (summary.sequences, summary.tokens) == (1207, 3635)


def test_lengths_without_tokens():
    np.save("lengths.npy", np.array([100, 27, 120], np.int8))
    assert round_trip("lengths.npy", max_length=127) == [
        {"length": 100},
        {"length": 27},
        {"length": 120},
    ]
    np.save("objects.npy", np.array([{}]))
    with pytest.raises(MlpackError, match=r"objects\.npy"):
        mlpack.plan("objects.npy")


def write_ragged_hdf5(path, rows, **options):
    with h5py.File(path, "w") as file:
        columns = [
            file.create_dataset(name, (len(rows),), h5py.vlen_dtype(np.int16), **options)
            for name in "ab"
        ]
        for index, row in enumerate(rows):
            columns[0][index], columns[1][index] = row, row[::-1]


@pytest.mark.parametrize(
    "options",
    [{}, {"chunks": (7,)}, {"compression": "gzip", "compression_opts": 0}, {"compression": "lzf"}],
)
def test_variable_length_hdf5_reads_as_h5py_wrote_it(options):
    rng = np.random.default_rng(0)
    rows = [
        rng.integers(-9, 30_000, length).tolist()
        for length in [0, 5000, *rng.integers(0, 300, 600)]
    ]
    write_ragged_hdf5("in", rows, **options)
    assert stored_rows("in") == [{"a": row, "b": row[::-1]} for row in rows]


def test_a_damaged_hdf5_heap_is_refused_or_changes_only_the_value_that_was_hit():
    rows = [[number, 2, 3] for number in range(12)]
    write_ragged_hdf5("in", rows)
    sound = Path("in").read_bytes()
    with h5py.File("in") as file:
        references = file["a"].id.get_offset()
    heap = sound.index(b"GCOL")
    rng = np.random.default_rng(0)
    outcomes = Counter()
    for place in [*range(references, references + 192, 2), *range(heap, heap + 400, 3)]:
        content = bytearray(sound)
        content[place] = rng.integers(256)
        Path("in").write_bytes(content)
        try:
            found = [row["a"] for row in stored_rows("in")]
        except MlpackError as error:
            assert error.path == "in"
            outcomes["refused"] += 1
            continue
        changed = [row for row, original in zip(found, rows, strict=True) if row != original]
        assert len(changed) <= 1
        assert all(len(row) in (0, 3) for row in changed)
        outcomes["changed" if changed else "intact"] += 1
    assert min(outcomes["refused"], outcomes["intact"]) > 30


def test_damage_under_a_good_checksum_is_refused_or_read_as_protobuf_reads_it():
    rng = np.random.default_rng(0)
    outcomes = Counter()
    for _ in range(400):
        payload = bytearray(PAYLOADS[0])
        for place in rng.integers(len(payload), size=rng.integers(1, 4)):
            payload[place] = rng.integers(256)
        if rng.random() < 0.2:
            payload = payload[: rng.integers(1, len(payload))]
        Path("r").write_bytes(peer.framed(bytes(payload)))
        try:
            (ours,) = stored_rows("r")
        except MlpackError as error:
            assert error.place.startswith("record 0")
            outcomes["refused"] += 1
            continue
        assert sum(map(len, ours.values())) <= len(payload)
        if "input_ids" in ours:
            (theirs,) = peer.read("r")
            assert ours["input_ids"] == list(theirs["input_ids"])
            outcomes["compared"] += 1
    assert min(outcomes["refused"], outcomes["compared"]) > 50


def write_megatron(prefix, documents, dtype, type_code):
    """Written from the format's description, with one sequence per document."""
    lengths = np.array([len(tokens) for tokens in documents], "<i4")
    byte_offsets = (np.cumsum(lengths) - lengths).astype("<i8") * np.dtype(dtype).itemsize
    boundaries = np.arange(len(documents) + 1, dtype="<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, type_code, len(lengths), len(boundaries))
    tables = lengths.tobytes() + byte_offsets.tobytes() + boundaries.tobytes()
    Path(f"{prefix}.idx").write_bytes(header + tables)
    np.concatenate(documents).astype(dtype).tofile(f"{prefix}.bin")


@pytest.mark.parametrize(("dtype", "type_code"), [("<u2", 8), ("<i4", 4), ("<i8", 5)])
@pytest.mark.parametrize("name", ["in", "in/text", "in/text.idx", "in/text.bin"])
def test_generated_megatron_by_any_of_its_names(dtype, type_code, name):
    documents = [row["input_ids"] for row in ROWS] + [[65_000, 0]]
    Path("in").mkdir()
    write_megatron("in/text", documents, dtype, type_code)
    assert round_trip(name) == [{"input_ids": tokens} for tokens in documents]


def test_megatron_tokens_that_are_cut_short_are_refused():
    write_megatron("text", [[1, 2, 3], [4, 5]], "<u2", 8)
    Path("text.bin").write_bytes(Path("text.bin").read_bytes()[:-2])
    with pytest.raises(MlpackError, match=r"^text\.idx, sequence 1"):
        mlpack.pack("text", "out")
