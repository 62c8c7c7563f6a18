"""`official=True` beside the real package and repository checkers, and their flags."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import FIXTURES, contents, event, faults, message, statuses

from mlpack import MlpackError
from mlpack.checks.submission.official import mlperf

PARAMS = "package_checker_params"


def official_checkers_accept(organisation, flags=()):
    """They run on a copy, since they write into it. An exception counts as a rejection."""
    from mlperf_logging.compliance_checker import mlp_compliance
    from mlperf_logging.package_checker import package_checker
    from mlperf_logging.repo_checker import repo_checker

    folder = str(shutil.copytree(organisation, "copy", symlinks=True))
    if Path(folder, PARAMS).exists():
        flags = [*flags, *Path(folder, PARAMS).read_text().splitlines()]
    files = repo_checker.list_files_recursively(folder)
    mlp_compliance.enqueued_configs.clear()
    with contextlib.suppress(Exception, SystemExit):
        arguments = [folder, "training", "5.0.0", *(f"--{flag}" for flag in flags)]
        given = package_checker.get_parser().parse_args(arguments)
        return (
            repo_checker._check_bad_filenames(files, repo_checker.list_dirs_recursively(folder))
            and repo_checker._check_file_sizes(files)
            and repo_checker._check_symbolic_links(folder, files)
            and package_checker.check_systems(folder, "training", "5.0.0")
            and package_checker.check_training_result_files(
                folder,
                "training",
                "5.0.0",
                quiet=True,
                werror=given.werror,
                rcp_bypass=given.rcp_bypass,
                rcp_bert_train_samples=given.rcp_bert_train_samples,
                seed_checker_bypass=given.seed_checker_bypass,
            )
        )
    return False


def too_fast(results):
    """Each run reaches the target at its eighth evaluation of twenty."""
    results.remove_lines(r'"epoch_num": (1[3-9]|[23][0-9])[0-9]{5}\b')
    results.edit(r'0\.[0-9]+(?=, "metadata".*"epoch_num": 1200000)', "0.7205")


def share_a_seed(results):
    results.set_value("seed", 1000, runs="3")


def writes(name, text=""):
    def write(results):
        path = results.organisation / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    return write


def add_large_file(results):
    with (results.organisation / "weights.bin").open("wb") as file:
        file.truncate(50 * 2**20 + 1)


def repeat_a_key(results):
    results.edit(r'.*"global_batch_size".*\n', lambda line: line[0] * 2)


SET = "results/generated/bert"
# Each has its edits, and the verdict without `official`.
CASES = {
    "untouched": ([], "pass"),
    "one forbidden value": (
        [lambda results: results.set_value("gradient_accumulation_steps", 0, runs="3")],
        "fail",
    ),
    "two forbidden values": (
        [lambda results: results.set_value("gradient_accumulation_steps", 0, runs="[34]")],
        "fail",
    ),
    "a run cut short": ([lambda results: results.cut_after("run_start", 3)], "pass"),
    "a run cut before its seed": ([lambda results: results.cut_after("init_start", 3)], "pass"),
    "a garbled line": ([lambda results: results.append(b':::MLLOG {"ti')], "fail"),
    "two aborted runs": ([lambda results: results.edit("success", "aborted", "[34]")], "fail"),
    "nine runs": ([lambda results: results.log(9).unlink()], "fail"),
    "a wrong batch size": ([lambda results: results.set_value("global_batch_size", 64)], "fail"),
    "two batch sizes": ([lambda results: results.set_value("global_batch_size", 64, "3")], "fail"),
    "too fast": ([too_fast], "fail"),
    "too fast, bypassed in the root": ([too_fast, writes(PARAMS, "rcp-bypass\n")], "pass"),
    "too fast, by train_samples": ([too_fast, writes(PARAMS, "rcp-bert-train-samples\n")], "pass"),
    "a shared seed": ([share_a_seed], "fail"),
    "a shared seed, bypassed": (
        [share_a_seed, writes(f"{SET}/{PARAMS}", "seed-checker-bypass")],
        "pass",
    ),
    "a bypass with a line break": (
        [share_a_seed, writes(f"{SET}/{PARAMS}", "seed-checker-bypass\n")],
        "pass",
    ),
    "a shared seed, in 'Closed'": (
        [share_a_seed, lambda results: results.edit_system("closed", "Closed")],
        "fail",
    ),
    "an unknown flag": ([writes(PARAMS, "bypass-all\n")], "pass"),
    "a flag with underscores": ([writes(PARAMS, "rcp_bypass\n")], "pass"),
    "a repeated key": ([repeat_a_key], "pass"),
    "a repeated key, with werror": ([repeat_a_key, writes(PARAMS, "werror\n")], "pass"),
    "several seeds": ([lambda results: results.append(event("seed", 5, 1).encode())], "pass"),
    "a stale scaling.json": ([writes(f"{SET}/scaling.json", '{"scaling_factor": 1.2}')], "pass"),
    "power": ([lambda results: results.add_power()], "pass"),
    "power from node_1": ([lambda results: results.add_power(first_node=1)], "pass"),
    "power of nine runs": ([lambda results: results.add_power(runs=range(9))], "pass"),
    "power of eight runs": ([lambda results: results.add_power(runs=range(8))], "fail"),
    "power of a node without a number": (
        [lambda results: results.add_power(), writes(f"{SET}/power/result_3/node_a.txt")],
        "pass",
    ),
    "a number in the description": (
        [lambda results: results.edit_system(r'(_per_node": )"(\d+)"', r"\1\2")],
        "pass",
    ),
    "a byte order mark": (
        [lambda results: results.system.write_text(results.system.read_text(), "utf-8-sig")],
        "pass",
    ),
    "an unknown division": (
        [lambda results: results.set_value("submission_division", "Closed", runs="3")],
        "fail",
    ),
    "a log outside results": (
        [lambda results: writes("backup/result_0.txt", results.log(0).read_text())(results)],
        "fail",
    ),
    "a relative link": (
        [writes("README.md"), lambda results: (results.organisation / "a").symlink_to("README.md")],
        "pass",
    ),
    "no description": ([lambda results: results.system.unlink()], "fail"),
    "a dot-file": ([writes("benchmarks/bert/.DS_Store")], "pass"),
    "a space": ([writes("benchmarks/read me.md")], "pass"),
    "a large file": ([add_large_file], "pass"),
    "a broken link": ([lambda results: (results.organisation / "a").symlink_to("b")], "pass"),
    "a folder of another name": (
        [share_a_seed, lambda results: results.folder.rename(results.folder.with_name("berta"))],
        "fail",
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_the_verdict_is_the_official_checkers(generated, case):
    edits, own_verdict = CASES[case]
    for edit in edits:
        edit(generated)
    assert generated.check().verdict == own_verdict
    report = generated.check(official=True)
    assert (report.verdict == "pass") == official_checkers_accept(generated.organisation)
    assert all(finding.official for finding in report.findings if finding.status == "fail")


def test_our_own_findings_are_shown_without_failing(cli):
    result = cli("check", FIXTURES / "failing", "--official", "--json")
    assert result.code == 0
    shown = {each["rule"] for each in result.json["findings"] if each["status"] == "warn"}
    assert {"batch.logged_steps", "order.distinct"} <= shown


def test_a_rule_file_cannot_soften_the_official_verdict(generated):
    share_a_seed(generated)
    rules = "extends: mlperf-training\nrules: [{id: seed.distinct, enabled: false}]"
    Path("mine.yaml").write_text(rules)
    assert generated.check(rules="mine.yaml").verdict == "pass"
    assert generated.check(rules="mine.yaml", official=True).verdict == "fail"


@pytest.mark.parametrize("flags", [["--strict"], ["--require", "order"]])
def test_official_excludes_what_would_fail_more(generated, cli, flags):
    assert cli("check", "v5.0", "--official", *flags).code == 2


def test_official_needs_a_submission(cli):
    result = cli("check", next((FIXTURES / "passing").rglob("run_0.csv")), "--official")
    assert result.code == 2
    assert "--official is for submissions" in result.err


@pytest.mark.parametrize("mode", [[], ["--official"]])
@pytest.mark.parametrize(
    ("damage", "flag"), [(too_fast, "rcp-bypass"), (share_a_seed, "seed-checker-bypass")]
)
def test_a_bypass_flag_lets_its_check_through_and_is_shown(generated, cli, damage, flag, mode):
    damage(generated)
    assert cli("check", "v5.0", *mode).code == 1
    result = cli("check", "v5.0", f"--{flag}", *mode)
    assert result.code == 0
    assert f"{flag} is set for bert" in result.out


def slower_points(factor):
    table = mlperf.reference_table("5.0.0", "bert")
    for record in table.values():
        record["Epochs to converge"] = [factor * each for each in record["Epochs to converge"]]
    return table


@pytest.mark.parametrize("factor", [0.5, 1.2, 2])
def test_custom_points_give_the_official_verdict_and_are_shown(generated, factor):
    from mlperf_logging.rcp_checker import rcp_checker

    Path("rcps.json").write_text(json.dumps(slower_points(factor)), "utf-8-sig")
    report = generated.check(custom_rcps="rcps.json")
    with open("rcps.json", encoding="utf-8-sig") as file:
        is_ok, *_ = rcp_checker.check_directory(
            str(generated.folder), "training", "5.0.0", False, False, file, "pruned_rcps"
        )
    assert report.results[0].rcp_ok == is_ok
    assert "rcps.json" in message(report, "submission.bypass")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "no reference points"),
        ('{"a": {"Benchmark": ["bert"]}}', "no benchmark"),
        ('{"a": {"Benchmark": "bert", "BS": 0}}', "BS is not"),
        ('{"a": {"Benchmark": "bert", "BS": 8, "Epochs to converge": [1, 2]}}', "at least 4"),
        ('{"a": {"Benchmark": "rgat", "BS": 8, "Epochs to converge": [1, 2, 3, 4]}}', "for rgat"),
    ],
)
def test_unusable_custom_points_are_refused(generated, content, cause):
    Path("rcps.json").write_text(content)
    with pytest.raises(MlpackError, match=f"rcps.json.*{cause}"):
        generated.check(custom_rcps="rcps.json")


def test_a_stale_scaling_file_is_reported_ignored_and_kept(generated):
    minutes = generated.check().results[0].minutes
    (generated.folder / "scaling.json").write_text('{"scaling_factor": 1.2}')
    before = contents(".")
    report = generated.check()
    assert faults(report) == [("submission.score", "warn")]
    assert report.results[0].minutes == minutes
    assert contents(".") == before


def test_the_energy_score_is_the_official_summarisers(generated, cli):
    from mlperf_logging.result_summarizer.result_summarizer import _compute_strong_score_standalone

    generated.add_power()
    for run in range(10):
        generated.shift(7 * run % 10, run=run, start='"run_stop"')
    _, joules, _ = _compute_strong_score_standalone(
        "bert", "", True, str(generated.folder), "training", "5.0.0"
    )
    assert generated.check().results[0].energy_joules == pytest.approx(joules)
    assert f"{joules / 1000:,.1f}" in cli("check", "v5.0").out


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("node_*", "(?s).+", ""),
        ("sw_*", "(?s).+", ""),
        ("node_*", r"0\.9", '"0.9"'),
        ("node_*", '"value": 5', '"value": -5'),
    ],
)
def test_unusable_power_files_warn_and_give_no_energy(generated, name, old, new):
    generated.add_power()
    for path in generated.folder.glob(f"power/*/{name}"):
        path.write_text(re.sub(old, new, path.read_text()))
    report = generated.check()
    assert faults(report) == [("submission.power", "warn")]
    assert report.results[0].energy_joules is None


def test_version_control_is_not_part_of_the_submission(generated):
    writes(".git/config")(generated)
    assert statuses(generated.check(), "submission.files") == {"pass"}


@pytest.mark.parametrize("place", ["generated/bert", "example/generated/bert"])
def test_traces_may_lie_outside_the_submission(generated, place):
    shutil.copytree(next((FIXTURES / "failing").rglob("traces")), f"kept/{place}")
    report = generated.check(traces="kept")
    assert "fail" in statuses(report, "order.distinct")
    assert report.results[0].verdict == "fail"


def test_a_folder_of_traces_that_fits_no_set_is_refused(generated):
    Path("kept/generated/resnet").mkdir(parents=True)
    with pytest.raises(MlpackError, match="holds no traces"):
        generated.check(traces="kept")


def test_traces_that_fit_two_sets_are_refused(generated):
    shutil.copytree(generated.organisation, "v5.0/other")
    Path("kept/generated/bert").mkdir(parents=True)
    with pytest.raises(MlpackError, match="could belong to"):
        generated.check(traces="kept")
