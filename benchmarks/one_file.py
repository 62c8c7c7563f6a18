"""One large file to packs. JSON Lines is set beside pyarrow's conversion."""

import shutil
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import format_inputs as inputs
import pyarrow as pa
from measure import MLPACK, best_in_turns, header, row

CONVERT = """
import sys, pyarrow.json, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.json.read_json(sys.argv[1]), sys.argv[2])
"""
BATCHES = 60  # of 5,000 examples, for the formats that are written at once


def write_lines(path, columns=None):
    def encode(examples):
        return inputs.as_json_lines(examples.select(columns) if columns else examples)

    inputs.write_until(path, 300e6, encode)


def write_at_once(path, write):
    write(path, pa.concat_batches(list(islice(inputs.example_batches(seed=0), BATCHES))))


FILES = {
    "TFRecord": partial(inputs.write_large_tfrecord, size=640e6),
    "JSON Lines, BERT's columns": write_lines,
    "JSON Lines, only tokens": partial(write_lines, columns=["input_ids"]),
    "Arrow, one batch": partial(write_at_once, write=inputs.write_arrow),
    "HDF5, fixed": partial(write_at_once, write=inputs.write_fixed_hdf5),
}


def main(folder):
    source = folder / "source"
    output = folder / "packed"
    pack = ["pack", source, "--seed", 0, "--max-length", 512, "-o", output]
    header("File", "MB", "Ours, s", "Peak MB", "pyarrow to Parquet, s", "Times its time")
    for name, write in FILES.items():
        write(source)
        commands = {"ours": [*MLPACK, *pack]}
        if name.startswith("JSON"):
            commands["pyarrow"] = [sys.executable, "-c", CONVERT, source, folder / "copy"]
        best = best_in_turns(commands, before=partial(shutil.rmtree, output, ignore_errors=True))
        ours = best["ours"]
        beside_pyarrow = ["", ""]
        if peer := best.get("pyarrow"):
            beside_pyarrow = [peer.seconds, ours.seconds / peer.seconds]
        measured = [round(source.stat().st_size / 1e6), ours.seconds, round(ours.megabytes)]
        row(name, *measured, *beside_pyarrow)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
