import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import as_multiset, bert_rows, failed, padded, read_rows, write_rows
from tfrecord_files import write_tfrecords

import mlpack
from mlpack.cli.flags import with_flags
from mlpack.common.choices import AlgorithmName, FormatName

PACK_KEYS = {"algorithm", "tokens", "ratio", "efficiency", "seed", "dropped", "truncated"}

BAD_USAGE = {
    "pack nowhere": "nowhere",
    "pack .": "error: .",
    "pack wiki_512 --algo best": "'--algo'",
    "pack wiki_512 --seed -1": "--seed is -1",
    "pack wiki_512 --seed 4294967296": "--seed is 4294967296",
    "pack wiki_512 --seed one": "'--seed'",
    "pack wiki_512 --memory lots": "--memory 'lots'",
    "pack wiki_512 --fast": "--fast",
    "plan wiki_512 --max-length 0": "--max-length is 0",
    "unpack . -o x": "error: .",
    "check": "nothing to check",
    "check .": "nothing to check",
    "audit nowhere": "nowhere",
    "check . --require oder": "'oder' is unknown",
    "rules nothing": "no rule 'nothing'",
    "audit . --claim nan": "--claim is nan",
    "pack": "Missing argument",
    "repack": "No such command",
}


def run_main_job(cli, source):
    """Pack, order, check, audit and unpack BERT data. Returns the summary of the packing."""
    pack_command = ("pack", source, "--algo", "nnlshp", "-o", "packed")
    summary = cli(*pack_command, "--json").json
    assert set(summary) >= PACK_KEYS
    assert (summary["max_length"], summary["max_per_pack"]) == (512, 3)

    for run in range(3):
        output = f"run_{run}.parquet"
        ordered = cli("order", "packed", "--ranks=4", "--packs-per-rank=8", "-o", output)
        assert ordered.code == 0
    assert cli("check", "run_*.parquet", "--packed", "packed").code == 0
    # 32 is the packs in a step, and not the samples.
    assert cli("check", "run_*.parquet", "--packed", "packed", "--batch-size", 32).code == 1
    assert cli("audit", "packed", "--source", source).code == 0
    assert cli("unpack", "packed", "-o", "back", "--json").json["tokens"] == summary["tokens"]

    again = cli(*pack_command)
    assert again.code == 0
    assert "--overwrite" in again.out
    return summary


@pytest.mark.slow
def test_the_main_job_on_generated_tfrecords(cli):
    rows = bert_rows(1200)
    Path("wiki").mkdir()
    write_tfrecords("wiki/part-00000-of-00002", map(padded, rows[:700]))
    write_tfrecords("wiki/part-00001-of-00002", map(padded, rows[700:]))
    summary = run_main_job(cli, "wiki")
    assert summary["sequences"] == len(rows)
    assert summary["tokens"] == sum(len(row["input_ids"]) for row in rows)
    assert summary["efficiency"] > 0.95
    back = read_rows("back")
    assert [row["input_ids"] for row in back] == [row["input_ids"] for row in rows]
    assert as_multiset(back) == as_multiset(rows)


@pytest.mark.slow
def test_the_main_job_on_real_tfrecords(cli, data):
    summary = run_main_job(cli, data / "wiki_512_tfrecord")
    assert (summary["sequences"], summary["tokens"]) == (4314, 974_048)


@pytest.mark.slow
def test_the_built_in_data_says_that_it_is_generated(cli):
    assert "not for training" in cli("pack", "wiki_512", "--algo", "nnlshp").out
    assert cli("pack", "wiki_512", "--algo", "nnlshp", "--json").json["generated"]
    assert json.loads(Path("wiki_512_packed/_manifest.json").read_text())["generated"]
    assert not failed(mlpack.audit("wiki_512_packed", source="wiki_512"))


@pytest.mark.slow
def test_the_built_in_data_has_the_lengths_of_wikipedias_published_histogram(data):
    mlpack.pack("wiki_512", "packed", algorithm="lpfhp")
    packs = pq.read_table("packed", columns=["seq_lengths"])["seq_lengths"]
    ours = np.bincount(packs.combine_chunks().flatten().to_numpy())
    table = np.loadtxt(data / "histograms/wikipedia_512.csv", int, delimiter=",", skiprows=1)
    published = np.bincount(table[:, 0], weights=table[:, 1])
    gaps = np.cumsum(ours) / ours.sum() - np.cumsum(published) / published.sum()
    assert np.abs(gaps).max() < 0.01


def test_order_passes_on_its_flags(cli, packed):
    command = ("order", packed, "--ranks=3", "--packs-per-rank=7", "--seed=5", "-o", "t.csv")
    summary = cli(*command, "--epochs=2", "--json").json
    assert (summary["ranks"], summary["packs_per_rank"], summary["seed"]) == (3, 7, 5)
    assert (summary["epochs"], summary["sequences"]) == (2, 6000)
    assert "5 steps in 1 epoch," in cli(*command, "--steps=5").out

    Path("t.csv").write_text("step,sample\n0,0\n")
    refused = cli(*command)
    assert refused.code == 2
    assert "or pass --overwrite." in refused.err
    assert cli(*command, "--overwrite").code == 0


