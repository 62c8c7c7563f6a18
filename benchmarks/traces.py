"""`check` on ten generated runs of BERT's size, beside reading them with pyarrow and sorting each sample column."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import MLPACK, best_run, header, lengths_like, row

SAMPLES, RUNS = 156_726_829, 10
BASELINE = """
import sys, numpy, pyarrow.parquet as pq
for path in sys.argv[1:]:
    numpy.argsort(pq.read_table(path)["sample"].to_numpy())
"""

header("Rows a run", "Rows are", "Baseline, s", "`check`, s", "Times the baseline", "Peak MB")
lengths = lengths_like("wikipedia_512")
for rows, shuffled in ((300_000, False), (3_000_000, False), (3_000_000, True)):
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"run_{run}.parquet") for run in range(RUNS)]
        for run, path in enumerate(paths):
            rng = np.random.default_rng(run)
            sample, place = (
                rng.choice(SAMPLES, rows, replace=False),
                rng.permutation(rows) if shuffled else np.arange(rows),
            )
            columns = {
                "step": place // 768,
                "epoch": place * 0,
                "rank": place // 2 % 8,
                "pack": place // 2,
            }
            pq.write_table(
                pa.table(columns | {"sample": sample, "length": lengths[sample % len(lengths)]}),
                path,
            )
        baseline = best_run(sys.executable, "-c", BASELINE, *paths, times=2)
        ours = best_run(
            *MLPACK, "check", *paths, "--samples", SAMPLES, "--batch-size", 768, times=2
        )
        row(
            rows,
            "shuffled" if shuffled else "in step order",
            baseline.seconds,
            ours.seconds,
            ours.seconds / baseline.seconds,
            round(ours.megabytes),
        )
