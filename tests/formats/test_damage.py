"""A damaged file gives its true rows or a refusal, wherever its format can tell."""

import bz2
import gzip
import io
import json
import lzma
import os
from collections import Counter
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pyarrow as pa
import pytest
import tfrecord_files
from stored_files import (
    arrow_bytes,
    doubts_on,
    json_lines,
    megatron_bytes,
    notes_on,
    npy_bytes,
    parquet_bytes,
    stored_rows,
)

import mlpack
from mlpack import MlpackError
from mlpack.formats import reading

WIDTH = 6


def rows_of(seed, count=40):
    tokens = np.random.default_rng(seed).integers(1, 30_000, (count, WIDTH))
    return [{"input_ids": row} for row in tokens.tolist()]


def tokens_of(rows):
    return np.array([row["input_ids"] for row in rows], np.int32)


def hdf5(rows, variable=False, **options):
    sink = io.BytesIO()
    with h5py.File(sink, "w") as file:
        if variable:
            dataset = file.create_dataset("input_ids", (len(rows),), h5py.vlen_dtype(np.int32))
            for place, tokens in enumerate(tokens_of(rows)):
                dataset[place] = tokens
        else:
            file.create_dataset("input_ids", data=tokens_of(rows), **options)
    return sink.getvalue()


def tfrecord(rows):
    tfrecord_files.write_tfrecords("scratch", rows)
    return Path("scratch").read_bytes()


def indexed_tfrecord(rows):
    sizes = [len(tfrecord_files.example(row)) + 16 for row in rows]
    starts = np.cumsum(sizes) - sizes
    index = "".join(f"{start} {size}\n" for start, size in zip(starts, sizes, strict=True))
    return {"in.tfrecord": tfrecord(rows), "in.index": index.encode()}


def ofrecord(rows):
    field = tfrecord_files.field
    content = b""
    for row in rows:
        values = b"".join(map(tfrecord_files.varint, row["input_ids"]))
        record = field(1, field(1, b"input_ids") + field(2, field(4, field(1, values))))
        content += len(record).to_bytes(8, "little") + record
    return content


def table(rows):
    return pa.Table.from_pylist(rows)


SINGLE_FILES = {
    "parquet": lambda rows: parquet_bytes(table(rows), row_group_size=16),
    "parquet with an index": lambda rows: parquet_bytes(
        table(rows), write_page_index=True, write_page_checksum=True
    ),
    "arrow file": lambda rows: arrow_bytes(table(rows), "file", 16),
    "arrow stream": lambda rows: arrow_bytes(table(rows), "stream", 16),
    "arrow with zstd": lambda rows: arrow_bytes(table(rows), "stream", 16, compression="zstd"),
    "hdf5": hdf5,
    "hdf5 in chunks": lambda rows: hdf5(rows, chunks=(16, WIDTH), compression="gzip"),
    "hdf5 of variable length": lambda rows: hdf5(rows, variable=True),
    "npy": lambda rows: npy_bytes(tokens_of(rows)),
    "tfrecord": tfrecord,
    "ofrecord": ofrecord,
    "json lines": json_lines,
    "json array": lambda rows: json.dumps(rows, indent=1).encode(),
    "gzip": lambda rows: gzip.compress(json_lines(rows)),
    "zstd": lambda rows: pa.compress(json_lines(rows), "zstd", asbytes=True),
    "bzip2": lambda rows: bz2.compress(json_lines(rows)),
    "xz": lambda rows: lzma.compress(json_lines(rows)),
}
FORMATS = [*SINGLE_FILES, "megatron", "tfrecord with an index"]
# Nothing in these says how many rows they have.
WITHOUT_AN_END = ("tfrecord", "ofrecord", "json lines")


def files_of(kind, rows):
    """By name. The first is the one that a reader is given."""
    if kind == "megatron":
        return dict(zip(("in.idx", "in.bin"), megatron_bytes(tokens_of(rows)), strict=True))
    if kind == "tfrecord with an index":
        return indexed_tfrecord(rows)
    return {"in": SINGLE_FILES[kind](rows)}


def save(files):
    for name, content in files.items():
        if content is None:
            os.remove(name)
        else:
            Path(name).write_bytes(content)
    return next(iter(files))


def outcome_of(path):
    try:
        if reading.recognise(path) is None:
            return None
        return stored_rows(path)
    except MlpackError as error:
        assert error.path.startswith("in") and error.remedy
        return None


def damaged(content, other, damage, rng):
    place = int(rng.integers(1, len(content)))
    noise = rng.integers(1, 32, rng.integers(1, 40), np.uint8).tobytes().replace(b"\n", b"\1")
    return {
        "none": content,
        "cut": content[:place],
        "cut near the end": content[: -int(rng.integers(1, 13))],
        "noise appended": content + b"\1" + noise,
        "zeros appended": content + bytes(len(noise)),
        "joined": content + other,
        "cut and joined": content[: max(place, 16)] + other,
        "noise spliced in": content[:place] + b"\1" + noise + content[place:],
    }[damage]


DAMAGES = (
    *("none", "cut", "cut near the end", "noise appended", "zeros appended"),
    *("joined", "cut and joined", "noise spliced in"),
)


