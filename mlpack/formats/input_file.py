"""An input file, on a disk or in a store, that is read by ranges.

It is never mapped into memory, since a mapped file that another job shortens kills the process.
"""

from __future__ import annotations

import io
import os
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mlpack.common.arrays import Array
from mlpack.common.errors import MlpackError
from mlpack.sequences import ragged
from mlpack.storage import PathLike, open_input


class InputFile(io.RawIOBase):
    """A read that ends early is an error, so no library can take that for the end of the file."""

    def __init__(self, path: PathLike, stop: int | None = None) -> None:
        """With `stop`, the file seems to end at that byte."""
        self.path = str(path)
        self._file: Any = io.BytesIO()  # for `close`, which runs even if opening fails
        self._file = open_input(path)
        self.size: int = self._file.seek(0, os.SEEK_END) if stop is None else stop
        self._file.seek(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def close(self) -> None:
        self._file.close()
        super().close()

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self.size - self.tell())
        wanted = left if size is None or size < 0 else min(size, left)
        content = self._file.read(wanted)
        self._require_all(len(content), wanted)
        return content

    def readinto(self, buffer: Any) -> int:
        left = max(0, self.size - self.tell())
        target = memoryview(buffer).cast("B")[:left]
        self._require_all(self._file.readinto(target), len(target))
        return len(target)

    def bytes_at(self, start: int, count: int) -> bytes:
        self._seek_range(start, count)
        return self.read(count)

    def array_at(self, start: int, count: int, dtype: DTypeLike = np.uint8) -> Array:
        """`count` values, from the byte `start` on."""
        size = int(count) * np.dtype(dtype).itemsize
        self._seek_range(int(start), size)
        content = ragged.empty(size, np.uint8)
        self.readinto(content)
        return content.view(dtype)

    def _seek_range(self, start: int, size: int) -> None:
        """Both numbers come from the file, so they are checked before anything is allocated."""
        if not 0 <= start <= start + size <= self.size:
            raise EOFError(f"it has {self.size:,} bytes, but needs {size:,} from byte {start:,} on")
        self.seek(start)

    def _require_all(self, found: int, wanted: int) -> None:
        if found < wanted:
            cause = "the file changed while it was being read: it became shorter"
            remedy = "Wait until nothing writes to it, then run the command again."
            raise MlpackError(cause, remedy, self.path, f"byte {self.tell()}")
