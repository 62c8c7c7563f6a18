"""The whole `check` command on the archive of published logs, beside the official checks.

It also compares every score with the official summariser's.
"""

import contextlib
import io
import json
import logging
import math
import tarfile
import tempfile
import warnings
from pathlib import Path

from measure import DATA, MLPACK, best_run, best_seconds, header, row
from mlperf_logging.compliance_checker import mlp_compliance
from mlperf_logging.package_checker.seed_checker import SeedChecker
from mlperf_logging.rcp_checker import rcp_checker
from mlperf_logging.result_summarizer.result_summarizer import _compute_strong_score_standalone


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


def main():
    logging.disable()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(DATA / "submissions.tar.xz") as archive:
            archive.extractall(scratch, filter="data")
        ours = best_run(*MLPACK, "check", scratch, "--json", codes=(1,))
        results = json.loads(ours.output)["results"]
        # Scores come first, since the official RCP check deletes scaling.json.
        agreeing = sum(map(has_official_score, results))
        official_seconds = best_seconds(lambda: run_official_checks(results), times=1)
    header("Result sets", "Official, s", "Ours, s", "Times faster", "Scores that agree")
    row(len(results), official_seconds, ours.seconds, official_seconds / ours.seconds, agreeing)


if __name__ == "__main__":
    main()
