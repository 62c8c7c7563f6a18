"""TFRecord files of `tf.train.Example`, plain or compressed.

A record is its size, a checksum of that, its content, and a checksum of the content.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache

import google_crc32c
import numpy as np

from mlpack.common.arrays import Array, offsets_from
from mlpack.formats.containers.container import Container
from mlpack.formats.containers.records.features import BYTES, VARINT, BadRecord
from mlpack.formats.containers.records.framing import Dialect, cut_records, read_records
from mlpack.formats.containers.records.index import IndexCheck, index_beside
from mlpack.formats.part import Part
from mlpack.sequences.ragged import Batch

_SIZE_BYTES = 8
_CHECKSUM_BYTES = 4
_HEADER_BYTES = _SIZE_BYTES + _CHECKSUM_BYTES
_MASK_DELTA = np.uint32(0xA282EAD8)  # TensorFlow adds this to a rotated CRC32C
# A size, its checksum, the tag and size of Features, and the tag of its first entry.
_OPENING = re.compile(rb".{4}\0{4}.{4}\n[\x80-\xff]{0,4}[\x01-\x7f]\n", re.DOTALL)


def has_sound_header(head: bytes) -> bool:
    if len(head) < _HEADER_BYTES:
        return False
    stored = _stored_checksums(head, np.array([_SIZE_BYTES]))
    return bool(stored == _size_checksums(head, np.array([0])))


def looks_like_example(head: bytes) -> bool:
    """A wrong first checksum should be reported as that, so a small size and two tags count too."""
    return head[4:8] == bytes(4) and head[12:13] == b"\n" and b"\n" in head[14:17]


def cut(whole: Part, count: int) -> list[Part]:
    """An index is checked front to back, so a file that has one stays whole."""
    return [whole] if index_beside(whole.path) else cut_records(whole, count, _dialect())


def read(part: Part) -> Iterator[Batch]:
    index = index_beside(part.path)
    return read_records(part, _dialect(), None if index is None else IndexCheck(part.path, index))


def _dialect() -> Dialect:
    return Dialect(
        header_bytes=_HEADER_BYTES,
        footer_bytes=_CHECKSUM_BYTES,
        opening=_OPENING,
        nested=True,
        list_types={1: BYTES, 2: "<f4", 3: VARINT},
        verify_checksums=_verify_checksums,
    )


def encode(features: Mapping[str, Array]) -> tuple[Array, Array]:
    """One record for each row of the int32 and float32 matrices: the bytes, and their offsets."""
    from mlpack.formats.containers.records.wire_encode import write_examples

    names = [name.encode() for name in features]
    matrices = list(features.values())
    data, offsets = write_examples(
        cells=np.concatenate([matrix.view(np.int32) for matrix in matrices], axis=1),
        cell_offsets=offsets_from(np.array([matrix.shape[1] for matrix in matrices])),
        is_float=np.array([matrix.dtype.kind == "f" for matrix in matrices]),
        names=np.frombuffer(b"".join(names), np.uint8),
        name_offsets=offsets_from(np.array([len(name) for name in names])),
    )
    content = data.tobytes()
    starts = offsets[:-1]
    content_ends = offsets[1:] - _CHECKSUM_BYTES
    content_checksums = _content_checksums(content, starts + _HEADER_BYTES, content_ends)
    _store_checksums(data, starts + _SIZE_BYTES, _size_checksums(content, starts))
    _store_checksums(data, content_ends, content_checksums)
    return data, offsets


def _verify_checksums(chunk: bytes, offsets: Array) -> None:
    """Report the first fault. After a wrong size, the offsets mean nothing."""
    starts = offsets[offsets + _HEADER_BYTES <= len(chunk)]
    stored = _stored_checksums(chunk, starts + _SIZE_BYTES)
    wrong_sizes = np.flatnonzero(stored != _size_checksums(chunk, starts))
    if len(wrong_sizes):
        offsets = offsets[: wrong_sizes[0] + 1]

    content_ends = offsets[1:] - _CHECKSUM_BYTES
    computed = _content_checksums(chunk, offsets[:-1] + _HEADER_BYTES, content_ends)
    wrong_contents = np.flatnonzero(_stored_checksums(chunk, content_ends) != computed)
    if len(wrong_contents):
        raise BadRecord(int(wrong_contents[0]), "the checksum of the record's content is wrong")
    if len(wrong_sizes):
        raise BadRecord(int(wrong_sizes[0]), "the checksum of the record's size is wrong")


def _stored_checksums(chunk: bytes, starts: Array) -> Array:
    places = starts[:, None] + np.arange(_CHECKSUM_BYTES)
    return np.frombuffer(chunk, np.uint8)[places].view("<u4").ravel()


def _store_checksums(data: Array, starts: Array, checksums: Array) -> None:
    places = starts[:, None] + np.arange(_CHECKSUM_BYTES)
    data[places] = checksums.view(np.uint8).reshape(places.shape)


def _content_checksums(chunk: bytes, starts: Array, ends: Array) -> Array:
    # Chained maps keep the loop over records inside C.
    contents = map(chunk.__getitem__, map(slice, starts.tolist(), ends.tolist()))
    return _masked(np.fromiter(map(google_crc32c.value, contents), "<u4", len(starts)))


def _size_checksums(chunk: bytes, starts: Array) -> Array:
    """A CRC is linear, so that of eight bytes is that of zeros, changed by each byte on its own."""
    of_zeros, changes = _size_tables()
    size_bytes = np.frombuffer(chunk, np.uint8)[starts + np.arange(_SIZE_BYTES)[:, None]]
    own_changes = np.take_along_axis(changes, size_bytes, axis=1)
    return _masked(np.bitwise_xor.reduce(own_changes, initial=of_zeros))


@cache
def _size_tables() -> tuple[int, Array]:
    of_zeros = google_crc32c.value(bytes(_SIZE_BYTES))
    changes = np.empty((_SIZE_BYTES, 256), "<u4")
    for place, byte in np.ndindex(changes.shape):
        size = (byte << 8 * place).to_bytes(_SIZE_BYTES, "little")
        changes[place, byte] = google_crc32c.value(size) ^ of_zeros
    return of_zeros, changes


def _masked(crc: Array) -> Array:
    return ((crc >> 15) | (crc << 17)) + _MASK_DELTA


CONTAINER = Container(
    name="tfrecord",
    title="TFRecord",
    has_signature=has_sound_header,
    resembles=looks_like_example,
    cut=cut,
    read=read,
    may_be_empty=True,
    may_be_compressed=True,
    decodes_slowly=True,
    is_records=True,
    has_schema=False,
)
