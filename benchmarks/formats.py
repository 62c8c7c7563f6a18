"""Sequences per second for each reader and writer, on one core, with generated BERT examples."""

import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import protobuf_peer
from format_inputs import WRITERS
from measure import MLPACK, best_run, best_seconds, header, row

import mlpack
from mlpack.common.choices import FormatName
from mlpack.formats.containers.generated import bert_examples, wikipedia_lengths
from mlpack.formats.packed.format import ShardShape
from mlpack.formats.packed.registry import format_named
from mlpack.sequences.columns.layout import BERT_COLUMNS, BERT_LAYOUT, Layout
from mlpack.sources.folders.discovery import find_source
from mlpack.sources.folders.kinds import Tokens
from mlpack.sources.packed.data import PackedData
from mlpack.sources.source import read_unpacked

SEQUENCES = 50_000
PEER_SEQUENCES = 5000  # h5py row by row is too slow for all of them
JOB_COPIES = 6  # of the input, so that start-up is a small share of the whole job
TOKENS_ONLY = Layout("input_ids", per_token=("input_ids",))


def read_with_mlpack(path):
    layout = TOKENS_ONLY if path.name == "Megatron" else BERT_LAYOUT
    for part in find_source(path, Tokens()).parts():
        for _, rows in read_unpacked(part, "input_ids"):
            rows.unpad(layout)


def read_packs(path):
    return [batch for _, batch in PackedData(path).batches(path)]


def read_with_protobuf(path):
    for record in protobuf_peer.read(path):
        length = int(np.asarray(record["input_mask"]).sum())
        masked = int(np.asarray(record["masked_lm_weights"]).sum())
        for name in BERT_COLUMNS:
            np.asarray(record[name])[: masked if name.startswith("masked") else length]


def repack_row_by_row(source, target):
    """As NVIDIA's script does: one h5py call for each row of each column, in and out.

    Choosing the packs is left out, so each is simply two neighbours.
    """
    packs = PEER_SEQUENCES // 2
    with h5py.File(source) as old, h5py.File(target, "w") as new:
        inputs = {name: old[name] for name in old}
        outputs = {
            name: new.create_dataset(name, (packs,), h5py.vlen_dtype(np.int16))
            for name in format_named("nvidia").required_columns
        }
        for pack in range(packs):
            members = [
                {name: dataset[2 * pack + member] for name, dataset in inputs.items()}
                for member in (0, 1)
            ]
            joined = {name: np.hstack([one[name] for one in members]) for name in BERT_COLUMNS}
            joined["packed_input_len"] = [len(one["input_ids"]) for one in members]
            joined["packed_masked_lm_len"] = [len(one["masked_lm_ids"]) for one in members]
            for name, values in joined.items():
                outputs[name][pack] = np.asarray(values, np.int16)


def measure_formats(folder):
    """Returns the rate of each reader."""
    header("Format", "Read, sequences/s", "Write, sequences/s")
    rates = {}
    for name in WRITERS:
        rates[name] = SEQUENCES / best_seconds(partial(read_with_mlpack, folder / name))
        row(name, round(rates[name]), "")

    summary = mlpack.pack(folder / "Parquet", folder / "packed", shards=1)
    blocks = read_packs(folder / "packed/part-00000.parquet")
    shape = ShardShape(packs=summary.packs, max_length=512, max_per_pack=3, masked_slots=76)
    for name in FormatName:
        path = folder / f"{name}.out"
        writing = best_seconds(partial(format_named(name).write, path, blocks, shape))
        reading = best_seconds(partial(read_packs, path))
        row(f"packed, `{name}`", round(SEQUENCES / reading), round(SEQUENCES / writing))
    return rates


def pack_rate(source, folder):
    copies = folder / f"copies of {source.name}"
    copies.mkdir()
    for copy in range(JOB_COPIES):
        (copies / f"part_{copy}").hardlink_to(source)
    pack = [*MLPACK, "pack", copies, "--files-as-is"]  # or copies would be refused
    options = ["--format", "nvidia", "--workers", 1, "--overwrite", "-o", folder / "job"]
    return JOB_COPIES * SEQUENCES / best_run(*pack, *options, times=2).seconds


def compare(job, ours, peer):
    row(job, round(ours), round(peer), ours / peer)


def main(folder):
    rng = np.random.default_rng(0)
    examples = bert_examples(wikipedia_lengths(SEQUENCES, rng), rng)
    for name, write in WRITERS.items():
        write(folder / name, examples)
    rates = measure_formats(folder)

    header("Job", "Ours, sequences/s", "Peer, sequences/s", "Times faster")
    seconds = best_seconds(partial(read_with_protobuf, folder / "TFRecord"), times=2)
    compare("TFRecord to arrays, beside a `protobuf` loop", rates["TFRecord"], SEQUENCES / seconds)
    for name in ("HDF5, fixed", "HDF5, variable"):
        ours = pack_rate(folder / name, folder)
        seconds = best_seconds(partial(repack_row_by_row, folder / name, folder / "slow"), times=2)
        job = f"{name} to `--format nvidia`, beside h5py row by row"
        compare(job, ours, PEER_SEQUENCES / seconds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
