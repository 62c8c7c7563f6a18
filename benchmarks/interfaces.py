"""Each command and public function on generated chats, few and many, beside reading them once."""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset
from measure import MLPACK, best_in_turns, best_seconds, header, row

import mlpack
from mlpack.common.arrays import offsets_from, place_in_row
from mlpack.torch import FlatCollator, OnlinePackSampler, PackedDataset, PackLoader, PackSampler

SIZES = (2_000, 200_000)
ROW = 8192
READ = "import pyarrow.parquet as pq; pq.read_table('chats.parquet')"
COMMANDS = {
    "plan": f"plan chats.parquet --max-length {ROW}",
    "pack": f"pack chats.parquet --max-length {ROW} -o new",
    "pack --format nemo": f"pack chats.parquet --max-length {ROW} --format nemo -o new",
    "unpack": "unpack packed -o new",
    "audit --source": "audit packed --source chats.parquet",
    "order": "order packed --ranks 4 --packs-per-rank 2 -o plan.parquet",
    "check --packed": "check run_0.parquet run_1.parquet --packed packed",
    "check --html": "check run_0.parquet run_1.parquet --html report.html",
    "rules": "rules",
}


def chats(count):
    """Log-normal lengths, a vocabulary of 128,000 by Zipf's law, and labels on the second half."""
    rng = np.random.default_rng(count)
    lengths = rng.lognormal(5.8, 0.9, count).astype(np.int64).clip(8, ROW)
    tokens = (128_000 ** rng.random(lengths.sum())).astype(np.int32)
    labels = np.where(place_in_row(lengths) < np.repeat(lengths // 2, lengths), -100, tokens)
    offsets = offsets_from(lengths).astype(np.int32)
    columns = {"input_ids": tokens, "labels": labels}
    table = {name: pa.ListArray.from_arrays(offsets, values) for name, values in columns.items()}
    return pa.table(table), lengths


def drain(iterable):
    for _ in iterable:
        pass


def epoch(sampler):
    drain(PackLoader(sampler(PackedDataset("packed"), 4), FlatCollator()))


def traced(count):
    batches = np.array_split(np.arange(count), count // 32)
    drain(mlpack.trace(batches, tempfile.mkdtemp(dir=".")))


def functions(table, lengths):
    """Those that no command stands for."""
    stream = Dataset(table).to_iterable_dataset()
    return {
        "pack_lengths": lambda: mlpack.pack_lengths(lengths, ROW),
        "pack_dataset": lambda: mlpack.pack_dataset(table, ROW),
        "pack_dataset, a stream": lambda: drain(mlpack.pack_dataset(stream, ROW)),
        "PackSampler, an epoch": lambda: epoch(PackSampler),
        "OnlinePackSampler, an epoch": lambda: epoch(OnlinePackSampler),
        "trace": lambda: traced(len(table)),
        "sequence_expand": lambda: mlpack.sequence_expand(lengths, offsets_from(lengths)),
    }


def seconds_of_all(count):
    table, lengths = chats(count)
    pq.write_table(table, "chats.parquet", row_group_size=20_000)
    mlpack.pack("chats.parquet", "packed", max_length=ROW)
    for run in range(2):
        mlpack.write_order("packed", f"run_{run}.parquet", ranks=4, packs_per_rank=2)
    commands = {f"`mlpack {name}`": [*MLPACK, *line.split()] for name, line in COMMANDS.items()}
    runs = best_in_turns(
        {"pyarrow's read": [sys.executable, "-c", READ], **commands},
        rounds=2,
        before=lambda: shutil.rmtree("new", ignore_errors=True),
    )
    seconds = {name: run.seconds for name, run in runs.items()}
    for name, function in functions(table, lengths).items():
        seconds[name] = best_seconds(function, times=2)
    return seconds


def main():
    measured = []
    for count in SIZES:
        with tempfile.TemporaryDirectory() as scratch, chdir(Path(scratch)):
            measured.append(seconds_of_all(count))
    small, large = measured
    header("Work", *(f"{count:,} chats, s" for count in SIZES), "Times the read")
    for name in large:
        row(name, small[name], large[name], large[name] / large["pyarrow's read"])


if __name__ == "__main__":
    main()
