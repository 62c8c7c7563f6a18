"""From the file, folder, pattern or URL that the user names to the files that hold the data."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mlpack.common.errors import MlpackError, brief
from mlpack.formats.containers import generated
from mlpack.formats.containers.megatron import megatron
from mlpack.formats.text_files import raw_rows
from mlpack.sources import prepared
from mlpack.sources.folders import partitions, shard_names, tables
from mlpack.sources.folders.file_names import family_of, suffix_of
from mlpack.sources.folders.kinds import Kind, Tokens
from mlpack.sources.folders.listings import unlisted_files
from mlpack.sources.folders.sorting_out import Sorted, named_file, sort_out
from mlpack.sources.folders.splits import one_split
from mlpack.sources.manifest import MANIFEST, OWN_PREFIX, require_finished
from mlpack.sources.source import Source, SourceFile
from mlpack.storage import (
    PathLike,
    entries,
    exists,
    given_name,
    is_file,
    is_folder,
    is_path,
    is_within,
    locate,
    matches_of,
    natural_key,
    printable_name,
    walk,
)


class _Candidates(NamedTuple):
    root: Path  # which their names are relative to
    files: list[Path]  # in natural order
    hidden_folders: list[Path]


def find_source(
    data: PathLike,
    kind: Kind,
    *,
    split: str | None = None,
    as_is: bool = False,
    whole_documents: bool = False,
    output: Path | None = None,
) -> Source:
    """With `as_is`, a gap among the shards is meant. `output` is no part of the data."""
    if not is_path(data):
        raise MlpackError(f"a {type(data).__name__} was given where a path belongs", "Give a path.")
    name = given_name(data)
    if name == generated.NAME and isinstance(kind, Tokens) and not exists(name):
        return Source(name, root=Path(), files=(SourceFile(Path(name), generated.CONTAINER),))
    place = locate(name)
    is_whole = is_folder(place)  # a pattern takes files out of their folder on purpose
    is_one_file = not is_whole and is_file(place)
    root, candidates, hidden_folders = _outside(output, _candidates_of(place))
    for folder in {path.parent for path in (*candidates, *hidden_folders)}:
        if output is None or not is_within(folder, output):
            require_finished(folder)

    if is_one_file:
        found = Sorted(files=[named_file(path, kind) for path in candidates], empty=[])
    else:
        stale = unlisted_files(candidates, must_be_whole=is_whole)
        stale |= tables.removed_files(candidates, root, must_be_whole=is_whole)
        current = [path for path in candidates if path not in stale]
        found = sort_out(current, root, kind, named_suffix="" if is_whole else suffix_of(place))
    if not found.files:
        only = f"only {brief(', '.join(_names(candidates, root)))}" if candidates else "no files"
        raise MlpackError(f"there is no data here, {only}", f"Give {kind.known}.", name)

    files = one_split(found.files, root, name, split)
    _require_one_kind(files, name)
    paths = [file.path for file in files]
    families = {path.with_name(family_of(path.name)) for path in paths}
    empty = [path for path in found.empty if path.with_name(family_of(path.name)) in families]
    notes = [f"{shard} is an empty shard." for shard in _names(found.empty, root)]
    if not is_one_file:
        shard_names.require_one_data_set(paths, name, is_folder=is_whole)
        shard_names.require_one_column(files, root, name)
        notes += shard_names.notes_on_gaps([*paths, *empty], root, name, are_meant=as_is)
    if whole_documents:
        files = [_by_document(file) for file in files]

    source = Source(name, root, tuple(files))
    if isinstance(kind, Tokens):
        notes += partitions.notes_on_lost_columns(files, root)
        preparation = prepared.preparation_of(paths, name, must_be_whole=is_whole)
        source = replace(source, preparation=preparation)
    unread = set(candidates) - set(source.paths)
    if source.preparation.tokenizer is not None:  # then its manifest was read
        unread = {path for path in unread if path.name != MANIFEST}
    passed_over = _names(sorted(unread, key=natural_key), root)
    hidden_folders = [each for each in hidden_folders if not each.name.startswith(OWN_PREFIX)]
    passed_over += [f"{folder}/" for folder in _names(hidden_folders, root)]
    return replace(source, passed_over=tuple(passed_over), notes_on_files=tuple(notes))


def _candidates_of(place: Path) -> _Candidates:
    if is_folder(place):
        return _in_folder(place)
    if index := megatron.index_named_by(str(place)):
        return _Candidates(place.parent, [index], [])
    matches = matches_of(place)
    if not matches:
        raise MlpackError("no such file or folder", "Check the path, or the pattern.", place)
    found: set[Path] = set()
    for match in matches:
        if is_folder(match):
            found.update(_in_folder(match).files)
        else:
            found.add(megatron.index_named_by(str(match)) or match)
    return _Candidates(_common_folder(matches), sorted(found, key=natural_key), [])


def _in_folder(root: Path) -> _Candidates:
    files = []
    hidden_folders: list[Path] = []
    for folder, own_files in walk(root):
        files += own_files
        hidden = (entry for entry in entries(folder) if entry.name.startswith("."))
        hidden_folders += filter(is_folder, hidden)
    return _Candidates(
        root, sorted(files, key=natural_key), sorted(hidden_folders, key=natural_key)
    )


def _common_folder(paths: list[Path]) -> Path:
    first, *others = {path.parent for path in paths}
    for folder in (first, *first.parents):
        if all(other.is_relative_to(folder) for other in others):
            return folder
    return first


def _outside(output: Path | None, candidates: _Candidates) -> _Candidates:
    if output is None or is_within(candidates.root, output):  # the job refuses that, and says why
        return candidates
    folders = {path.parent for path in candidates.files}
    inside = {folder for folder in folders if is_within(folder, output)}
    return candidates._replace(
        files=[path for path in candidates.files if path.parent not in inside]
    )


def _names(paths: list[Path], root: Path) -> list[str]:
    return [printable_name(path.relative_to(root)) for path in paths]


def _by_document(file: SourceFile) -> SourceFile:
    if file.container.by_document is None:
        cause = f"`whole_documents` is for Megatron's data, and this is {file.container.title}"
        raise MlpackError(cause, "Leave it out.", file.path)
    return file._replace(container=file.container.by_document)


def _require_one_kind(files: list[SourceFile], name: str) -> None:
    by_kind = {_what_it_holds(file): file.path.name for file in reversed(files)}
    if len(by_kind) > 1:
        cause = ", but ".join(f"{file} {holds}" for holds, file in sorted(by_kind.items()))
        remedy = "Name one kind with a pattern."
        raise MlpackError(cause, remedy, name)


def _what_it_holds(file: SourceFile) -> str:
    if file.container is raw_rows.PLAIN:
        return "is plain text"
    return "is a table of rows" if file.container.has_tokens else "has only lengths"
