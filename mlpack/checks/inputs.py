"""Sort the paths given to `check` into traces and result sets."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mlpack.errors import MlpackError
from mlpack.files import PathLike, natural_key
from mlpack.sources.manifest import MANIFEST
from mlpack.submission.events import looks_like_log
from mlpack.submission.tree import TRACES, Location, find_result_sets, is_result_name, locate_logs
from mlpack.traces.folders import RANK_FILE, run_files
from mlpack.traces.trace_files import SHAPE, looks_like_trace


@dataclass
class Inputs:
    traces: list[Path] = field(default_factory=list)
    sets: list[Location] = field(default_factory=list)
    systems: list[Path] = field(default_factory=list)


def sort_inputs(paths: Iterable[PathLike]) -> Inputs:
    inputs, logs = Inputs(), []
    for path in expand(paths):
        if os.path.isdir(path):
            _add_folder(path, inputs)
        elif not os.path.isfile(path) and not is_result_name(path):
            raise MlpackError("this is a broken link, or not a plain file", "Check the path.", path)
        elif is_result_name(path) or not looks_like_trace(path):
            if not (is_result_name(path) or looks_like_log(path)):
                raise MlpackError("this is neither a trace nor an MLLOG log", SHAPE, path, "line 1")
            logs.append(path)
        else:
            inputs.traces.append(path)
    whole = {os.path.realpath(found.folder): found for found in inputs.sets}
    inputs.sets = [
        *whole.values(),
        *(found for found in locate_logs(logs) if os.path.realpath(found.folder) not in whole),
    ]
    _require_separate_runs(inputs.traces)
    if inputs.traces and len(inputs.sets) > 1:
        remedy = (
            f"Give one result set with them, or put each set's traces in its own {TRACES}/ folder."
        )
        raise MlpackError(
            f"these traces could belong to any of {len(inputs.sets)} result sets",
            remedy,
            inputs.traces[0],
        )
    return inputs


def expand(paths: Iterable[PathLike]) -> list[Path]:
    found: list[Path] = []
    for path in map(str, paths):
        if not (
            matches := [path] if os.path.lexists(path) else sorted(glob.glob(path), key=natural_key)
        ):
            raise MlpackError("no such file or folder", "Check the path, or the pattern.", path)
        found += map(Path, matches)
    return found


def traces_in(location: Location) -> list[Path]:
    """Each entry of a set's `traces/` is one run; so is each trace that lies among its logs."""
    folder = location.folder / TRACES
    entries = (
        sorted(folder.iterdir(), key=natural_key)
        if location.whole and os.path.isdir(folder)
        else []
    )
    beside = [
        path
        for path in location.other_files
        if path.suffix in (".parquet", ".csv", ".jsonl", ".gz")
    ]
    runs = [
        path
        for path in entries
        if not path.name.startswith((".", "_")) and path.suffix not in (".md", ".txt")
    ]
    if runs and all(RANK_FILE.fullmatch(path.name) for path in runs):
        runs = [folder]
    return runs + [path for path in beside if os.path.isfile(path) and looks_like_trace(path)]


def _add_folder(folder: Path, inputs: Inputs) -> None:
    if (folder / MANIFEST).is_file():
        raise MlpackError(
            "this is packed data, not a trace",
            "Give it after --packed, or to `mlpack audit`.",
            folder,
        )
    sets, systems = find_result_sets(folder)
    if any(found.logs for found in sets):
        inputs.sets += sets
        inputs.systems += systems
    elif not sets and not (folder / "results").is_dir() and _holds_traces(folder):
        inputs.traces.append(folder)
    else:
        raise MlpackError(
            "there is nothing to check: no result_*.txt and no trace", "Check the path.", folder
        )


def _holds_traces(folder: Path) -> bool:
    nested = [
        path
        for path in folder.glob("*/*")
        if os.path.isfile(path) and RANK_FILE.fullmatch(path.name)
    ]
    own = any(os.path.isfile(path) and looks_like_trace(path) for path in folder.iterdir())
    return bool((own or nested) and run_files(folder))


def _require_separate_runs(traces: list[Path]) -> None:
    seen: set[object] = set()
    for path in traces:
        if os.path.realpath(path) in seen:
            raise MlpackError("this trace is given twice", "Give each run once.", path)
        if RANK_FILE.fullmatch(path.name) and path.parent in seen:
            raise MlpackError(
                "these are the ranks of one run, not runs",
                f"Give their folder: {path.parent}",
                path,
            )
        seen |= {os.path.realpath(path), *([path.parent] if RANK_FILE.fullmatch(path.name) else [])}
