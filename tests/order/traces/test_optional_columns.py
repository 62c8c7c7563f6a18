"""A trace's `file`, `offset` and covariate columns."""

import json
from pathlib import Path

import pytest
from helpers import write_trace

from mlpack import MlpackError
from mlpack.order.traces.reading import read_trace

COLUMNS = {
    "step": [2, 0, 1],
    "sample": [7, 5, 7],
    "offset": [1024, 0, 0],
    "file": ["/data/a/part-10.tar", "/data/a/part-2.tar", "/data/a/part-10.tar"],
    "loss": [0.5, -2.0, 1234.25],
}
ROWS = list(zip(*COLUMNS.values(), strict=True))


def write_text(name, lines):
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def write_csv(header=COLUMNS, separator=",", decimal="."):
    rows = [[*map(str, row[:-1]), str(row[-1]).replace(".", decimal)] for row in ROWS]
    return write_text("run.csv", [separator.join(cells) for cells in [header, *rows]])


def write_jsonl():
    return write_text(
        "run.jsonl", [json.dumps(dict(zip(COLUMNS, row, strict=True))) for row in ROWS]
    )


WRITERS = {
    "parquet": lambda: write_trace("run.parquet", **COLUMNS),
    "jsonl": write_jsonl,
    "csv": write_csv,
    "spreadsheet": lambda: write_csv([name.title() for name in COLUMNS], ";", decimal=","),
}


def read(**columns):
    return read_trace(Path(write_trace("run.parquet", **COLUMNS | columns)), covariates=["loss"])


@pytest.mark.parametrize("form", WRITERS)
def test_the_columns_follow_their_rows_into_step_order(form):
    trace = read_trace(Path(WRITERS[form]()), covariates=["loss"])
    assert trace.sample.tolist() == [5, 7, 7]
    assert trace.offset.tolist() == [0, 0, 1024]
    assert trace.file_names == ("part-2.tar", "part-10.tar")
    assert trace.file.tolist() == [0, 1, 1]
    assert trace.covariates["loss"].tolist() == [-2.0, 1234.25, 0.5]


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ([10, 9, 10], ("9", "10")),
        (["/d/en/0.tar", "/d/de/0.tar", "/d/en/0.tar"], ("de/0.tar", "en/0.tar")),
    ],
)
def test_files_keep_what_tells_them_apart(files, names):
    assert read(file=files).file_names == names


def test_ranks_share_one_list_of_files():
    Path("run").mkdir()
    write_trace("run/rank_0.parquet", step=[0], sample=[0], file=["d/part-10"])
    write_trace("run/rank_1.parquet", step=[1], sample=[1], file=["d/part-9"])
    trace = read_trace(Path("run"))
    assert [trace.file_names[code] for code in trace.file] == ["part-10", "part-9"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("offset", ["a", "b", "c"]),
        ("offset", [0.5, 1.0, 2.0]),
        ("offset", [-1, 0, 1]),
        ("offset", [None, 0, 1]),
        ("offset", [[0], [1], [2]]),
        ("file", [None, "a", "b"]),
        ("file", [["a"], ["b"], ["c"]]),
    ],
)
def test_a_column_that_holds_something_else_is_ignored(name, values):
    assert getattr(read(**{name: values}), name) is None


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([1.0, None, 2.0], "row 2: loss has no value"),
        ([1.0, float("nan"), 2.0], "row 2: loss has no value"),
        (["1", "", "2"], "row 2: loss has no value"),
        (["1", "high", "2"], "loss does not hold numbers"),
        (["1", "1,234", "2"], "is ambiguous"),
        ([None, None, None], "no column 'loss'"),
    ],
)
def test_a_covariate_needs_a_number_in_every_row(values, cause):
    with pytest.raises(MlpackError, match=cause):
        read(loss=values)
