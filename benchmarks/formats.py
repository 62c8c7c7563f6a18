"""Sequences a second for each reader and writer, on one core, with generated BERT examples."""

import struct
import tempfile
from pathlib import Path

import h5py
import numpy as np
import orjson
import protobuf_peer
import pyarrow as pa
import pyarrow.parquet as pq
from measure import MLPACK, best_run, best_seconds, header, row

import mlpack
from mlpack.formats.containers import tfrecord
from mlpack.formats.containers.generated import bert_examples, wikipedia_lengths
from mlpack.formats.packed.format import FORMATS
from mlpack.formats.packed.shard import Shape
from mlpack.pipeline.scan import read_rows
from mlpack.sequences import ragged
from mlpack.sequences.layout import BERT_COLUMNS, Layout
from mlpack.sequences.stored import unpad
from mlpack.sources.discovery import find_source
from mlpack.sources.packed import PackedData

COUNT, SLOW_COUNT, JOB_COPIES = 50_000, 5000, 6
LAYOUT = Layout(BERT_COLUMNS[0], BERT_COLUMNS[:2], BERT_COLUMNS[4:], masked_lm=True)


def write_inputs(folder):
    rng = np.random.default_rng(0)
    examples = bert_examples(wikipedia_lengths(COUNT, rng), rng)
    lists = {name: ragged.split_numbers(examples[name]) for name in BERT_COLUMNS[:4]}
    padded = {
        name: ragged.to_matrix(*pair, 76 if "masked" in name else 512)
        for name, pair in lists.items()
    }
    padded |= {"input_mask": (padded["input_ids"] > 0).astype(np.int32)}
    labels = examples["next_sentence_labels"].to_numpy()
    weights = (padded["masked_lm_ids"] > 0).astype(np.float32)
    data, offsets = tfrecord.encode(
        padded
        | {"masked_lm_weights": weights, "next_sentence_labels": labels[:, None].astype(np.int32)}
    )
    (folder / "TFRecord").write_bytes(data)
    with (folder / "OFRecord").open("wb") as file:
        for start, stop in zip(
            offsets[:-1] + 15, offsets[1:] - 4, strict=True
        ):  # without the Features level
            file.write(struct.pack("<q", stop - start) + as_ofrecord(data[start:stop].tobytes()))
    with (
        h5py.File(folder / "HDF5, fixed", "w") as fixed,
        h5py.File(folder / "HDF5, variable", "w") as variable,
    ):
        fixed["next_sentence_labels"] = variable["next_sentence_labels"] = labels
        for name, matrix in padded.items():
            fixed[name] = matrix.astype(
                kind := np.int16 if name.startswith(("masked", "input_ids")) else np.int8
            )
            if name in lists:
                cells = np.array(
                    np.split(lists[name][0].astype(kind), lists[name][1][1:-1]), object
                )
                variable.create_dataset(name, data=cells, dtype=h5py.vlen_dtype(kind))
    pq.write_table(pa.Table.from_batches([examples]), folder / "Parquet")
    with pa.ipc.new_stream(str(folder / "Arrow"), examples.schema) as writer:
        writer.write_batch(examples)
    (folder / "JSON Lines").write_bytes(b"\n".join(map(orjson.dumps, examples.to_pylist())))
    tokens, ends = lists["input_ids"]
    tokens.astype(np.uint16).tofile(folder / "Megatron.bin")
    index = [
        b"MMIDIDX\0\0",
        struct.pack("<QBQQ", 1, 8, COUNT, 1),
        np.diff(ends).astype(np.int32).tobytes(),
        (2 * ends[:-1]).tobytes(),
        bytes(8),
    ]
    (folder / "Megatron.idx").write_bytes(b"".join(index))


def as_ofrecord(entries):
    """OneFlow numbers its 32-bit integer lists 4, where TensorFlow's are 3."""
    content, at = bytearray(entries), 0

    def varint(at):
        return (
            (content[at], at + 1)
            if content[at] < 128
            else (content[at] - 128 + 128 * content[at + 1], at + 2)
        )

    while at < len(content):
        size, start = varint(at + 1)
        kind = varint(start + 2 + content[start + 1] + 1)[1]
        content[kind], at = 0x22 if content[kind] == 0x1A else content[kind], start + size
    return bytes(content)


