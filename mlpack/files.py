"""File handling that every package shares."""

from __future__ import annotations

import errno
import hashlib
import os
import re
import secrets
import shutil
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import cast

from mlpack.errors import MlpackError
from mlpack.places import PathLike as PathLike, is_url, keys_below, locate, open_input, store_error

# The exceptions of these packages come from a store, or from the way there.
_DRIVER_PACKAGES = re.compile(
    r"(aio)?botocore|aiohttp|azure|fsspec|gcsfs|google|httpx|huggingface_hub|requests|s3fs"
)
_BLOCK_BYTES = 1 << 20
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def natural_key(path: PathLike) -> tuple[list[str | int], str]:
    """Sorts `part-2` before `part-10`. The text itself settles `part-02` against `part-2`."""
    text = str(path)
    pieces = re.split(r"([0-9]+)", text)  # every second piece is a number
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], text


def walk(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """`folder` and each folder below it with its files, in natural order.

    Links are followed, but each real folder is visited once. Hidden folders are not visited.
    """
    if is_url(folder):
        yield from _walk_store(folder)
        return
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


def _walk_store(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """A store has no links, and no folder without an object below it."""
    names: dict[tuple[str, ...], list[str]] = {(): []}
    for key in keys_below(folder):
        for parent in key.parents:
            names.setdefault(parent.parts, [])
        names[key.parent.parts].append(key.name)
    for parts in sorted(names, key=lambda parts: list(map(natural_key, parts))):
        if not any(part.startswith(".") for part in parts):
            current = folder.joinpath(*parts)
            yield current, [current / name for name in sorted(names[parts], key=natural_key)]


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
    if is_url(path):  # a store shows an object only once it is whole
        path.write_bytes(content)
        return
    with written_whole(path) as temporary:
        temporary.write_bytes(content)


def move(source: Path, target: Path) -> None:
    """The target appears whole, even on another disk."""
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with written_whole(target) as temporary:
            shutil.copyfile(source, temporary)
        source.unlink()


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256(path: Path) -> str:
    with open_input(path) as file:
        return hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()


def crc32(path: Path) -> int:
    """Quicker than `sha256`, for work files that only an accident can change."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def read_small(path: Path, max_bytes: int) -> bytes:
    """The content of a file that has no reason to be large."""
    if not is_file(path):
        cause = "this is a folder, not a file" if is_folder(path) else "no such file"
        raise MlpackError(cause, "Check the path.", path)
    if path.stat().st_size > max_bytes:
        cause = f"the file is over the limit of {max_bytes:,} bytes"
        raise MlpackError(cause, "Check that it is the right one.", path)
    return path.read_bytes()


def is_file(path: Path) -> bool:
    """On a disk, a name that cannot be looked up is none."""
    return path.is_file() if is_url(path) else os.path.isfile(path)


def is_folder(path: Path) -> bool:
    return path.is_dir() if is_url(path) else os.path.isdir(path)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlpack"


def is_within(path: PathLike, folder: PathLike) -> bool:
    """Whether `path` is `folder` or lies below it, once links are followed."""
    if is_url(path) or is_url(folder):
        inner, outer = (str(locate(name)).rstrip("/") + "/" for name in (path, folder))
        return inner.startswith(outer)
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


@contextmanager
def explaining_os_errors(*paths: PathLike | None) -> Iterator[None]:
    """One of the `paths` is named for an error that names no file of its own."""
    path = next(iter(paths), None)
    urls = [str(each) for each in paths if is_url(each)]
    try:
        yield
    except MlpackError:
        raise
    except Exception as error:
        # A driver turns some of a store's answers into OSError, but without a file's name.
        is_nameless = isinstance(error, OSError) and not error.filename
        is_of_store = is_nameless and getattr(error, "errno", None) not in _DISK_FULL
        if urls and (is_of_store or _DRIVER_PACKAGES.match(type(error).__module__)):
            raise store_error(error, " or ".join(dict.fromkeys(urls))) from None
        if not isinstance(error, OSError):
            raise
        cause = os.strerror(error.errno) if error.errno else str(error)
        remedy = (
            "Check the path, its permissions and the free space, then run the same command again."
        )
        raise MlpackError(cause, remedy, error.filename or path) from error
