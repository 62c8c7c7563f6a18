"""Each fault, planted in a sound result set, gives one finding that names it."""

import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import event, faults, message, statuses

import mlpack
from mlpack import MlpackError


def hand_in_twice(results, copies=(1,)):
    for run in copies:
        shutil.copy(results.log(0), results.log(run))
        results.set_value("seed", 7000 + run, runs=run)
        results.shift(86_400 * run, run=run, start="MLLOG")


def insert_before(results, key, line, run=0):
    results.edit(rf'(?m)^(?=.*"{key}")', lambda _: line, runs=run)


def time_of(results, key, run=0):
    return int(re.findall(r'"time_ms": (\d+)', results.until(key, run))[-1])


def train_on(results):
    stop = time_of(results, "run_stop")
    insert_before(results, "run_stop", event("eval_accuracy", 0.9, stop, samples_count=3456))
    results.edit('"samples_count": 3072, "step": 384', '"samples_count": 3456, "step": 432', 0)


def open_data_early(results):
    opened = event("data_file", "part_1", time_of(results, "init_stop"))
    insert_before(results, "run_start", opened)


def sets(key, value, runs="*"):
    return lambda results: results.set_value(key, value, runs)


# The fault, its rule, its status, and words of its message.
PLANTED = {
    "alpha": (sets("lora_alpha", 64), "log.fixed_values", "fail", "64, where it is 32"),
    "clip": (sets("opt_gradient_clip_norm", 1.0), "log.fixed_values", "fail", "is 0.3"),
    "decay": (sets("opt_adamw_weight_decay", "0"), "log.fixed_values", "fail", "0.0001"),
    "less to train": (sets("train_samples", 3900), "log.data_size", "warn", "3,901"),
    "less to evaluate": (sets("eval_samples", 64, 3), "log.data_size", "warn", "173"),
    "a copy": (hand_in_twice, "submission.same_curves", "warn", "2 of 10 runs"),
    "one curve": (
        lambda results: hand_in_twice(results, range(1, 10)),
        *("submission.same_curves", "warn", "10 of 10 runs"),
    ),
    "a late clock": (
        lambda results: results.shift(40 * 60, run=2, start="run_start"),
        *("log.init_time", "warn", "40.1 of them after init_stop"),
    ),
    "early data": (open_data_early, "log.early_data", "warn", "part_1"),
    "past the target": (train_on, "log.past_target", "warn", "3,072 samples, but .* 3,456"),
    "nodes": (
        sets("submission_platform", "4xbox"),
        "system.logs",
        "warn",
        "number_of_nodes is '1'",
    ),
    "submitter": (sets("submission_org", "Other"), "system.logs", "warn", "submitter"),
    "placeholder": (
        lambda results: results.edit_system('"cooling": "generated"', '"cooling": "TBD"'),
        *("system.placeholders", "warn", "cooling is 'TBD'"),
    ),
}


@pytest.mark.parametrize(("plant", "rule", "status", "words"), PLANTED.values(), ids=PLANTED)
def test_a_fault_gives_one_finding(lora, plant, rule, status, words):
    plant(lora)
    report = lora.check()
    assert [each for each in faults(report) if each[0] != "submission.score"] == [(rule, status)]
    assert re.search(words, message(report, rule))


def test_harmless_spellings_pass(lora):
    lora.set_value("opt_gradient_clip_norm", 0.30000001192092896)
    lora.set_value("lora_alpha", "32")
    lora.set_value("submission_org", "SUBMISSION_ORG_PLACEHOLDER")
    lora.set_value("submission_platform", "8xNVIDIA B200")
    lora.edit_system('"accelerator_model_name": "generated"', '"accelerator_model_name": "GB200"')
    lora.edit_system('"hw_notes": "generated"', '"hw_notes": "Xeon 85xxx, latency < 2 us"')
    assert faults(lora.check()) == []
    lora.set_value("submission_platform", "1xHGX_H100")
    assert "accelerator_model_name" in message(lora.check(), "system.logs")


