"""Keep two processes from one folder on a disk."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlpack.common.errors import MlpackError

LOCK = "lock"

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked_folder(folder: Path) -> Iterator[bool]:
    """Yields whether the lock was free. Folders that it made go again if they stay empty."""
    from filelock import FileLock, Timeout

    made = [parent for parent in folder.parents if not parent.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except (Timeout, FileNotFoundError):  # the holder removes the folder as it ends
        yield False
        return
    except (NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
            raise
        _remove_if_unused(folder, made)
        cause = "its file system has no locks (flock), which keep two jobs from one folder"
        remedy = "Mount it with locking on, or write to another disk and copy the output."
        raise MlpackError(cause, remedy, folder.parent) from None
    try:
        yield (folder / LOCK).exists()
    finally:
        _remove_if_unused(folder, made)
        lock.release()


def _remove_if_unused(folder: Path, made: list[Path]) -> None:
    with suppress(OSError):  # a folder that is not empty stays
        if set(os.listdir(folder)) <= {LOCK}:
            (folder / LOCK).unlink(missing_ok=True)
            for each in (folder, *made):
                each.rmdir()
