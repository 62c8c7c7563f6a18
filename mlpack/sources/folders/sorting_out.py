"""Take the files that are data, and pass over the rest. Refuse a shard that cannot be read."""

from __future__ import annotations

import re
import zlib
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mlpack.common.errors import MlpackError
from mlpack.formats.compression import read_head
from mlpack.formats.containers.json import jsonl
from mlpack.formats.containers.records.index import starts_like_index
from mlpack.formats.packed import nemo
from mlpack.formats.text_files import raw_rows
from mlpack.formats.text_files.lines import decode_head
from mlpack.sources.folders.file_names import (
    CSV_SUFFIXES,
    DATA_SUFFIXES,
    TEXT_SUFFIXES,
    family_of,
    stem_of,
    suffix_of,
    suffixes_of,
)
from mlpack.sources.folders.kinds import Kind, names_a_column
from mlpack.sources.folders.listings import STATE
from mlpack.sources.folders.shard_names import states_a_total
from mlpack.sources.manifest import MANIFEST, SAMPLE_INDEX, UNPACKED
from mlpack.sources.source import SourceFile
from mlpack.storage import HEAD_BYTES, for_each_file, is_file, size_of

# Only what would otherwise pass for data needs to be listed.
_LOOK_ALIKES = re.compile(
    r"""
    .*\.(md|rst|html|ipynb|pdf|py|sh|ya?ml|toml)
    | readme([-_.a-z]*\.txt)? | (requirements|vocab|merges)\.txt
    | .*(md5|sha\d+)(sums?)?\.txt | (md5|sha\d*)sums?
    | (licen[cs]e|notice|copying|citation|changelog)(\.txt)? | (?-i:LICEN[CS]E[-_][-.\w]*)
    # Hugging Face's descriptions and the results of `map`
    | (dataset_infos?|dataset_dict)\.json | cache-\w+\.arrow
    # Parquet's summaries; Spark's marks; Hadoop's marks of folders, as copied from a store
    | _(common_)?metadata | _(success|committed|started)\w* | .*_\$folder\$
    # Megatron's caches of a run's order, new and old
    | .*-\w+Dataset-\w+-\w+\.(npy|txt) | .*_(doc|sample|shuffle)_idx\.npy | .*_indexmap_.*\.npy
    """,
    re.IGNORECASE | re.VERBOSE,
)
_OWN_FILES = (MANIFEST, SAMPLE_INDEX, UNPACKED, STATE, nemo.METADATA)
_SCRATCH_FOLDERS = ("_temporary", "__MACOSX", "__pycache__", "_delta_log")
_BY_PATTERN = "name the data with a pattern that leaves it out."


class Sorted(NamedTuple):
    files: list[SourceFile]
    empty: list[Path]  # shards without rows


def named_file(path: Path, kind: Kind) -> SourceFile:
    """A file that the user names is data, whatever it is called."""
    file = _recognised(path, kind, is_named=True)
    if file is None:
        raise _refusal(path, kind)
    return file


def sort_out(candidates: list[Path], root: Path, kind: Kind, named_suffix: str) -> Sorted:
    """A pattern such as `*.md` names a suffix, and so says that such files are data."""
    is_named = partial(_has_suffix, suffix=named_suffix)
    paths = [path for path in candidates if not _is_never_data(path, root, is_named(path))]
    looks = for_each_file(lambda path: _look_at(path, kind, is_named(path)), paths)
    recognised = [file for file, is_setting in looks if file and not is_setting]
    # Raw tokens can resemble any format by chance.
    companions = {other for file in recognised for other in file.container.companions(file.path)}
    recognised = [file for file in recognised if file.path not in companions]
    recognised = [file for file in recognised if not _is_set_aside(file, root, is_named(file.path))]
    files = _without_loose_text(recognised, is_named)

    shards = _Shards(files, companions, kind)
    settled = companions | {file.path for file in recognised}
    empty = []
    for path, (file, _) in zip(paths, looks, strict=True):
        if file is not None or path in settled:
            continue
        if shards.is_empty_one(path):
            empty.append(path)
        elif shards.is_named_like(path, root):
            raise _refusal(path, kind)
    return Sorted(files, empty)


def _has_suffix(path: Path, suffix: str) -> bool:
    return bool(suffix) and suffix_of(path) == suffix


def _is_never_data(path: Path, root: Path, is_named: bool) -> bool:
    names = path.relative_to(root).parts
    if any(name.startswith(".") or name in _SCRATCH_FOLDERS for name in names):
        return True
    if is_named and suffix_of(path) not in DATA_SUFFIXES:
        return False
    return path.name in _OWN_FILES or _LOOK_ALIKES.fullmatch(path.name) is not None


def _look_at(path: Path, kind: Kind, is_named: bool) -> tuple[SourceFile | None, bool]:
    """The file if it is in a known format, and whether it holds no rows all the same."""
    file = _recognised(path, kind, is_named=is_named)
    if file is None:
        return None, False
    # A log may be JSON too.
    is_other_json = (
        file.container is jsonl.CONTAINER
        and not is_named
        and suffix_of(path) not in {"", *DATA_SUFFIXES}
        and not names_a_column(read_head(path)[0], kind)
    )
    return file, is_other_json or kind.is_setting(file)


