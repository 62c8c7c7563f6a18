"""The rules on submissions, each on a generated set that is damaged to break it."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import FIXTURES, failed, faults, message, statuses

import mlpack
from mlpack import MlpackError


def test_the_traced_fixture_passes_every_rule():
    report = mlpack.check(FIXTURES / "traced/v5.1", traces=FIXTURES / "traced/traces", strict=True)
    assert report.verdict == "pass"
    assert report.complete
    assert report.unchecked == []


def test_the_failing_fixture_fails():
    report = mlpack.check(FIXTURES / "failing")
    assert {"batch.logged_steps", "batch.size", "order.distinct"} <= failed(report)
    consequences = r"selects the RCP .*warm-up takes 3,200 samples"
    assert re.search(consequences, message(report, "batch.logged_steps"))


def copy_a_run_with_a_new_seed(results):
    shutil.copy(results.log(0), results.log(9))
    results.set_value("seed", 7, runs="9")


def measure_power_of_some_runs(results):
    for run in range(8):
        (results.folder / f"power/result_{run}").mkdir(parents=True)


def repeat_a_seed(results):
    results.set_value("seed", 1000, runs="3")


FAULTS = {
    "log.readable": lambda results: results.append(b':::MLLOG {"time_ms": 1, "ke'),
    "log.keys": lambda results: results.remove_lines('"opt_lamb_epsilon"', runs="3"),
    "log.values": lambda results: results.set_value(
        "gradient_accumulation_steps", "__import__('os')", runs="3"
    ),
    "log.quality": lambda results: results.edit(r"0\.7205", "0.7195", runs="[01]"),
    "log.one_run": lambda results: results.append(results.log(1).read_bytes()),
    "log.eval_schedule": lambda results: results.remove_lines('"epoch_num": 450000', runs="3"),
    "log.data_file": lambda results: results.set_value("data_file", "part_00000"),
    "batch.logged_steps": lambda results: results.set_value("global_batch_size", 64),
    "batch.logged_factor": lambda results: results.set_value("d_batch_size", 1),
    "seed.logged": lambda results: results.remove_lines('"seed"', runs="3"),
    "seed.distinct": repeat_a_seed,
    "rcp.convergence": lambda results: results.edit(r'("epoch_num": \d+)0', r"\1"),
    "submission.runs": lambda results: results.log(9).unlink(),
    "submission.benchmark": lambda results: results.set_value(
        "submission_division", "open", runs="3"
    ),
    "submission.duplicates": copy_a_run_with_a_new_seed,
    "submission.score": lambda results: (results.folder / "scaling.json").write_text("[]"),
    "submission.power": measure_power_of_some_runs,
    "system.description": lambda results: results.edit_system("cooling", "heating"),
}


def test_no_rule_fails_without_a_fault(generated):
    assert not failed(generated.check())


@pytest.mark.parametrize("rule", FAULTS)
def test_each_rule_fails_on_its_fault(generated, rule):
    FAULTS[rule](generated)
    assert (rule, "warn" if rule == "log.eval_schedule" else "fail") in faults(generated.check())


def test_one_run_may_miss_the_target_and_a_missing_end_is_seen(generated):
    generated.edit(r"0\.7205", "0.7195", runs="0")
    report = generated.check()
    assert report.verdict == "pass"
    assert statuses(report, "log.quality") == {"warn"}
    generated.remove_lines('"run_stop"', runs="0")
    assert "no end" in message(generated.check(), "log.one_run")


def test_bypasses_are_honoured_and_shown(generated):
    repeat_a_seed(generated)
    (generated.folder.parent / "package_checker_params").write_text("seed-checker-bypass\r\n")
    report = mlpack.check(generated.folder)
    assert report.verdict == "pass"
    assert report.results[0].seeds_ok is False
    assert statuses(report, "submission.bypass") == {"warn"}
    assert statuses(report, "seed.distinct") == {"warn"}


def test_open_sets_get_the_fields_but_not_the_verdict(generated):
    repeat_a_seed(generated)
    generated.set_value("submission_division", "open")
    generated.edit_system("closed", "open")
    report = generated.check()
    assert report.verdict == "pass"
    assert report.results[0].seeds_ok is False


def test_a_misnamed_log_is_a_warning(generated):
    shutil.copy(generated.log(0), generated.folder / "extra.log")
    assert statuses(generated.check(), "submission.file_names") == {"warn"}


def test_packing_in_another_benchmark_is_a_warning(generated):
    generated.set_value("submission_benchmark", "retinanet")
    generated.append(b"unpacking=True packed_samples=False\n")
    assert statuses(generated.check(), "log.packing") == {"pass"}
    generated.append(b"Namespace(packed_samples=True)\n")
    report = generated.check()
    assert statuses(report, "log.packing") == {"warn"}
    assert "their folder is 'bert'" in message(report, "submission.benchmark")


@pytest.mark.parametrize(
    ("length", "algorithm", "factor", "practice"),
    [
        (4, "nnlshp", "pass", "pass"),
        (4, "lpfhp", "pass", "warn"),
        (5, "nnlshp", "fail", "pass"),
    ],
)
def test_a_logged_factor_of_two_against_packed_data(generated, length, algorithm, factor, practice):
    Path("table.csv").write_text(f"length,count\n{length},100\n")
    mlpack.pack("table.csv", "packed", max_length=8, algorithm=algorithm)
    generated.set_value("d_batch_size", 2)
    report = mlpack.check(generated.folder, packed="packed")
    assert statuses(report, "batch.logged_factor") == {factor}
    assert statuses(report, "batch.logged_algorithm") == {practice}


def test_the_round_must_be_known(generated):
    generated.folder.rename("bert")
    with pytest.raises(MlpackError, match="`ruleset`"):
        mlpack.check("bert")


def test_one_log_is_no_set(generated):
    generated.folder.rename("bert")
    report = mlpack.check("bert/result_0.txt", ruleset="5.0")
    assert report.verdict == "pass"
    assert statuses(report, "rcp.convergence") == {"skip"}
    assert report.results[0].rcp_ok is None
    assert report.unchecked == ["order and coverage not checked: no traces"]
