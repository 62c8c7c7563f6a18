"""What a reviewer of a round sees first, and that other people's names stay text."""

import json
import re
from pathlib import Path

import pytest

import mlpack
from mlpack.common.results import Finding, Report, ResultSetVerdict, with_verdicts
from mlpack.report.ci.github import annotation_lines


@pytest.fixture
def round_():
    def result(organisation, system):
        path = f"v5.1/{organisation}/results/{system}/flux1"
        description = f"v5.1/{organisation}/systems/{system}.json"
        return ResultSetVerdict(
            path, "flux1", "closed", "5.1.0", 10, True, True, 1, 1, system=description
        )

    results = [result(*names) for names in ("Aa", "Ab", "Ba", "Ca")]

    def finding(index, rule, status, message):
        path = results[index].path
        return Finding(rule, status, message, path, result_set=path, blocking=status == "fail")

    findings = [
        finding(0, "log.quality", "warn", "one run is dropped"),
        finding(0, "log.quality", "warn", "and it ended early"),
        finding(1, "rcp.convergence", "fail", "far too fast"),
        finding(2, "submission.reused_logs", "warn", "the same runs as elsewhere"),
        finding(3, "order.distinct", "skip", "no traces"),
    ]
    return Report(findings, ["rules"], results=with_verdicts(results, findings))


def test_the_page_opens_with_the_answer(round_):
    mlpack.write_report(round_, "report.html", "html")
    page = Path("report.html").read_text()
    first = page.partition("<body>")[2].partition("Sets that need attention")[0]
    words = " ".join(re.sub("<.*?>", " ", first).split())
    assert "1 failed, 2 warned, 1 passed, of 4 result sets" in words
    assert re.search("far too fast.*the same runs as elsewhere.*one run is dropped", words)
    assert "rcp.convergence 1 fail log.quality 1 warn" in words
    assert "A 1 fail 1 warn B 1 warn 1 more without" in words
    assert page.count('<td><b class="status pass">') == 1


HOSTILE = "##[error]a\u202eb"


def test_annotations_and_usage_errors_keep_a_name_text(cli):
    finding = Finding("log.keys", "fail", HOSTILE, HOSTILE, blocking=True)
    printed = annotation_lines(Report([finding], []))
    printed += [cli("rules", "a", HOSTILE).err, cli("check", f"--{HOSTILE}").err]
    for text in printed:
        assert "error]a" in text
        assert "##[" not in text
        assert "\u202e" not in text


def test_sarif_doubles_braces():
    finding = Finding("log.keys", "fail", "it is {0}", "a.txt", blocking=True)
    mlpack.write_report(Report([finding], []), "report.sarif", "sarif")
    (result,) = json.loads(Path("report.sarif").read_text())["runs"][0]["results"]
    assert "it is {{0}}" in result["message"]["text"]
