"""Data sets that list their own files: Hugging Face's `save_to_disk`, and `mlpack unpack`."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from mlpack.common.errors import MlpackError, brief
from mlpack.sources.manifest import UNPACKED
from mlpack.storage import is_file, read_small

STATE = "state.json"
SPLITS = "dataset_dict.json"
_MAX_BYTES = 64 << 20
_REMEDY = "Save or copy the data set again."


class _Listing(NamedTuple):
    suffix: str  # of the files that it speaks for
    key: str  # of the list
    name_key: str  # in each entry


_LISTINGS = {
    STATE: _Listing(".arrow", key="_data_files", name_key="filename"),
    UNPACKED: _Listing(".parquet", key="shards", name_key="name"),
}


def unlisted_files(candidates: list[Path], *, must_be_whole: bool) -> set[Path]:
    """What an earlier save left behind. Names are only matched, so they cannot choose a path."""
    by_folder = defaultdict(list)
    for path in candidates:
        by_folder[path.parent].append(path)
    unlisted = set()
    for folder, paths in by_folder.items():
        for name, listing in _LISTINGS.items():
            own = {path.name: path for path in paths if path.suffix == listing.suffix}
            if not (own or folder / name in paths):
                continue
            listed = _listed_names(folder / name, listing, is_required=bool(own))
            if listed is None:
                continue
            missing = [each for each in listed if each not in own]
            if missing and must_be_whole:
                cause = f"it lists {brief(', '.join(missing))}, which the folder lacks"
                raise MlpackError(cause, _REMEDY, folder / name)
            unlisted |= {own[each] for each in own.keys() - set(listed)}
        if folder / SPLITS in paths:
            _require_one_save(folder, paths)
            unlisted |= _in_undeclared_splits(folder, by_folder)
    return unlisted


def declared_splits(folder: Path) -> list[str]:
    """Those of a `DatasetDict`."""
    path = folder / SPLITS
    if not is_file(path):
        return []
    return _read(path, lambda document: [str(split) for split in document["splits"]])


def _require_one_save(folder: Path, paths: list[Path]) -> None:
    """Nothing in the folder says which of the two is the later."""
    if folder / STATE in paths and any(path.suffix == ".arrow" for path in paths):
        cause = "both a Dataset and a DatasetDict were saved here"
        remedy = "Name a split's folder, or the Dataset with the pattern *.arrow."
        raise MlpackError(cause, remedy, folder)


def _in_undeclared_splits(root: Path, by_folder: dict[Path, list[Path]]) -> set[Path]:
    splits = declared_splits(root)
    saved = [
        folder
        for folder, paths in by_folder.items()
        if folder.parent == root and folder / STATE in paths
    ]
    return {path for folder in saved if folder.name not in splits for path in by_folder[folder]}


def _listed_names(path: Path, listing: _Listing, *, is_required: bool) -> list[str] | None:
    """None if there is no such list. A `state.json` may be another program's."""

    def names_in(document: Any) -> list[str] | None:
        if not isinstance(document, dict) or listing.key not in document:
            return None
        if document.get("_indices_data_files"):
            cause = "its rows are picked by a file of indices, as old releases of datasets wrote"
            raise MlpackError(cause, "Load it, and save it again.", path)
        return [str(entry[listing.name_key]) for entry in document[listing.key]]

    if not is_file(path):
        return None
    try:
        return _read(path, names_in)
    except MlpackError:
        if is_required:
            raise
        return None


def _read(path: Path, take: Callable[[Any], Any]) -> Any:
    content = read_small(path, _MAX_BYTES)
    try:
        return take(json.loads(content))
    except MlpackError:
        raise
    except (ValueError, LookupError, TypeError, RecursionError):
        raise MlpackError("it does not list the data set's parts", _REMEDY, path) from None
