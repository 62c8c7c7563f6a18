"""One task's rows on disk, in chunks by bucket. Every byte is under a checksum.

A file has its chunks, each an Arrow stream. Then come each chunk's offset, size and checksum in
order of bucket, a directory of where each bucket's entries start, and the checksum of those two.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from mlpack.common.arrays import Array, offsets_from
from mlpack.jobs.engine.receipts import DamagedWork
from mlpack.sequences.ragged import Batch

_NUMBER_BYTES = 8  # the tables hold int64
_NUMBERS_PER_ENTRY = 3


class _Chunk(NamedTuple):
    bucket: int
    offset: int
    size: int
    checksum: int


class SpillWriter:
    def __init__(self, file: BinaryIO, buckets: int) -> None:
        self._file = file
        self._buckets = buckets
        self._chunks: list[_Chunk] = []

    def add(self, bucket: int, rows: Batch) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_batch(rows)
        content = sink.getvalue()
        self._chunks.append(_Chunk(bucket, self._file.tell(), content.size, zlib.crc32(content)))
        self._file.write(content)

    @property
    def size(self) -> int:
        return self._file.tell()

    def finish(self) -> None:
        table = np.array(sorted(self._chunks), np.int64).reshape(-1, len(_Chunk._fields))
        counts = np.bincount(table[:, 0], minlength=self._buckets)
        directory = self._file.tell() + _NUMBERS_PER_ENTRY * _NUMBER_BYTES * offsets_from(counts)
        tables = table[:, 1:].tobytes() + directory.astype(np.int64).tobytes()
        self._file.write(tables + np.int64(zlib.crc32(tables)).tobytes())


@dataclass(frozen=True)
class SpillFile:
    path: Path
    buckets: int = 1

    def batches(self, bucket: int = 0) -> Iterator[Batch]:
        with _Reader(self.path, self.buckets) as reader:
            for content in reader.chunks(bucket, bucket + 1):
                yield pa.ipc.open_stream(content).read_next_batch()

    def is_intact(self) -> bool:
        """It reads the whole file."""
        try:
            with _Reader(self.path, self.buckets) as reader:
                reader.require_sound_tables()
                for _ in reader.chunks(0, self.buckets):
                    pass
        except DamagedWork:
            return False
        return True


class _Reader:
    def __init__(self, path: Path, buckets: int) -> None:
        self._path = path
        try:
            self._file = pa.OSFile(os.fsencode(path))
        except FileNotFoundError:
            raise DamagedWork.at(self._path) from None
        self._end = self._file.size() - _NUMBER_BYTES  # of the tables
        self._directory = self._end - _NUMBER_BYTES * (buckets + 1)

    def __enter__(self) -> _Reader:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def require_sound_tables(self) -> None:
        start = self._start_of(bucket=0)
        (checksum,) = self._numbers(self._end, self._end + _NUMBER_BYTES)
        if zlib.crc32(self._bytes(start, self._end)) != checksum:
            raise DamagedWork.at(self._path)

    def chunks(self, first_bucket: int, stop_bucket: int) -> Iterator[pa.Buffer]:
        entries = self._numbers(self._start_of(first_bucket), self._start_of(stop_bucket))
        if len(entries) % _NUMBERS_PER_ENTRY:
            raise DamagedWork.at(self._path)
        for offset, size, checksum in entries.reshape(-1, _NUMBERS_PER_ENTRY).tolist():
            content = self._bytes(offset, offset + size)
            if not size or zlib.crc32(content) != checksum:
                raise DamagedWork.at(self._path)
            yield content

    def _start_of(self, bucket: int) -> int:
        place = self._directory + _NUMBER_BYTES * bucket
        return int(self._numbers(place, place + _NUMBER_BYTES)[0])

    def _numbers(self, start: int, stop: int) -> Array:
        if (stop - start) % _NUMBER_BYTES:
            raise DamagedWork.at(self._path)
        return np.frombuffer(self._bytes(start, stop), np.int64)

    def _bytes(self, start: int, stop: int) -> pa.Buffer:
        if not 0 <= start <= stop <= self._end + _NUMBER_BYTES:
            raise DamagedWork.at(self._path)
        self._file.seek(start)
        return self._file.read_buffer(stop - start)
