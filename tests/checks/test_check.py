"""The arguments of `check`, and the forms in which it takes traces."""

import json
from pathlib import Path

import pytest
from helpers import FIXTURES, message, write_trace

import mlpack
from mlpack import MlpackError

# (step, sample, rank). One sample comes twice.
ROWS = [(number // 4 + 1, f"doc-{number}", number % 2) for number in range(20)] + [(3, "doc-0", 1)]


def from_a_spreadsheet():
    lines = ["\ufeffMy run", "Loss;STEP;Sample;Rank"]
    for step, sample, rank in reversed(ROWS):
        lines += [f"0,5;{step};{sample};{rank}", ";;;"]
    Path("run.csv").write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\r\n")
    return "run.csv"


def as_json_lines():
    with open("run.jsonl", "w") as file:
        for step, sample, rank in ROWS:
            print(json.dumps({"Step": step, "sample": sample, "rank": rank, "x": [1]}), file=file)
    return "run.jsonl"


def as_a_file_per_rank():
    Path("run").mkdir()
    for own_rank in (0, 1):
        lines = [f"{step},{sample}\n" for step, sample, rank in ROWS if rank == own_rank]
        Path(f"run/rank_{own_rank}.csv").write_text("step,sample\n" + "".join(lines))
    return "run"


@pytest.mark.parametrize("write", [from_a_spreadsheet, as_json_lines, as_a_file_per_rank])
def test_traces_as_people_write_them(write):
    report = mlpack.check(write(), samples=1000)
    assert "'doc-0' (step 1 rank 0, again at step 3 rank 1)" in message(report, "coverage.repeated")


def test_a_folder_is_one_run_only_if_it_holds_different_ranks():
    Path("runs").mkdir()
    write_trace("runs/0.parquet", step=[0, 1], sample=[0, 2], rank=[0, 0])
    write_trace("runs/1.parquet", step=[0, 1], sample=[1, 3], rank=[1, 1])
    assert "4 rows" in message(mlpack.check("runs"), "coverage.repeated")
    write_trace("runs/1.parquet", step=[0, 1], sample=[1, 3], rank=[0, 0])
    with pytest.raises(MlpackError, match=r"runs/\*"):
        mlpack.check("runs")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("step,sample\n", "no rows"),
        ("step,sample\n0,1\nx,2\n", "line 3"),
        ("step,sample\n0,\n", "row 1"),
        ("a,b\n1,2\n", "neither"),
        ("step;sample\n0;7\n0;1.234\n", "row 2.*ambiguous"),
    ],
)
def test_bad_traces_say_where(content, expected):
    Path("t.csv").write_text(content)
    with pytest.raises(MlpackError, match=f"^t.csv.*{expected}"):
        mlpack.check("t.csv")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("samples", 0),
        ("eval_samples", -1),
        ("batch_size", float("nan")),
        ("benchmark", "burt"),
        ("division", "half-open"),
        ("ruleset", "0.1"),
        # The logs contradict these.
        ("batch_size", 7),
        ("benchmark", "resnet"),
        ("division", "open"),
    ],
)
def test_an_error_names_the_argument(name, value):
    with pytest.raises(MlpackError, match=f"`{name}`") as error:
        mlpack.check(FIXTURES / "passing", **{name: value})
    assert "--" not in error.value.cause + error.value.remedy


def test_when_nothing_could_be_checked_the_error_names_arguments_too():
    write_trace("eval.parquet", step=[0, 1], sample=["a", "b"])
    with pytest.raises(MlpackError, match=r"nothing could be checked.*give `eval_samples`"):
        mlpack.check(eval_traces=["eval.parquet"])


def test_a_report_lists_its_inputs(packed):
    files = ["run_0.parquet", "run_1.parquet", "eval.parquet"]
    for name in files:
        write_trace(name, step=[0, 1], sample=[0, 1])
    Path("rules.yaml").write_text("extends: general")
    Path("waivers.yaml").write_text("[]")
    report = mlpack.check(
        "run_*", eval_traces=["eval.*"], packed=packed, rules="rules.yaml", waivers="waivers.yaml"
    )
    read = [*files, packed, "rules.yaml", "waivers.yaml"]
    assert sorted(report.inputs) == sorted(str(Path(path).absolute()) for path in read)
