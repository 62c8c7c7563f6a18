"""From what the user names to the files of text or chats that `prepare` reads."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mlpack.errors import MlpackError, brief
from mlpack.files import PathLike, is_file, is_folder, natural_key
from mlpack.formats import raw_rows
from mlpack.formats.compression import read_head
from mlpack.formats.containers import jsonl
from mlpack.formats.damage import explaining_damage
from mlpack.formats.raw_rows import RawFormat
from mlpack.places import is_url, locate, printable_name, refresh
from mlpack.sources import shard_names
from mlpack.sources.discovery import candidates_of, outside, stale_files
from mlpack.sources.sorting_out import is_never_data, is_set_aside, require_plain_file
from mlpack.sources.source import fingerprint_of
from mlpack.sources.splits import one_split

ALL_SPLITS = "all"  # for files whose names only happen to have a word such as "test"
_LEFT_BEHIND = re.compile(
    r"(md5|sha\d*)sums?\b.*|.*\.(ini|index|idx|lst|log|lock|db|crc|md5|sha256)", re.IGNORECASE
)
_KNOWN = "plain text, JSON, CSV, Parquet or Arrow"


class RawFile(NamedTuple):
    path: Path
    format: RawFormat


@dataclass(frozen=True, kw_only=True)
class RawSource:
    name: str  # as the user gave it
    root: Path
    files: tuple[RawFile, ...]
    passed_over: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    def name_of(self, file: int) -> str:
        return printable_name(self.files[file].path.relative_to(self.root))

    def fingerprint(self) -> str:
        return fingerprint_of(self.paths, self.root)


def find_raw_source(
    data: PathLike, *, split: str | None, exclude: Path, columns: Collection[str], only_tables: bool
) -> RawSource:
    """A table with data has one of `columns`. With `only_tables`, plain text is no data."""
    name = str(data) if is_url(data) else os.fspath(data)
    place = locate(name)
    refresh(place)
    root, candidates, hidden_folders = candidates_of(place, name)
    if is_file(place) and not is_folder(place):
        files = [_named_file(place, only_tables=only_tables)]
    else:
        candidates = outside(exclude, candidates, root)
        stale = stale_files(candidates, root, must_be_whole=is_folder(place))
        # A pattern such as *.md says that these are data, whatever they usually are.
        wanted_suffix = None if is_folder(place) else place.suffix or None
        found = [
            _named_file(path, only_tables=only_tables and path.suffix == wanted_suffix)
            for path in candidates
            if path not in stale and not _is_beside_data(path, root, wanted_suffix)
        ]
        files = _of_one_kind(found, name, columns, only_tables=only_tables)
        if split != ALL_SPLITS:
            files = _one_split(files, root, name, split)
        shard_names.require_one_data_set([file.path for file in files], name, is_folder=True)

    paths = [file.path for file in files]
    notes = shard_names.notes_on_gaps(paths, root) if is_folder(place) else []
    for file in files:
        if file.format in raw_rows.CONTAINERS:
            notes += raw_rows.CONTAINERS[file.format].notes(file.path)
    others = sorted(set(candidates) - set(paths), key=natural_key)
    passed_over = [str(path.relative_to(root)) for path in others]
    passed_over += [f"{folder.relative_to(root)}/" for folder in hidden_folders]
    return RawSource(
        name=name,
        root=root,
        files=tuple(files),
        passed_over=tuple(map(printable_name, passed_over)),
        notes=tuple(map(printable_name, notes)),
    )


def _named_file(path: Path, *, only_tables: bool) -> RawFile:
    require_plain_file(path)
    kind = raw_rows.recognise(path)
    if kind is None:
        cause = "it is not plain text, which has no NUL bytes, nor sound Parquet or Arrow"
        remedy = "Repair it, or name the data with a pattern that leaves it out."
        raise MlpackError(cause, remedy, path)
    # Text that is said to have columns can only be CSV, whose reader says if it is not.
    return RawFile(path, RawFormat.CSV if only_tables and kind == RawFormat.PLAIN else kind)


def _is_beside_data(path: Path, root: Path, wanted_suffix: str | None) -> bool:
    if path.suffix == wanted_suffix and wanted_suffix not in (".json", ".txt", ".arrow"):
        return False
    if path.name.startswith("_") and not path.suffix:
        return True
    is_bookkeeping = is_set_aside(path, root) and path.suffix == ".json"
    return is_bookkeeping or is_never_data(path, root) or bool(_LEFT_BEHIND.fullmatch(path.name))


def _of_one_kind(
    found: list[RawFile], name: str, columns: Collection[str], *, only_tables: bool
) -> list[RawFile]:
    plain = [file for file in found if file.format == RawFormat.PLAIN]
    tables = [
        file for file in found if file.format != RawFormat.PLAIN and not _is_setting(file, columns)
    ]
    if plain and tables and not only_tables:
        cause = f"{plain[0].path.name} is plain text, but {tables[0].path.name} is a table"
        remedy = "Name one kind with a pattern, or the tables' column of text with `column`."
        raise MlpackError(cause, remedy, name)
    files = tables if only_tables else tables or plain
    if not files:
        listed = brief(", ".join(file.path.name for file in found))
        cause = f"there is no data here{f', only {listed}' if listed else ''}"
        remedy = f"Give {_KNOWN}. For files such as *.md or *.py, give that pattern."
        raise MlpackError(cause, remedy, name)
    return files


def _is_setting(file: RawFile, columns: Collection[str]) -> bool:
    """A `.json` that holds no rows, or one object with none of the columns."""
    if file.format != RawFormat.JSON or file.path.suffix.lower() != ".json":
        return False
    with explaining_damage(file.path):
        head, _ = read_head(file.path)
        if not jsonl.recognises(head):
            return jsonl.is_plain_setting(file.path)
        document = jsonl.only_object(str(file.path))
    if document is None:
        return False
    try:
        (keys,) = raw_rows.parse(document, RawFormat.JSON)
    except MlpackError:  # reading its rows will say what is wrong, and where
        return False
    return not set(columns) & set(keys)


def _one_split(files: list[RawFile], root: Path, name: str, split: str | None) -> list[RawFile]:
    try:
        return one_split(files, root=root, name=name, split=split)
    except MlpackError as error:
        remedy = f'{error.remedy} If they are no splits, pass `split="{ALL_SPLITS}"`.'
        raise MlpackError(error.cause, remedy, name) from None
