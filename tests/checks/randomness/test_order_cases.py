"""Traces from elsewhere, whose right verdicts are known."""

import json

import pytest
from helpers import failed

import mlpack

TF_DATA_SAMPLES = 2_500_000


@pytest.mark.parametrize("pipelines", [1, 8, 32])
def test_the_real_reference_passes_with_no_warning(data, pipelines):
    report = mlpack.check(
        data / f"tfdata_traces/reference_{pipelines}_run*", samples=TF_DATA_SAMPLES
    )
    assert {finding.status for finding in report.findings} == {"pass", "skip"}


def test_the_real_reference_fails_without_its_file_shuffle(data):
    report = mlpack.check(
        data / "tfdata_traces/files_not_shuffled_32_run*", samples=TF_DATA_SAMPLES
    )
    assert failed(report) in ({"order.file_order"}, {"order.overlap"})


def test_real_loaders_get_their_verdicts(data, cli):
    folder = data / "loader_traces"
    cases = list(map(json.loads, (folder / "cases.jsonl").read_text().splitlines()))
    assert len(cases) >= 10
    for case in cases:
        shown = cli("check", str(folder / case["name"] / "run_*"), *case["flags"], "--json")
        findings = json.loads(shown.out)["findings"]
        raised = [each for each in findings if each["status"] in ("fail", "warn")]
        holds = {
            "pass": not raised,
            "fail": shown.code == 1,
            "doubt": any(each["rule"].startswith("order.") for each in raised),
            "one": shown.code == 1 and len(raised) == 1,
        }
        assert holds[case["right"]], (case["name"], raised)
        assert not any("restart" in each["message"] for each in raised)
