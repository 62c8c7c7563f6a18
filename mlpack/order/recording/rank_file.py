"""One rank's trace file, which has one writer at a time."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path
from weakref import WeakSet

from mlpack.common.errors import MlpackError

_ONE_WRITER = (
    "Give each run its own folder and each data-parallel rank its own `rank`. "
    "Where several processes share a rank, record in one of them."
)
_open_files: WeakSet[RankFile] = WeakSet()


class RankFile:
    """Locked while it is open. The system frees the lock if the process dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._open()
        self.size = os.fstat(self._file.fileno()).st_size

    @property
    def closed(self) -> bool:
        return self._file.closed

    def is_as_left(self) -> bool:
        """Whether nobody else has changed or removed the file."""
        return self.path.is_file() and self.path.stat().st_size == self.size

    def reopen(self) -> None:
        if not self.is_as_left():
            raise self._changed()
        if self.closed:
            self._open()

    def append(self, content: bytes) -> None:
        """Write all of `content` or, as when the disk is full, none."""
        self._require_only_writer()
        unwritten = memoryview(content)
        try:
            while unwritten:  # the system may take only a part, as when a signal arrives
                unwritten = unwritten[self._file.write(unwritten) :]
        except BaseException:
            self._file.truncate(self.size)
            raise
        self.size += len(content)

    def cut(self, size: int) -> None:
        self._require_only_writer()
        self._file.truncate(size)
        self.size = size

    def sync(self) -> None:
        if not self.closed:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        try:
            self.sync()
        finally:
            self._file.close()
            self._lock.close()

    def _open(self) -> None:
        # The lock has a descriptor of its own, which a forked child can close.
        self._lock = self.path.open("ab", buffering=0)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise in_use(self.path) from None
        except OSError:
            pass  # Some network file systems have no locks. A second writer then shows in the size.
        self._file = self.path.open("ab", buffering=0)
        _open_files.add(self)

    def _require_only_writer(self) -> None:
        if self.closed:
            cause = "this recorder is closed, or another has resumed its trace"
            raise MlpackError(cause, "Record with the one that is open.", self.path)
        if os.fstat(self._file.fileno()).st_size != self.size:
            raise self._changed()

    def _changed(self) -> MlpackError:
        return MlpackError("something else has changed this trace", _ONE_WRITER, self.path)


def in_use(path: Path) -> MlpackError:
    return MlpackError("another recorder has this trace open", _ONE_WRITER, path)


def _leave_locks_to_parent() -> None:
    """A loader's workers can outlive a killed run, and must not keep it from resuming."""
    for file in _open_files:
        file._lock.close()


os.register_at_fork(after_in_child=_leave_locks_to_parent)
