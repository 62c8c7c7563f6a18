"""Logs that are untidy, broken, or hold values of the wrong kind."""

import math
from pathlib import Path

import pytest
from helpers import event

import mlpack


def test_a_finding_has_the_key_the_true_line_the_value_and_the_requirement(generated):
    generated.set_value("gradient_accumulation_steps", 0, runs="0")
    log = generated.log(0)
    progress_bars = b"\xff\xfe bar\r50%\r100%\n" * 3
    with_rank_prefixes = log.read_bytes().replace(b":::MLLOG", b" 7: :::MLLOG")
    log.write_bytes(progress_bars + with_rank_prefixes.replace(b"\n", b"\r\n"))
    generated.append(b':::MLLOG {"time_ms": 1, "key": "loss", "value": NaN, "metadata": {}}\n')

    (finding,) = [finding for finding in mlpack.check(log).findings if finding.status == "fail"]
    assert finding.message == "gradient_accumulation_steps is 0; required: above 0"
    assert b"gradient_accumulation_steps" in log.read_bytes().split(b"\n")[finding.line - 1]


@pytest.mark.slow
@pytest.mark.parametrize("value", ["../../../../evil", "common", ["x"], {"a": 1}, None, math.inf])
@pytest.mark.parametrize(
    "key",
    ["submission_benchmark", "submission_division", "global_batch_size", "seed", "eval_accuracy"],
)
def test_any_value_in_a_log_is_only_data(generated, key, value):
    generated.set_value(key, value)
    assert generated.check().verdict == "fail"


def link_to_itself(log):
    log.unlink()
    log.symlink_to(log.name)
    Path("v5.0/loop").symlink_to(".")


DAMAGE = {
    "100 MB": lambda log: log.write_bytes(b":::MLLOG " + b"x" * 100_000_000),
    "deep": lambda log: log.write_bytes(b":::MLLOG " + b"[" * 10_000 + b"]" * 10_000),
    "binary": lambda log: log.write_bytes(bytes(range(256))),
    "empty": lambda log: log.write_bytes(b""),
    "not an object": lambda log: log.write_bytes(b":::MLLOG 3"),
    "link loop": link_to_itself,
}


@pytest.mark.parametrize(
    "damage", [pytest.param("100 MB", marks=pytest.mark.slow), *list(DAMAGE)[1:]]
)
def test_a_broken_log_is_a_finding_about_that_log(generated, damage):
    DAMAGE[damage](generated.log(0))
    report = generated.check()
    assert [log.compliant for log in report.logs] == [False] + [True] * 9
    unreadable = {finding.path for finding in report.findings if finding.rule == "log.readable"}
    assert unreadable == {str(generated.log(0))}


def test_a_long_log_keeps_its_lines_and_its_verdict(generated):
    """It is read in blocks, and most events of keys that no rule reads are let go."""
    before = mlpack.check(generated.folder).results
    head = generated.until("run_start", 0)
    tail = generated.log(0).read_text().removeprefix(head)
    filler = event("train_loss", 2.5, 1000300000) + "a line of other output\n"
    generated.log(0).write_text(head + filler * 60_000 + tail)
    assert mlpack.check(generated.folder).results == before

    generated.append(event("gradient_accumulation_steps", 2, 1000900000).encode())
    (finding,) = [each for each in generated.check().findings if each.status == "fail"]
    assert finding.line == len(generated.lines(0))


def test_a_log_with_only_carriage_returns_reads_the_same(generated):
    generated.set_value("gradient_accumulation_steps", 0, runs="0")
    before = generated.check().findings
    generated.log(0).write_bytes(generated.log(0).read_bytes().replace(b"\n", b"\r"))
    assert generated.check().findings == before
