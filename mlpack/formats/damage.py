"""Turn what a library raises on a damaged file into an error for the user."""

from __future__ import annotations

import errno
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from mlpack.common.errors import MlpackError, brief
from mlpack.formats.containers.container import RESTORE
from mlpack.storage import PathLike, explaining_os_errors

# Libraries report a damaged file with all kinds of exceptions.
_DAMAGE_ERRORS = (
    pa.ArrowException,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    LookupError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


@contextmanager
def explaining_damage(path: PathLike, place: str | None = None) -> Iterator[None]:
    try:
        yield
    except MlpackError:
        raise
    except _DAMAGE_ERRORS as error:
        # A damaged offset can be an invalid argument. Any other code is the disk's own fault.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            with explaining_os_errors(path):
                raise
        raise MlpackError(f"it cannot be read ({brief(error)})", RESTORE, path, place) from error
