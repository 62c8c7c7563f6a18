import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import FIXTURES

import mlpack

HOSTILE = "<script>document.title='owned'</script>\x1b[2J\n::error::x ##[error]y | [a](b) ]]>\0"
FORMS = ("html", "junit", "sarif", "markdown")


@pytest.fixture
def hostile(cli, monkeypatch):
    """A failing submission with markup in a log value and in a waiver, reported in every form."""
    shutil.copytree(FIXTURES / "failing/v5.0", "v5.0")
    for log in Path("v5.0").rglob("result_*.txt"):
        log.write_text(log.read_text().replace('"closed"', json.dumps(HOSTILE)))
    Path("waivers.yaml").write_text(
        json.dumps([{"rule": "order.distinct", "path": "v5.0", "reason": "agreed " + HOSTILE}])
    )
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    arguments = [
        "check",
        "v5.0",
        "--waivers",
        "waivers.yaml",
        *(f"--{form}=report.{form}" for form in FORMS),
    ]
    return cli(*arguments), cli(*arguments, "--json")


def rendered(path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("Chromium is not installed")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += [
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={Path('profile').absolute()}",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *flags, "--dump-dom", Path(path).absolute().as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def test_hostile_text_stays_text_and_waivers_show_everywhere(hostile):
    text, as_json = hostile
    outputs = [text.out, *(Path(f"report.{form}").read_text() for form in FORMS)]
    assert all(
        "agreed" in output and "\x1b" not in output and "\0" not in output for output in outputs
    )
    assert all(
        "<script>" not in Path(f"report.{form}").read_text()
        for form in ("html", "junit", "markdown")
    )
    commands = [line for line in text.out.splitlines() if line.lstrip().startswith("::")]
    assert commands
    assert all(
        line.startswith(("::error file=v5.0", "::warning file=v5.0")) and line.count("::") == 2
        for line in commands
    )
    assert "##[" not in as_json.out
    assert as_json.json["verdict"] == "fail"


def test_junit_and_sarif_hold_the_same_failures(hostile):
    failures = [finding for finding in hostile[1].json["findings"] if finding["status"] == "fail"]
    suites = ElementTree.parse("report.junit").getroot()
    assert len(suites.findall(".//failure")) == int(suites.get("failures")) == len(failures)
    sarif = json.loads(Path("report.sarif").read_text())
    (run,) = sarif["runs"]
    errors = [result for result in run["results"] if result["level"] == "error"]
    assert sarif["version"] == "2.1.0"
    assert [run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] for result in errors] == [
        f["rule"] for f in failures
    ]
    assert all(
        Path(r["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]).exists()
        for r in errors
    )


def test_one_fault_in_ten_logs_reads_as_one(cli):
    lines = cli("check", FIXTURES / "failing").out.splitlines()
    assert lines[0].startswith("FAIL")
    assert sum("batch.logged_steps" in line for line in lines) == 1


def test_a_browser_shows_the_verdict_first_and_runs_nothing(hostile):
    page = rendered("report.html")
    assert "<title>mlpack: fail</title>" in page
    assert page.split("<body>")[1].startswith('<header class="fail"><h1>Fail')
    assert all(
        title in page
        for title in ("Length by step", "Place in one run against another", "Samples per step")
    )


def test_an_audits_page_is_small_and_self_contained(packed):
    report = mlpack.audit(packed)
    mlpack.write_report(report, "audit.html", "html")
    assert rendered("audit.html").count("<svg") == 5
    assert not any(
        word in Path("audit.html").read_text() for word in ("http:", "https:", "src=", "<script")
    )
    report.findings.extend(
        mlpack.Finding(f"pack.r{n}", "fail", "x" * 5000, "p") for n in range(5000)
    )
    mlpack.write_report(report, "large.html", "html")
    assert Path("large.html").stat().st_size < 2_000_000


def test_a_report_never_replaces_an_input(cli):
    shutil.copytree(FIXTURES / "passing/v5.0", "v5.0")
    log = next(Path("v5.0").rglob("result_0.txt"))
    assert cli("check", "v5.0", "--junit", log).code == cli("check", log, "--html", log).code == 2
    assert "MLLOG" in log.read_text()
