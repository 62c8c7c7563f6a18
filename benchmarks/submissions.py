"""The whole `check` command on the archive of published logs, beside the official checks in one process.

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


def official_checks(results):
    for result in results:
        logs, ruleset = (
            sorted(map(str, Path(result["path"]).glob("result_*.txt"))),
            result["ruleset"],
        )
        for log in logs:
            mlp_compliance.make_checker("training", ruleset, True, False).check_file(
                log, f"training_{ruleset}/common.yaml"
            )
        SeedChecker(ruleset).check_seeds(logs)
        with contextlib.suppress(KeyError):
            rcp_checker.check_directory(
                result["path"], "training", ruleset, False, False, rcp_pass="pruned_rcps"
            )


def same_score(result):
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = _compute_strong_score_standalone(
            Path(result["path"]).name, "", False, result["path"], "training", result["ruleset"]
        )[0]
    return theirs == result["minutes"] or (
        None not in (theirs, result["minutes"]) and math.isclose(theirs, result["minutes"])
    )


logging.disable()
warnings.simplefilter("ignore")
with tempfile.TemporaryDirectory() as scratch, tarfile.open(DATA / "submissions.tar.xz") as archive:
    archive.extractall(scratch, filter="data")
    ours = best_run(*MLPACK, "check", scratch, "--json", codes=(1,))
    results = json.loads(ours.output)["results"]
    agreeing = sum(
        map(same_score, results)
    )  # first, since the official RCP check deletes scaling.json
    theirs = best_seconds(lambda: official_checks(results), times=1)
header("Result sets", "Official, s", "Ours, s", "Times faster", "Scores that agree")
row(len(results), theirs, ours.seconds, theirs / ours.seconds, agreeing)
