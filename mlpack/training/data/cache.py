"""Folders in the user's cache that are built once, however many ranks ask at the same time."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from mlpack.files import PathLike, cache_folder, explaining_os_errors
from mlpack.places import local_path

_VERSION = 2  # raise it when what is cached changes, so that older folders are passed over


def cache_root(chosen: PathLike | None) -> Path:
    return local_path(chosen, "`cache_dir`") if chosen else cache_folder()


def built_once(root: Path, key: object, build: Callable[[Path], None]) -> Path:
    """The folder for `key`. A build that was killed leaves nothing that looks whole."""
    name = hashlib.sha256(repr((_VERSION, key)).encode()).hexdigest()[:32]
    folder = root.absolute() / name
    if folder.is_dir():
        return folder
    with explaining_os_errors(root):
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():  # another rank may have built it while this one waited
                building = folder.with_suffix(".building")
                shutil.rmtree(building, ignore_errors=True)
                building.mkdir()
                build(building)
                building.rename(folder)
    return folder
