"""`check` on ten generated runs of BERT's size, beside only reading and sorting their samples."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import MLPACK, best_run, header, lengths_like, row

SAMPLES = 156_726_829  # in MLPerf's Wikipedia data
FILES = 500
RUNS = 10
RANKS = 8
BATCH_SIZE = 768
SEQUENCES_PER_PACK = 2
BASELINE = """
import sys, numpy, pyarrow.parquet as pq
for path in sys.argv[1:]:
    numpy.argsort(pq.read_table(path)["sample"].to_numpy())
"""


def write_trace(path, rows, lengths, seed, *, shuffled):
    rng = np.random.default_rng(seed)
    sample = rng.choice(SAMPLES, rows, replace=False)
    place = rng.permutation(rows) if shuffled else np.arange(rows)
    pack = place // SEQUENCES_PER_PACK
    columns = {
        "step": place // BATCH_SIZE,
        "epoch": np.zeros(rows, np.int64),
        "rank": pack % RANKS,
        "pack": pack,
        "sample": sample,
        "file": sample * FILES // SAMPLES,
        "length": lengths[sample % len(lengths)],
    }
    pq.write_table(pa.table(columns), path)


def compare(rows, lengths, *, shuffled):
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"run_{run}.parquet") for run in range(RUNS)]
        for run, path in enumerate(paths):
            write_trace(path, rows, lengths, seed=run, shuffled=shuffled)
        baseline = best_run(sys.executable, "-c", BASELINE, *paths, times=2)
        options = ["--samples", SAMPLES, "--batch-size", BATCH_SIZE]
        ours = best_run(*MLPACK, "check", *paths, *options, times=2)
    row(
        rows,
        "shuffled" if shuffled else "in step order",
        baseline.seconds,
        ours.seconds,
        ours.seconds / baseline.seconds,
        round(ours.megabytes),
    )


def main():
    header("Rows per run", "Rows are", "Baseline, s", "`check`, s", "Times the baseline", "Peak MB")
    lengths = lengths_like("wikipedia_512")
    compare(300_000, lengths, shuffled=False)
    compare(3_000_000, lengths, shuffled=False)
    compare(3_000_000, lengths, shuffled=True)


if __name__ == "__main__":
    main()
