"""Published sets that MLCommons accepted, one for each kind of case that whole rounds show."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import faults, message

import mlpack

CASES = {
    "old_status": ("system.description", 1, "'available'"),
    "old_seed": ("seed.logged", 1, "10 of 10 logs"),
    "no_run_stop": ("log.one_run", 1, "no end"),
    "aborted_run": ("log.quality", 1, "at least 0.72"),
    "early_stop_stamp": ("log.stop_time", 4, "272 s before"),
    "slow_init": ("log.values", 1, "32.3 minutes, where the limit is 30 minutes"),
    "eval_interval": (
        "log.eval_interval",
        1,
        "6,144 samples apart, where the rule is every 12,288",
    ),
    "mixed_hyperparameters": ("log.hyperparameters", 1, "0.003 in 7 runs, but 0.005 in"),
    "two_systems": ("submission.reused_logs", 1, "host_processor_model_name"),
}


@pytest.mark.parametrize("case", CASES)
def test_each_case_passes_with_its_one_kind_of_warning(review, case):
    rule, count, words = CASES[case]
    report = mlpack.check(review / case)
    assert faults(report) == [(rule, "warn")] * count
    assert words in message(report, rule)
    assert {result["verdict"] for result in report.to_dict()["results"]} == {"pass"}


@pytest.mark.parametrize("case", CASES)
def test_todays_official_checkers_reject_only_the_old_rounds(review, case):
    expected = "fail" if case.startswith("old_") else "pass"
    assert mlpack.check(review / case, official=True).verdict == expected


@pytest.mark.parametrize("case", ["old_status", "old_seed"])
def test_a_later_round_requires_what_an_old_one_did_not(review, case):
    assert (CASES[case][0], "fail") in faults(mlpack.check(review / case, ruleset="4.1"))


def test_a_rule_file_can_raise_a_warning_and_only_that_set_fails(review):
    rules = "extends: mlperf-training\nrules: [{id: submission.reused_logs, severity: fail}]"
    Path("mine.yaml").write_text(rules)
    report = mlpack.check(review / "two_systems", rules="mine.yaml")
    assert [result.verdict for result in report.results] == ["pass", "fail"]


def test_hpc_gets_the_official_verdicts_and_scores(review):
    from mlperf_logging.rcp_checker import rcp_checker
    from mlperf_logging.result_summarizer.result_summarizer import _compute_strong_score_standalone

    shutil.copytree(review / "hpc", "hpc")
    report = mlpack.check("hpc")
    assert faults(report) == []
    assert [result.benchmark for result in report.results] == ["deepcam", "openfold"]
    for ours in report.results:
        assert ours.ruleset == "hpc_3.0.0"
        minutes, *_ = _compute_strong_score_standalone(
            ours.benchmark, "", False, ours.path, "hpc", "3.0.0"
        )
        is_ok, _, factor = rcp_checker.check_directory(
            ours.path, "hpc", "3.0.0", False, False, rcp_pass="pruned_rcps"
        )
        assert (ours.rcp_ok, ours.scaling_factor) == (is_ok, pytest.approx(factor))
        assert ours.minutes == pytest.approx(minutes)


@pytest.mark.parametrize("ruleset", ["3.0.0", "hpc_3.0.0", "hpc_v3.0"])
def test_the_layout_tells_hpc_from_training(review, ruleset):
    shutil.copytree(review / "hpc/hpc_v3.0/Clemson", "Clemson")
    report = mlpack.check("Clemson", ruleset=ruleset)
    assert (report.verdict, report.results[0].ruleset) == ("pass", "hpc_3.0.0")


def test_weak_scaling_may_have_more_runs_and_scores_the_time_to_train_all(review):
    from mlperf_logging.result_summarizer.result_summarizer import _compute_weak_score_standalone

    shutil.copytree(review / "hpc", "hpc")
    strong = next(Path("hpc").rglob("strong"))
    first = sorted((strong / "deepcam").glob("result_*"))[0].read_text()
    later = re.sub(r'(?<="time_ms": )\d+', lambda ms: str(int(ms[0]) + 5000), first)
    another = re.sub(r'(?<="seed", "value": )\d+', "7", later)
    (strong / "deepcam/result_99.txt").write_text(another)
    assert faults(mlpack.check(strong / "deepcam")) == [
        ("submission.runs", "fail"),
        ("submission.same_curves", "warn"),
    ]

    weak = strong.rename(strong.with_name("weak")) / "deepcam"
    report = mlpack.check(weak)
    scores, _ = _compute_weak_score_standalone("deepcam", "", False, str(weak), "hpc", "3.0.0")
    assert faults(report) == [("submission.same_curves", "warn")]
    assert report.results[0].minutes == pytest.approx(scores["deepcam:time_to_train_all"])
