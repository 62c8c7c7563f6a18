"""The one cache: folders that are built once, however many processes ask at the same time.

Past its limit, the entries that were used longest ago go, unless a process still has them open.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mlpack.common.sizes import parse_size
from mlpack.storage.names import PathLike, local_path, real_name
from mlpack.storage.os_errors import explaining_os_errors
from mlpack.storage.urls import is_url

LIMIT_VARIABLE = "MLPACK_CACHE_SIZE"

_DEFAULT_LIMIT = "50GB"
_ENTRY = re.compile(r"[0-9a-f]{32}")
_IN_USE = ".in-use"  # each user of an entry holds a shared lock on this file in it


class CacheEntry:
    """It stays while this object lives. A copy in a worker relies on the original."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with suppress(OSError):  # nothing is evicted from a cache that cannot be written
            descriptor = os.open(folder / _IN_USE, os.O_RDONLY | os.O_CREAT, 0o666)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.utime(folder)


def cached(key: object, build: Callable[[Path], None], root: PathLike | None = None) -> CacheEntry:
    """The entry for `key`. A build that was killed leaves nothing that looks whole."""
    from filelock import FileLock

    limit = parse_size(os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT, LIMIT_VARIABLE)
    home = (local_path(root, "`cache_dir`") if root else _users_cache()).absolute()
    folder = home / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    entry = CacheEntry(folder)
    if folder.is_dir():
        return entry
    with explaining_os_errors(home):
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():  # another process may have built it while this one waited
                building = folder.with_suffix(".building")
                shutil.rmtree(building, ignore_errors=True)
                building.mkdir()
                try:
                    build(building)
                    building.rename(folder)
                finally:
                    shutil.rmtree(building, ignore_errors=True)
            entry = CacheEntry(folder)
        _evict(home, limit)
    return entry


def work_folder_for(output: Path, name: str, spill_dir: Path | None) -> Path:
    """A folder on a disk: `name` inside `output`, or a stand-in for that if it is in a store."""
    if not is_url(output):
        return output.absolute() / name
    digest = hashlib.sha256(real_name(output).encode()).hexdigest()
    return (spill_dir or _users_cache()).absolute() / f"{name}-{digest[:12]}"


def _users_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlpack"


def _evict(home: Path, limit: int) -> None:
    """A user's `cache_dir` may hold other things, so an entry is known by its lock too."""
    from filelock import FileLock

    entries = []
    for lock in home.glob("*.lock"):
        folder = lock.with_suffix("")
        if not _ENTRY.fullmatch(folder.name):
            continue
        if folder.with_suffix(".building").exists():  # by a killed process, unless it is locked
            with suppress(OSError), FileLock(lock, blocking=False):
                shutil.rmtree(folder.with_suffix(".building"))
        with suppress(OSError):  # it was evicted
            size = sum(path.stat().st_size for path in folder.rglob("*"))
            entries.append((folder.stat().st_mtime_ns, size, folder))
    total = sum(size for _, size, _ in entries)
    for _, size, folder in sorted(entries):
        if total > limit and _remove_unless_used(folder):
            total -= size


def _remove_unless_used(folder: Path) -> bool:
    from filelock import FileLock

    try:
        with (
            FileLock(folder.with_suffix(".lock"), blocking=False),
            (folder / _IN_USE).open("a") as mark,
        ):
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder.rename(folder.with_suffix(".building")))
    except OSError:
        return False
    return True
