import json
import os
import re
import shutil
from pathlib import Path

import pytest
from helpers import FIXTURES, contents, failed, message, statuses

import mlpack
from mlpack import MlpackError

SET = Path("v5.0/example/results/generated/bert")
SYSTEM = Path("v5.0/example/systems/generated.json")
REAL = Path("v4.1/NVIDIA/results/b200_preview_pytorch/bert")


@pytest.fixture
def submission():
    shutil.copytree(FIXTURES / "passing/v5.0", "v5.0")
    shutil.rmtree(SET / "traces")


def edit(pattern, replacement, runs="*", folder=SET):
    for path in folder.glob(f"result_{runs}.txt"):
        text, count = re.subn(pattern, replacement, path.read_text("latin-1"))
        assert count
        path.write_text(text, "latin-1")


def set_value(key, value, **where):
    edit(rf'("{key}", "value": )[^,]*', lambda match: match[1] + json.dumps(value), **where)


def append(text, run=0):
    with (SET / f"result_{run}.txt").open("ab") as file:
        file.write(text)


def test_the_whole_archive_gets_the_official_verdicts(archive, data):
    report = mlpack.check(archive)
    results = {
        Path(result.path).relative_to(archive).as_posix(): result for result in report.results
    }
    expected = [
        json.loads(line) for line in (data / "submissions_expected.jsonl").read_text().splitlines()
    ]
    assert (len(results), len(report.logs)) == (128, 1239)
    refused = {log.path for log in report.logs if not log.compliant}
    assert refused == {
        str(archive / e["path"] / name) for e in expected for name in e["noncompliant_logs"]
    }
    for official in expected:
        ours = results[official["path"]]
        assert (ours.seeds_ok, ours.rcp_ok) == (official["seeds_ok"], official["rcp_ok"]), ours.path
        assert not ours.rcp_ok or ours.scaling_factor == pytest.approx(official["scaling_factor"])
    own = [f for f in report.findings if f.status == "fail" and "mlperf-logging" not in f.source]
    assert {(f.rule, "/".join(Path(f.path).relative_to(archive).parts[:2])) for f in own} == {
        ("log.eval_schedule", "v3.0/Dell"),
        ("log.eval_schedule", "v4.1/Lambda"),
        ("log.one_run", "v2.1/ASUSTeK"),
        ("log.one_run", "v5.0/tinycorp"),
    }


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
    ours = mlpack.check(folder).results[0]
    official = _compute_strong_score_standalone(
        folder.name, "", False, str(folder), "training", ours.ruleset
    )[0]
    assert ours.minutes == pytest.approx(official)


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda: None, 0),
        (lambda: set_value("global_batch_size", 384, folder=REAL), 1),
        (lambda: set_value("global_batch_size", 1536, folder=REAL), 1),
        (lambda: edit(r'.*"eval_accuracy", "value": 0\.[3-6].*\n', "", folder=REAL), 1),
        (lambda: set_value("gradient_accumulation_steps", 0, folder=REAL), 1),
        (lambda: [path.unlink() for path in REAL.iterdir()], 2),
        (lambda: shutil.rmtree("v4.1/NVIDIA/systems"), 1),
    ],
    ids=[
        "untouched",
        "halved",
        "doubled",
        "evaluations removed",
        "error",
        "no results",
        "no system",
    ],
)
def test_what_the_official_checker_misses(archive, cli, damage, code):
    shutil.copytree(archive / REAL, REAL)
    Path("v4.1/NVIDIA/systems").mkdir()
    shutil.copy(archive / "v4.1/NVIDIA/systems/b200_preview_pytorch.json", "v4.1/NVIDIA/systems")
    damage()
    before = contents(".")
    assert cli("check", "v4.1/NVIDIA").code == code
    assert contents(".") == before


def test_the_fixtures_pass_and_fail():
    passing = mlpack.check(FIXTURES / "passing", samples=1280, strict=True)
    assert (passing.verdict, passing.complete, passing.unchecked) == ("pass", True, [])
    failing = mlpack.check(FIXTURES / "failing")
    assert {"batch.logged_steps", "batch.size", "order.distinct"} <= failed(failing)
    assert re.search(
        r"selects the RCP .*warm-up takes 3,200 samples", message(failing, "batch.logged_steps")
    )


