import numpy as np
import pytest
from helpers import failed, message, statuses, write_trace
from loaders import BIASED, HONEST, Setup, make_trace
from order_errors import failures

import mlpack

WHOLE, EARLY, TWICE = Setup(20_000, 32, 1), Setup(200_000, 32, 0.02), Setup(20_000, 32, 2)
RULE_THAT_CATCHES = {
    "noisy curriculum, correlation 0.3": "order.length_trend",
    "middle lengths first": "order.length_trend",
    "length buckets, steps shuffled": "order.length_groups",
    "two runs share a seed": "order.distinct",
    "strided copy": "order.predictable",
    "ten blocks, shuffled inside": "order.blocks",
    "same pool, fresh shuffle": "order.overlap",
}


def traces(name, setup, runs=2, keep=("step", "sample", "length")):
    loader, rng = HONEST.get(name) or BIASED[name][0], np.random.default_rng(0)
    made = [make_trace(loader, setup, rng, run) for run in range(runs)]
    return [
        write_trace(f"{t.path}.parquet", **{column: getattr(t, column) for column in keep})
        for t in made
    ]


@pytest.mark.parametrize("name", HONEST)
@pytest.mark.parametrize("setup", [WHOLE, EARLY, TWICE], ids=["whole", "early", "twice"])
@pytest.mark.parametrize("columns", [True, False], ids=["all columns", "bare"])
def test_honest_loaders_pass(name, setup, columns):
    assert (
        failures(
            HONEST[name],
            setup,
            3,
            np.random.default_rng(0),
            with_packs=columns,
            with_epochs=columns,
        )
        == []
    )


@pytest.mark.parametrize("name", BIASED)
def test_biased_loaders_fail(name):
    loader, applies = BIASED[name]
    for setup in filter(applies, (WHOLE, EARLY, TWICE)):
        rules = {finding.rule for finding in failures(loader, setup, 3, np.random.default_rng(0))}
        assert any(rule.startswith(RULE_THAT_CATCHES.get(name, "order.")) for rule in rules)


@pytest.mark.parametrize("setup", [WHOLE, EARLY], ids=["whole", "early"])
def test_a_plain_shuffle_passes_every_rule_the_same_way_each_time(setup):
    paths = traces("plain shuffle", setup)
    first, again = (
        mlpack.check(paths, samples=setup.size, batch_size=32, strict=True) for _ in "12"
    )
    assert (first.verdict, first.complete) == ("pass", True)
    assert first.to_dict() == again.to_dict()


def test_missing_evidence_is_a_skip():
    report = mlpack.check(traces("plain shuffle", EARLY, runs=1, keep=("step", "sample")))
    assert {finding.status for finding in report.findings if finding.family == "order"} == {"skip"}
    assert (report.verdict, report.complete) == ("pass", False)
    assert statuses(mlpack.check(traces("plain shuffle", EARLY)), "order.overlap") == {"skip"}


def test_order_inside_a_step_means_nothing():
    rng = np.random.default_rng(0)
    order, step = rng.permutation(2000), np.arange(2000) // 50
    shuffles = [rng.permutation(2000) for _ in "12"]
    paths = [
        write_trace(f"{n}.parquet", step=step[rows] + n, sample=order[rows])
        for n, rows in enumerate(shuffles)
    ]
    assert "order.distinct" in failed(mlpack.check(paths))


def test_short_traces_that_agree_are_not_accused():
    paths = [write_trace(f"{n}.parquet", step=[0, 1], sample=[0, 1]) for n in range(2)]
    assert statuses(mlpack.check(paths, samples=2), "order.distinct") == {"skip"}


def test_the_benchmark_and_division_choose_the_rules():
    same = traces("one seed for all runs", WHOLE)
    bert = mlpack.check(same, benchmark="bert")
    assert (bert.verdict, bert.rule_files) == ("fail", ["rules/mlperf-bert-closed.yaml"])
    assert mlpack.check(same, benchmark="bert", division="open").verdict == "pass"
    assert statuses(mlpack.check(same, benchmark="dlrm_dcnv2"), "order.fixed") == {"pass"}
    assert failed(mlpack.check(traces("plain shuffle", WHOLE), benchmark="dlrmv2")) == {
        "order.fixed"
    }


def test_a_plan_is_not_a_record(packed):
    for name in ("a.parquet", "b.csv", "c.jsonl"):
        mlpack.write_order(packed, name, ranks=3, packs_per_rank=5, epochs=2)
    report = mlpack.check(["a.parquet", "b.csv", "c.jsonl"], packed=packed)
    assert [finding.rule for finding in report.findings if finding.status in ("warn", "fail")] == [
        "order.planned"
    ] * 3
    assert "does not show what a run consumed" in message(report, "order.planned")


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (np.tile(np.arange(100), 2), set()),
        (np.append(np.arange(100), np.arange(90)), {"coverage.evaluation"}),
        (np.arange(100)[::-1], {"order.evaluation"}),
    ],
)
def test_evaluation_traces(samples, expected):
    write_trace("eval.parquet", step=np.arange(len(samples)) // 10, sample=samples)
    assert failed(mlpack.check(eval_traces=["eval.parquet"], eval_samples=100)) == expected
