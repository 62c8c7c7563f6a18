"""Compare a folder's files with those that its manifest lists."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mlpack.errors import brief
from mlpack.files import sha256
from mlpack.sources.manifest import Manifest


class FileFault(NamedTuple):
    path: Path
    description: str


def file_faults(
    folder: Path, manifest: Manifest, data_files: Iterable[Path] = (), *, checksums: bool
) -> Iterator[FileFault]:
    """The manifest's names are only matched with the folder's, so they cannot choose a path."""
    present = {path.name: path for path in folder.iterdir() if path.is_file()}
    for listed in manifest.files:
        path = present.get(listed.name)
        if path is None:
            yield FileFault(folder, f"{brief(listed.name)} is in the manifest, but missing")
        elif path.stat().st_size != listed.size or (checksums and sha256(path) != listed.sha256):
            yield FileFault(path, "the file does not match its size and checksum in the manifest")

    listed_names = {listed.name for listed in manifest.files}
    for path in data_files:
        if path.name not in listed_names or path.parent != folder:
            yield FileFault(path, "the file holds data, but is not in the manifest")