def copy_with_new_seed():
    (SET / "result_9.txt").write_text(
        (SET / "result_0.txt").read_text().replace('"value": 1000,', '"value": 7,')
    )


def power_for_some_runs():
    for run in range(8):
        (SET / f"power/result_{run}").mkdir(parents=True)


FAULTS = {
    "log.readable": lambda: append(b':::MLLOG {"time_ms": 1, "ke'),
    "log.keys": lambda: edit(r'.*"opt_lamb_epsilon".*\n', "", runs="3"),
    "log.values": lambda: set_value("gradient_accumulation_steps", "__import__('os')", runs="3"),
    "log.quality": lambda: edit(r"0\.7205", "0.7195", runs="[01]"),
    "log.one_run": lambda: append((SET / "result_1.txt").read_bytes()),
    "log.eval_schedule": lambda: edit(r'.*"epoch_num": 450000.*\n', "", runs="3"),
    "log.data_file": lambda: set_value("data_file", "part_00000"),
    "batch.logged_steps": lambda: set_value("global_batch_size", 64),
    "batch.logged_factor": lambda: set_value("d_batch_size", 1),
    "seed.logged": lambda: edit(r'.*"seed".*\n', "", runs="3"),
    "seed.distinct": lambda: set_value("seed", 1000, runs="3"),
    "rcp.convergence": lambda: edit(r'"epoch_num": (\d+)0', r'"epoch_num": \1'),
    "submission.runs": lambda: (SET / "result_9.txt").unlink(),
    "submission.benchmark": lambda: set_value("submission_division", "open", runs="3"),
    "submission.duplicates": copy_with_new_seed,
    "submission.score": lambda: (SET / "scaling.json").write_text("[]"),
    "submission.power": power_for_some_runs,
    "system.description": lambda: SYSTEM.write_text(
        SYSTEM.read_text().replace("cooling", "heating")
    ),
}


@pytest.mark.parametrize("rule", FAULTS)
def test_each_rule_fails_on_its_fault(submission, rule):
    assert not failed(mlpack.check("v5.0"))
    FAULTS[rule]()
    assert rule in failed(mlpack.check("v5.0"))


def test_a_finding_has_the_key_the_true_line_the_value_and_the_requirement(submission):
    set_value("gradient_accumulation_steps", 0, runs="0")
    log = SET / "result_0.txt"
    noise = b"\xff\xfe bar\r50%\r100%\n" * 3
    log.write_bytes(
        noise + log.read_bytes().replace(b":::MLLOG", b" 7: :::MLLOG").replace(b"\n", b"\r\n")
    )
    append(b':::MLLOG {"time_ms": 1, "key": "loss", "value": NaN, "metadata": {}}\n')
    (finding,) = (f for f in mlpack.check(log).findings if f.status == "fail")
    assert finding.message == "gradient_accumulation_steps is 0; required: value > 0"
    assert b"gradient_accumulation_steps" in log.read_bytes().split(b"\n")[finding.line - 1]


def test_one_run_may_miss_the_target_and_a_missing_end_is_seen(submission):
    edit(r"0\.7205", "0.7195", runs="0")
    report = mlpack.check("v5.0")
    assert (report.verdict, statuses(report, "log.quality")) == ("pass", {"warn"})
    edit(r'.*"run_stop".*\n', "", runs="0")
    assert "no end" in message(mlpack.check("v5.0"), "log.one_run")


def test_bypasses_are_honoured_and_shown(submission):
    FAULTS["seed.distinct"]()
    (SET.parent / "package_checker_params").write_text("seed-checker-bypass\r\n")
    report = mlpack.check(SET)
    assert (report.verdict, report.results[0].seeds_ok) == ("pass", False)
    assert statuses(report, "submission.bypass") == statuses(report, "seed.distinct") == {"warn"}