@pytest.mark.slow
@pytest.mark.parametrize("kind", FORMATS)
def test_a_damaged_file_gives_its_true_rows_or_a_refusal(kind):
    rng = np.random.default_rng(15)
    rows = rows_of(1)
    other_rows = rows_of(2, count=40 if kind.startswith(("parquet", "arrow")) else 25)
    sound = files_of(kind, rows)
    others = files_of(kind, other_rows)
    outcomes = Counter()
    for damage in DAMAGES * 12:
        name = str(rng.choice(list(sound)))
        path = save(sound | {name: damaged(sound[name], others[name], damage, rng)})
        found = outcome_of(path)
        outcomes["refused" if found is None else "read"] += 1
        if found is None:
            assert damage != "none"
        elif damage == "joined":
            assert found == rows + other_rows
        elif found != rows:
            # Only whole rows can go unnoticed, and only where nothing marks the end.
            assert damage.startswith("cut"), damage
            assert kind in WITHOUT_AN_END or "may be cut off" in notes_on(path)
            kept = found[: -len(other_rows)] if damage == "cut and joined" else found
            assert kept == rows[: len(kept)]
    assert outcomes["read"] >= 12
    assert outcomes["refused"] >= 36


@pytest.mark.parametrize(
    "kind", ["arrow stream", "tfrecord", "ofrecord", "json lines", "gzip", "zstd", "bzip2", "xz"]
)
def test_streams_that_were_joined_are_all_read(kind):
    write = SINGLE_FILES[kind]
    Path("in").write_bytes(write(rows_of(1)) + write(rows_of(2, 3)) + write(rows_of(3)))
    assert stored_rows("in") == rows_of(1) + rows_of(2, 3) + rows_of(3)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("parquet", "joined end to end"),
        ("parquet with an index", "joined end to end"),
        ("arrow file", "footer leaves out"),
        ("hdf5", "follow the end"),
        ("npy", "a file of its own"),
        ("json array", "object 41"),
    ],
)
def test_a_file_that_was_joined_to_itself_is_refused(kind, cause):
    Path("in").write_bytes(2 * SINGLE_FILES[kind](rows_of(1)))
    with pytest.raises(MlpackError, match=cause):
        stored_rows("in")


def test_xz_streams_may_be_padded_but_not_parted_by_noise():
    first, second = (SINGLE_FILES["xz"](rows_of(seed)) for seed in (1, 2))
    Path("in").write_bytes(first + bytes(8) + second + bytes(4))
    assert stored_rows("in") == rows_of(1) + rows_of(2)
    Path("in").write_bytes(first + b"some noise here" + second)
    assert outcome_of("in") is None


def test_a_companion_that_was_removed():
    assert outcome_of(save(files_of("megatron", rows_of(1)))) == rows_of(1)
    os.remove("in.bin")
    with pytest.raises(MlpackError, match=r"in\.bin, are missing"):
        stored_rows("in.idx")
    os.remove("in.idx")
    path = save(indexed_tfrecord(rows_of(1)))
    os.remove("in.index")
    assert stored_rows(path) == rows_of(1)


@pytest.mark.parametrize("index_name", ["in.index", "in.tfrecord.idx"])
@pytest.mark.parametrize(
    ("kept", "cause"),
    [(slice(0, 30), "record 30: .*lists more"), (slice(0, 41), "record 40: .*ends before")],
)
def test_an_index_shows_that_whole_records_went_or_came(index_name, kept, cause):
    rows = rows_of(1, count=41)
    index = indexed_tfrecord(rows[:40])["in.index"]
    with pytest.raises(MlpackError, match=cause):
        stored_rows(save({"in.tfrecord": tfrecord(rows[kept]), index_name: index}))


def test_a_stream_without_its_end_marker_needs_a_count_beside_it_or_the_users_word():
    whole = SINGLE_FILES["arrow stream"](rows_of(1))
    assert not doubts_on(save({"in": whole}))
    assert stored_rows(save({"in": whole[:-8]})) == rows_of(1)
    with pytest.raises(MlpackError, match=r"may be cut off.*files_as_is"):
        mlpack.plan("in")
    assert "may be cut off" in mlpack.plan("in", files_as_is=True).notes[0]
    for extra in (0, 1):
        info = {"splits": {"train": {"num_examples": len(rows_of(1)) + extra}}}
        Path("dataset_info.json").write_text(json.dumps(info))
        assert bool(doubts_on("in")) == bool(extra)


@pytest.mark.parametrize("kind", FORMATS)
def test_any_file_is_read_from_a_store_and_under_any_name(kind, tmp_path):
    files = files_of(kind, rows_of(1))
    store = f"memory://{tmp_path.name}"
    odd = Path(os.fsdecode(b"12:00 caf\xe9"))
    odd.mkdir()
    for name, content in files.items():
        fsspec.filesystem("memory").pipe_file(f"{store}/{name}", content)
        (odd / name).write_bytes(content)
    first = next(iter(files))
    assert stored_rows(f"{store}/{first}") == stored_rows(odd / first) == rows_of(1)
    fsspec.filesystem("memory").rm(store, recursive=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["arrow stream", "arrow file", "megatron", "npy", "hdf5", "lines"])
def test_a_file_that_is_shortened_while_it_is_read_is_refused(kind):
    tokens = np.ones((3000, 2000), np.int16)
    columns = pa.table({"input_ids": pa.FixedSizeListArray.from_arrays(tokens.ravel(), 2000)})
    if kind == "megatron":
        files = dict(zip(("in.idx", "in.bin"), megatron_bytes(tokens), strict=True))
    elif kind.startswith("arrow"):
        files = {"in": arrow_bytes(columns, kind.split()[1], 500)}
    elif kind == "lines":
        files = {"in": json_lines([{"input_ids": [1] * 2000}]) * 3000}
    else:
        files = {"in": npy_bytes(tokens) if kind == "npy" else hdf5(columns.to_pylist())}
    path = save(files)
    (part,) = reading.parts(path, reading.recognise(path))
    batches = reading.read(part)
    next(batches)
    os.truncate(list(files)[-1], 100_000)
    with pytest.raises(MlpackError, match="became shorter"):
        list(batches)
