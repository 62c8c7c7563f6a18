"""Write rows in each input format with none of mlpack's code, and read a file back with it."""

import io
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mlpack.formats import reading
from mlpack.storage import locate


def stored_batches(path):
    container = reading.recognise(str(path))
    parts = reading.parts(str(path), container)
    return [batch for part in parts for _, batch in reading.read(part)]


def stored_rows(path):
    return [row for batch in stored_batches(path) for row in batch.to_pylist()]


def notes_on(path):
    return " ".join(reading.recognise(str(path)).notes(locate(path)))


def doubts_on(path):
    return " ".join(reading.recognise(str(path)).doubts([locate(path)]))


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def arrow_bytes(table, kind="stream", batch_rows=None, **options):
    sink = io.BytesIO()
    new_writer = pa.ipc.new_stream if kind == "stream" else pa.ipc.new_file
    with new_writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, batch_rows)
    return sink.getvalue()


def parquet_bytes(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def npy_bytes(array):
    sink = io.BytesIO()
    np.save(sink, array)
    return sink.getvalue()


def megatron_bytes(sequences, boundaries=None, modes=()):
    """The `.idx` and the `.bin`, with 16-bit tokens."""
    lengths = np.array([len(tokens) for tokens in sequences], "<i4")
    byte_offsets = 2 * (np.cumsum(lengths, dtype="<i8") - lengths)
    boundaries = np.array(range(len(lengths) + 1) if boundaries is None else boundaries, "<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(lengths), len(boundaries))
    index = header + lengths.tobytes() + byte_offsets.tobytes() + boundaries.tobytes()
    return index + bytes(modes), np.concatenate(sequences).astype("<u2").tobytes()