def test_open_sets_get_the_fields_but_not_the_verdict(submission):
    FAULTS["seed.distinct"]()
    set_value("submission_division", "open")
    SYSTEM.write_text(SYSTEM.read_text().replace("closed", "open"))
    report = mlpack.check("v5.0")
    assert (report.verdict, report.results[0].seeds_ok) == ("pass", False)


def test_warnings_on_names_and_on_packing(submission):
    shutil.copy(SET / "result_0.txt", SET / "extra.log")
    assert statuses(mlpack.check("v5.0"), "submission.file_names") == {"warn"}
    set_value("submission_benchmark", "retinanet")
    append(b"unpacking=True packed_samples=False\n")
    assert statuses(mlpack.check("v5.0"), "log.packing") == {"pass"}
    append(b"Namespace(packed_samples=True)\n")
    report = mlpack.check("v5.0")
    assert statuses(report, "log.packing") == {"warn"}
    assert "their folder is 'bert'" in message(report, "submission.benchmark")


@pytest.mark.parametrize(
    ("lengths", "algorithm", "factor", "practice"),
    [
        ("4,100", "nnlshp", "pass", "pass"),
        ("4,100", "lpfhp", "pass", "warn"),
        ("5,100", "nnlshp", "fail", "pass"),
    ],
)
def test_the_logged_factor_against_packed_data(submission, lengths, algorithm, factor, practice):
    Path("table.csv").write_text(f"length,count\n{lengths}\n")
    mlpack.pack("table.csv", "packed", max_length=8, algorithm=algorithm)
    set_value("d_batch_size", 2)
    report = mlpack.check(SET, packed="packed")
    assert (
        statuses(report, "batch.logged_factor"),
        statuses(report, "batch.logged_algorithm"),
    ) == (
        {factor},
        {practice},
    )


@pytest.mark.parametrize("value", ["../../../../tmp/evil", "common", ["x"], {"a": 1}, None, 1e400])
@pytest.mark.parametrize(
    "key",
    ["submission_benchmark", "submission_division", "global_batch_size", "seed", "eval_accuracy"],
)
def test_any_value_in_a_log_is_only_data(submission, key, value):
    set_value(key, value)
    assert mlpack.check("v5.0").verdict == "fail"


@pytest.mark.parametrize(
    "content",
    [
        b":::MLLOG " + b"x" * 100_000_000,
        b":::MLLOG " + b"[" * 10_000 + b"]" * 10_000,
        bytes(range(256)),
        b"",
        b":::MLLOG 3",
        None,
    ],
    ids=["100 MB", "deep", "binary", "empty", "not an object", "link loop"],
)
def test_a_broken_log_is_a_finding_about_that_log(submission, content):
    log = SET / "result_0.txt"
    log.unlink()
    if content is None:
        log.symlink_to(log.name)
        Path("v5.0/loop").symlink_to(".")
    else:
        log.write_bytes(content)
    report = mlpack.check("v5.0")
    assert [log.compliant for log in report.logs] == [False] + [True] * 9
    assert {finding.path for finding in report.findings if finding.rule == "log.readable"} == {
        str(log)
    }


def test_the_round_must_be_known_and_one_log_is_no_set(submission):
    os.rename(SET, "bert")
    with pytest.raises(MlpackError, match="`ruleset`"):
        mlpack.check("bert")
    report = mlpack.check("bert/result_0.txt", ruleset="5.0")
    assert (report.verdict, statuses(report, "rcp.convergence"), report.results[0].rcp_ok) == (
        "pass",
        {"skip"},
        None,
    )
    assert report.unchecked == ["order and coverage not checked: no traces"]


def test_every_round_of_the_package_can_be_run():
    from mlperf_logging.compliance_checker import mlp_compliance

    from mlpack.submission.official import rulesets

    log = FIXTURES / "passing" / SET / "result_0.txt"
    for ruleset in rulesets():
        try:
            official = mlp_compliance.make_checker("training", ruleset, True, False).check_file(
                log, f"training_{ruleset}/common.yaml"
            )
        except FileNotFoundError:  # the round has no BERT
            official = False
        assert mlpack.check(log, ruleset=ruleset).logs[0].compliant == official, ruleset
