"""Tell a folder's data from what lies beside it. Only what is known to be none is passed over."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, NoReturn

from mlpack.errors import MlpackError
from mlpack.files import is_file
from mlpack.formats import reading
from mlpack.formats.compression import HEAD_BYTES, read_head
from mlpack.formats.containers import jsonl
from mlpack.formats.containers.container import Container
from mlpack.formats.containers.record_index import starts_like_index
from mlpack.formats.text import decode_head
from mlpack.sources.listings import STATE, UNPACKED
from mlpack.sources.manifest import MANIFEST, SAMPLE_INDEX
from mlpack.sources.shard_names import family_of
from mlpack.sources.source import SourceFile

# Two questions are asked of a file's name. First: is it no data, even if its content looks so?
_DOCUMENTS = r"readme|licen[cs]e|notice|copying"
_NEVER_DATA_NAMES = re.compile(
    rf"""
    .*\.(md|rst|html|pdf|png|py|sh|ya?ml|toml)
    | ({_DOCUMENTS})([-_]\w+)?(\.txt)?
    # Hugging Face's descriptions and the results of `map`
    | (dataset_infos?|dataset_dict)\.json | cache-\w+\.arrow
    # Parquet's summaries; Spark's marks; Hadoop's marks of folders, as copied from a store
    | _(common_)?metadata | _(success|committed|started)\w* | .*_\$folder\$
    # Megatron's caches of a run's order, new and old
    | .*-\w+Dataset-\w+-\w+\.(npy|txt) | .*_(doc|sample|shuffle)_idx\.npy | .*_indexmap_.*\.npy
    """,
    re.IGNORECASE | re.VERBOSE,
)
_OWN_FILES = (MANIFEST, SAMPLE_INDEX, UNPACKED, STATE)
_SCRATCH_FOLDERS = ("_temporary", "__MACOSX", "__pycache__", "_delta_log")

# Second, if its content is in no known format: is it a stray, or else a damaged shard?
_STRAY_NAMES = re.compile(
    rf"""
    ({_DOCUMENTS}|(md5|sha\d*)sums?)\b.*
    | .*\.(txt|ini|dsc)  # notes and settings
    | .*\.(index|lst|log|lock|db)  # what writers leave behind
    | .*\.(crc|md5|sha256)  # checksums
    """,
    re.IGNORECASE | re.VERBOSE,
)
_INDEX_SUFFIXES = (".idx", ".tfindex")  # of TFRecord files, or else of damaged Megatron data
_PATTERN_REMEDY = "or name the data with a pattern that leaves it out."


class Sorted(NamedTuple):
    files: list[SourceFile]
    strays: list[Path]
    empty: list[Path]  # the strays that are shards without rows


def named_file(path: Path) -> SourceFile:
    """A file that the user names is data, whatever it is called."""
    container = reading.recognise(str(path))
    if container is None:
        _refuse_unknown(path)
    return SourceFile(path, container)


def sort_out(candidates: list[Path], root: Path, *, tokens: str, stale: Collection[Path]) -> Sorted:
    """`stale` are files that the data set's own list of its files leaves out."""
    strays = [path for path in candidates if path in stale or is_never_data(path, root)]
    skipped = set(strays)
    containers = {path: _recognise(path) for path in candidates if path not in skipped}
    recognised = [SourceFile(path, kind) for path, kind in containers.items() if kind]
    # Raw tokens can resemble any format by chance.
    companions = {other for file in recognised for other in file.container.companions(file.path)}

    files = []
    for file in recognised:
        if file.path in companions:
            continue
        if file.container.is_metadata(file.path, tokens):
            strays.append(file.path)
        elif not is_set_aside(file.path, root):
            files.append(file)
        elif file.container.has_tokens:
            cause = "it holds data, but a leading _ usually marks what is none"
            raise MlpackError(cause, f"Rename it, {_PATTERN_REMEDY}", file.path)
        else:
            strays.append(file.path)

    shards = {family_of(file.path): file for file in files}
    shard_suffixes = {file.path.suffix for file in files}
    empty = []
    for path, container in containers.items():
        if container is not None or path in companions:
            continue
        is_named_like_shard = family_of(path) in shards and not _is_record_index(path)
        if _is_empty_shard(path, shards):
            empty.append(path)
        elif is_named_like_shard or not _is_stray(path, root, tokens, shard_suffixes):
            _refuse_unknown(path)
        strays.append(path)
    return Sorted(files, strays, empty)


def require_plain_file(path: Path) -> None:
    if not is_file(path):
        cause = "this is a broken link, or not a plain file"
        raise MlpackError(cause, "Remove or repair it.", path)


def _recognise(path: Path) -> Container | None:
    require_plain_file(path)
    return reading.recognise(str(path))


def is_never_data(path: Path, root: Path) -> bool:
    if path.name in _OWN_FILES or _NEVER_DATA_NAMES.fullmatch(path.name):
        return True
    names = path.relative_to(root).parts
    return any(name.startswith(".") or name in _SCRATCH_FOLDERS for name in names)


def is_set_aside(path: Path, root: Path) -> bool:
    return any(name.startswith("_") for name in path.relative_to(root).parts)


def _is_empty_shard(path: Path, shards: dict[str, SourceFile]) -> bool:
    """An empty Parquet or HDF5 file still has bytes, so one that has none is damaged."""
    sibling = shards.get(family_of(path))
    if sibling is None and not _STRAY_NAMES.fullmatch(path.name):
        sibling = next((file for file in shards.values() if file.path.suffix == path.suffix), None)
    if sibling is None or not sibling.container.may_be_empty:
        return False
    head, _ = read_head(str(path))
    return not head.strip() and len(head) < HEAD_BYTES


def _is_record_index(path: Path) -> bool:
    return path.suffix in _INDEX_SUFFIXES and starts_like_index(path)


def _is_stray(path: Path, root: Path, tokens: str, shard_suffixes: Collection[str]) -> bool:
    """For a file in no known format."""
    head, _ = read_head(str(path))
    if re.search(rf'"{re.escape(tokens)}"\s*:\s*\['.encode(), head):
        return False  # rows, in some form that cannot be read
    if is_set_aside(path, root) or _is_record_index(path):
        return True
    if path.suffix.lower() == ".json":
        return jsonl.is_plain_setting(path)
    if path.suffix in shard_suffixes and "\0" in decode_head(head):
        return False  # notes beside shards of their own suffix are at least text
    return _STRAY_NAMES.fullmatch(path.name) is not None


def _refuse_unknown(path: Path) -> NoReturn:
    if cause := reading.explain_unknown(str(path)):
        raise MlpackError(cause, "Correct its header, or move it away.", path)
    is_empty = not path.stat().st_size
    cause = "the file is empty" if is_empty else "its content is in no known format"
    raise MlpackError(
        cause, f"Repair it or move it away. Known are {reading.KNOWN}.", path, "byte 0"
    )
