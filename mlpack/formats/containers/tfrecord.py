"""TFRecord files of `tf.train.Example`, plain, gzip or zlib."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache

import google_crc32c
import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.formats.compression import open_decompressed
from mlpack.formats.containers.records import Dialect, read_records
from mlpack.formats.part import Part, whole_file
from mlpack.sequences.ragged import Batch

_SIZE, _HEADER, _FOOTER = 8, 12, 4
_FOUR_BYTES = np.arange(4)


def has_header(head: bytes) -> bool:
    return len(head) >= _HEADER and _first_mismatch(head, np.array([0]), np.array([_SIZE])) is None


def recognises(head: bytes) -> bool:
    """A first checksum that is wrong should be reported as that, so the shape of an example counts too."""
    return has_header(head) or (
        head[4:8] == bytes(4) and head[12:13] == b"\n" and b"\n" in head[14:17]
    )


def parts(path: str) -> list[Part]:
    return whole_file(path, "tfrecord")


def read(part: Part) -> Iterator[Batch]:
    dialect = Dialect(
        _HEADER, _FOOTER, True, {1: "bytes", 2: "<f4", 3: "varint"}, _find_bad_checksum
    )
    with open_decompressed(part.path) as stream:
        yield from read_records(stream, part.path, dialect)


def encode(features: Mapping[str, Array]) -> tuple[Array, Array]:
    """One record for each row of the int32 and float32 matrices. Returns the bytes and each record's offset."""
    from mlpack.formats.containers.wire import write_examples

    names = [name.encode() for name in features]
    data, offsets = write_examples(
        np.concatenate([matrix.view(np.int32) for matrix in features.values()], axis=1),
        offsets_from(np.array([matrix.shape[1] for matrix in features.values()])),
        np.array([matrix.dtype.kind == "f" for matrix in features.values()], np.int64),
        np.frombuffer(b"".join(names), np.uint8),
        offsets_from(np.array([len(name) for name in names])),
    )
    content = data.tobytes()
    for starts, ends in (
        (offsets[:-1], offsets[:-1] + _SIZE),
        (offsets[:-1] + _HEADER, offsets[1:] - _FOOTER),
    ):
        data[ends[:, None] + _FOUR_BYTES] = (
            _checksums(content, starts, ends).view(np.uint8).reshape(-1, 4)
        )
    return data, offsets


def _checksums(content: bytes, starts: Array, ends: Array) -> Array:
    if (ends - starts == _SIZE).all():
        empty, by_byte = _size_tables()
        sizes = np.frombuffer(content, np.uint8)[starts + np.arange(_SIZE)[:, None]]
        crc = np.bitwise_xor.reduce(np.take_along_axis(by_byte, sizes, axis=1), initial=empty)
    else:  # chained maps keep the loop over records inside C
        pieces = map(content.__getitem__, map(slice, starts.tolist(), ends.tolist()))
        crc = np.fromiter(map(google_crc32c.value, pieces), "<u4", len(starts))
    return ((crc >> 15) | (crc << 17)) + np.uint32(0xA282EAD8)


@cache
def _size_tables() -> tuple[int, Array]:
    """A CRC is linear, so that of eight bytes is that of zeros, changed by each byte on its own."""
    empty = google_crc32c.value(bytes(_SIZE))
    alone = [
        [(byte << 8 * place).to_bytes(_SIZE, "little") for byte in range(256)]
        for place in range(_SIZE)
    ]
    return empty, np.array(
        [[google_crc32c.value(size) ^ empty for size in row] for row in alone], "<u4"
    )


def _first_mismatch(content: bytes, starts: Array, ends: Array) -> int | None:
    stored = np.frombuffer(content, np.uint8)[ends[:, None] + _FOUR_BYTES].view("<u4").ravel()
    wrong = np.flatnonzero(stored != _checksums(content, starts, ends))
    return int(wrong[0]) if len(wrong) else None


def _find_bad_checksum(chunk: bytes, offsets: Array) -> tuple[int, str] | None:
    headers = offsets[offsets + _HEADER <= len(chunk)]
    size = _first_mismatch(chunk, headers, headers + _SIZE)
    sound = offsets if size is None else offsets[: size + 1]
    if (payload := _first_mismatch(chunk, sound[:-1] + _HEADER, sound[1:] - _FOOTER)) is not None:
        return payload, "the checksum of the record's content is wrong"
    return None if size is None else (size, "the checksum of the record's size is wrong")
