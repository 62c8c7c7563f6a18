"""Variable-length rows, read straight from an HDF5 file's global heap.

h5py makes a Python object for every row, so `audit` and `plan` take 2.2 times as long on 400,000 of
NVIDIA's examples. And HDF5 2.0 loops for ever on a heap in which an object's header is zeroed.

This follows the HDF5 File Format Specification, "Global Heap": a row is a reference to a numbered
object, and objects lie in collections.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from mlpack.common.arrays import Array, offsets_from
from mlpack.common.compiled import compiled, compiled_leaf
from mlpack.formats.input_file import InputFile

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
# In a store each read is a request, so collections that lie close together are read as one range.
_MAX_GAP_BYTES = 1 << 19
_MAX_RANGE_BYTES = 16 << 20
_MARGIN_BYTES = 1 << 17  # around a range, for its last collection and those of the other columns


def is_readable(dataset: Dataset) -> bool:
    """Contiguous, or in plain or gzip chunks, with 8-byte addresses. h5py reads the rest."""
    if dataset.file.id.get_create_plist().get_sizes() != (8, 8):
        return False
    if not dataset.chunks:
        return dataset.id.get_offset() is not None
    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    return filters in ([], [_DEFLATE])


class Heap:
    """Keeps the range that it last read, since the columns' rows often lie among each other."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._content = np.zeros(0, np.uint8)
        self._start = 0
        self._object_starts = np.zeros(_MAX_OBJECTS, np.int64)

    def references(self, dataset: Dataset, start: int, stop: int) -> Array:
        """For each of these rows: its `count` of values, and where they are."""
        if dataset.chunks:
            return _chunked_references(dataset, start, stop)
        first_byte = dataset.id.get_offset() + start * _REFERENCE.itemsize
        return self._file.array_at(first_byte, stop - start, _REFERENCE)

    def rows(self, references: Array, dtype: np.dtype) -> tuple[Array, Array]:
        """The values and offsets of the rows that `references` point at."""
        offsets = offsets_from(references["count"])
        if offsets[-1] * dtype.itemsize > self._file.size:
            raise ValueError("its rows claim more values than the file holds")
        values = np.empty(offsets[-1] * dtype.itemsize, np.uint8)
        collections = references["collection"].copy()
        objects = references["object"].astype(np.int64)
        for rows in _neighbours(collections, np.flatnonzero(references["count"])):
            self._load(first=int(collections[rows[0]]), last=int(collections[rows[-1]]))
            is_whole = _copy_objects(
                content=self._content,
                rows=rows,
                collections=collections - self._start,
                objects=objects,
                byte_offsets=offsets * dtype.itemsize,
                values=values,
                object_starts=self._object_starts,
            )
            if not is_whole:
                raise ValueError("a row is not in the file's heap")
        return values.view(dtype), offsets

    def _load(self, first: int, last: int) -> None:
        """The collections that start from `first` to `last`."""
        if not 0 < first <= last <= self._file.size - _HEADER_BYTES:
            raise ValueError("a row lies outside the file")
        self._cover(first, last + _HEADER_BYTES)
        size = self._content[last - self._start + _SIZE_OFFSET :][:8].view("<i8")[0]
        self._cover(first, min(self._file.size, last + int(size)))

    def _cover(self, start: int, stop: int) -> None:
        if self._start < start and stop <= self._start + len(self._content):
            return
        self._start = max(0, start - _MARGIN_BYTES)
        end = min(self._file.size, stop + _MARGIN_BYTES)
        self._content = self._file.array_at(self._start, end - self._start)
        self._object_starts[:] = 0  # they count from the start of the range


def _neighbours(collections: Array, rows: Array) -> Iterator[Array]:
    """The rows in groups that one read can serve, sorted so that a collection is indexed once."""
    if not len(rows):
        return
    rows = rows[np.argsort(collections[rows], kind="stable")]
    places = collections[rows]
    is_far = np.diff(places) > _MAX_GAP_BYTES
    is_full = np.diff((places - places[0]) // _MAX_RANGE_BYTES) > 0
    yield from np.split(rows, np.flatnonzero(is_far | is_full) + 1)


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
    content: Array,
    rows: Array,
    collections: Array,
    objects: Array,
    byte_offsets: Array,
    values: Array,
    object_starts: Array,
) -> bool:
    """Copy the rows' bytes into `values`. Returns whether all were found."""
    start = np.int64(-1)  # of the collection that is indexed
    end = np.int64(-1)
    for row in rows:
        target = values[byte_offsets[row] : byte_offsets[row + 1]]
        if collections[row] != start:
            start = collections[row]
            end = _index_collection(content, start, object_starts)
        if end < 0 or objects[row] >= _MAX_OBJECTS:
            return False
        at = object_starts[objects[row]]
        # An entry that an earlier collection left in the index lies outside this one.
        if not start < at <= end - _HEADER_BYTES - len(target):
            return False
        if _little_endian(content, at + _SIZE_OFFSET, 8) != len(target):
            return False
        origin = content[at + _HEADER_BYTES :]
        for index in range(len(target)):
            target[index] = origin[index]
    return True
