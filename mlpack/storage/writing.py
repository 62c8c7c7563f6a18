"""Write files so that each appears whole or not at all, and remove them."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlpack.common.errors import MlpackError
from mlpack.storage import stores
from mlpack.storage.listing import Facts
from mlpack.storage.urls import is_url, is_web, scheme_of


def require_writable(path: Path) -> None:
    """On the Hub each file would be a commit, and nothing could keep two jobs apart."""
    if is_url(path) and (is_web(path) or scheme_of(path) == "hf"):
        remedy = "Write to a disk, and upload that. For the Hub, use `hf upload`."
        raise MlpackError(f"mlpack only reads from {scheme_of(path)}://", remedy, path)


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a temporary name on a disk, whose file replaces `path` only if the block succeeds."""
    if is_url(path):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "whole")
            remove(path)
            deliver(Path(folder, "whole"), path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".mlpack-{secrets.token_hex(6)}.tmp")
    try:
        yield temporary
        sync(temporary)
        os.replace(temporary, path)
        sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes, *, is_new: bool = False) -> None:
    """With `is_new`, a store refuses if the object is there. On a disk, a lock sees to that."""
    if isinstance(content, str):
        content = content.encode(errors="replace")
    if is_url(path):
        stores.write(str(path), content, is_new=is_new)
        return
    with written_whole(path) as temporary:
        temporary.write_bytes(content)


def deliver(source: Path, target: Path) -> None:
    """Move a finished file from a disk to where there is none yet. An upload leaves the source."""
    if is_url(target):
        stores.upload(source, str(target))
        return
    target.parent.mkdir(exist_ok=True)
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with written_whole(target) as temporary:
            shutil.copyfile(source, temporary)


def remove(path: Path, seen_as: Facts | None = None) -> None:
    """A file that may be gone already. In a store, only if it still is what it was `seen_as`."""
    if is_url(path):
        stores.remove(str(path), seen_as.content_tag if seen_as else None)
    else:
        path.unlink(missing_ok=True)


def remove_if_empty(folder: Path) -> None:
    if not is_url(folder):
        with suppress(OSError):
            folder.rmdir()


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk. A store waits by itself."""
    if is_url(path):
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
