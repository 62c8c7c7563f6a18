"""Variable-length rows, read straight from an HDF5 file's global heap.

h5py makes a Python object for every row, and the library can loop for ever on a damaged heap. This
is several times faster, and checks every bound. It follows the HDF5 File Format Specification,
"Global Heap": a row is a reference to a numbered object, and objects lie in collections.
"""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.compiled import compiled, compiled_leaf
from mlpack.formats.mapping import Mapped

Dataset = Any  # h5py ships no types

_REFERENCE = np.dtype([("count", "<u4"), ("collection", "<i8"), ("object", "<u4")])
_SIGNATURE = int.from_bytes(b"GCOL\x01", "little")
_SIGNATURE_BYTES = 5
# A collection and each object in it start with a header, whose second half is their size.
_HEADER_BYTES = 16
_SIZE_OFFSET = 8
_MAX_OBJECTS = 1 << 16  # an object's number takes two bytes
_FREE_SPACE = 0  # the number of the object that ends a collection
_DEFLATE = 1  # HDF5's id for the gzip filter


def is_readable(dataset: Dataset) -> bool:
    """Contiguous, or in plain or gzip chunks, with 8-byte addresses. h5py reads the rest."""
    if dataset.file.id.get_create_plist().get_sizes() != (8, 8):
        return False
    if not dataset.chunks:
        return dataset.id.get_offset() is not None
    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    return filters in ([], [_DEFLATE])


def read_rows(
    dataset: Dataset, dtype: np.dtype, file: Mapped, start: int, stop: int
) -> tuple[Array, Array]:
    """The values and offsets of the rows from `start` to `stop`."""
    if dataset.chunks:
        references = _chunked_references(dataset, start, stop)
    else:
        first_byte = dataset.id.get_offset() + start * _REFERENCE.itemsize
        references = np.frombuffer(file, _REFERENCE, stop - start, first_byte).copy()
    offsets = offsets_from(references["count"])
    if offsets[-1] * dtype.itemsize > len(file):
        raise ValueError(f"{dataset.name} claims more values than the file holds")

    collections = references["collection"].copy()
    values, broken_row = _copy_objects(
        content=np.frombuffer(file, np.uint8),
        rows=np.argsort(collections, kind="stable"),  # so that each collection is indexed once
        collections=collections,
        objects=references["object"].astype(np.int64),
        byte_offsets=offsets * dtype.itemsize,
    )
    if broken_row >= 0:
        raise ValueError(f"row {start + broken_row} of {dataset.name} is not in the file's heap")
    return values.view(dtype), offsets


def _chunked_references(dataset: Dataset, start: int, stop: int) -> Array:
    (chunk_rows,) = dataset.chunks
    chunk_bytes = chunk_rows * _REFERENCE.itemsize
    is_compressed = dataset.compression is not None
    skipped_rows = start % chunk_rows
    chunks = []
    for first in range(start - skipped_rows, stop, chunk_rows):
        skipped_filters, chunk = dataset.id.read_direct_chunk((first,))
        if is_compressed and not skipped_filters:
            chunk = zlib.decompressobj().decompress(chunk, chunk_bytes)
        if len(chunk) != chunk_bytes:
            raise ValueError(f"the chunk of {dataset.name} at row {first} is cut off")
        chunks.append(chunk)
    return np.frombuffer(b"".join(chunks), _REFERENCE)[skipped_rows:][: stop - start]


@compiled_leaf
def _little_endian(content: Array, at: int, size: int) -> int:
    value = 0
    for index in range(size):
        value |= np.int64(content[at + index]) << (8 * index)
    return value


@compiled_leaf
def _index_collection(content: Array, start: int, object_starts: Array) -> int:
    """Note where each object of a collection starts. Returns its end, or -1 if it is none."""
    if not 0 < start <= len(content) - _HEADER_BYTES:
        return -1
    if _little_endian(content, start, _SIGNATURE_BYTES) != _SIGNATURE:
        return -1
    end = start + min(_little_endian(content, start + _SIZE_OFFSET, 8), len(content) - start)
    at = start + _HEADER_BYTES
    while at + _HEADER_BYTES <= end:
        number = _little_endian(content, at, 2)
        size = _little_endian(content, at + _SIZE_OFFSET, 8)
        if number == _FREE_SPACE or not 0 <= size <= end - at - _HEADER_BYTES:
            break
        object_starts[number] = at
        at += _HEADER_BYTES + (size + 7) // 8 * 8  # objects are padded to whole words
    return end


@compiled
def _copy_objects(
    content: Array, rows: Array, collections: Array, objects: Array, byte_offsets: Array
) -> tuple[Array, int]:
    """The rows' bytes, and the first row that cannot be found or -1."""
    values = np.empty(byte_offsets[-1], np.uint8)
    object_starts = np.zeros(_MAX_OBJECTS, np.int64)
    start = np.int64(-1)  # of the collection that is indexed
    end = np.int64(-1)
    for row in rows:
        target = values[byte_offsets[row] : byte_offsets[row + 1]]
        if len(target) == 0:
            continue
        if collections[row] != start:
            start = collections[row]
            end = _index_collection(content, start, object_starts)
        if end < 0 or objects[row] >= _MAX_OBJECTS:
            return values, row
        at = object_starts[objects[row]]
        # An entry that an earlier collection left in the index lies outside this one.
        if not start < at <= end - _HEADER_BYTES - len(target):
            return values, row
        if _little_endian(content, at + _SIZE_OFFSET, 8) != len(target):
            return values, row
        origin = content[at + _HEADER_BYTES :]
        for index in range(len(target)):
            target[index] = origin[index]
    return values, -1
