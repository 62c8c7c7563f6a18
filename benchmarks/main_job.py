"""The main job on 10 GB of TFRecords: on this machine, and on Dask clusters of 1 and 2 workers.

It needs about 25 GB of disk.
"""

import argparse
import json
import logging
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import repeat
from pathlib import Path

from distributed import LocalCluster
from format_inputs import write_large_tfrecord
from measure import MLPACK, best_in_turns, export_commit, header, mlpack_from, row, run

from mlpack.sources.manifest import read_manifest

FILES = 14  # of about the size that MLPerf's have
FILE_BYTES = 730e6
SHARED_STAGES = ("scan", "scatter", "write")
# Prints how long each stage lasted, from its first report of progress to its last.
TIMED_PACK = """
import json, sys, time, mlpack
first, last = {}, {}
def progress(stage, done, total):
    last[stage] = time.perf_counter()
    first.setdefault(stage, last[stage])
source, output, *scheduler = sys.argv[1:]
mlpack.pack(source, output, seed=0, scheduler=next(iter(scheduler), None), progress=progress)
print(json.dumps({stage: last[stage] - first[stage] for stage in first}))
"""


def write_source(folder):
    folder.mkdir()
    paths = [folder / f"part-{number:05}" for number in range(FILES)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_large_tfrecord, paths, repeat(FILE_BYTES), range(FILES)))


def start_cold(source, output):
    """MLPerf's set fits no page cache, so this one is taken out of it."""
    shutil.rmtree(output, ignore_errors=True)
    os.sync()
    for path in source.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def report_stages(name, result):
    stages = json.loads(result.output.strip().splitlines()[-1])
    shared = [stages[stage] for stage in SHARED_STAGES]
    row(name, result.seconds, *shared, result.seconds - sum(shared), round(result.megabytes))


def report_total(name, result):
    row(name, result.seconds, "", "", "", "", round(result.megabytes))


def main(source, folder, commit):
    output = folder / "packed"
    timed_pack = [sys.executable, "-c", TIMED_PACK, source, output]
    commands = {"`pack`": MLPACK}
    if commit:
        commands[commit] = mlpack_from(export_commit(commit, folder / "other"))
    for mlpack in commands.values():
        run(*mlpack, "pack", min(source.iterdir()), "-o", output)  # compiles
        shutil.rmtree(output)

    gigabytes = sum(path.stat().st_size for path in source.iterdir()) / 1e9
    header(f"{gigabytes:.1f} GB", "Seconds", "Scan", "Scatter", "Write", "Client alone", "Peak MB")
    pack = ["pack", source, "--seed", 0, "-o", output]
    commands = {name: [*mlpack, *pack] for name, mlpack in commands.items()}
    commands["baseline: copy the files"] = ["cp", "-r", source, output]
    best = best_in_turns(commands, rounds=2, before=partial(start_cold, source, output))
    for name, result in best.items():
        report_total(name, result)
    for workers in (1, 2):
        start_cold(source, output)
        with LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.ERROR,
        ) as cluster:
            report_stages(f"Dask, workers: {workers}", run(*timed_pack, cluster.scheduler_address))
    report_total("`audit --source`", run(*MLPACK, "audit", output, "--source", source))

    sequences = read_manifest(output).sequences
    packed_bytes = sum(path.stat().st_size for path in output.iterdir())
    print(f"\n{sequences:,} sequences, in {packed_bytes / 1e9:.2f} GB of packs.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, help="a folder of TFRecords, made if it is missing")
    parser.add_argument("--against", metavar="COMMIT", help="time that commit's `pack` too")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tfrecords = given.source or Path(scratch, "source")
        if not tfrecords.exists():
            write_source(tfrecords)
        main(tfrecords, Path(scratch), given.against)
