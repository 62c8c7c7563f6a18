"""The whole job at one and ten million sequences, and planning at 157 million.

It needs about 30 GB of disk.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import (
    MLPACK,
    best_in_turns,
    best_run,
    header,
    lengths_like,
    peers_python,
    row,
    run,
)

from mlpack.common.arrays import offsets_from
from mlpack.formats.containers.generated import wikipedia_lengths

REWRITE = """
import sys, pyarrow.parquet as pq
pq.write_table(pq.read_table(sys.argv[1]), sys.argv[2])
"""
TRL = """
import sys, datasets, trl
source, folder = sys.argv[1:]
datasets.disable_progress_bars()
data = datasets.load_dataset("parquet", data_files=source, split="train", cache_dir=folder)
trl.pack_dataset(data, 512).to_parquet(folder + "/packed.parquet")
"""
READ_BOTH = """
import sys, glob, pyarrow.parquet as pq
for path in [sys.argv[1], *glob.glob(sys.argv[2] + "/*.parquet")]:
    for batch in pq.ParquetFile(path).iter_batches(4096):
        pass
"""
PLAN = """
import sys, numpy, mlpack
mlpack.pack_lengths(numpy.load(sys.argv[1]), 512, algorithm=sys.argv[2], max_per_pack=3)
"""
ROWS_PER_GROUP = 250_000
STEP = ["--ranks", 8, "--packs-per-rank", 48]
# MLPerf's BERT data, over the sequences in the Wikipedia histogram.
FULL_SCALE = 156_726_829 / 16_279_552


def write_source(path, count):
    """Generated: Wikipedia's lengths, and random 32-bit tokens that hardly compress."""
    rng = np.random.default_rng(0)
    with pq.ParquetWriter(path, pa.schema({"input_ids": pa.list_(pa.int32())})) as writer:
        for _ in range(count // ROWS_PER_GROUP):
            offsets = offsets_from(wikipedia_lengths(ROWS_PER_GROUP, rng)).astype(np.int32)
            tokens = rng.integers(0, 30_522, offsets[-1], np.int32)
            writer.write_table(pa.table({"input_ids": pa.ListArray.from_arrays(offsets, tokens)}))


def report(name, result, baseline=None):
    ratio = "" if baseline is None else result.seconds / baseline.seconds
    row(name, result.seconds, round(result.megabytes), ratio)


def whole_job(folder, *, count, with_peers):
    source = folder / "source.parquet"
    packed = folder / "packed"
    best = partial(best_run, times=2 if with_peers else 1)
    write_source(source, count)
    header(f"{count:,} sequences", "Seconds", "Peak MB", "Times the baseline's time")

    pack = [*MLPACK, "pack", source, "-o", packed, "--overwrite"]
    if with_peers:
        copy = [sys.executable, "-c", REWRITE, source, folder / "copy"]
        turns = best_in_turns({"copy": copy, "pack": pack})
        rewrite = turns["copy"]
        report("baseline: pyarrow read and rewrite", rewrite)
        report("`pack`", turns["pack"], rewrite)
        report("`pack --memory 200MB`", run(*pack, "--memory", "200MB"), rewrite)
        trl = run(peers_python(), "-c", TRL, source, folder / "trl")
        report("TRL: read, pack and write", trl, rewrite)
    else:
        report("`pack`", run(*pack))

    read_both = best(sys.executable, "-c", READ_BOTH, source, packed)
    report("baseline: pyarrow read of both sides", read_both)
    report("`audit --source`", best(*MLPACK, "audit", packed, "--source", source), read_both)
    if with_peers:
        trace = folder / "run.parquet"
        report("`order`", run(*MLPACK, "order", packed, *STEP, "-o", trace))
        report("`check --packed`, a whole epoch", run(*MLPACK, "check", trace, "--packed", packed))
        report("`unpack`", run(*MLPACK, "unpack", packed, "-o", folder / "back"))


def planning(folder):
    source = folder / "lengths.npy"
    packed = folder / "packed"
    trace = folder / "run.parquet"
    lengths = lengths_like("wikipedia_512", FULL_SCALE)
    np.save(source, lengths)
    header(f"{len(lengths):,} lengths", "Seconds", "Peak MB", "")
    for algorithm in ("nnlshp", "optimal", "first-fit"):
        report(f"`pack_lengths`, `{algorithm}`", run(sys.executable, "-c", PLAN, source, algorithm))
    report("`pack`", run(*MLPACK, "pack", source, "--algo", "nnlshp", "-o", packed))
    order = [*MLPACK, "order", packed, *STEP, "--steps", 4000, "-o", trace]
    report("`order`, 3 million samples", best_run(*order, times=2))
    report("`check --packed` on that", run(*MLPACK, "check", trace, "--packed", packed))


PARTS = {
    "1m": partial(whole_job, count=1_000_000, with_peers=True),
    "10m": partial(whole_job, count=10_000_000, with_peers=False),
    "157m": planning,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    chosen = parser.parse_args().only
    for name in [chosen] if chosen else PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch))
