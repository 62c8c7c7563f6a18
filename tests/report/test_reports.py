import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
from helpers import FIXTURES

import mlpack

HOSTILE = "<script>document.title='owned'</script>\x1b[2J\n::error::x ##[error]y | [a](b) ]]>\0"
FORMATS = ("html", "junit", "sarif", "markdown")
BROWSER_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


class Printed(NamedTuple):
    text: str
    json: str


@pytest.fixture
def hostile(cli, monkeypatch):
    """A failing submission with markup in a log value and in a waiver, reported in every form."""
    shutil.copytree(FIXTURES / "failing/v5.0", "v5.0")
    for log in Path("v5.0").rglob("result_*.txt"):
        log.write_text(log.read_text().replace('"closed"', json.dumps(HOSTILE)))
    waiver = {"rule": "order.distinct", "path": "v5.0", "reason": "agreed " + HOSTILE}
    Path("waivers.yaml").write_text(json.dumps([waiver]))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    command = ("check", "v5.0", "--waivers", "waivers.yaml")
    report_flags = [f"--{format}=report.{format}" for format in FORMATS]
    return Printed(text=cli(*command, *report_flags).out, json=cli(*command, "--json").out)


def rendered(path):
    """The page as a browser has it after loading, and after any script has run."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("Chromium is not installed")
    command = [browser, *BROWSER_FLAGS, f"--user-data-dir={Path('profile').absolute()}"]
    if os.geteuid() == 0:  # Chromium has no sandbox for root
        command.append("--no-sandbox")
    command += ["--dump-dom", Path(path).absolute().as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


@pytest.mark.slow
def test_hostile_text_stays_text_and_waivers_show_everywhere(hostile):
    files = {format: Path(f"report.{format}").read_text() for format in FORMATS}
    for output in (hostile.text, *files.values()):
        assert "agreed" in output
        assert "\x1b" not in output
        assert "\0" not in output
    for format in ("html", "junit", "markdown"):
        assert "<script>" not in files[format]

    runner_commands = [line for line in hostile.text.splitlines() if line.lstrip().startswith("::")]
    assert runner_commands
    for line in runner_commands:
        assert line.startswith(("::error file=v5.0", "::warning file=v5.0"))
        assert line.count("::") == 2
    assert "##[" not in hostile.json
    assert json.loads(hostile.json)["verdict"] == "fail"


@pytest.mark.parametrize("kind", ["bars", "shares", "line", "scatter"])
def test_text_in_a_chart_stays_text(kind):
    markup = '"><b>\x1b'
    x = [markup] if kind == "shares" else [1]
    chart = mlpack.Chart(kind, markup, markup, x_label=markup, y_label=markup, x=x, y=[1])
    mlpack.write_report(mlpack.Report([], [], charts=[chart]), "report.html", "html")
    page = Path("report.html").read_text()
    assert "<b>" not in page
    picture = ElementTree.fromstring(re.search("<svg.*</svg>", page, re.DOTALL)[0])
    assert picture.get("aria-label") == '"><b>\\x1b'
    assert '"><b>\\x1b' in [label.text for label in picture.iter("text")]


def test_an_error_in_json_holds_no_runner_command(cli):
    result = cli("pack", "##[error]", "--json")
    assert "##[" not in result.out + result.err
    assert "##[error]" in result.json["error"]


@pytest.mark.slow
def test_junit_and_sarif_hold_the_same_failures(hostile):
    findings = json.loads(hostile.json)["findings"]
    failing_rules = [finding["rule"] for finding in findings if finding["status"] == "fail"]
    assert failing_rules
    suites = ElementTree.parse("report.junit").getroot()
    assert len(suites.findall(".//failure")) == int(suites.get("failures")) == len(failing_rules)

    sarif = json.loads(Path("report.sarif").read_text())
    assert sarif["version"] == "2.1.0"
    (run,) = sarif["runs"]
    rules = run["tool"]["driver"]["rules"]
    errors = [result for result in run["results"] if result["level"] == "error"]
    assert {rules[error["ruleIndex"]]["id"] for error in errors} == set(failing_rules)
    messages = " ".join(error["message"]["text"] for error in errors)
    assert len(errors) + messages.count(". Also: ") == len(failing_rules)
    for error in errors:
        (location,) = error["locations"]
        assert Path(location["physicalLocation"]["artifactLocation"]["uri"]).is_file()


def test_one_fault_in_ten_logs_reads_as_one(cli):
    lines = cli("check", FIXTURES / "failing").out.splitlines()
    assert lines[0].startswith("FAIL")
    assert sum("batch.logged_steps" in line for line in lines) == 1


@pytest.mark.slow
def test_a_browser_shows_the_verdict_first_and_runs_nothing(hostile):
    page = rendered("report.html")
    assert "<title>mlpack: fail</title>" in page
    assert re.search(r'<body>\s*<header class="fail">\s*<h1>Fail', page)
    for title in ("Length by step", "Place in one run against another", "Samples per step"):
        assert title in page


@pytest.mark.slow
def test_an_audits_page_is_self_contained(packed):
    mlpack.write_report(mlpack.audit(packed), "audit.html", "html")
    page = Path("audit.html").read_text()
    for way_out in ("http:", "https:", "src=", "<script"):
        assert way_out not in page
    assert rendered("audit.html").count("<svg") == 5


def test_a_page_stays_small_however_much_was_found():
    findings = [mlpack.Finding(f"pack.r{number}", "fail", "x" * 5000) for number in range(5000)]
    mlpack.write_report(mlpack.Report(findings, ["rules"]), "large.html", "html")
    assert Path("large.html").stat().st_size < 2_000_000
    assert "More are left out" in Path("large.html").read_text()


@pytest.fixture
def log():
    shutil.copytree(FIXTURES / "passing/v5.0", "v5.0")
    return next(Path("v5.0").rglob("result_0.txt"))


def test_the_command_refuses_to_replace_an_input_before_it_starts(cli, log, monkeypatch):
    monkeypatch.setitem(vars(mlpack), "check", lambda *_, **__: pytest.fail("the work started"))
    for result in (cli("check", "v5.0", "--junit", log), cli("check", log, "--html", log)):
        assert result.code == 2
        assert "would overwrite an input" in result.err
    assert "MLLOG" in log.read_text()


def test_write_report_refuses_to_replace_an_input(log):
    report = mlpack.Report([], [])
    for given in ("v5.0", str(log)):
        with pytest.raises(mlpack.MlpackError, match="would overwrite an input"):
            mlpack.write_report(replace(report, inputs=(given,)), log, "junit")
    assert "MLLOG" in log.read_text()


def test_a_report_inside_an_input_folder_can_be_written_again(log):
    for rule_file in ("first", "second"):
        report = mlpack.Report([], [rule_file], inputs=("v5.0",))
        mlpack.write_report(report, "v5.0/report.md", "markdown")
    assert "second" in Path("v5.0/report.md").read_text()


def test_a_report_cannot_replace_a_file_that_was_read_without_being_named(monkeypatch):
    shutil.copytree(FIXTURES / "passing/v5.0", "v5.0")
    Path("base.yaml").write_text("extends: mlperf-training\n")
    Path("top.yaml").write_text("extends: base.yaml\n")
    report = mlpack.check("v5.0/example/results/generated/bert", rules="top.yaml")
    monkeypatch.chdir("v5.0")
    for path in ("example/systems/generated.json", "../base.yaml", "../top.yaml"):
        with pytest.raises(mlpack.MlpackError, match="overwrite an input"):
            mlpack.write_report(report, path, "sarif")


@pytest.mark.parametrize("format", ["html", "junit", "sarif", "markdown"])
def test_a_report_replaces_an_earlier_one_or_an_empty_file_and_nothing_else(cli, format):
    Path("earlier").touch()
    for fixture in ("failing", "passing", "passing"):
        assert cli("check", FIXTURES / fixture, f"--{format}", "earlier").code < 2
    others = {"run_0.csv": "step,sample\n0,1\n", "index.html": "<!doctype html><title>Mine</title>"}
    for name, content in others.items():
        Path(name).write_text(content)
        Path(f"link_{name}").symlink_to(name)
        for path in (name, f"link_{name}"):
            result = cli("check", FIXTURES / "passing", f"--{format}", path)
            assert (result.code, "is no report" in result.err) == (2, True)
        assert Path(name).read_text() == content


def test_two_reports_cannot_share_a_file(cli):
    result = cli("check", FIXTURES / "passing", "--html", "report", "--junit", "./report")
    assert (result.code, "name the same file" in result.err) == (2, True)
    assert not Path("report").exists()