@pytest.mark.slow
def test_plan_compares_every_algorithm(cli, bert):
    plans = {plan["algorithm"]: plan for plan in cli("plan", bert, "--json").json["plans"]}
    assert list(plans) == list(AlgorithmName)
    fewest = min(plan["packs"] for plan in plans.values())
    assert plans["optimal"]["lower_bound_packs"] <= plans["optimal"]["packs"] == fewest


def test_plan_prints_the_seed_only_where_it_matters(cli):
    source = write_rows("in.parquet", bert_rows(20))
    assert "7 (for first-fit)" in cli("plan", source, "--algo=first-fit", "--seed=7").out
    assert "Seed" not in cli("plan", source, "--algo=lpfhp", "--seed=7").out


def test_one_of_anything_is_singular(cli):
    write_rows("in", [{"input_ids": [5, 6]}])
    commands = {
        "plan in": "1 sequence, 2 tokens,",
        "pack in -o packed": "(1 row)",
        "audit packed": "1 sequence, 2 tokens, 1 pack (",
        "order packed --ranks 1 --packs-per-rank 1 -o run.csv": "1 step in 1 epoch",
        "unpack packed -o back": "from 1 pack to",
    }
    for command, expected in commands.items():
        shown = cli(*command.split()).out
        assert expected in shown
        assert not re.findall(r"\b1 (?:pack|sequence|rank|step|row)s\b.*", shown)


def test_rules_are_listed_and_explained(cli):
    assert "coverage.repeated" in cli("rules").out
    assert "coverage.repeated" not in cli("rules", "order").out
    assert "Training Data Order" in cli("rules", "order.distinct").out


def test_help_lists_every_choice(cli):
    shown = cli("pack", "--help").out
    assert "|".join(AlgorithmName) in shown
    assert "|".join(FormatName) in shown


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Raise `max_length`.", "Raise --max-length."),
        ('Pass `too_long="drop"`, or `overwrite=True`.', "Pass --too-long drop, or --overwrite."),
        (
            "Run `mlpack audit`, with the extra `dask`.",
            "Run `mlpack audit`, with the extra `dask`.",
        ),
    ],
)
def test_arguments_in_an_error_are_shown_as_flags(message, shown):
    flags = {"max_length": "--max-length", "too_long": "--too-long", "overwrite": "--overwrite"}
    assert with_flags(message, flags) == shown


@pytest.mark.parametrize(
    ("command", "argument", "flag"),
    [
        ("pack", "algorithm", "--algo"),
        ("pack", "output", "-o"),
        ("plan", "algorithm", "--algo"),
        ("check", "eval_traces", "--eval-trace"),
    ],
)
def test_flags_that_are_not_named_like_their_arguments(cli, monkeypatch, command, argument, flag):
    def refuse(*arguments, **options):
        raise mlpack.MlpackError("no", f"Change `{argument}`.")

    monkeypatch.setitem(vars(mlpack), command, refuse)
    assert cli(command, "data").err == f"error: no. Change {flag}.\n"


@pytest.mark.parametrize(("arguments", "cause"), BAD_USAGE.items())
def test_bad_usage_exits_two_and_names_the_cause(cli, arguments, cause):
    result = cli(*arguments.split())
    assert (result.code, result.out) == (2, "")
    assert cause in result.err.splitlines()[-1]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("arguments", "cause"), BAD_USAGE.items())
def test_bad_usage_is_json_too(cli, arguments, cause):
    result = cli(*arguments.split(), "--json")
    assert result.code == 2
    assert cause.removeprefix("error: ") in result.json["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "debug", "code"),
    [("pack nowhere", "", 2), ("pack --fast", "", 2), ("pack nowhere", "1", 1)],
)
def test_a_real_process_prints_a_traceback_only_when_asked(monkeypatch, arguments, debug, code):
    monkeypatch.setenv("MLPACK_DEBUG", debug)
    command = [sys.executable, "-m", "mlpack", *arguments.split()]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == code
    assert ("Traceback" in process.stderr) == bool(debug)


def test_an_interrupted_pack_says_that_it_can_resume(cli, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setitem(vars(mlpack), "pack", interrupt)
    result = cli("pack", "data")
    assert result.code == 130
    assert "goes on from what was finished" in result.err


def test_a_remedy_names_the_flag_and_not_the_python_argument(cli):
    rows = [{"input_ids": [1, 2], "loss_mask": mask} for mask in ([1, 1], [1, 1], [1])]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    failed_job = cli("pack", "in.jsonl", "--json")
    assert "with --per-sequence loss_mask" in failed_job.json["error"]
    assert len(failed_job.out.splitlines()) == 1


def test_a_remedy_that_needs_another_commands_flag_names_that_command(cli, monkeypatch):
    def refuse(*arguments, **options):
        raise mlpack.MlpackError("a sequence is too long", "Pack it again with `max_length`.")

    monkeypatch.setitem(vars(mlpack), "unpack", refuse)
    assert "again with mlpack pack --max-length" in cli("unpack", "packed", "-o", "back").err