@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_wrong_batch_size_fails_a_published_llama(llama, factor):
    assert faults(llama.check()) == []
    logged = int(re.findall(r'"value": (\d+)', llama.until("global_batch_size", 1))[-1])
    llama.set_value("global_batch_size", int(logged * factor))
    report = llama.check()
    assert faults(report).count(("batch.logged_steps", "fail")) == 1
    assert f"are {logged}.0 per step" in message(report, "batch.logged_steps")


def test_a_later_checkpoint_warns(llama):
    llama.set_value("init_checkpoint_step", 1000)
    assert faults(llama.check()) == [("log.checkpoint", "warn")]


def test_a_rule_file_adds_a_figure(lora):
    figure = "{benchmarks: [llama2_70b_lora], key: lora_alpha, value: 16, source: our plan}"
    rules = f"extends: mlperf-training\nrules: [{{id: log.fixed_values, figures: [{figure}]}}]"
    Path("mine.yaml").write_text(rules)
    assert "16 by our plan" in message(lora.check(rules="mine.yaml"), "log.fixed_values")


def test_an_earlier_round_is_compared_and_not_judged(lora, cli):
    shutil.copytree("v5.1", "v5.0")
    Path("v5.0/example/results/generated/llama2_70b_lora/result_9.txt").unlink()
    assert faults(lora.check(earlier_rounds="v5.0")) == []
    lora.edit_system('"framework": "generated"', '"framework": "newer"')
    result = cli("check", "v5.1", "--earlier-round", "v5.0", "--json")
    printed = json.loads(result.out)
    (finding,) = [each for each in printed["findings"] if each["status"] in ("warn", "fail")]
    assert "framework ('newer' here, 'generated' there)" in finding["message"]
    assert len(printed["results"]) == 1
    with pytest.raises(MlpackError, match="no result sets of an earlier"):
        mlpack.check("v5.0", earlier_rounds="v5.1")
    assert faults(lora.check(earlier_rounds=".")) == [("submission.reused_logs", "warn")]


def test_a_key_that_was_renamed_after_its_round_only_warns(archive):
    folder = archive / "v2.1/NVIDIA/results/dgxa100_ngc22.09_pytorch/bert"
    report = mlpack.check(folder)
    assert (report.verdict, statuses(report, "log.keys")) == ("pass", {"warn"})
    assert mlpack.check(folder, official=True).verdict == "fail"
    assert statuses(mlpack.check(folder, ruleset="3.0"), "log.keys") == {"fail"}


@pytest.mark.parametrize(("year", "is_excused"), [(2024, True), (2025, False)])
def test_an_earlier_schedule_is_offered_only_for_logs_of_its_time(lora, year, is_excused):
    lora.set_value("global_batch_size", 16)  # which may skip one more evaluation
    for run in range(10):
        seconds = round((year - 1970 + 0.4) * 365.25 * 86_400)
        lora.shift(seconds, run=run, start="MLLOG")
    said = message(lora.check(), "log.eval_interval")
    assert "more often" in said
    assert ("schedule that held then" in said) == is_excused


def test_a_bypass_may_have_underscores(lora):
    (lora.folder / "package_checker_params").write_text("seed_checker_bypass")
    lora.set_value("seed", 1)
    assert lora.check().verdict == "pass"
    assert lora.check(official=True).verdict == "fail"


def test_an_rcp_finding_has_its_units_and_the_shipped_factor(archive):
    epochs = mlpack.check(archive / "v1.0/Inspur/results/nf5488a5_pytorch/bert")
    assert re.search("1 epochs .* samples.*--bert-train", message(epochs, "rcp.convergence"))
    scaled = mlpack.check(archive / "v3.1/Dell/results/XE8640x4H100-SXM-80GB/unet3d")
    assert "scaling.json of 1.18263" in message(scaled, "rcp.convergence")