def read_with_mlpack(path):
    layout = Layout("input_ids", ("input_ids",)) if path.name == "Megatron" else LAYOUT
    for part in find_source(path).parts():
        for rows in read_rows(part, "input_ids"):
            ragged.split_numbers(unpad(rows, layout)["input_ids"])[
                0
            ].max()  # a mapped file is read only when touched


def read_with_protobuf(path):
    for record in protobuf_peer.read(path):
        length, masked = (
            int(np.asarray(record["input_mask"]).sum()),
            int(np.asarray(record["masked_lm_weights"]).sum()),
        )
        yield [
            np.asarray(record[name])[: masked if "masked" in name else length]
            for name in BERT_COLUMNS
        ]


def repack_row_by_row(source, target):
    """The shape of NVIDIA's script: one h5py call for each row of each column, in and out. Packing is left out."""
    with h5py.File(source) as old, h5py.File(target, "w") as new:
        datasets = {name: old[name] for name in old}
        columns = {
            name: new.create_dataset(name, (SLOW_COUNT // 2,), h5py.vlen_dtype(np.int16))
            for name in FORMATS["nvidia"].columns
        }
        for pack in range(SLOW_COUNT // 2):
            rows = [
                {name: dataset[2 * pack + member] for name, dataset in datasets.items()}
                for member in (0, 1)
            ]
            joined = {name: np.hstack([one[name] for one in rows]) for name in BERT_COLUMNS}
            counts = {"packed_input_len": "input_ids", "packed_masked_lm_len": "masked_lm_ids"}
            for name, values in (
                joined | {n: np.array([len(one[c]) for one in rows]) for n, c in counts.items()}
            ).items():
                columns[name][pack] = values.astype(np.int16)


def main(folder):
    write_inputs(folder)
    header("Format", "Read, sequences/s", "Write, sequences/s")
    rates = {}
    for name in (
        "TFRecord",
        "OFRecord",
        "HDF5, fixed",
        "HDF5, variable",
        "Parquet",
        "Arrow",
        "JSON Lines",
        "Megatron",
    ):
        rates[name] = COUNT / best_seconds(lambda name=name: read_with_mlpack(folder / name))
        row(name, round(rates[name]), "")
    summary = mlpack.pack(folder / "Parquet", folder / "packed", shards=1)
    blocks = [
        batch
        for _, batch in PackedData(folder / "packed").batches(folder / "packed/part-00000.parquet")
    ]
    for name, known in FORMATS.items():
        path = folder / f"{name}.out"
        write = best_seconds(
            lambda known=known, path=path: known.write(
                path, blocks, Shape(summary.packs, 512, 3, 76)
            )
        )
        row(
            f"packed, `{name}`",
            round(COUNT / best_seconds(lambda path=path: list(PackedData(path).batches(path)))),
            round(COUNT / write),
        )

    header("Job", "Ours, sequences/s", "Peer, sequences/s", "Times faster")
    peer = COUNT / best_seconds(
        lambda: sum(1 for _ in read_with_protobuf(folder / "TFRecord")), times=2
    )
    row(
        "TFRecord to arrays, beside a `protobuf` loop",
        round(rates["TFRecord"]),
        round(peer),
        rates["TFRecord"] / peer,
    )
    for name in ("HDF5, fixed", "HDF5, variable"):
        (copies := folder / f"copies of {name}").mkdir()
        for copy in range(JOB_COPIES):
            (copies / f"part_{copy}").hardlink_to(folder / name)
        command = [
            *MLPACK,
            "pack",
            copies,
            "--format",
            "nvidia",
            "--workers",
            1,
            "--overwrite",
            "-o",
            folder / "job",
        ]
        ours = JOB_COPIES * COUNT / best_run(*command, times=2).seconds
        peer = SLOW_COUNT / best_seconds(
            lambda name=name: repack_row_by_row(folder / name, folder / "slow"), times=2
        )
        row(
            f"{name} to `--format nvidia`, beside h5py row by row",
            round(ours),
            round(peer),
            ours / peer,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
