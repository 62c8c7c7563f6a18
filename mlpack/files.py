"""File handling that every package shares."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlpack.errors import MlpackError

PathLike = str | os.PathLike[str]


def natural_key(path: PathLike) -> tuple[list[str | int], str]:
    """Sorts `part-2` before `part-10`. The text itself settles `part-02` against `part-2`."""
    text = os.fspath(path)
    pieces = re.split(r"([0-9]+)", text)  # every second piece is a number
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], text


def walk(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """`folder` and each folder below it with its files, in natural order.

    Links are followed, but each real folder is visited once. Hidden folders are not visited.
    """
    visited = set()
    pending = deque([folder])
    while pending:
        current = pending.pop()
        status = current.stat()
        if (status.st_dev, status.st_ino) in visited:
            continue
        visited.add((status.st_dev, status.st_ino))
        files = []
        subfolders = []
        for entry in sorted(current.iterdir(), key=natural_key):
            if not os.path.isdir(entry):
                files.append(entry)
            elif not entry.name.startswith("."):
                subfolders.append(entry)
        yield current, files
        # Links wait until last, so that a folder is known by its real name where it has one.
        pending.extendleft(entry for entry in subfolders if entry.is_symlink())
        pending.extend(entry for entry in reversed(subfolders) if not entry.is_symlink())


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which is synced and renamed to `path` only if the block succeeds."""
    temporary = path.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        yield temporary
        sync(temporary)
        os.replace(temporary, path)
        sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    if isinstance(content, str):
        content = content.encode(errors="replace")
    with written_whole(path) as temporary:
        temporary.write_bytes(content)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_small(path: Path, max_bytes: int) -> bytes:
    """The content of a file that has no reason to be large."""
    if not os.path.isfile(path):
        cause = "this is a folder, not a file" if os.path.isdir(path) else "no such file"
        raise MlpackError(cause, "Check the path.", path)
    if path.stat().st_size > max_bytes:
        cause = f"the file is over the limit of {max_bytes:,} bytes"
        raise MlpackError(cause, "Check that it is the right one.", path)
    return path.read_bytes()


def is_within(path: PathLike, folder: PathLike) -> bool:
    """Whether `path` is `folder` or lies below it, once links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


@contextmanager
def explaining_os_errors(path: PathLike | None = None) -> Iterator[None]:
    """`path` is named for an error that names no file of its own."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        remedy = (
            "Check the path, its permissions and the free space, then run the same command again."
        )
        raise MlpackError(cause, remedy, error.filename or path) from error
