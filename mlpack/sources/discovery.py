"""From the file, folder, pattern or URL that the user names to the files that hold the data."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from mlpack.errors import MlpackError, brief
from mlpack.files import PathLike, is_file, is_folder, is_within, natural_key, walk
from mlpack.formats import reading
from mlpack.formats.containers import generated, megatron
from mlpack.places import both_object_and_folder, is_url, locate, matches_of, refresh, size_of
from mlpack.sequences.layout import TOKENS
from mlpack.sources import partitions, prepared, shard_names, tables
from mlpack.sources.listings import unlisted_files
from mlpack.sources.manifest import MANIFEST
from mlpack.sources.sorting_out import Sorted, named_file, sort_out
from mlpack.sources.source import Source, SourceFile
from mlpack.sources.splits import one_split


class _Candidates(NamedTuple):
    root: Path  # which their names are relative to
    files: list[Path]  # in natural order
    hidden_folders: list[Path]


def find_source(
    data: PathLike,
    split: str | None = None,
    exclude: Path | None = None,
    *,
    tokens: str = TOKENS,
    whole_documents: bool = False,
) -> Source:
    """`exclude` is an output folder, which is no part of the data even where it lies inside."""
    name = str(data) if is_url(data) else os.fspath(data)
    if name == generated.NAME and not os.path.lexists(name):
        return Source(name, root=Path(), files=(SourceFile(Path(name), generated.CONTAINER),))
    place = locate(name)
    refresh(place)
    root, candidates, hidden_folders = candidates_of(place, name)
    is_one_file = is_file(place) and not is_folder(place)  # a store's name can be both
    if is_one_file:
        found = Sorted(files=[named_file(path) for path in candidates], strays=[], empty=[])
    else:
        if exclude is not None:
            candidates = outside(exclude, candidates, root)
        others = [work for work in hidden_folders if not (exclude and is_within(work, exclude))]
        prepared.require_finished(others)
        stale = stale_files(candidates, root, must_be_whole=is_folder(place))
        found = sort_out(candidates, root, tokens=tokens, stale=stale)
    if not found.files:
        strays = ", ".join(_names(found.strays, root))
        cause = f"there is no data here, {f'only {brief(strays)}' if strays else 'no files'}"
        raise MlpackError(cause, f"Give {reading.KNOWN}.", name)

    files = one_split(found.files, root=root, name=name, split=split)
    _require_one_kind(files, name)
    paths = [file.path for file in files]
    if not is_one_file:
        shard_names.require_one_data_set(paths, name, is_folder=is_folder(place))
        shard_names.require_one_column(files, root, name)
    notes = [f"{name} is an empty shard." for name in _names(found.empty, root)]
    notes += partitions.notes_on_lost_columns(files, root)
    if is_folder(place):
        notes += shard_names.notes_on_gaps(paths + found.empty, root)
    if whole_documents:
        files = [_by_document(file) for file in files]
    other_splits = {file.path for file in found.files} - set(paths)
    passed_over = _names(sorted({*found.strays, *other_splits}, key=natural_key), root)
    passed_over += [f"{folder}/" for folder in _names(hidden_folders, root)]
    preparation = prepared.preparation_of(paths, name, must_be_whole=is_folder(place))
    if preparation.tokenizer is not None:  # then its manifest was read
        passed_over = [each for each in passed_over if Path(each).name != MANIFEST]
    return Source(name, root, tuple(files), tuple(passed_over), tuple(notes), preparation)


def stale_files(candidates: list[Path], root: Path, *, must_be_whole: bool) -> set[Path]:
    """Those that a data set's own list of its files leaves out."""
    unlisted = unlisted_files(candidates, must_be_whole=must_be_whole)
    return unlisted | tables.removed_files(candidates, root, must_be_whole=must_be_whole)


def candidates_of(place: Path, name: str) -> _Candidates:
    if is_folder(place):
        if is_file(place) and size_of(place):
            raise both_object_and_folder(name)
        return _in_folder(place)
    if index := megatron.index_named_by(str(place)):
        return _Candidates(place.parent, [index], [])
    if _exists(place):
        return _Candidates(place.parent, [place], [])

    matches = matches_of(name)
    if not matches:
        raise MlpackError("no such file or folder", "Check the path, or the pattern.", name)
    found: set[Path] = set()
    for match in matches:
        if _exists(match):
            found.update(candidates_of(match, str(match)).files)
        else:  # a broken link, which is reported later
            found.add(match)
    return _Candidates(_common_folder(matches), sorted(found, key=natural_key), [])


def _in_folder(root: Path) -> _Candidates:
    files = []
    hidden_folders = []
    for folder, own_files in walk(root):
        files += own_files
        hidden_folders += [entry for entry in folder.glob(".*") if is_folder(entry)]
    return _Candidates(
        root, sorted(files, key=natural_key), sorted(hidden_folders, key=natural_key)
    )


def _exists(place: Path) -> bool:
    return place.exists() if is_url(place) else os.path.exists(place)


def _common_folder(paths: list[Path]) -> Path:
    first, *others = {path.parent for path in paths}
    for folder in (first, *first.parents):
        if all(other.is_relative_to(folder) for other in others):
            return folder
    return first


def _names(paths: list[Path], root: Path) -> list[str]:
    return [str(path.relative_to(root)) for path in paths]


def outside(output: Path, candidates: list[Path], root: Path) -> list[Path]:
    if is_within(root, output):  # the job refuses this, with the reason
        return candidates
    return [path for path in candidates if not is_within(path.parent, output)]


def _by_document(file: SourceFile) -> SourceFile:
    if file.container.by_document is None:
        cause = f"`whole_documents` is for Megatron's data, and this is {file.container.title}"
        raise MlpackError(cause, "Leave it out.", file.path)
    return SourceFile(file.path, file.container.by_document)


def _require_one_kind(files: list[SourceFile], name: str) -> None:
    with_tokens = [file.path for file in files if file.container.has_tokens]
    without = [file.path for file in files if not file.container.has_tokens]
    if with_tokens and without:
        cause = f"{without[-1]} has only lengths, but {with_tokens[-1]} has tokens"
        raise MlpackError(cause, "Give one kind of file, as by a pattern.", name)
