"""Reports as GitHub reads them. The limits and required fields are from GitHub's manual."""

import gzip
import json
import os
import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml
from helpers import FIXTURES, ROOT
from markdown_it import MarkdownIt

import mlpack
from mlpack import Finding, Report
from mlpack.common.results import ResultSetVerdict

RESULTS_KEPT = 5_000
SARIF_GZIP_BYTES = 10_000_000
SUMMARY_BYTES = 1024 * 1024
RESULT_SET = "v5.0/example/results/generated/bert"


def failure(rule="log.keys", message="wrong", **fields):
    return Finding(rule, "fail", message, blocking=True, **fields)


def waived(reason, message="wrong", **fields):
    return Finding("log.values", "warn", message, waived=True, waiver_reason=reason, **fields)


def written(format, findings, **fields):
    mlpack.write_report(Report(findings, ["rules"], **fields), f"report.{format}", format)
    return Path(f"report.{format}").read_bytes()


def sarif_run(findings):
    (run,) = json.loads(written("sarif", findings))["runs"]
    return run


def file_of(result):
    return unquote(result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"])


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text\n")


def word(number):
    """Findings that differ only in a number are grouped, and those that differ in this are not."""
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


def table_rows(page):
    html = MarkdownIt("commonmark").enable("table").render(page.decode())
    rows = re.findall("<tr>(.*?)</tr>", html, re.DOTALL)
    return [cells for row in rows if (cells := re.findall("<td>(.*?)</td>", row))]


@pytest.mark.slow
def test_a_submissions_sarif_has_what_code_scanning_requires(cli, monkeypatch):
    shutil.copytree(FIXTURES / "failing/v5.0", "v5.0")
    Path(RESULT_SET, "result_3.txt").unlink()
    Path("v5.0/example/systems/generated.json").rename("v5.0/example/systems/other.json")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    printed = cli("check", ".", "--strict", "--require", "pack", "--sarif", "report.sarif")
    (run,) = json.loads(Path("report.sarif").read_text())["runs"]

    rules = run["tool"]["driver"]["rules"]
    for rule in rules:
        for key in ("shortDescription", "fullDescription", "help"):
            assert rule[key]["text"]
    for result in run["results"]:
        assert rules[result["ruleIndex"]]["id"] == result["ruleId"]
        region = result["locations"][0]["physicalLocation"]["region"]
        assert set(region) == {"startLine", "startColumn", "endLine", "endColumn"}
        assert file_of(result).startswith(RESULT_SET)
        assert 1 <= region["startLine"] <= len(Path(file_of(result)).read_text().splitlines())
    messages = {result["ruleId"]: result["message"]["text"] for result in run["results"]}
    assert messages["submission.runs"].startswith(f"{RESULT_SET}: ")
    assert messages["system.description"].startswith("v5.0/example/systems/generated.json: ")

    annotated = re.findall("^::error file=([^,]+)", printed.out, re.MULTILINE)
    assert annotated
    assert all(map(os.path.isfile, annotated))


@pytest.mark.parametrize(
    ("path", "file"),
    [
        ("org/results/big/bert", "org/results/big/bert/result_0.txt"),
        ("org/results/big/bert/traces", "org/results/big/bert/traces/run #0.csv"),
        ("org/results/big/bert/empty", "org/results/big/bert/result_0.txt"),
        ("org/systems/small.json", "org/results/small/bert/result_0.txt"),
        ("org/results/big/bert/traces/*.csv", "org/results/big/bert/traces/run #0.csv"),
        ("link.txt", "org/results/small/bert/result_0.txt"),
        (".", "org/results/big/bert/result_0.txt"),
        (None, "org/results/big/bert/result_0.txt"),
    ],
)
def test_a_finding_lands_on_the_nearest_file(path, file):
    touch("org/results/big/bert/result_0.txt", "org/results/big/bert/config.sh")
    touch("org/results/big/bert/traces/run #0.csv", "org/results/big/bert/traces/.hidden")
    touch("org/results/small/bert/result_0.txt", "org/systems/big.json")
    Path("org/results/big/bert/empty").mkdir()
    Path("link.txt").symlink_to("org/results/small/bert/result_0.txt")
    (result,) = sarif_run([failure(path=path)])["results"]
    assert file_of(result) == file


@pytest.mark.slow
def test_a_finding_on_packed_data_lands_on_its_manifest(packed):
    shutil.copytree(packed, "packed")
    touch("packed/LICENSE")
    (result,) = sarif_run([failure(path="packed")])["results"]
    assert json.loads(Path(file_of(result)).read_text())


@pytest.mark.parametrize("marked_by", ["git", "runner"])
def test_paths_start_at_the_checkout_from_any_folder(marked_by, monkeypatch):
    touch("repository/org/log.txt", "outside/trace.csv")
    outside = Path("outside").absolute()
    if marked_by == "git":
        Path("repository/.git").mkdir()
    else:
        monkeypatch.setenv("GITHUB_WORKSPACE", os.path.abspath("repository"))
    monkeypatch.chdir("repository/org")
    results = sarif_run([failure(path="log.txt"), failure(path=str(outside))])["results"]
    assert list(map(file_of, results)) == ["org/log.txt", f"file://{outside}/trace.csv"]


def test_findings_that_github_would_take_for_one_alert_share_a_result():
    touch("log.txt")
    findings = [failure(message=f"no key {number}", path="log.txt") for number in range(7)]
    (result,) = sarif_run(findings)["results"]
    assert re.findall(r"no key \d", result["message"]["text"]) == [f"no key {n}" for n in range(5)]
    assert "2 more" in result["message"]["text"]


def test_a_waived_finding_is_shown_and_opens_no_alert():
    run = sarif_run([waived("agreed in review", path="log.txt", line=3)])
    assert run["results"] == []
    (entry,) = run["properties"]["waived"]
    assert (entry["place"], entry["justification"]) == ("log.txt:3", "agreed in review")


def test_a_rules_text_is_short_and_holds_no_link():
    text = "[a](b) [a\\](b) \x1b" * 200
    run = sarif_run([failure(message=text, title=text, source=text, remedy=text)])
    (rule,) = run["tool"]["driver"]["rules"]
    descriptions = [rule["shortDescription"]["text"], rule["fullDescription"]["text"]]
    assert max(map(len, descriptions)) <= 1000
    for shown in (*descriptions, rule["help"]["text"], run["results"][0]["message"]["text"]):
        assert "](" not in shown
        assert "\x1b" not in shown


@pytest.mark.slow
def test_too_many_results_are_cut_with_the_blocking_ones_first():
    touch("log.txt")
    lines = range(1, RESULTS_KEPT + 1)
    findings = [Finding("log.one_run", "warn", "odd", "log.txt", line) for line in lines]
    findings += [failure(path="log.txt", line=line) for line in lines]
    findings.append(failure("seed.logged", path="log.txt"))
    run = sarif_run(findings)
    assert [result["level"] for result in run["results"]] == ["error"] * RESULTS_KEPT
    assert "seed.logged" in {result["ruleId"] for result in run["results"]}
    assert run["properties"]["leftOut"]["results"] == len(findings) - RESULTS_KEPT
    (notice,) = run["invocations"][0]["toolExecutionNotifications"]
    assert "5,001 results" in notice["message"]["text"]


@pytest.mark.slow
def test_sarif_that_does_not_compress_still_fits():
    touch("log.txt")
    letters = [chr(code) for code in range(0x4E00, 0x9FFF)]
    choices = random.Random(0).choices
    findings = [
        failure(message="".join(choices(letters, k=2000)), path="log.txt", line=line)
        for line in range(1, 3001)
    ]
    content = written("sarif", findings)
    assert len(gzip.compress(content, compresslevel=1)) < SARIF_GZIP_BYTES
    (run,) = json.loads(content)["runs"]
    assert 0 < len(run["results"]) == len(findings) - run["properties"]["leftOut"]["results"]


def result_set(path):
    return ResultSetVerdict(path, "bert", "closed", "5.0.0", 10, True, True, 1.0, 3.0)


@pytest.mark.slow
@pytest.mark.parametrize("letter", ["x", "&", "\U0001f600", "\u2028"])
def test_a_summary_fits_and_keeps_what_matters(letter):
    long = letter * 3000
    findings = [Finding("log.one_run", "warn", word(number) + long) for number in range(600)]
    findings += [failure(message=word(number) + long) for number in range(600)]
    findings += [failure("seed.logged"), waived("agreed in review", message=long)]
    results = [result_set(f"set{number}") for number in range(300)]
    page = written("markdown", findings, results=results, notes=[long] * 600, unchecked=[long])

    assert len(page) <= SUMMARY_BYTES
    assert page.startswith(b"# mlpack: fail\n\nFAIL")
    rows = table_rows(page)
    assert [row[-1] for row in rows if "bert" in row] == [result.path for result in results]
    rules = [row[1] for row in rows]
    assert "seed.logged" in rules
    assert "log.one_run" not in rules
    assert any("agreed in review" in row[-1] for row in rows)
    hidden = 600 - rules.count("log.keys")
    assert f" {hidden} blocking findings, 600 other findings" in page.decode()


@pytest.mark.slow
def test_a_table_of_too_many_result_sets_keeps_those_that_fail():
    results = [result_set(f"set{number}/" + "x" * 500) for number in range(3000)]
    results[-1] = replace(results[-1], verdict="fail")
    page = written("markdown", [failure(path=results[-1].path)], results=results)
    assert len(page) <= SUMMARY_BYTES
    rows = [row for row in table_rows(page) if "bert" in row]
    assert rows[-1][0] == "fail"
    assert f" {3000 - len(rows):,} result sets" in page.decode()


def test_a_summary_that_fits_is_whole():
    page = written("markdown", [failure(message=word(number)) for number in range(100)])
    assert len(table_rows(page)) == 100
    assert b"Left out" not in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("submission", "code", "uploads"),
    [("passing", 0, True), ("failing", 1, True), ("absent", 2, False)],
)
def test_the_steps_of_the_example_workflow(submission, code, uploads, tmp_path):
    workflow = yaml.safe_load((ROOT / "examples/github-workflow.yml").read_text())
    *_, gate, look, upload = workflow["jobs"]["check"]["steps"]
    variables = {
        "SUBMISSION": str(FIXTURES / submission),
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        "GITHUB_OUTPUT": str(tmp_path / "output"),
        "PYTHON": sys.executable,
    }
    Path("summary").touch()
    Path("output").touch()

    def run(step):
        script = 'mlpack() { "$PYTHON" -m mlpack "$@"; }\n' + step["run"]
        return subprocess.run(["bash", "-e", "-c", script], env=os.environ | variables).returncode

    assert run(gate) == code
    assert run(look) == 0
    assert (Path("output").read_text() == "written=true\n") == uploads
    assert Path("summary").read_text().startswith("# mlpack") == uploads
    assert f"steps.{look['id']}.outputs.written == 'true'" in upload["if"]
    assert upload["continue-on-error"]
    assert "continue-on-error" not in gate
    assert workflow["permissions"]["actions"] == "read"


def test_the_hook_does_not_wait_for_a_changed_file():
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert hook["always_run"]
    assert not hook["pass_filenames"]
