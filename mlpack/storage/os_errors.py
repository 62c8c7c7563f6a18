"""Tell the user what the system refused."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from mlpack.common.errors import Outage
from mlpack.storage.names import PathLike
from mlpack.storage.urls import without_secrets

_REMEDY = "Check the path, its permissions and the free space, then run the same command again."


@contextmanager
def explaining_os_errors(path: PathLike | None) -> Iterator[None]:
    """`path` is named for an error that names no file of its own."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        name = error.filename or path
        shown = None if name is None else without_secrets(str(name))
        raise Outage(cause, _REMEDY, shown) from error
