"""Open a file, and read the pieces of it that every command wants."""

from __future__ import annotations

import hashlib
import io
import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from mlpack.common.errors import MlpackError
from mlpack.common.threads import map_ahead
from mlpack.storage import stores
from mlpack.storage.listing import is_file, is_folder, size_of
from mlpack.storage.names import PathLike
from mlpack.storage.snapshots import remembered
from mlpack.storage.urls import is_url

_Result = TypeVar("_Result")

HEAD_BYTES = 1 << 16  # also as much of its end as Arrow reads of a Parquet file

_SMALL_OBJECT_BYTES = 1 << 20  # takes no longer to fetch than a second request would
_RANGE_BYTES = 4 << 20  # the least that a request reads from the middle of an object
_REQUESTS_AT_ONCE = 8
_BLOCK_BYTES = 1 << 20


def open_input(name: PathLike) -> BinaryIO:
    """A seekable file. One in a store is read by ranges."""
    if not is_url(name):
        return open(name, "rb")
    return cast(BinaryIO, io.BufferedReader(_StoredFile(str(name))))


def head_of(name: PathLike) -> bytes:
    """The first `HEAD_BYTES`."""

    def read() -> bytes:
        with open_input(name) as file:
            return file.read(HEAD_BYTES)

    return read() if is_url(name) else remembered((head_of, str(name)), read)


def read_small(path: Path, max_bytes: int) -> bytes:
    """The content of a file that has no reason to be large."""
    if not is_file(path):
        cause = "this is a folder, not a file" if is_folder(path) else "no such file"
        raise MlpackError(cause, "Check the path.", path)
    if size_of(path) > max_bytes:
        cause = f"the file is over the limit of {max_bytes:,} bytes"
        raise MlpackError(cause, "Check that it is the right one.", path)
    with open_input(path) as file:
        return file.read()


def sha256(path: Path) -> str:
    with open_input(path) as file:
        return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()


def crc32(path: Path) -> int:
    """Quicker than `sha256`, for work files that only an accident can change."""
    checksum = 0
    with open_input(path) as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def drop_from_page_cache(path: PathLike, start: int = 0, stop: int | None = None) -> None:
    """For bytes that will not be read again, so that their pages serve the next ones."""
    if is_url(path) or not hasattr(os, "posix_fadvise"):  # macOS has none
        return
    with open(path, "rb") as file:
        size = 0 if stop is None else stop - start  # 0 stands for all the rest
        os.posix_fadvise(file.fileno(), start, size, os.POSIX_FADV_DONTNEED)


def for_each_file(look: Callable[[Path], _Result], paths: Sequence[Path]) -> list[_Result]:
    """Like `map`. In a store most of the time is waiting, so several files wait together."""
    if paths and is_url(paths[0]):
        return list(map_ahead(look, paths, threads=_REQUESTS_AT_ONCE))
    return list(map(look, paths))


class _StoredFile(io.RawIOBase):
    """A small object and both ends of a large one are read often, so the snapshot keeps them."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._size = size_of(url)
        self._position = 0
        self._start = 0  # of `_fetched`
        self._fetched = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        starts = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = starts[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        target = memoryview(buffer).cast("B")
        if not self._start <= self._position < self._start + len(self._fetched):
            self._fetch(self._position, self._position + len(target))
        content = memoryview(self._fetched)[self._position - self._start :][: len(target)]
        target[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _fetch(self, start: int, stop: int) -> None:
        is_kept = True
        if self._size <= _SMALL_OBJECT_BYTES:
            start, stop = 0, self._size
        elif stop <= HEAD_BYTES:
            start, stop = 0, HEAD_BYTES
        elif start >= self._size - HEAD_BYTES:
            start, stop = self._size - HEAD_BYTES, self._size
        else:
            stop = min(max(stop, start + _RANGE_BYTES), self._size)
            is_kept = False

        def request() -> bytes:
            return stores.read_range(self._url, start, stop)

        self._fetched = remembered((self._url, start), request) if is_kept else request()
        # A plain web server answers with the whole file.
        self._start = 0 if len(self._fetched) == self._size else start
