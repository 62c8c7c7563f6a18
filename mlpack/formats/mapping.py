"""Memory-mapped files whose pages do not pile up in the process."""

from __future__ import annotations

import mmap
import os

Mapped = mmap.mmap | bytes


def map_file(path: str) -> Mapped:
    if not os.path.getsize(path):  # an empty file cannot be mapped
        return b""
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def release_pages(mapped: Mapped) -> None:
    """Pages that were read stop counting as ours. They come back if they are touched again."""
    if isinstance(mapped, mmap.mmap):
        mapped.madvise(mmap.MADV_DONTNEED)
