"""Paths and their names. Nothing here asks a store."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TypeGuard

from mlpack.common.errors import MlpackError
from mlpack.storage import stores
from mlpack.storage.urls import LOCAL_SCHEME, is_url, is_web, plain_url, shown

PathLike = str | os.PathLike[str]


def is_path(data: object) -> TypeGuard[PathLike]:
    """A `UPath` in a store is no `os.PathLike`, so that `open` cannot take it for a local one."""
    return isinstance(data, str | os.PathLike) or type(data).__module__.startswith("upath.")


def is_on_disk(name: PathLike) -> bool:
    """Elsewhere, each read is a request."""
    return not is_url(name)


def locate(name: PathLike) -> Path:
    """The path that a user's text names, whether or not anything is there."""
    if is_url(name):
        url = plain_url(name)
        return stores.path_of(url.rstrip("/") if is_web(url) else url)  # only the web's keep it
    return Path(os.fspath(name).removeprefix(LOCAL_SCHEME))


def local_path(name: PathLike, what: str) -> Path:
    """For `what` must be on a disk."""
    if is_url(name):
        remedy = "Give a local path, and copy the file there or from there."
        raise MlpackError(f"{what} cannot be a URL", remedy, shown(name))
    return locate(name)


def given_name(name: PathLike) -> str:
    """As the user wrote it, for messages and manifests."""
    return plain_url(name) if is_url(name) else os.fspath(name)


def absolute_name(name: PathLike) -> str:
    return shown(name) if is_url(name) else os.path.abspath(locate(name))


def real_name(name: PathLike) -> str:
    """With links followed. Two names of one place give the same text."""
    return plain_url(name).rstrip("/") if is_url(name) else os.path.realpath(locate(name))


def printable_name(name: PathLike) -> str:
    """For a file that others read: bytes of a name that are not UTF-8 become escapes."""
    return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")


def natural_key(path: PathLike) -> tuple[list[str | int], str]:
    """Sorts `part-2` before `part-10`. The text itself settles `part-02` against `part-2`."""
    text = str(path)
    pieces = re.split(r"([0-9]+)", text)  # every second piece is a number
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], text


def is_within(path: PathLike, folder: PathLike) -> bool:
    """Whether `path` is `folder` or lies below it, once links are followed."""
    inner, outer = (real_name(name).rstrip("/") + "/" for name in (path, folder))
    return inner.startswith(outer)


def beside(folder: Path, suffix: str) -> Path | None:
    """The folder's own name with `suffix`. The root of a disk or a bucket has nothing beside it."""
    whole = locate(real_name(folder))
    return whole.with_name(whole.name + suffix) if whole.name else None
