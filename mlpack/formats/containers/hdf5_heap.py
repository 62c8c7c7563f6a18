"""Variable-length rows, read straight from an HDF5 file's global heap.

h5py makes a Python object for every row, and the library can loop for ever on a damaged heap. This is several
times faster, and checks every bound. It follows the HDF5 File Format Specification, "Global Heap".
"""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from mlpack.arrays import Array, offsets_from
from mlpack.compiled import compiled, compiled_leaf

_REFERENCE = np.dtype([("count", "<u4"), ("collection", "<i8"), ("object", "<u4")])
_SIGNATURE = int.from_bytes(b"GCOL\x01", "little")
_HEADER = 16  # bytes, of a collection and of each object in it
_DEFLATE = 1


def is_readable(dataset: Any) -> bool:
    """Contiguous, or in chunks that are plain or gzip, with 8-byte addresses. h5py reads the rest."""
    plist = dataset.id.get_create_plist()
    filters = [plist.get_filter(index)[0] for index in range(plist.get_nfilters())]
    stored = filters in ([], [_DEFLATE]) if dataset.chunks else dataset.id.get_offset() is not None
    return stored and dataset.file.id.get_create_plist().get_sizes() == (8, 8)


def read_rows(
    dataset: Any, kind: np.dtype, content: Any, start: int, stop: int
) -> tuple[Array, Array]:
    """Values and offsets. `content` is the mapped file."""
    references = _references(dataset, content, start, stop)
    offsets = offsets_from(references["count"])
    if offsets[-1] * kind.itemsize > len(content):
        raise ValueError(f"{dataset.name} claims more values than the file holds")
    collections, objects = references["collection"].copy(), references["object"].astype(np.int64)
    order = np.argsort(collections, kind="stable")
    values, broken = _copy_objects(
        np.frombuffer(content, np.uint8), order, collections, objects, offsets * kind.itemsize
    )
    if broken >= 0:
        raise ValueError(f"row {start + broken} of {dataset.name} is not in the file's heap")
    return values.view(kind), offsets


def _references(dataset: Any, content: Any, start: int, stop: int) -> Array:
    if not dataset.chunks:
        return np.frombuffer(
            content, _REFERENCE, stop - start, dataset.id.get_offset() + start * _REFERENCE.itemsize
        ).copy()
    rows, pieces = dataset.chunks[0], []
    size, compressed = rows * _REFERENCE.itemsize, dataset.compression is not None
    for first in range(start - start % rows, stop, rows):
        skipped_filters, chunk = dataset.id.read_direct_chunk((first,))
        pieces.append(
            zlib.decompressobj().decompress(chunk, size)
            if compressed and not skipped_filters
            else chunk
        )
        if len(pieces[-1]) != size:
            raise ValueError(f"the chunk of {dataset.name} at row {first} is cut off")
    return np.frombuffer(
        b"".join(pieces), _REFERENCE, stop - start, start % rows * _REFERENCE.itemsize
    )


@compiled_leaf
def _number(content: Array, at: int, size: int) -> int:
    value = 0
    for index in range(size):
        value |= np.int64(content[at + index]) << (8 * index)
    return value


@compiled
def _copy_objects(
    content: Array, order: Array, collections: Array, objects: Array, offsets: Array
) -> tuple[Array, int]:
    """Also returns the first row that cannot be found, or -1."""
    values = np.empty(offsets[-1], np.uint8)
    found_at, current, end = np.zeros(1 << 16, np.int64), np.int64(-1), np.int64(0)
    for row in order:
        size, at = offsets[row + 1] - offsets[row], collections[row]
        if size == 0:
            continue
        if at != current or at < 0:
            if not 0 < at <= len(content) - _HEADER or _number(content, at, 5) != _SIGNATURE:
                return values, row
            current, end, at = (
                at,
                at + min(_number(content, at + 8, 8), len(content) - at),
                at + _HEADER,
            )
            while at + _HEADER <= end:
                number, stored = _number(content, at, 2), _number(content, at + 8, 8)
                if (
                    number == 0 or not 0 <= stored <= end - at - _HEADER
                ):  # object 0 is the free space
                    break
                found_at[number], at = at, at + _HEADER + (stored + 7) // 8 * 8
        at = found_at[objects[row]] if objects[row] < len(found_at) else 0
        if not current < at <= end - _HEADER - size or _number(content, at + 8, 8) != size:
            return values, row
        target, origin = values[offsets[row] : offsets[row + 1]], content[at + _HEADER :]
        for index in range(size):
            target[index] = origin[index]
    return values, -1
