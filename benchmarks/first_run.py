"""The first `pack` and `audit --source`, with an empty compile cache, beside later ones."""

import os
import shutil
import tempfile
from pathlib import Path

from measure import DATA, MLPACK, header, row, run

SOURCE = DATA / "wiki_512_tfrecord"
ROUNDS = 3


def first_and_second(work, *arguments):
    """The seconds of a run with an empty cache, and of the next one."""
    os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=work)
    seconds = []
    for _ in range(2):
        if arguments[0] == "pack":  # it would resume
            shutil.rmtree(work / "packed", ignore_errors=True)
        seconds.append(run(*MLPACK, *arguments).seconds)
    return seconds


def main():
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        jobs = {
            "`pack`": ("pack", SOURCE, "--seed", 0, "-o", work / "packed"),
            "`audit --source`": ("audit", work / "packed", "--source", SOURCE),
        }
        header("Job", "First run, s", "Later runs, s")
        for job, arguments in jobs.items():
            timings = [first_and_second(work, *arguments) for _ in range(ROUNDS)]
            row(job, *map(min, zip(*timings, strict=True)))


if __name__ == "__main__":
    main()
