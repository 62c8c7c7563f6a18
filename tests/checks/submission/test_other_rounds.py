"""What old rounds, HPC and unusual benchmarks log, on generated sets."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import event, faults, message, statuses, write_trace

import mlpack


def official_rcp(results, ruleset):
    from mlperf_logging.rcp_checker import rcp_checker

    is_ok, _, factor = rcp_checker.check_directory(
        str(results.folder), "training", ruleset, False, False, rcp_pass="pruned_rcps"
    )
    return is_ok, factor


def with_counts(results, change):
    results.edit(r'(?<="epoch_num": )\d+', lambda count: str(change(int(count[0]))))


def test_a_key_under_its_former_name_warns_only_in_its_round(generated):
    generated.edit('"opt_lamb_epsilon"', '"opt_epsilon"')
    for ruleset, status in {"2.1": "warn", "3.0": "fail"}.items():
        findings = mlpack.check(generated.folder, ruleset=ruleset).findings
        assert {each.status for each in findings if "opt_lamb_epsilon" in each.message} == {status}


@pytest.mark.parametrize(("ruleset", "status"), [("4.0", "warn"), ("4.1", "fail")])
def test_a_later_round_requires_its_own_words_and_a_seed(generated, ruleset, status):
    generated.edit_system(r'(?<="status": ")[^"]*', "available")
    generated.remove_lines('"seed"')
    raised = faults(generated.check(ruleset=ruleset))
    assert {("system.description", status), ("seed.logged", status)} <= set(raised)


def test_a_status_that_the_logs_contradict_warns(generated):
    generated.edit_system("Preview", "Available on-premise")
    assert faults(generated.check()) == []
    generated.set_value("submission_status", "cloud")
    assert faults(generated.check()) == [("system.logs", "warn")]


def test_logs_under_a_second_system_warn_and_name_what_differs(generated):
    shutil.copytree(generated.folder.parent, generated.folder.parent.with_name("second"))
    description = json.loads(generated.system.read_text()) | {"cooling": "liquid"}
    generated.system.with_stem("second").write_text(json.dumps(description))
    assert "differs in cooling" in message(generated.check(), "submission.reused_logs")


def test_an_evaluation_may_have_blocks_of_its_own(generated):
    generated.set_value("submission_benchmark", "stable_diffusion")
    own = [event("eval_start", None, 0), event("block_start", None, 0), event("eval_stop", None, 0)]
    generated.edit(r'.*"data_file".*\n', lambda line: line[0] + "".join(own))
    assert statuses(mlpack.check(generated.log(3)), "log.training_clock") == {"pass"}


def test_steps_may_be_logged_beside_their_epoch(generated):
    generated.edit(r'"step": (\d+)', r'"step": [1, \1]')
    assert statuses(generated.check(), "batch.logged_steps") == {"pass"}
    generated.set_value("global_batch_size", 16)
    assert statuses(generated.check(), "batch.logged_steps") == {"fail"}


def test_a_batch_size_above_every_reference_point_fails(generated):
    generated.set_value("global_batch_size", 1 << 20)
    report = generated.check()
    assert "above every reference point" in message(report, "rcp.convergence")
    assert report.results[0].rcp_ok is official_rcp(generated, "5.0.0")[0] is False


def test_logs_that_count_epochs_are_told_the_flag(generated):
    with_counts(generated, lambda _: 1)
    (generated.folder / "scaling.json").write_text('{"scaling_factor": 1.25}')
    said = message(generated.check(), "rcp.convergence")
    assert re.search("1 epochs .* samples.*--bert-train-samples.*scaling.json of 1.25", said)


def test_a_set_that_converges_a_little_early_has_its_score_scaled(generated):
    before = generated.check()
    means = re.findall(r"(?:converge at|mean of) ([\d,]+)", message(before, "rcp.convergence"))
    ours, mean = (float(each.replace(",", "")) for each in means)
    with_counts(generated, lambda count: round(count * 0.99 * mean / ours))
    _, factor = official_rcp(generated, "5.0.0")
    (generated.folder / "scaling.json").write_text(json.dumps({"scaling_factor": factor}))
    (after,) = generated.check().results
    assert after.scaling_factor == pytest.approx(factor) and factor > 1
    assert after.minutes == pytest.approx(before.results[0].minutes * factor)


@pytest.mark.parametrize(("ruleset", "field"), [("3.1.0", "step_num"), ("4.1.0", "samples_count")])
@pytest.mark.parametrize("reached", [1_000, 9_000_000])
def test_stable_diffusion_converges_where_both_its_scores_do(generated, ruleset, field, reached):
    generated.set_value("submission_benchmark", "stable_diffusion")
    generated.set_value("global_batch_size", 1024)
    generated.remove_lines('"eval_accuracy"')
    scores = {reached // 2: (80, 0.1), reached: (89, 0.16), 2 * reached: (70, 0.2)}
    lines = [
        event("eval_accuracy", value, 1_000_300_000, metric=metric, **{field: place})
        for place, pair in scores.items()
        for metric, value in zip(("FID", "CLIP"), pair, strict=True)
    ]
    generated.edit(r'.*"block_stop".*\n', lambda line: "".join(lines) + line[0])
    report = mlpack.check(generated.folder, ruleset=ruleset)
    assert f"converge at {reached:,}" in message(report, "rcp.convergence")
    assert report.results[0].rcp_ok == official_rcp(generated, ruleset)[0] == (reached > 1_000)


def test_hpc_scores_weak_scaling_from_the_first_start_to_the_last_stop(generated):
    generated.set_value("submission_benchmark", "deepcam")
    generated.set_value("submission_division", "open")
    generated.set_value("eval_accuracy", 0.9)
    generated.set_value("train_samples", 121_266)
    generated.set_value("eval_samples", 15_158)
    system = event("number_of_nodes", 1, 0) + event("accelerators_per_node", 8, 0)
    generated.edit(r'.*"cache_clear".*\n', lambda line: line[0] + system)
    generated.shift(600, run=4, start="MLLOG")
    stamps = [
        json.loads(line.partition(" ")[2])["time_ms"]
        for run in range(10)
        for line in generated.lines(run)
        if re.search('"run_(start|stop)"', line)
    ]
    weak = shutil.copytree(
        generated.folder, Path("hpc_v3.0/example/results/generated/weak/deepcam")
    )
    (result,) = mlpack.check(weak).results
    assert result.ruleset == "hpc_3.0.0"
    assert result.minutes == pytest.approx((max(stamps) - min(stamps)) / 60_000)


@pytest.mark.parametrize(("epochs", "status"), [(2, "fail"), (4, "pass")])
def test_a_trace_is_held_to_a_log_that_counts_only_epochs(generated, epochs, status):
    generated.set_value("submission_benchmark", "retinanet")
    generated.remove_lines('"tracked_stats"')
    with_counts(generated, lambda count: -(-count // 750_000))
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(3200) for _ in range(epochs)])
    write_trace("run_0.parquet", step=np.arange(len(order)) // 32, sample=order)
    report = mlpack.check([generated.folder, "run_0.parquet"], samples=3200)
    assert statuses(report, "coverage.logged") == {status}
