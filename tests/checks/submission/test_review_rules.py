"""The rules for what reviewers look for. Each warns, so no gate that passed starts to fail."""

import math
import shutil
from pathlib import Path

import pytest
from helpers import event, faults, message, statuses

import mlpack
from mlpack import MlpackError


def schedule_status(ruleset, benchmark, batch_size, marks, field="samples_count", **options):
    """Of a generated log that evaluates at these marks, and meets its target."""
    values = {"dlrm_dcnv2": 0.81, "rgat": 0.73, "dlrmv4": 0.8, "qwen35_397b_grpo": 0.9}
    lines = [
        event("submission_division", "closed", 0),
        event("submission_benchmark", benchmark, 0),
        event("global_batch_size", batch_size, 0),
        *(event("eval_accuracy", values.get(benchmark, 0.5), 1, **{field: at}) for at in marks),
        event("run_stop", None, 2, status="success"),
    ]
    Path("result_0.txt").write_text("".join(lines))
    report = mlpack.check("result_0.txt", ruleset=ruleset, **options)
    return statuses(report, "log.eval_interval")


def every(interval, first=None, count=5):
    return [(first or interval) + interval * index for index in range(count)]


# The round, the benchmark, the batch size, the interval and the first evaluation of published runs.
PUBLISHED = [
    ("5.1", "llama31_8b", 32, 12288, 12288),
    ("5.1", "llama31_8b", 32, 12288, 12256),
    ("6.1", "gpt_oss_20b", 32, 12288, 12288),
    ("5.1", "flux1", 2304, 262656, 262656),
    ("5.0", "llama31_405b", 1152, 46080, 46080),
    ("5.1", "llama31_405b", 1152, 18432, 276480),
    ("5.1", "llama31_405b", 1008, 19152, 287280),
    ("5.0", "llama2_70b_lora", 8, 384, 1536),
    ("6.1", "llama2_70b_lora", 64, 384, 4224),
    ("6.1", "deepseekv3_671b", 15360, 15360, 660480),
    ("6.1", "qwen35_397b_grpo", 512, 512, 5120),
    ("6.1", "dlrmv4", 32768, 2293760, 94044160),
]


@pytest.mark.parametrize(("ruleset", "benchmark", "batch_size", "interval", "first"), PUBLISHED)
def test_a_published_schedule_passes(ruleset, benchmark, batch_size, interval, first):
    assert schedule_status(ruleset, benchmark, batch_size, every(interval, first)) == {"pass"}


