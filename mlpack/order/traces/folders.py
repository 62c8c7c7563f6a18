"""Which files make up one run."""

from __future__ import annotations

import re
from pathlib import Path

from mlpack.common.errors import MlpackError
from mlpack.order.recording.recorded_files import MARKER, rank_paths
from mlpack.order.traces.files import looks_like_trace, read_batches
from mlpack.storage import entries, is_file, is_folder, walk

RANK_FILE = re.compile(r"rank_([0-9]{1,9})\..*", re.IGNORECASE)
_TABLE_FILE = re.compile(r".*\.(csv|tsv|jsonl|parquet)(\.gz)?", re.IGNORECASE)


def run_files(path: Path) -> list[Path]:
    """The file itself, or a folder's trace files in natural order.

    A run may keep its checkpoints and logs in the same folder.
    """
    if not is_folder(path):
        return [path]
    visible = [entry for entry in entries(path) if not entry.name.startswith((".", "_"))]
    files = [entry for entry in visible if not is_folder(entry) and _is_trace_file(entry)]
    rank_files = [file for file in files if rank_in_name(file) is not None]
    if rank_files and is_file(path / MARKER):
        return _recorded_among(rank_files, path)
    if any(_holds_a_run(entry) for entry in visible if is_folder(entry)):
        raise several_runs(path)
    if rank_files:
        return [file for file in files if file in rank_files or _has_trace_columns(file)]
    return files


def rank_in_name(file: Path) -> int | None:
    match = RANK_FILE.fullmatch(file.name)
    return int(match[1]) if match else None


def several_runs(folder: Path) -> MlpackError:
    """The error for a folder that holds more than one run."""
    cause = "a folder is one run only if its files are named rank_<n>.* or hold different ranks"
    return MlpackError(cause, f"Name each run as its own argument: mlpack check {folder}/*", folder)


def _recorded_among(rank_files: list[Path], folder: Path) -> list[Path]:
    """Beside the recorder's `rank_0.csv`, a `rank_0.jsonl` is the trainer's own log."""
    recorded = rank_paths(folder)
    return [
        file
        for file in rank_files
        if file in recorded.values() or rank_in_name(file) not in recorded
    ]


def _is_trace_file(path: Path) -> bool:
    # One that is named like a table counts whatever it holds, so that damage is reported.
    if _TABLE_FILE.fullmatch(path.name):
        return True
    return is_file(path) and looks_like_trace(path)


def _has_trace_columns(path: Path) -> bool:
    """A table of losses, say, has not."""
    try:
        return is_file(path) and next(read_batches(path), None) is not None
    except MlpackError:
        return False


def _holds_a_run(folder: Path) -> bool:
    files = (file for _, files in walk(folder) for file in files)
    tables = (file for file in files if _TABLE_FILE.fullmatch(file.name))
    return any(rank_in_name(table) is not None or _has_trace_columns(table) for table in tables)
