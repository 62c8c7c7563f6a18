"""Tables that keep a record of their Parquet files: in `_metadata`, or in a log of versions.

Names in such a record are only matched, so they cannot choose a path.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote

import pyarrow.parquet as pq

from mlpack.common.errors import MlpackError, brief
from mlpack.formats.containers import parquet
from mlpack.formats.damage import explaining_damage
from mlpack.formats.input_file import InputFile
from mlpack.sources.folders.partitions import above_partitions
from mlpack.storage import entries, is_folder, read_small

_SUMMARY = "_metadata"
_DELTA_LOG = "_delta_log"
_COMMIT = re.compile(r"[0-9]{20}\.json")
_MAX_COMMIT_BYTES = 256 << 20
_EXPORT = "Export the table's current rows to plain Parquet files in another folder."


def removed_files(candidates: list[Path], root: Path, *, must_be_whole: bool) -> set[Path]:
    """Files that are no longer part of their table. A record that cannot be followed is refused."""
    if must_be_whole:
        for summary in (path for path in candidates if path.name == _SUMMARY):
            _require_summarised(summary, _files_of(summary.parent, candidates))
    removed: set[Path] = set()
    for folder in _possible_tables(candidates, root):
        if is_folder(folder / _DELTA_LOG):
            files = _files_of(folder, candidates)
            current = _current_delta_files(folder)
            if must_be_whole and folder.is_relative_to(root):
                _require_present(current, files, folder / _DELTA_LOG, "Copy the table again.")
            old = (path for name, path in files.items() if name not in current)
            removed.update(path for path in old if path.suffix == ".parquet")
        elif is_folder(folder / ".hoodie"):
            _refuse(folder, "a Hudi table, whose files may hold old rows")
        elif any(path.name.endswith(".metadata.json") for path in entries(folder / "metadata")):
            _refuse(folder, "an Iceberg table, whose files may hold old rows")
    return removed


def _possible_tables(candidates: list[Path], root: Path) -> list[Path]:
    own = {path.parent for path in candidates if path.suffix == ".parquet"}
    top = above_partitions(root)
    if top.name == "data":  # where Iceberg keeps a table's files
        top = top.parent
    folders = {each for folder in own for each in (folder, *folder.parents)}
    return sorted((folder for folder in folders if folder.is_relative_to(top)), key=str)


def _files_of(folder: Path, candidates: list[Path]) -> dict[str, Path]:
    """By their names within `folder`."""
    inside = {
        path.relative_to(folder).as_posix(): path
        for path in candidates
        if path.is_relative_to(folder)
    }
    return {name: path for name, path in inside.items() if not _is_bookkeeping(name)}


def _is_bookkeeping(name: str) -> bool:
    return any(part.startswith(("_", ".")) and "=" not in part for part in name.split("/"))


def _require_present(
    listed: Collection[str], files: Collection[str], record: Path, remedy: str
) -> None:
    if missing := sorted(name for name in listed if name not in files):
        cause = f"it lists {brief(', '.join(missing))}, which the folder lacks"
        raise MlpackError(cause, remedy, record)


def _require_summarised(summary: Path, files: dict[str, Path]) -> None:
    """A file that it leaves out may be an earlier write's or a later one's."""
    with explaining_damage(summary), InputFile(summary) as file:
        if not parquet.recognises(file.read(4)):  # another program's
            return
        metadata = pq.read_metadata(file)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        names = {group.column(0).file_path for group in groups}
    listed = {name.removeprefix("./") for name in names if name}
    if not listed:
        return
    remedy = f"Write the table again. If {_SUMMARY} is out of date, name the files with a pattern."
    _require_present(listed, files, summary, remedy)
    for name, path in files.items():
        if name not in listed and path.suffix == ".parquet" and _has_rows(path):
            raise MlpackError(f"it does not list {brief(name)}", remedy, summary)


def _has_rows(path: Path) -> bool:
    with explaining_damage(path), InputFile(path) as file:
        return bool(pq.read_metadata(file).num_rows)


def _current_delta_files(table: Path) -> set[str]:
    commits = [path for path in entries(table / _DELTA_LOG) if _COMMIT.fullmatch(path.name)]
    if not commits or int(commits[-1].stem) != len(commits) - 1:
        _refuse(table, "a Delta table whose log lacks some commits")
    current: set[str] = set()
    for commit in commits:
        with explaining_damage(commit):
            lines = read_small(commit, _MAX_COMMIT_BYTES).splitlines()
            actions = [dict(json.loads(line)) for line in lines if line.strip()]
            if any(map(_changes_reading, actions)):
                _refuse(table, "a Delta table with deletion vectors or mapped columns")
            current -= _paths_in(actions, "remove")
            current |= _paths_in(actions, "add")
    return current


def _paths_in(actions: list[dict[str, Any]], kind: str) -> set[str]:
    return {unquote(action[kind]["path"]) for action in actions if action.get(kind)}


def _changes_reading(action: dict[str, Any]) -> bool:
    added = dict(action.get("add") or {})
    settings = dict(dict(action.get("metaData") or {}).get("configuration") or {})
    is_mapped = settings.get("delta.columnMapping.mode", "none") != "none"
    return is_mapped or bool(added.get("deletionVector"))


def _refuse(table: Path, what: str) -> NoReturn:
    raise MlpackError(f"this is {what}", _EXPORT, table)
