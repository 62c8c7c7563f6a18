"""Compare a folder's files with those that its manifest lists."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mlpack.errors import brief
from mlpack.sources.manifest import Manifest, sidecar_folder


class FileFault(NamedTuple):
    path: Path
    description: str


def file_faults(
    folder: Path, manifest: Manifest, data_files: Iterable[Path] = (), *, checksums: bool
) -> Iterator[FileFault]:
    """The manifest's names are only matched with the folder's, so they cannot choose a path."""
    for own_folder, files in (
        (folder, manifest.shards),
        (sidecar_folder(folder), manifest.sidecars),
    ):
        present = {path.name: path for path in own_folder.iterdir() if path.is_file()}
        for listed in files:
            path = present.get(listed.name)
            if path is None:
                yield FileFault(own_folder, f"{brief(listed.name)} is in the manifest, but missing")
            elif not listed.matches(path, checksum=checksums):
                fault = "the file does not match its size and checksum in the manifest"
                yield FileFault(path, fault)

    listed_names = {listed.name for listed in manifest.files}
    for path in data_files:
        if path.name not in listed_names or str(path.parent).rstrip("/") != str(folder).rstrip("/"):
            yield FileFault(path, "the file holds data, but is not in the manifest")
