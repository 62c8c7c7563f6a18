"""Sort the paths given to `check` into traces and result sets."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mlpack.checks.inputs.set_traces import each_cache_once, is_rank_file, is_trace_file
from mlpack.checks.submission.logs.reading import looks_like_log
from mlpack.checks.submission.tree import (
    Location,
    find_result_sets,
    is_result_name,
    locate_logs,
)
from mlpack.common.errors import MlpackError
from mlpack.order.traces.files import SHAPE, looks_like_trace
from mlpack.order.traces.folders import run_files
from mlpack.order.traces.megatron_cache import is_index_cache
from mlpack.sources.manifest import MANIFEST, sidecar_folder
from mlpack.storage import (
    PathLike,
    entries,
    is_file,
    is_folder,
    is_on_disk,
    matches_of,
    real_name,
)


@dataclass
class Inputs:
    traces: list[Path] = field(default_factory=list)
    sets: list[Location] = field(default_factory=list)
    systems: list[Path] = field(default_factory=list)
    organisations: list[Path] = field(default_factory=list)


def expand(patterns: Iterable[PathLike]) -> list[Path]:
    paths = []
    for pattern in patterns:
        matches = matches_of(pattern)
        if not matches:
            raise MlpackError("no such file or folder", "Check the path, or the pattern.", pattern)
        paths += matches
    return paths


def sort_inputs(paths: list[Path]) -> Inputs:
    inputs = Inputs()
    logs = []
    for path in paths:
        if not is_on_disk(path):
            inputs.traces.append(_stored_trace(path))
        elif os.path.isdir(path):
            _add_folder(path, inputs)
        elif is_result_name(path):  # even an unreadable one, which becomes a finding
            logs.append(path)
        elif not os.path.isfile(path):
            raise MlpackError("this is a broken link, or not a plain file", "Check the path.", path)
        elif is_index_cache(path) or looks_like_trace(path):
            inputs.traces.append(path)
        elif looks_like_log(path):
            logs.append(path)
        else:
            raise MlpackError("this is neither a trace nor an MLLOG log", SHAPE, path, "line 1")
    inputs.sets = _each_set_once(inputs.sets, locate_logs(logs))
    _require_separate_runs(inputs.traces)
    inputs.traces = each_cache_once(inputs.traces)
    if inputs.traces and len(inputs.sets) > 1:
        cause = f"these traces could belong to any of {len(inputs.sets)} result sets"
        remedy = (
            "Give one result set with them, "
            "or put each set's traces in <system>/<benchmark>/ under a folder given as `traces`."
        )
        raise MlpackError(cause, remedy, inputs.traces[0])
    return inputs


def _stored_trace(path: Path) -> Path:
    """In an object store, `check` reads traces and packed data, but no submissions."""
    if is_folder(path):
        _require_not_packed(path)
        is_trace = _holds_traces(path)
    else:
        is_trace = is_index_cache(path) or looks_like_trace(path)
    if not is_trace:
        remedy = f"{SHAPE} A submission must be on a disk."
        raise MlpackError("this is no trace", remedy, path)
    return path


def _require_not_packed(folder: Path) -> None:
    if is_file(sidecar_folder(folder) / MANIFEST):
        remedy = "Give it as `packed`, or audit it."
        raise MlpackError("this is packed data, not a trace", remedy, folder)


def _add_folder(folder: Path, inputs: Inputs) -> None:
    _require_not_packed(folder)
    tree = find_result_sets(folder)
    if any(location.logs for location in tree.sets):
        inputs.sets += tree.sets
        inputs.systems += tree.systems
        inputs.organisations += tree.organisations
    elif not tree.sets and not (folder / "results").is_dir() and _holds_traces(folder):
        inputs.traces.append(folder)
    else:
        cause = "there is nothing to check: no result_*.txt and no trace"
        raise MlpackError(cause, "Check the path.", folder)


def _holds_traces(folder: Path) -> bool:
    if is_index_cache(folder):
        return True
    has_traces = any(map(is_trace_file, entries(folder)))
    below = (path for entry in entries(folder) for path in entries(entry))
    has_runs = any(is_file(path) and is_rank_file(path) for path in below)
    # For a folder of several runs, `run_files` raises an error that says how to name them.
    return (has_traces or has_runs) and bool(run_files(folder))


def _each_set_once(from_folders: list[Location], from_logs: list[Location]) -> list[Location]:
    by_folder = {os.path.realpath(location.folder): location for location in from_folders}
    others = [
        location for location in from_logs if os.path.realpath(location.folder) not in by_folder
    ]
    return [*by_folder.values(), *others]


def _require_separate_runs(traces: list[Path]) -> None:
    real_paths = set()
    folders_of_ranks = set()
    for path in traces:
        if real_name(path) in real_paths:
            raise MlpackError("this trace is given twice", "Give each run once.", path)
        real_paths.add(real_name(path))
        if is_rank_file(path):
            if path.parent in folders_of_ranks:
                cause = "these are the ranks of one run, not runs"
                raise MlpackError(cause, f"Give their folder: {path.parent}", path)
            folders_of_ranks.add(path.parent)
