"""Traces beside the logs of their runs."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import faults, message, statuses

import mlpack

TRACES = Path("traces/generated/llama2_70b_lora")
C4_ROWS = 1_574_207_408


def trace(run):
    return TRACES / f"run_{run}.parquet"


def test_short_traces_fail_once(lora):
    for run in range(10):
        pq.write_table(pq.read_table(trace(run))[:400], trace(run))
    report = lora.check(traces="traces")
    assert faults(report) == [("coverage.logged", "fail")]
    assert "50 steps against 384; 400 samples against 3,072" in message(report, "coverage.logged")


def test_traces_under_each_others_names_warn(lora):
    trace(0).rename("spare")
    trace(1).rename(trace(0))
    Path("spare").rename(trace(1))
    report = lora.check(traces="traces")
    assert faults(report) == [("coverage.logged", "warn")]
    assert "2 of 10 traces" in message(report, "coverage.logged")


def test_a_trace_that_is_cut_to_another_runs_length_fails(lora):
    pq.write_table(pq.read_table(trace(1))[:3072], trace(1))
    assert faults(lora.check(traces="traces")) == [("coverage.logged", "fail")]


@pytest.mark.parametrize(("epochs", "status"), [(3, "fail"), (4, "pass"), (5, "pass")])
def test_a_log_in_epochs(review, epochs, status):
    folder = min(review.glob("two_systems/*/*/results/*/retinanet"))
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(25_600) for _ in range(epochs)])
    pq.write_table(
        pa.table({"step": np.arange(len(order)) // 256, "sample": order}), "run_1.parquet"
    )
    report = mlpack.check([folder, "run_1.parquet"], samples=25_600)
    assert statuses(report, "coverage.logged") == {status}


@pytest.mark.parametrize("family", ["order", "coverage"])
def test_a_run_without_a_trace_is_missing_evidence(lora, family):
    for run in (0, 2, 3, 4, 5, 6, 7, 8):
        trace(run).unlink()
    report = lora.check(traces="traces", require=family)
    assert [each.rule for each in report.findings if each.blocking] == ["coverage.traced"]
    assert report.unchecked == ["order and coverage not checked: no traces for 8 runs"]
    assert statuses(report, "coverage.logged") == {"pass"}
    assert lora.check(traces="traces", fail_on_warnings=True).verdict == "pass"


def test_a_dropped_run_needs_no_trace(lora):
    lora.cut_after("eval_accuracy", run=4)
    trace(4).unlink()
    for path in sorted(TRACES.iterdir()):
        path.rename(path.with_name(path.name.replace("_", "_77")))
    assert lora.check(traces="traces", require="order,coverage").verdict == "pass"


@pytest.mark.parametrize("name", ["run_{next}", "seed100{run}_8gpu", "job{run}_of_{run}"])
def test_traces_are_paired_by_number_seed_or_order(lora, name):
    for run in reversed(range(10)):
        trace(run).rename(TRACES / f"{name.format(run=run, next=run + 1)}.parquet")
    assert lora.check(traces="traces", strict=True).verdict == "pass"


def test_the_size_of_the_data_comes_from_the_log(lora):
    rows = pq.read_table(trace(3)).to_pydict()
    rows["sample"][100] = 3901
    pq.write_table(pa.table(rows), trace(3))
    assert faults(lora.check(traces="traces")) == [("coverage.unknown", "fail")]


def test_lengths_are_judged_where_a_trace_has_them(lora):
    rows = pq.read_table(trace(0))
    pq.write_table(rows.append_column("length", pa.array(np.arange(1, len(rows) + 1))), trace(0))
    assert ("order.length_trend", "fail") in faults(lora.check(traces="traces"))


def trace_llama(llama, draw):
    folder = llama.folder / "traces"
    folder.mkdir()
    for seed, log in enumerate(sorted(llama.folder.glob("result_*.txt"))):
        stop = next(line for line in log.read_text("latin-1").splitlines() if '"run_stop"' in line)
        samples, steps = (
            int(re.search(rf'"{key}": (\d+)', stop)[1]) for key in ("samples_count", "step")
        )
        rows = {
            "step": np.arange(samples) // (samples // steps),
            "sample": draw(np.random.default_rng(seed), samples),
        }
        pq.write_table(pa.table(rows), folder / f"{log.stem}.parquet")


def test_an_honest_llama_has_all_the_evidence_that_it_can(llama):
    trace_llama(llama, lambda rng, samples: rng.choice(C4_ROWS, samples, replace=False))
    report = llama.check(require="order,coverage,batch", fail_on_warnings=True)
    assert [each.message for each in report.findings if each.blocking] == []


def test_ids_of_a_smaller_data_set_are_not_held_against_a_doubtful_size(llama):
    trace_llama(llama, lambda rng, samples: rng.permutation(2_600_000)[:samples])
    assert faults(llama.check()) == []
    assert llama.check(samples=2_600_000, require="order,coverage").verdict == "pass"


def test_a_llama_that_reads_in_stored_order_fails(llama):
    trace_llama(llama, lambda rng, samples: np.sort(rng.choice(C4_ROWS, samples, replace=False)))
    assert llama.check().verdict == "fail"
