"""The first `pack` and `audit --source`, with an empty compile cache, beside an earlier commit."""

import os
import shutil
import tempfile
from pathlib import Path

from measure import BASELINE, DATA, ROOT, export_baseline, header, mlpack_from, row, run

SOURCE = DATA / "wiki_512_tfrecord"
ROUNDS = 3


def first_and_second(code, work, *arguments):
    """The seconds of a run with an empty cache, and of the next one."""
    os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=work)
    seconds = []
    for _ in range(2):
        if arguments[0] == "pack":  # it would resume
            shutil.rmtree(work / "packed", ignore_errors=True)
        seconds.append(run(*mlpack_from(code), *arguments).seconds)
    return seconds


def main():
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        baseline = export_baseline(work / "baseline")
        jobs = {
            "`pack`": ("pack", SOURCE, "--seed", 0, "-o", work / "packed"),
            "`audit --source`": ("audit", work / "packed", "--source", SOURCE),
        }
        timings = {(job, code): [] for job in jobs for code in (baseline, ROOT)}
        # The two take turns, so that a busy machine slows both.
        for _ in range(ROUNDS):
            for code in (baseline, ROOT):
                for job, arguments in jobs.items():
                    timings[job, code].append(first_and_second(code, work, *arguments))

    header("Job", "Run", f"{BASELINE}, s", "Ours, s", "Times faster")
    for job in jobs:
        for index, name in enumerate(("first", "second")):
            theirs = min(seconds[index] for seconds in timings[job, baseline])
            ours = min(seconds[index] for seconds in timings[job, ROOT])
            row(job, name, theirs, ours, theirs / ours)


if __name__ == "__main__":
    main()
