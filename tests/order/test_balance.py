from itertools import permutations

import numpy as np
import pyarrow.parquet as pq
import pytest

import mlpack
from mlpack.order import planned_run
from mlpack.order.balance import balanced_deal

STEP = {"ranks": 4, "packs_per_rank": 4}


def slowest(costs, ranks):
    return max(sum(costs[rank::ranks]) for rank in range(ranks))


@pytest.fixture(scope="module")
def long_rows(tmp_path_factory):
    """Generated log-normal lengths, in rows of 32,768."""
    folder = tmp_path_factory.mktemp("long")
    lengths = np.random.default_rng(0).lognormal(7.5, 1.5, 6000).clip(1, 32768).astype(int)
    histogram = np.column_stack(np.unique(lengths, return_counts=True))
    np.savetxt(folder / "lengths.csv", histogram, "%d,%d", header="length,count", comments="")
    mlpack.pack(folder / "lengths.csv", folder / "packed", max_length=32768, seed=0)
    return folder / "packed"


def plan(packed, name="plan.parquet", **options):
    summary = mlpack.write_order(packed, name, **STEP | options)
    return summary, pq.read_table(name).to_pandas()


@pytest.mark.parametrize(("ranks", "packs"), [(2, 4), (3, 6), (2, 6), (2, 5), (3, 5), (3, 2)])
def test_a_deal_against_all_others(ranks, packs):
    excess = []
    for costs in np.random.default_rng(packs).integers(1, 100, (40, packs)):
        deal = balanced_deal(costs, ranks, packs_per_step=3 * ranks)
        assert sorted(deal) == list(range(packs))
        assert slowest(costs[deal], ranks) <= slowest(costs, ranks)
        best = min(slowest(other, ranks) for other in permutations(costs.tolist()))
        excess.append(slowest(costs[deal], ranks) / best)
    if packs <= 2 * ranks:
        assert max(excess) == 1
    assert np.mean(excess) < 1.002


def test_no_rank_and_no_batch_is_given_the_costly_packs():
    costs = np.random.default_rng(0).lognormal(10, 1, (4000, 12)).astype(np.int64)
    dealt = costs.ravel()[balanced_deal(costs.ravel(), 4, 12)].reshape(costs.shape)
    assert np.bincount(dealt.argmax(axis=1)) == pytest.approx([4000 / 12] * 12, rel=0.2)


def test_steps_keep_their_packs_and_the_figures_are_those_of_the_file(long_rows, monkeypatch):
    before = plan(long_rows, seed=1, epochs=2)[1]
    monkeypatch.setattr(planned_run, "_PACKS_PER_BATCH", 100)  # this would cut a step
    summary, after = plan(long_rows, seed=1, epochs=2, balance=True)
    assert (
        before.groupby("step")["sample"].agg(set).equals(after.groupby("step")["sample"].agg(set))
    )
    counts = [trace.groupby(["step", "rank"])["pack"].nunique() for trace in (before, after)]
    assert counts[0].min() < 4  # the last step is short
    assert counts[0].equals(counts[1])
    for trace, figure in ((before, summary.imbalance_before), (after, summary.imbalance_after)):
        trace["cost"] = trace["length"] * (1 + trace["length"] / 49152)
        loads = trace.groupby(["step", "rank"])["cost"].sum()
        assert figure == pytest.approx(loads.groupby("step").max().sum() / (loads.sum() / 4))
    assert summary.imbalance_after < 1.03 < 1.07 < summary.imbalance_before


def test_the_command_prints_both_figures(cli, long_rows):
    command = ["order", long_rows, "--ranks=4", "--packs-per-rank=4", "--seed=1", "-o", "t.csv"]
    figures = cli(*command, "--balance", "--json").json
    printed = cli(*command, "--balance").out
    assert f"{figures['imbalance_before']:.3f}" in printed
    assert f"{figures['imbalance_after']:.3f}" in printed
    assert cli(*command, "--json").json["imbalance_after"] is None


@pytest.mark.parametrize("length", [{"epochs": 2}, {"steps": 20}])
def test_check_judges_balanced_runs_as_it_does_others(long_rows, length):
    verdicts = []
    for balance in (False, True):
        for seed in range(3):
            summary, _ = plan(long_rows, f"{seed}.parquet", seed=seed, balance=balance, **length)
        report = mlpack.check("*.parquet", packed=long_rows, batch_size=summary.batch_size)
        verdicts.append([(finding.rule, finding.status) for finding in report.findings])
    assert verdicts[0] == verdicts[1]
    assert ("order.distinct", "pass") in verdicts[1]
    assert "fail" not in {status for _, status in verdicts[1]}