def _recognised(path: Path, kind: Kind, *, is_named: bool) -> SourceFile | None:
    container = kind.recognise(path, is_named=is_named) if is_file(path) else None
    if container is None:
        return None
    return SourceFile(path, container, head_checksum=zlib.crc32(read_head(path)[0]))


def _is_set_aside(file: SourceFile, root: Path, is_named: bool) -> bool:
    if not _has_underscore(file.path, root) or (is_named and file.container is raw_rows.PLAIN):
        return False
    is_loose_text = file.container is raw_rows.PLAIN and suffix_of(file.path) not in TEXT_SUFFIXES
    if file.container.has_tokens and not is_loose_text:
        cause = "it holds data, but a leading _ usually marks what is none"
        raise MlpackError(cause, f"Rename it, or {_BY_PATTERN}", file.path)
    return True


def _has_underscore(path: Path, root: Path) -> bool:
    return any(name.startswith("_") for name in path.relative_to(root).parts)


def _without_loose_text(files: list[SourceFile], is_named: partial[bool]) -> list[SourceFile]:
    """Settings and scripts are text too, so only the name says that plain text is data."""
    tables = {file.path for file in files if file.container is not raw_rows.PLAIN}
    texts = [file.path for file in files if file.path not in tables]
    sure = {path for path in texts if is_named(path) or _is_named_like_text(path)}
    # Names such as Makefile and AUTHORS have a capital and no suffix.
    possible = [path for path in texts if suffix_of(path) or not path.name[0].isupper()]
    suffixes = set(map(suffix_of, sure or tables or possible))
    taken = tables | sure
    if sure or (not tables and len(suffixes) == 1):
        taken |= {path for path in possible if suffix_of(path) in suffixes}

    left = [path for path in texts if path not in taken]
    if left and taken:
        largest = max(left, key=size_of)
        if size_of(largest) > max(HEAD_BYTES, sum(map(size_of, taken))):
            cause = "this text is not named like the data, but is larger than all of it"
            raise MlpackError(cause, f"Rename it to .txt, or {_BY_PATTERN}", largest)
    return [file for file in files if file.path in taken]


def _is_named_like_text(path: Path) -> bool:
    is_numbered = not suffix_of(path) and re.search("[0-9]", path.name) is not None
    return is_numbered or suffix_of(path) in TEXT_SUFFIXES


class _Shards:
    """Judges a file in no known format by the names of those that were taken."""

    def __init__(self, files: list[SourceFile], companions: Collection[Path], kind: Kind) -> None:
        self._kind = kind
        paths = [*(file.path for file in files), *companions]
        self._by_family = {family_of(file.path.name): file for file in files}
        self._by_suffix = {suffix_of(file.path): file for file in files}
        self._suffixes = set(map(suffix_of, paths)) | TEXT_SUFFIXES
        self._stems = {path.with_name(stem_of(path)) for path in paths}
        self._stem_families = {family_of(stem.name) for stem in self._stems}

    def is_empty_one(self, path: Path) -> bool:
        """An empty Parquet or HDF5 file still has bytes, so one that has none is damaged."""
        sibling = self._by_family.get(family_of(path.name))
        if sibling is None and suffix_of(path) not in {"", *TEXT_SUFFIXES}:
            sibling = self._by_suffix.get(suffix_of(path))
        if sibling is None or not sibling.container.may_be_empty or not is_file(path):
            return False
        head, _ = read_head(path)
        return not head.strip() and len(head) < HEAD_BYTES

    def is_named_like(self, path: Path, root: Path) -> bool:
        suffix = suffix_of(path)
        if not is_file(path) and not suffix:  # a broken link may have led to a folder of shards
            return True
        head = read_head(path)[0] if is_file(path) else b"\0"
        if self._shows_rows(head, suffix):
            return True
        if _has_underscore(path, root) or (is_file(path) and starts_like_index(path)):
            return False
        if family_of(path.name) in self._by_family:
            return True
        if suffix == ".json" and is_file(path):
            return not jsonl.is_plain_setting(path)
        if suffix in self._kind.suffixes:
            return True
        if suffix in self._suffixes:  # notes beside shards of their own suffix are at least text
            return suffix not in {"", *TEXT_SUFFIXES} or "\0" in decode_head(head)
        stem = stem_of(path.with_suffix(""))
        if path.with_name(stem) in self._stems:  # such as a shard's checksum
            return False
        is_sibling = "#" in family_of(stem) and family_of(stem) in self._stem_families
        is_wrapped = not self._kind.suffixes.isdisjoint(suffixes_of(path))  # as rows.jsonl.lz4
        return is_sibling or is_wrapped or states_a_total(path)

    def _shows_rows(self, head: bytes, suffix: str) -> bool:
        """In some form that cannot be read."""
        if suffix in CSV_SUFFIXES:
            return names_a_column(head, self._kind)
        keys = "|".join(map(re.escape, self._kind.columns))
        return re.search(rf'"({keys})"\s*:\s*\['.encode(), head) is not None


def _refusal(path: Path, kind: Kind) -> MlpackError:
    if is_file(path):
        return kind.refusal(path)
    return MlpackError("this is a broken link, or not a plain file", "Remove or repair it.", path)
