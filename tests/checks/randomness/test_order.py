from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from biased_loaders import BIASED, few_blocks, one_seed
from helpers import failed, faults, message, statuses, write_trace
from honest_loaders import HONEST, plain_shuffle
from order_errors import OPTIONAL_EVIDENCE, judge
from simulation import Setup, make_trace

import mlpack

WHOLE = Setup(size=20_000, batch=32, stop=1)
EARLY = Setup(size=200_000, batch=32, stop=0.04)
TWICE = Setup(size=20_000, batch=32, stop=2)
RULE_THAT_CATCHES = {
    "noisy curriculum, correlation 0.3": "order.length_trend",
    "middle lengths first": "order.length_trend",
    "length buckets, steps shuffled": "order.length_groups",
    "two runs share a seed": "order.distinct",
    "strided copy": "order.predictable",
    "ten blocks, shuffled inside": "order.blocks",
    "same pool, fresh shuffle": "order.overlap",
    "short warm-up": "order.length_trend",
    "small shard buffer": "order.file_order",
    "uneven interleaving": "order.file_order",
}


def write_runs(loader, setup, runs=2, columns=("step", "sample", "length")):
    rng = np.random.default_rng(0)
    paths = []
    for run in range(runs):
        trace = make_trace(loader, setup, rng, run)
        kept = {name: getattr(trace, name) for name in columns}
        paths.append(write_trace(f"run_{run}.parquet", **kept))
    return paths


@pytest.mark.slow
@pytest.mark.parametrize("name", HONEST)
@pytest.mark.parametrize("setup", [WHOLE, EARLY, TWICE], ids=["whole", "early", "twice"])
@pytest.mark.parametrize("columns", [True, False], ids=["all columns", "bare"])
def test_honest_loaders_pass(name, setup, columns):
    rng = np.random.default_rng(0)
    setup = replace(setup, evidence=frozenset(OPTIONAL_EVIDENCE if columns else ()))
    result = judge(HONEST[name], setup, runs=3, rng=rng)
    assert result.failures == []
    assert result.warnings == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "setup"),
    [
        (name, setup)
        for name, bias in BIASED.items()
        for setup in filter(bias.exists_in, (WHOLE, EARLY, TWICE))
    ],
    ids=lambda value: f"{value.stop} epochs" if isinstance(value, Setup) else value,
)
def test_biased_loaders_fail(name, setup):
    setup = replace(setup, evidence=frozenset(OPTIONAL_EVIDENCE))
    found = judge(BIASED[name].loader, setup, runs=3, rng=np.random.default_rng(0)).failures
    expected = "order." if setup.stop > 1 else RULE_THAT_CATCHES.get(name, "order.")
    assert any(finding.rule.startswith(expected) for finding in found)


@pytest.mark.parametrize("setup", [WHOLE, EARLY], ids=["whole", "early"])
def test_a_plain_shuffle_passes_every_rule_the_same_way_each_time(setup):
    paths = write_runs(plain_shuffle, setup)
    first = mlpack.check(paths, samples=setup.size, batch_size=32, strict=True)
    again = mlpack.check(paths, samples=setup.size, batch_size=32, strict=True)
    assert first.verdict == "pass"
    assert first.complete
    assert first.to_dict() == again.to_dict()


def test_missing_evidence_is_a_skip():
    report = mlpack.check(write_runs(plain_shuffle, EARLY, runs=1, columns=("step", "sample")))
    judged = [finding for finding in report.findings if finding.status != "skip"]
    assert [finding.rule for finding in judged if finding.family == "order"] == ["order.file_order"]
    assert report.verdict == "pass"
    assert not report.complete
    without_size = mlpack.check(write_runs(plain_shuffle, EARLY))
    assert statuses(without_size, "order.overlap") == {"skip"}


