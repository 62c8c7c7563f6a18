"""Compare a folder's files with those that its manifest lists."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from mlpack.common.errors import brief
from mlpack.sources.manifest import ListedFile, sidecar_folder
from mlpack.storage import entries, is_file


class FileFault(NamedTuple):
    path: Path
    description: str


class FileList(Protocol):
    """The manifest of packed or of prepared data."""

    @property
    def shards(self) -> tuple[ListedFile, ...]: ...

    @property
    def sidecars(self) -> tuple[ListedFile, ...]: ...


def file_faults(
    folder: Path,
    manifest: FileList,
    data_files: Iterable[Path] = (),
    *,
    checksums: bool,
    only_given: bool = False,
) -> Iterator[FileFault]:
    """The manifest's names are only matched with the folder's, so they cannot choose a path.

    With `only_given`, the files that are not among `data_files` do not matter.
    """
    data_files = list(data_files)
    given = {path.name for path in data_files}
    for own_folder, files in (
        (folder, manifest.shards),
        (sidecar_folder(folder), manifest.sidecars),
    ):
        present = {path.name: path for path in entries(own_folder) if is_file(path)}
        for listed in files:
            if only_given and listed.name not in given:
                continue
            path = present.get(listed.name)
            if path is None:
                yield FileFault(own_folder, f"{brief(listed.name)} is in the manifest, but missing")
            elif not listed.matches(path, checksum=checksums):
                fault = "the file does not match its size and checksum in the manifest"
                yield FileFault(path, fault)

    listed_names = {listed.name for listed in (*manifest.shards, *manifest.sidecars)}
    for path in data_files:
        if path.name not in listed_names or str(path.parent).rstrip("/") != str(folder).rstrip("/"):
            yield FileFault(path, "the file holds data, but is not in the manifest")
