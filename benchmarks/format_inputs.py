"""The same generated BERT examples, written in every input format."""

import struct

import h5py
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from mlpack.formats.containers.generated import bert_examples, wikipedia_lengths
from mlpack.formats.containers.records import tfrecord
from mlpack.sequences import ragged

# The padded width and the HDF5 type of each list column.
LIST_COLUMNS = {
    "input_ids": (512, np.int16),
    "segment_ids": (512, np.int8),
    "masked_lm_positions": (76, np.int16),
    "masked_lm_ids": (76, np.int16),
}
LABELS = "next_sentence_labels"
# What a TFRecord has before its entries: a header, then the tag and two-byte size of Features.
BYTES_BEFORE_ENTRIES = 15


def padded_columns(examples):
    columns = {}
    for name, (width, _) in LIST_COLUMNS.items():
        columns[name] = ragged.to_matrix(*ragged.split_numbers(examples[name]), width)
    columns["input_mask"] = (columns["input_ids"] > 0).astype(np.int32)
    return columns


def as_tfrecords(examples):
    features = padded_columns(examples)
    features["masked_lm_weights"] = (features["masked_lm_ids"] > 0).astype(np.float32)
    features[LABELS] = examples[LABELS].to_numpy()[:, None].astype(np.int32)
    return tfrecord.encode(features)


def write_tfrecord(path, examples):
    data, _ = as_tfrecords(examples)
    path.write_bytes(data)


def example_batches(seed, rows=5000):
    """Without end."""
    rng = np.random.default_rng(seed)
    while True:
        yield bert_examples(wikipedia_lengths(rows, rng), rng)


def write_until(path, size, encode, seed=0):
    """For formats whose files can be joined. `encode` turns examples into bytes."""
    with path.open("wb") as file:
        for examples in example_batches(seed):
            if file.tell() >= size:
                return
            file.write(encode(examples))


def write_large_tfrecord(path, size, seed=0):
    write_until(path, size, lambda examples: as_tfrecords(examples)[0], seed)


def write_ofrecord(path, examples):
    data, offsets = as_tfrecords(examples)
    with path.open("wb") as file:
        for start, stop in zip(offsets[:-1] + BYTES_BEFORE_ENTRIES, offsets[1:] - 4, strict=True):
            file.write(struct.pack("<q", stop - start) + renumbered(bytearray(data[start:stop])))


def renumbered(entries):
    """OneFlow numbers its 32-bit integer lists 4, where TensorFlow's are 3."""
    at = 0
    while at < len(entries):
        entry_size, entry = short_varint(entries, at + 1)
        name_size = entries[entry + 1]
        feature_tag = entry + 2 + name_size
        _, list_tag = short_varint(entries, feature_tag + 1)
        if entries[list_tag] == 0x1A:
            entries[list_tag] = 0x22
        at = entry + entry_size
    return entries


def short_varint(content, at):
    """A value of one or two bytes, and the position after it."""
    if content[at] < 128:
        return content[at], at + 1
    return content[at] - 128 + 128 * content[at + 1], at + 2


def write_fixed_hdf5(path, examples):
    with h5py.File(path, "w") as file:
        file[LABELS] = examples[LABELS].to_numpy()
        for name, matrix in padded_columns(examples).items():
            file[name] = matrix.astype(LIST_COLUMNS[name][1] if name in LIST_COLUMNS else np.int8)


def write_variable_hdf5(path, examples):
    with h5py.File(path, "w") as file:
        file[LABELS] = examples[LABELS].to_numpy()
        for name, (_, dtype) in LIST_COLUMNS.items():
            values, offsets = ragged.split_numbers(examples[name])
            rows = np.array(np.split(values.astype(dtype), offsets[1:-1]), object)
            file.create_dataset(name, data=rows, dtype=h5py.vlen_dtype(dtype))


def write_parquet(path, examples):
    pq.write_table(pa.Table.from_batches([examples]), path)


def write_arrow(path, examples):
    with pa.ipc.new_stream(str(path), examples.schema) as writer:
        writer.write_batch(examples)


def as_json_lines(examples):
    return b"\n".join(map(orjson.dumps, examples.to_pylist())) + b"\n"


def write_json_lines(path, examples):
    path.write_bytes(as_json_lines(examples))


def write_megatron(path, examples):
    tokens, offsets = ragged.split_numbers(examples["input_ids"])
    tokens.astype(np.uint16).tofile(path.with_suffix(".bin"))
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(examples), 1)
    lengths = np.diff(offsets).astype(np.int32)
    byte_offsets = 2 * offsets[:-1]
    index = header + lengths.tobytes() + byte_offsets.tobytes() + bytes(8)
    path.with_suffix(".idx").write_bytes(index)


WRITERS = {
    "TFRecord": write_tfrecord,
    "OFRecord": write_ofrecord,
    "HDF5, fixed": write_fixed_hdf5,
    "HDF5, variable": write_variable_hdf5,
    "Parquet": write_parquet,
    "Arrow": write_arrow,
    "JSON Lines": write_json_lines,
    "Megatron": write_megatron,
}
