"""mlpack beside mlperf-logging, mostly on published result sets."""

import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import FIXTURES, contents

import mlpack
from mlpack.checks.submission.official.mlperf import rulesets

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def report(archive):
    return mlpack.check(archive)


@pytest.fixture(scope="module")
def official_verdicts(data):
    lines = (data / "submissions_expected.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_the_same_logs_are_refused(archive, report, official_verdicts):
    expected = {
        str(archive / verdict["path"] / name)
        for verdict in official_verdicts
        for name in verdict["noncompliant_logs"]
    }
    assert len(report.logs) == 1239
    assert {log.path for log in report.logs if not log.compliant} == expected


def test_every_set_gets_the_official_verdicts(archive, report, official_verdicts):
    results = {result.path: result for result in report.results}
    assert len(results) == 128
    for official in official_verdicts:
        ours = results[str(archive / official["path"])]
        assert ours.seeds_ok == official["seeds_ok"], ours.path
        assert ours.rcp_ok == official["rcp_ok"], ours.path
        if ours.rcp_ok:
            assert ours.scaling_factor == pytest.approx(official["scaling_factor"]), ours.path


def test_our_own_rules_fail_no_accepted_set(archive, report):
    ours = [each for each in report.findings if "mlperf-logging" not in each.source]
    assert [each for each in ours if each.status == "fail"] == []
    warnings = {
        (each.rule, *Path(each.path).relative_to(archive).parts[:2])
        for each in ours
        if each.status == "warn" and each.family == "log"
    }
    assert warnings >= {
        ("log.init_time", "v5.0", "tinycorp"),
        ("log.eval_schedule", "v3.0", "Dell"),
        ("log.eval_schedule", "v4.1", "Lambda"),
    }


def test_the_reviewers_rules_warn_of_only_the_known_sets(archive, report):
    rules = (
        "log.eval_interval",
        "log.stop_time",
        "log.clock",
        "log.training_clock",
        "log.hyperparameters",
        "seed.shared",
    )
    warnings = {
        (finding.rule, *Path(finding.path).relative_to(archive).parts[:2])
        for finding in report.findings
        if finding.status == "warn" and finding.rule in rules
    }
    assert warnings == {
        ("log.eval_interval", "v5.1", "University-of-Florida"),
        ("log.hyperparameters", "v1.1", "Intel-HabanaLabs"),
        ("log.hyperparameters", "v4.1", "Google"),
    }


def test_a_verdict_that_hangs_on_the_official_pruning_says_so(archive, report):
    failures = [finding for finding in report.findings if finding.status == "fail"]
    (finding,) = [finding for finding in failures if "pruning" in finding.message]
    assert Path(finding.path).is_relative_to(archive / "v2.0/Graphcore")
    assert "6,912" in finding.message


def test_no_finding_on_a_published_log_holds_python(report):
    python = re.compile(r"[=!<>]=|\w\[|\w\(|\bNone\b|\bll\.|Error\b")
    unquoted = [re.sub("'.*?'", "", each.message) for each in report.findings]
    assert list(filter(python.search, unquoted)) == []


def test_the_page_for_all_sets_draws_each_and_stays_small(report):
    mlpack.write_report(report, "report.html", "html")
    page = Path("report.html").read_text()
    assert page.count('<section id="set-') == 128
    assert set(re.findall('href="#(.*?)"', page)) == set(re.findall('id="(set-.*?)"', page))
    assert page.count("in each run<") >= 128
    assert len(page) < 5e6 * 128 / 400  # so a round of 400 sets fits too


@pytest.mark.parametrize(
    "pattern",
    [
        "v5.0/NVIDIA/results/*/bert",
        "v5.0/tinycorp/results/*/retinanet",
        "v2.1/ASUSTeK/results/*/dlrm",
    ],
)
def test_minutes_are_the_official_summarisers(archive, pattern):
    from mlperf_logging.result_summarizer.result_summarizer import _compute_strong_score_standalone

    folder = next(archive.glob(pattern))
    (ours,) = mlpack.check(folder).results
    official, *_ = _compute_strong_score_standalone(
        benchmark=folder.name,
        system="",
        has_power=False,
        benchmark_folder=str(folder),
        usage="training",
        ruleset=ours.ruleset,
    )
    assert ours.minutes == pytest.approx(official)


def remove_logs(results):
    for path in results.folder.iterdir():
        path.unlink()


DAMAGE = {
    "untouched": (lambda results: None, 0),
    "halved": (lambda results: results.set_value("global_batch_size", 384), 1),
    "doubled": (lambda results: results.set_value("global_batch_size", 1536), 1),
    "evaluations removed": (
        lambda results: results.remove_lines(r'"eval_accuracy", "value": 0\.[3-6]'),
        0,
    ),
    "error": (lambda results: results.set_value("gradient_accumulation_steps", 0), 1),
    "no results": (remove_logs, 2),
    "no system": (lambda results: shutil.rmtree(results.system.parent), 1),
}


@pytest.mark.parametrize(("damage", "exit_code"), DAMAGE.values(), ids=DAMAGE)
def test_what_the_official_checker_misses(published, cli, damage, exit_code):
    damage(published)
    before = contents(".")
    assert cli("check", published.organisation).code == exit_code
    is_sound = damage is DAMAGE["untouched"][0]
    assert (cli("check", published.organisation, "--fail-on-warnings").code == 0) == is_sound
    assert contents(".") == before


@pytest.mark.parametrize("ruleset", rulesets())
def test_every_round_of_the_package_can_be_run(ruleset):
    from mlperf_logging.compliance_checker import mlp_compliance

    log = FIXTURES / "passing/v5.0/example/results/generated/bert/result_0.txt"
    checker = mlp_compliance.make_checker("training", ruleset, quiet=True, werror=False)
    try:
        official = checker.check_file(log, f"training_{ruleset}/common.yaml")
    except FileNotFoundError:  # the round has no BERT
        official = False
    assert mlpack.check(log, ruleset=ruleset).logs[0].compliant == official


def test_the_target_that_is_drawn_is_the_one_that_ended_the_runs(report):
    """In a set whose logs all comply, the curves touch or cross it."""
    sound = [result for result in report.results if result.compliant_logs == result.runs]
    charts = [chart for result in sound for chart in report.result_charts[result.path]]
    curves = [
        each for each in charts if each.kind == "curves" and each.level and len(each.y[0]) > 2
    ]
    assert len(curves) > 80
    for chart in curves:
        values = [value for run in chart.y for value in run]
        assert min(values) <= chart.level <= max(values), chart.title
