"""The whole `check` command on the archive of published logs, beside the official checks.

It also compares every score with the official summariser's, and measures a large set's memory.
"""

import contextlib
import io
import json
import logging
import math
import shutil
import tarfile
import tempfile
import warnings
from pathlib import Path

from measure import DATA, MLPACK, ROOT, best_run, best_seconds, header, row, run
from mlperf_logging.compliance_checker import mlp_compliance
from mlperf_logging.package_checker.seed_checker import SeedChecker
from mlperf_logging.rcp_checker import rcp_checker
from mlperf_logging.result_summarizer.result_summarizer import _compute_strong_score_standalone

SMALL_ROUND = 30  # result sets
LARGE_SET_BYTES = 110_000_000
# Each is a key, its value, and how many logs hold the bulk.
FILLERS = {
    "statistics for each step, in ten logs": ("tracked_stats", {"loss": 2.5, "time": 0.31}, 10),
    "statistics for each step, in one log": ("tracked_stats", {"loss": 2.5, "time": 0.31}, 1),
    "a block for each step, in ten logs": ("block_start", None, 10),
    "a block for each step, in one log": ("block_start", None, 1),
}


def run_official_checks(results):
    """The log, seed and RCP checks, all in this process."""
    for result in results:
        ruleset = result["ruleset"]
        logs = sorted(map(str, Path(result["path"]).glob("result_*.txt")))
        for log in logs:
            checker = mlp_compliance.make_checker("training", ruleset, quiet=True, werror=False)
            checker.check_file(log, f"training_{ruleset}/common.yaml")
        SeedChecker(ruleset).check_seeds(logs)
        with contextlib.suppress(KeyError):  # which it raises on benchmarks that it does not know
            rcp_checker.check_directory(
                result["path"],
                "training",
                ruleset,
                verbose=False,
                bert_train_samples=False,
                rcp_pass="pruned_rcps",
            )


def has_official_score(result):
    with contextlib.redirect_stdout(io.StringIO()):
        official, *_ = _compute_strong_score_standalone(
            benchmark=Path(result["path"]).name,
            system="",
            has_power=False,
            benchmark_folder=result["path"],
            usage="training",
            ruleset=result["ruleset"],
        )
    if official is None or result["minutes"] is None:
        return official == result["minutes"]
    return math.isclose(official, result["minutes"])


def compare_speed(folders, scratch):
    ours = best_run(*MLPACK, "check", *folders, "--json", codes=(0, 1), times=5)
    results = json.loads(ours.output)["results"]
    # The official RCP check deletes scaling.json, so it gets a copy.
    for index, result in enumerate(results):
        copy = Path(tempfile.mkdtemp(dir=scratch), Path(result["path"]).name)
        results[index] = result | {"path": str(shutil.copytree(result["path"], copy))}
    agreeing = sum(map(has_official_score, results))
    official_seconds = best_seconds(lambda: run_official_checks(results), times=2)
    row(len(results), official_seconds, ours.seconds, official_seconds / ours.seconds, agreeing)


def large_set(folder, key, value, logs):
    """The generated passing set, with the same event for each of many steps."""
    shutil.copytree(ROOT / "fixtures/passing", folder, ignore=shutil.ignore_patterns("traces"))
    for path in sorted(folder.rglob("result_*.txt"))[:logs]:
        lines = path.read_text().splitlines(keepends=True)
        start = next(index for index, line in enumerate(lines) if '"run_start"' in line)
        event = json.loads(lines[start].removeprefix(":::MLLOG "))
        event |= {"namespace": "", "event_type": "POINT_IN_TIME", "key": key, "value": value}
        event["metadata"] = {"file": "/workspace/src/callbacks/logging.py", "lineno": 311}
        with path.open("w") as file:
            file.writelines(lines[: start + 1])
            step = 0
            while file.tell() < LARGE_SET_BYTES / logs:
                step += 1
                event["metadata"]["samples_count"] = 32 * step
                file.write(f":::MLLOG {json.dumps(event)}\n")
            file.writelines(lines[start + 1 :])


def main():
    logging.disable()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(DATA / "submissions.tar.xz") as archive:
            archive.extractall(scratch, filter="data")
        root = Path(scratch, "submissions")
        folders = sorted(root.glob("*/*/results/*/*"))
        header("Result sets", "Official, s", "Ours, s", "Times faster", "Scores that agree")
        compare_speed([root], scratch)
        spread = [folders[index * len(folders) // SMALL_ROUND] for index in range(SMALL_ROUND)]
        compare_speed(spread, scratch)

        header("A generated set of 110 MB", "Seconds", "Peak MB")
        for index, (name, filler) in enumerate(FILLERS.items()):
            folder = Path(scratch, str(index))
            large_set(folder, *filler)
            ours = run(*MLPACK, "check", folder)
            row(name, ours.seconds, ours.megabytes)


if __name__ == "__main__":
    main()
