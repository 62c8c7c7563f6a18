import os
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest
from helpers import write_trace
from stored_files import json_lines, parquet_bytes

from mlpack import MlpackError
from mlpack.formats.containers import parquet
from mlpack.order.traces import reading
from mlpack.order.traces.files import MAX_ROWS, looks_like_trace
from mlpack.order.traces.reading import read_trace
from mlpack.storage import locate

COLUMNS = {"step": [0, 0, 1], "sample": [7, 3, 5]}
CONTENTS = {
    "csv": b"step,sample\n0,7\n0,3\n1,5\n",
    "jsonl": json_lines(pa.table(COLUMNS).to_pylist()),
    "parquet": parquet_bytes(pa.table(COLUMNS)),
}


@pytest.mark.parametrize("kind", CONTENTS)
def test_a_trace_is_read_from_a_store(kind, tmp_path):
    url = f"memory://{tmp_path.name}/run.{kind}"
    fsspec.filesystem("memory").pipe_file(url, CONTENTS[kind])
    assert read_trace(locate(url)).sample.tolist() == COLUMNS["sample"]
    fsspec.filesystem("memory").rm(url)


def test_a_name_may_hold_a_colon_and_any_bytes():
    path = Path(os.fsdecode(b"run-12:00-caf\xe9.parquet"))
    parquet.write(path, [pa.record_batch(COLUMNS)])
    assert read_trace(path).sample.tolist() == COLUMNS["sample"]


@pytest.mark.parametrize("kind", CONTENTS)
def test_a_trace_past_the_limit_is_refused(kind, monkeypatch):
    assert MAX_ROWS > 10 * 160_000_000
    Path("run").write_bytes(CONTENTS[kind])
    monkeypatch.setattr(reading, "MAX_ROWS", 3)
    assert len(read_trace(Path("run")).step) == 3
    monkeypatch.setattr(reading, "MAX_ROWS", 2)
    with pytest.raises(MlpackError, match="at least 3 rows, and the limit for one run is 2"):
        read_trace(Path("run"))


def test_the_ranks_files_are_counted_before_any_row_is_read(monkeypatch):
    Path("run").mkdir()
    for rank in range(2):
        write_trace(f"run/rank_{rank}.parquet", step=["no number"] * 2, sample=[1, 2])
    monkeypatch.setattr(reading, "MAX_ROWS", 3)
    with pytest.raises(MlpackError, match="at least 4 rows"):
        read_trace(Path("run"))


@pytest.mark.parametrize(
    ("content", "missing"),
    [
        (b"step,id\n0,7\n", "sample"),
        (b"iteration,sample\n0,7\n", "step"),
        (b"step,row\n0,7\n", "file"),
        (b'{"step": 0, "id": 7}\n', "sample"),
        (parquet_bytes(pa.table({"sample": [7]})), "step"),
    ],
    ids=range(5),
)
def test_a_trace_says_which_column_it_lacks(content, missing):
    Path("run").write_bytes(content)
    with pytest.raises(MlpackError, match=f"it has no column '{missing}'"):
        read_trace(Path("run"))


def test_notes_about_a_trace_are_none():
    Path("notes.txt").write_text("Each row has a step and a sample\n")
    assert not looks_like_trace(Path("notes.txt"))
