"""Find the traces of a result set, inside it or in a folder that mirrors it, and their logs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlpack.checks.runs.logged import LoggedRun, Pairing, pair
from mlpack.checks.submission.tree import (
    TRACES_FOLDER,
    Location,
)
from mlpack.common.errors import MlpackError
from mlpack.order.traces.files import looks_like_trace
from mlpack.order.traces.folders import RANK_FILE
from mlpack.order.traces.megatron_cache import (
    RunFile,
    by_data_set,
    caches_of_runs,
    find_cache,
    is_index_cache,
)
from mlpack.storage import entries, is_file, is_folder, real_name

_TRACE_SUFFIXES = (".parquet", ".csv", ".jsonl", ".gz")
_NOTE_SUFFIXES = (".md", ".txt")


def find_outside_traces(root: Path, sets: list[Location]) -> dict[Location, list[Path]]:
    """Under `root`, a set's runs are in `[<organisation>/]<system>/<benchmark>/`."""
    owners: dict[Path, Location] = {}
    for location in sets:
        folders = [root / str(name) for name in _mirrored_names(location)]
        folder = next(filter(is_folder, folders), None)
        if folder is not None and owners.setdefault(folder, location) is not location:
            cause = f"these traces could belong to {owners[folder].folder} or {location.folder}"
            remedy = "Put them under <organisation>/<system>/<benchmark>/, a round at a time."
            raise MlpackError(cause, remedy, folder)
    traces = {location: _runs_in(folder) for folder, location in owners.items()}
    if not any(traces.values()):
        cause = "it holds no traces for the result sets that were given"
        raise MlpackError(cause, "Put each set's runs in <system>/<benchmark>/ under it.", root)
    return traces


def _mirrored_names(location: Location) -> list[Path]:
    if location.system_folder is None:
        return []
    results = Path(os.path.abspath(location.system_folder)).parent
    name = Path(os.path.abspath(location.folder)).relative_to(results)
    return [results.parent.name / name, name]


def _runs_in(folder: Path) -> list[Path]:
    runs = [
        path
        for path in entries(folder)
        if not path.name.startswith((".", "_")) and path.suffix not in _NOTE_SUFFIXES
    ]
    if runs and all(map(is_rank_file, runs)):
        return [folder]
    return each_cache_once([each for path in runs for each in _runs_sharing(path)])


def _runs_sharing(path: Path) -> list[Path]:
    """By default, Megatron caches the orders of all runs in one folder."""
    caches = caches_of_runs(path) if is_folder(path) and is_index_cache(path) else []
    return [cache.description_file for cache in caches] if len(caches) > 1 else [path]


def traces_in(location: Location) -> list[Path]:
    """Each entry of a set's `traces/` is one run, and so is each trace that lies among its logs."""
    folder = location.folder / TRACES_FOLDER
    runs = _runs_in(folder) if location.whole and os.path.isdir(folder) else []
    for path in location.other_files:
        if path.suffix in _TRACE_SUFFIXES and is_trace_file(path):
            runs.append(path)
    return each_cache_once(runs)


def with_their_logs(
    traces: list[Path], logs: tuple[LoggedRun, ...]
) -> Iterator[tuple[list[RunFile], Pairing]]:
    """Once for each data set of a blend. Megatron plans more than a run uses, so plans are cut."""
    caches = [path for path in traces if is_index_cache(path)]
    seeds = {path: _seed_of(find_cache(path).description()) for path in caches}
    pairing = pair(logs, traces, seeds)
    own_logs = [pairing.log_of.get(str(path)) for path in traces]
    used = {
        path: round(log.samples)
        for path, log in zip(traces, own_logs, strict=True)
        if log and log.samples and path in caches
    }
    for files in by_data_set(traces, used):
        log_of = {
            str(file.path): log._replace(samples=file.served) if path in caches else log
            for path, file, log in zip(traces, files, own_logs, strict=True)
            if log is not None
        }
        other_seeds = {
            str(file.path): pairing.other_seeds[str(path)]
            for path, file in zip(traces, files, strict=True)
            if str(path) in pairing.other_seeds
        }
        yield files, Pairing(logs, log_of, other_seeds)


def _seed_of(description: dict[str, Any]) -> object:
    """A blend's seed is that of its data sets."""
    match description:
        case {"datasets": [{"random_seed": seed}, *_]} | {"random_seed": seed}:
            return seed
    return None


def each_cache_once(traces: list[Path]) -> list[Path]:
    """A pattern matches all the files of Megatron's index cache, which are one run."""
    runs: dict[str, Path] = {}
    for path in traces:
        key = real_name(find_cache(path).description_file) if is_index_cache(path) else str(path)
        runs.setdefault(key, path)
    return list(runs.values())


def is_trace_file(path: Path) -> bool:
    return is_file(path) and looks_like_trace(path)


def is_rank_file(path: Path) -> bool:
    return RANK_FILE.fullmatch(path.name) is not None
