"""Which files make up the index cache in which Megatron stores a run's order."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mlpack.common.errors import MlpackError, brief
from mlpack.order.traces.folders import RANK_FILE
from mlpack.storage import entries, is_folder, read_small

REBUILD = "Give the cache as Megatron wrote it, or let Megatron build it again."
_BLEND = "BlendedDataset"
_CACHE_FILE = re.compile(
    r"(?P<stem>.+-(?P<kind>\w*Dataset)-(?P<split>train|valid|test))-"
    r"(description\.txt|(document|sample|shuffle|dataset|dataset_sample)_index\.npy)"
)
# Where the cache lies by default, seen from its own folder and from the two above it.
_DEFAULT_FOLDERS = (".", "GPTDataset_indices", "cache/GPTDataset_indices")
_MAX_DESCRIPTION_BYTES = 64 << 20  # a blend describes each of up to 32,767 data sets


@dataclass(frozen=True)
class IndexCache:
    """The files of one data set or blend, which share the start of their names."""

    folder: Path
    stem: str
    is_blend: bool

    def file(self, ending: str) -> Path:
        return self.folder / f"{self.stem}-{ending}"

    @property
    def description_file(self) -> Path:
        return self.file("description.txt")

    def description(self) -> dict[str, Any]:
        content = read_small(self.description_file, _MAX_DESCRIPTION_BYTES)
        try:
            described = json.loads(content)
        except (ValueError, RecursionError) as error:
            cause = f"not valid JSON ({brief(error)})"
            raise MlpackError(cause, REBUILD, self.description_file) from None
        if not isinstance(described, dict):
            raise MlpackError("it holds no JSON object", REBUILD, self.description_file)
        return described


class RunFile(NamedTuple):
    """A trace, or the cache of one data set."""

    path: Path
    served: int | None = None  # the samples that a run takes from a cache


def is_index_cache(path: Path) -> bool:
    """Whether this is one of a cache's files, or a folder with the cache of a training set."""
    if is_folder(path):
        is_recorded = any(RANK_FILE.fullmatch(entry.name) for entry in entries(path))
        return not is_recorded and bool(_caches_in(path))
    return _CACHE_FILE.fullmatch(path.name) is not None


def find_cache(path: Path) -> IndexCache:
    """The one run that a path names."""
    if not is_folder(path):
        cache = _training_cache_of(path)
        if cache is None:
            remedy = "Give the files whose names have -train-, or their folder."
            raise MlpackError("this is the order of Megatron's evaluation data", remedy, path)
        return cache
    runs = caches_of_runs(path)
    if len(runs) > 1:
        kind = _BLEND if runs[0].is_blend else ""
        cause = f"it holds {len(runs)} of Megatron's orders, which may be of different experiments"
        pattern = runs[0].folder / f"*{kind}-train-description.txt"
        raise MlpackError(cause, f"Name each run as its own argument: mlpack check {pattern}", path)
    return runs[0]


def caches_of_runs(folder: Path) -> list[IndexCache]:
    """Beside a blend, the other caches are its parts."""
    caches = _caches_in(folder)
    return [cache for cache in caches if cache.is_blend] or caches


def by_data_set(runs: list[Path], used: Mapping[Path, int] = {}) -> list[list[RunFile]]:
    """The runs as they are or, if they are blends, the runs on each of their data sets.

    `used` has the samples after which a run stopped, where that is known.
    """
    caches = [find_cache(path) for path in runs if is_index_cache(path)]
    blends = [cache for cache in caches if cache.is_blend]
    if not blends:
        return [[RunFile(path, used.get(path)) for path in runs]]
    parts = [_parts_of(blend, used.get(path)) for path, blend in zip(runs, blends, strict=False)]
    if len(blends) < len(runs) or len(set(map(len, parts))) > 1:
        cause = "the other runs do not blend the same number of data sets as this one"
        raise MlpackError(cause, "Give runs of one experiment.", blends[0].description_file)
    by_set = map(list, zip(*parts, strict=True))
    return [runs_on for runs_on in by_set if all(run.served != 0 for run in runs_on)]


def _parts_of(blend: IndexCache, used: int | None) -> list[RunFile]:
    """Each data set's cache lies beside the blend's, and is known by its description."""
    beside = {
        json.dumps(cache.description(), sort_keys=True): cache.description_file
        for cache in _caches_in(blend.folder)
        if not cache.is_blend
    }
    listed = blend.description().get("datasets")
    if not isinstance(listed, list) or not listed:
        raise MlpackError("it lists no data sets", REBUILD, blend.description_file)
    keys = [json.dumps(described, sort_keys=True) for described in listed]
    for place, key in enumerate(keys):
        if key not in beside:
            cause = f"the cache of its data set {place} is not in its folder"
            raise MlpackError(cause, REBUILD, blend.description_file)
    return list(map(RunFile, map(beside.__getitem__, keys), _served_by(blend, len(keys), used)))


def _served_by(blend: IndexCache, sets: int, used: int | None) -> list[int | None]:
    """A blend takes its `size` by the weights. Without a size, each weight counts samples."""
    described = blend.description()
    weights, size = described.get("weights"), used or described.get("size")
    if weights is None:
        return [None] * sets
    numbers = [*weights, size or 0] if isinstance(weights, list) else []
    is_sound = all(isinstance(each, int | float) and 0 <= each < math.inf for each in numbers)
    if len(numbers) != sets + 1 or not is_sound or not sum(weights):
        raise MlpackError("its weights and size are not sound", REBUILD, blend.description_file)
    return [round(weight if size is None else size * weight / sum(weights)) for weight in weights]


def _caches_in(folder: Path) -> list[IndexCache]:
    for name in _DEFAULT_FOLDERS:
        files = [path for path in entries(folder / name) if "-train-" in path.name]
        caches = dict.fromkeys(map(_training_cache_of, files))
        if found := [cache for cache in caches if cache is not None]:
            return found
    return []


def _training_cache_of(file: Path) -> IndexCache | None:
    match = _CACHE_FILE.fullmatch(file.name)
    if match is None or match["split"] != "train":
        return None
    return IndexCache(file.parent, match["stem"], is_blend=match["kind"] == _BLEND)
