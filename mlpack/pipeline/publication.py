"""A finished output that is about to replace a folder's content."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mlpack.errors import MlpackError
from mlpack.sources.manifest import ListedFile
from mlpack.sources.stored_json import from_json


@dataclass(frozen=True)
class Publication:
    manifest: str  # its text
    beside: bool = False  # whether the manifest and the sidecars go beside the folder

    @cached_property
    def shards(self) -> list[ListedFile]:
        return self._listed("shards")

    @cached_property
    def sidecars(self) -> list[ListedFile]:
        return self._listed("sidecars")

    @cached_property
    def sidecar_names(self) -> set[str]:
        return {file.name for file in self.sidecars}

    @property
    def files(self) -> list[ListedFile]:
        return self.shards + self.sidecars

    def _listed(self, key: str) -> list[ListedFile]:
        return [from_json(ListedFile, entry) for entry in json.loads(self.manifest)[key]]


def listed_names(manifest: Path) -> set[str]:
    """Only the names are read, so that an output with a damaged manifest can be replaced."""
    try:
        document = json.loads(manifest.read_bytes())
        return {entry["name"] for entry in (*document["shards"], *document["sidecars"])}
    except (ValueError, LookupError, TypeError, RecursionError):
        remedy = "Choose a new folder with `output`."
        raise MlpackError("mlpack did not write this file", remedy, manifest) from None
