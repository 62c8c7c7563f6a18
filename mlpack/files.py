"""File handling that every package shares."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlpack.errors import MlpackError

PathLike = str | os.PathLike[str]
TEMPORARY_SUFFIX = ".tmp"


def natural_key(path: PathLike) -> tuple[list[str | int], str]:
    """Sorts `part-2` before `part-10`."""
    pieces = re.split(r"([0-9]+)", os.fspath(path))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], os.fspath(
        path
    )


def walk(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder below `folder` with its files, in natural order.

    Links are followed, but each real folder is visited once. Folders whose names start with a dot are not.
    """
    seen, pending = set(), [folder]
    while pending:
        current = pending.pop()
        status = current.stat()
        if (status.st_dev, status.st_ino) in seen:
            continue
        seen.add((status.st_dev, status.st_ino))
        entries = sorted(current.iterdir(), key=natural_key)
        folders = {entry: entry.is_symlink() for entry in entries if os.path.isdir(entry)}
        yield current, [entry for entry in entries if entry not in folders]
        visible = [entry for entry in reversed(folders) if not entry.name.startswith(".")]
        # Links wait until last, so that a folder is known by its real name where it has one.
        pending[:0] = [entry for entry in visible if folders[entry]]
        pending += [entry for entry in visible if not folders[entry]]


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which is synced and renamed to `path` only if the block succeeds."""
    temporary = path.with_name(f".{secrets.token_hex(6)}{TEMPORARY_SUFFIX}")
    try:
        yield temporary
        sync(temporary)
        os.replace(temporary, path)
        sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    with written_whole(path) as temporary:
        temporary.write_bytes(
            content.encode(errors="replace") if isinstance(content, str) else content
        )


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_small(path: Path, limit: int) -> bytes:
    if not os.path.isfile(path):
        raise MlpackError("no such file", "Check the path.", path)
    if path.stat().st_size > limit:
        raise MlpackError(
            f"the file is over the limit of {limit:,} bytes",
            "Check that it is the right one.",
            path,
        )
    return path.read_bytes()


def is_within(path: PathLike, folder: PathLike) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


@contextmanager
def explaining_os_errors(path: PathLike | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        remedy = (
            "Check the path, its permissions and the free space, then run the same command again."
        )
        raise MlpackError(cause, remedy, error.filename or path) from error
