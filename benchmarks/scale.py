"""The whole job at one and ten million sequences, and planning at 157 million. Needs about 30 GB of disk."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import MLPACK, best_run, header, lengths_like, peers_python, row, run

from mlpack.arrays import offsets_from
from mlpack.formats.containers.generated import wikipedia_lengths

REWRITE = (
    "import sys, pyarrow.parquet as pq; pq.write_table(pq.read_table(sys.argv[1]), sys.argv[2])"
)
TRL = """
import sys, datasets, trl
datasets.disable_progress_bars()
data = datasets.load_dataset("parquet", data_files=sys.argv[1], split="train", cache_dir=sys.argv[2])
trl.pack_dataset(data, 512).to_parquet(sys.argv[2] + "/packed.parquet")
"""
READ_BOTH = """
import sys, glob, pyarrow.parquet as pq
for path in [sys.argv[1], *glob.glob(sys.argv[2] + "/*.parquet")]:
    for batch in pq.ParquetFile(path).iter_batches(4096):
        pass
"""
PLAN = (
    "import sys, numpy, mlpack; mlpack.pack_lengths(numpy.load(sys.argv[1]), "
    "512, algorithm=sys.argv[2], max_per_pack=3)"
)


def write_source(path, count):
    """Generated: Wikipedia's lengths, and random 32-bit tokens that hardly compress."""
    rng = np.random.default_rng(0)
    with pq.ParquetWriter(path, pa.schema({"input_ids": pa.list_(pa.int32())})) as writer:
        for _ in range(count // 250_000):
            offsets = offsets_from(wikipedia_lengths(250_000, rng))
            tokens = pa.ListArray.from_arrays(
                offsets.astype(np.int32), rng.integers(0, 30_522, offsets[-1], np.int32)
            )
            writer.write_table(pa.table({"input_ids": tokens}))


def report(name, result, against=None):
    row(
        name,
        result.seconds,
        round(result.megabytes),
        "" if against is None else result.seconds / against.seconds,
    )
    return result


def pipeline(folder, count, with_peers):
    source, packed, times = folder / "source.parquet", folder / "packed", 2 if with_peers else 1
    write_source(source, count)
    header(f"{count:,} sequences", "Seconds", "Peak MB", "Times the baseline's time")
    plain = None
    if with_peers:
        plain = report(
            "baseline: pyarrow read and rewrite",
            best_run(sys.executable, "-c", REWRITE, source, folder / "copy", times=2),
        )
        report(
            "TRL: read, pack and write",
            run(peers_python(), "-c", TRL, source, folder / "trl"),
            plain,
        )
    pack = [*MLPACK, "pack", source, "-o", packed, "--overwrite"]
    report("`pack`", best_run(*pack, times=times), plain)
    if with_peers:
        report("`pack --memory 200MB`", run(*pack, "--memory", "200MB"), plain)
    reading = report(
        "baseline: pyarrow read of both sides",
        best_run(sys.executable, "-c", READ_BOTH, source, packed, times=times),
    )
    report(
        "`audit --source`",
        best_run(*MLPACK, "audit", packed, "--source", source, times=times),
        reading,
    )
    if not with_peers:
        return
    report(
        "`order`",
        run(
            *MLPACK,
            "order",
            packed,
            "--ranks",
            8,
            "--packs-per-rank",
            48,
            "-o",
            folder / "run.parquet",
        ),
    )
    report(
        "`check --packed`, a whole epoch",
        run(*MLPACK, "check", folder / "run.parquet", "--packed", packed),
    )
    report("`unpack`", run(*MLPACK, "unpack", packed, "-o", folder / "back"))


def planning(folder):
    lengths = lengths_like("wikipedia_512", 156_726_829 / 16_279_552)
    np.save(folder / "lengths.npy", lengths)
    header(f"{len(lengths):,} lengths", "Seconds", "Peak MB", "")
    for algorithm in ("nnlshp", "optimal", "first-fit"):
        report(
            f"`pack_lengths`, `{algorithm}`",
            run(sys.executable, "-c", PLAN, folder / "lengths.npy", algorithm),
        )
    report(
        "`pack`",
        run(*MLPACK, "pack", folder / "lengths.npy", "--algo", "nnlshp", "-o", folder / "packed"),
    )
    order = [
        "order",
        folder / "packed",
        "--ranks",
        8,
        "--packs-per-rank",
        48,
        "--steps",
        4000,
        "-o",
        folder / "run.parquet",
    ]
    report("`order`, 3 million samples", run(*MLPACK, *order))
    report(
        "`check --packed` on that",
        run(*MLPACK, "check", folder / "run.parquet", "--packed", folder / "packed"),
    )


if __name__ == "__main__":
    parts = {
        "1m": lambda f: pipeline(f, 1_000_000, True),
        "10m": lambda f: pipeline(f, 10_000_000, False),
        "157m": planning,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    chosen = parser.parse_args().only
    for name in [chosen] if chosen else parts:
        scratch = Path(tempfile.mkdtemp())
        try:
            parts[name](scratch)
        finally:
            shutil.rmtree(scratch)