def test_order_inside_a_step_means_nothing():
    rng = np.random.default_rng(0)
    sample = rng.permutation(2000)
    step = np.arange(2000) // 50
    for run in range(2):
        rows = rng.permutation(2000)
        write_trace(f"{run}.parquet", step=step[rows] + run, sample=sample[rows])
    assert "order.distinct" in failed(mlpack.check("*.parquet"))


def test_short_traces_that_agree_are_not_accused():
    paths = [write_trace(f"{run}.parquet", step=[0, 1], sample=[0, 1]) for run in range(2)]
    assert statuses(mlpack.check(paths, samples=2), "order.distinct") == {"skip"}


def test_the_benchmark_and_division_choose_the_rules():
    same = write_runs(one_seed, WHOLE)
    bert = mlpack.check(same, benchmark="bert")
    assert bert.verdict == "fail"
    assert bert.rule_files == ["rules/mlperf-bert-closed.yaml"]
    assert mlpack.check(same, benchmark="bert", division="open").verdict == "pass"
    assert statuses(mlpack.check(same, benchmark="dlrm_dcnv2"), "order.fixed") == {"pass"}
    shuffled = write_runs(plain_shuffle, WHOLE)
    assert failed(mlpack.check(shuffled, benchmark="dlrmv2")) == {"order.fixed"}


def test_the_rule_file_says_how_large_a_block_may_be_and_old_thresholds_are_told():
    paths = write_runs(few_blocks, WHOLE)
    assert failed(mlpack.check(paths)) == {"order.blocks"}
    Path("mine.yaml").write_text(
        "extends: general\nrules: [{id: order.blocks, thresholds: {block: 0.2, min_packs: 9}}]"
    )
    report = mlpack.check(paths, rules="mine.yaml")
    assert statuses(report, "order.blocks") == {"pass"}
    assert "min_packs of order.blocks no longer has any effect" in report.notes[0]


@pytest.mark.parametrize("setup", [WHOLE, EARLY], ids=["whole", "early"])
@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("one seed for all runs", "order.distinct"),
        ("sorted by length", "order.length_trend"),
        ("length buckets, steps shuffled", "order.length_groups"),
        ("ten blocks, shuffled inside", "order.blocks"),
    ],
)
def test_one_cause_is_one_finding(name, rule, setup):
    report = mlpack.check(write_runs(BIASED[name].loader, setup, runs=3), samples=setup.size)
    assert faults(report) == [(rule, "fail")]
    for finding in filter(lambda each: each.rests_on, report.findings):
        assert (finding.status, finding.rests_on) == ("skip", rule)
        assert rule in finding.message


def test_a_waived_cause_hides_nothing():
    paths = write_runs(one_seed, WHOLE, runs=3)
    Path("waivers.yaml").write_text("[{rule: order.distinct, path: run_1.parquet, reason: r}]")
    report = mlpack.check(paths, waivers="waivers.yaml")
    assert [each.path for each in report.findings if each.blocking] == ["run_2.parquet"]
    Path("waivers.yaml").write_text("[{rule: order.distinct, path: '*', reason: r}]")
    assert failed(mlpack.check(paths, waivers="waivers.yaml")) == {"order.predictable"}


def test_a_plan_is_not_a_record(packed):
    plans = ["a.parquet", "b.csv", "c.jsonl"]
    for seed, plan in enumerate(plans):
        mlpack.write_order(packed, plan, ranks=3, packs_per_rank=5, epochs=2, seed=seed)
    report = mlpack.check(plans, packed=packed)
    faults = [finding.rule for finding in report.findings if finding.status in ("warn", "fail")]
    assert faults == ["order.planned"] * 3
    assert "does not show what a run consumed" in message(report, "order.planned")


@pytest.mark.parametrize("option", ["epochs", "steps"])
def test_a_plan_that_check_could_not_read_is_refused_at_once(packed, option):
    with pytest.raises(mlpack.MlpackError, match="reads at most 2,147,483,647"):
        mlpack.write_order(packed, "a.csv", ranks=2, packs_per_rank=2, **{option: 2_000_000_000})
    assert not Path("a.csv").exists()
