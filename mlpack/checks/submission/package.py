"""The folder that is handed in, as the official repository checker sees it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from mlpack.checks.submission.side_files import PACKAGE_FLAGS, Switch, read_organisation_switches
from mlpack.storage import natural_key

MEGABYTE = 1 << 20  # as the official checker counts
MAX_FILE_MEGABYTES = 50
_VERSION_CONTROL = ".git"  # which is never handed in


class BadFile(NamedTuple):
    kind: Literal["hidden", "space", "large", "broken_link", "relative_link"]
    path: Path
    size: int = 0


@dataclass(frozen=True)
class Package:
    """An organisation's folder, or as much of one as was given."""

    folder: Path
    bad_files: tuple[BadFile, ...]
    unknown_switches: tuple[Switch, ...]


def read_package(folder: Path, *, is_organisation: bool) -> Package:
    switches = read_organisation_switches(folder) if is_organisation else []
    unknown = [each for each in switches if each.name.partition("=")[0] not in PACKAGE_FLAGS]
    bad_files = list(_bad_files(folder))
    if is_organisation and " " in folder.name:
        bad_files.insert(0, BadFile("space", folder))
    return Package(folder, tuple(bad_files), tuple(unknown))


def _bad_files(root: Path) -> Iterator[BadFile]:
    for folder, subfolders, files in os.walk(root):
        subfolders.sort(key=natural_key)
        for name in [*subfolders, *sorted(files, key=natural_key)]:
            if name != _VERSION_CONTROL:
                yield from _faults_of(Path(folder, name))
        # What a hidden folder holds goes with it.
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]


def _faults_of(path: Path) -> Iterator[BadFile]:
    if path.name.startswith("."):
        yield BadFile("hidden", path)
    elif " " in path.name:
        yield BadFile("space", path)
    if not os.path.exists(path):
        yield BadFile("broken_link", path)
    elif path.is_symlink() and path.is_file() and not path.readlink().is_absolute():
        yield BadFile("relative_link", path)
    elif (size := path.lstat().st_size) > MAX_FILE_MEGABYTES * MEGABYTE:
        yield BadFile("large", path, size)
