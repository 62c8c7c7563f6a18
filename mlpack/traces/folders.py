"""Which files make up one run."""

from __future__ import annotations

import re
from pathlib import Path

from mlpack.errors import MlpackError
from mlpack.files import natural_key
from mlpack.traces.trace_files import looks_like_trace

RANK_FILE = re.compile(r"rank_([0-9]{1,9})\..*", re.IGNORECASE)
_TABLE_FILE = re.compile(r".*\.(csv|tsv|jsonl|parquet)(\.gz)?", re.IGNORECASE)


def run_files(path: Path) -> list[Path]:
    """The file itself, or a folder's trace files in natural order."""
    if not path.is_dir():
        return [path]
    entries = sorted(path.iterdir(), key=natural_key)
    visible = [entry for entry in entries if not entry.name.startswith((".", "_"))]
    if any(entry.is_dir() for entry in visible):
        raise several_runs(path)
    return [entry for entry in visible if _is_trace_file(entry)]


def rank_in_name(file: Path) -> int | None:
    match = RANK_FILE.fullmatch(file.name)
    return int(match[1]) if match else None


def several_runs(folder: Path) -> MlpackError:
    """The error for a folder that holds more than one run."""
    cause = "a folder is one run only if its files are named rank_<n>.* or hold different ranks"
    return MlpackError(cause, f"Name each run as its own argument: mlpack check {folder}/*", folder)


def _is_trace_file(path: Path) -> bool:
    # One that is named like a table counts whatever it holds, so that damage is reported.
    if _TABLE_FILE.fullmatch(path.name):
        return True
    return path.is_file() and looks_like_trace(path)