@pytest.mark.parametrize(("ruleset", "benchmark", "batch_size", "interval", "first"), PUBLISHED[:9])
def test_another_schedule_warns(ruleset, benchmark, batch_size, interval, first):
    marks = every(interval, first)
    for wrong in (every(interval // 2, first), marks[1:], marks[:2] + marks[3:]):
        assert schedule_status(ruleset, benchmark, batch_size, wrong) == {"warn"}


def test_each_point_may_be_rounded_up_by_itself():
    marks = [math.ceil(at / 1000) * 1000 for at in every(12288, count=30)]
    assert schedule_status("5.1", "llama31_8b", 1000, marks) == {"pass"}


def test_evaluating_every_step_allows_no_gap():
    assert schedule_status("6.0", "deepseekv3_671b", 1024, every(1024)) == {"pass"}
    assert schedule_status("6.0", "deepseekv3_671b", 1024, every(2048)) == {"warn"}


@pytest.mark.parametrize("benchmark", ["dlrm_dcnv2", "rgat"])
def test_a_schedule_in_epochs(benchmark):
    assert schedule_status("5.1", benchmark, 55296, every(0.04998), "epoch_num") == {"pass"}
    assert schedule_status("5.1", benchmark, 55296, every(0.025), "epoch_num") == {"warn"}


def test_a_schedule_belongs_to_its_round():
    assert schedule_status("5.1", "llama31_405b", 1152, every(46080)) == {"warn"}
    assert schedule_status("5.0", "llama31_405b", 1152, every(18432, 276480)) == {"warn"}
    assert schedule_status("4.0", "llama2_70b_lora", 64, every(384, 1536)) == {"pass"}
    assert schedule_status("5.0", "llama2_70b_lora", 64, every(384, 1536)) == {"warn"}


def test_a_rule_file_adds_a_schedule_before_the_shipped_ones():
    schedule = "{benchmarks: [llama31_8b], rounds: {from: 6.0}, every: 6144}"
    rules = f"extends: mlperf-training\nrules: [{{id: log.eval_interval, schedules: [{schedule}]}}]"
    Path("mine.yaml").write_text(rules)
    assert schedule_status("6.0", "llama31_8b", 32, every(6144), rules="mine.yaml") == {"pass"}
    assert schedule_status("5.1", "llama31_8b", 32, every(6144), rules="mine.yaml") == {"warn"}
    Path("mine.yaml").write_text(rules.replace("log.eval_interval", "log.keys"))
    with pytest.raises(MlpackError, match="takes no schedules"):
        mlpack.load_rules("mine.yaml")


def test_a_hyperparameter_that_differs_warns(generated):
    generated.set_value("opt_lamb_beta_1", 0.5, runs="[78]")
    report = generated.check()
    assert faults(report) == [("log.hyperparameters", "warn")]
    assert "in 8 runs, but 0.5 in result_7.txt, result_8.txt" in message(
        report, "log.hyperparameters"
    )


def test_another_spelling_of_a_number_does_not(generated):
    generated.set_value("opt_lamb_beta_1", 0.9)
    generated.set_value("opt_lamb_beta_1", 0.8999999761581421, runs="7")
    generated.set_value("gradient_accumulation_steps", 1.0, runs="7")
    assert faults(generated.check()) == []


def test_a_stop_before_the_target_warns(generated):
    generated.shift(-60, run=3, start='"run_stop"', only=True)
    assert faults(generated.check()) == [("log.stop_time", "warn")]


@pytest.mark.parametrize("only", [True, False])
def test_a_clock_that_is_set_back_warns(generated, only):
    generated.shift(-20, run=3, start='"epoch_num": 450000', only=only)
    assert faults(generated.check()) == [("log.clock", "warn")]


def test_a_benchmark_that_evaluates_off_the_clock_may_stop_early(archive):
    folder = next(archive.glob("v5.0/Google/results/*/stable_diffusion"))
    report = mlpack.check(folder)
    assert faults(report) == []
    assert statuses(report, "log.training_clock") == {"pass"}


def test_but_its_training_may_not_run_backwards(generated):
    generated.set_value("submission_benchmark", "stable_diffusion")
    generated.shift(-600, run=3, start='"block_start"', only=True)
    assert statuses(mlpack.check(generated.log(3)), "log.training_clock") == {"warn"}


def test_one_seed_from_two_paths_warns(generated):
    generated.edit(r'1003, "metadata": {"file": "', '1000, "metadata": {"file": "/job3/', runs="3")
    report = generated.check()
    assert faults(report) == [("seed.shared", "warn")]
    assert report.results[0].seeds_ok


def test_one_seed_from_one_line_is_not_reported_again(generated):
    generated.set_value("seed", 1000, runs="[35]")
    assert faults(generated.check()) == [("seed.distinct", "fail")] * 2


def test_several_seeds_in_a_run_warn(generated):
    generated.append(event("seed", 5, 1).encode())
    assert faults(generated.check()) == [("seed.several", "warn")]


def test_the_same_logs_under_two_organisations_warn(generated):
    shutil.copytree(generated.organisation, "v5.0/other")
    report = generated.check()
    assert faults(report) == [("submission.reused_logs", "warn")]
    assert "another organisation" in message(report, "submission.reused_logs")


def test_logs_may_be_handed_in_again_with_the_same_description(generated):
    shutil.copytree("v5.0", "v4.1")
    assert statuses(mlpack.check(["v4.1", "v5.0"]), "submission.reused_logs") == {"pass"}
    generated.edit_system(r'"cooling": "[^"]*"', '"cooling": "liquid"')
    report = mlpack.check(["v4.1", "v5.0"])
    assert "differs in cooling" in message(report, "submission.reused_logs")


def test_the_evaluation_that_ends_a_run_may_not_come_early(archive):
    folder = shutil.copytree(next(archive.glob("v5.1/AMD/results/*/llama31_8b")), "llama31_8b")
    assert statuses(mlpack.check(folder, ruleset="5.1"), "log.eval_interval") == {"pass"}
    log = Path(folder, "result_0.txt")
    log.write_text(log.read_text("latin-1").replace(": 172000", ": 168928"), "latin-1")
    assert statuses(mlpack.check(folder, ruleset="5.1"), "log.eval_interval") == {"warn"}
