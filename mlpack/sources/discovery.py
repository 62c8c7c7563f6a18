"""From the file, folder or pattern that the user names to the files that hold the data."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path
from typing import NoReturn

from mlpack.errors import MlpackError, brief
from mlpack.files import PathLike, natural_key, walk
from mlpack.formats import reading
from mlpack.formats.compression import read_head
from mlpack.formats.containers import generated, megatron
from mlpack.formats.containers.container import Container
from mlpack.sequences.layout import TOKENS
from mlpack.sources.source import Source, SourceFile
from mlpack.sources.splits import one_split

# Files in no known format are passed over only if they are named like these.
_STRAY_SUFFIXES = {
    *(".md", ".txt", ".rst", ".html", ".pdf", ".png"),  # documents
    *(".json", ".yaml", ".yml", ".toml", ".ini", ".py", ".sh"),  # settings and scripts
    *(".index", ".lst", ".log", ".lock", ".db"),  # what writers leave behind
    *(".crc", ".md5", ".sha256"),  # checksums
}
_STRAY_NAMES = re.compile(r"(readme|licen[cs]e|notice|copying|(md5|sha\d*)sums?)\b", re.IGNORECASE)
# These are passed over although they look like data.
_METADATA_NAMES = re.compile(
    r"(dataset_infos?|dataset_dict|state|.*metadata)\.json|cache-\w+\.arrow"
)
_TOKENS_IN_JSON = re.compile(rf'"{TOKENS}"\s*:\s*\['.encode())


def find_source(data: PathLike, split: str | None = None, exclude: Path | None = None) -> Source:
    """`exclude` is an output folder, which is no part of the data even where it lies inside."""
    name = os.fspath(data)
    if name == generated.NAME and not os.path.lexists(name):
        return Source(name, root=Path(), files=(SourceFile(Path(name), generated.CONTAINER),))
    root, candidates = _candidates(name)
    strays: list[str] = []
    if os.path.isfile(name):
        files = [_named_file(path) for path in candidates]
    else:
        if exclude is not None:
            candidates = _outside(exclude, candidates, root)
        files, strays = _sort_out(candidates, root)
    if not files:
        found = f"only {brief(', '.join(strays))}" if strays else "no files"
        raise MlpackError(f"there is no data here, {found}", f"Give {reading.KNOWN}.", name)
    files = one_split(files, root=root, name=name, split=split)
    _require_one_kind(files, name)
    return Source(name, root=root, files=tuple(files), passed_over=tuple(strays))


def _candidates(name: str) -> tuple[Path, list[Path]]:
    """The folder that names are relative to, and the files in natural order."""
    path = Path(name)
    if os.path.isdir(name):
        return path, sorted((file for _, files in walk(path) for file in files), key=natural_key)
    if index := megatron.index_named_by(name):
        return path.parent, [index]
    if os.path.exists(name):
        return path.parent, [path]

    matches = glob.glob(name, recursive=True)
    if not matches:
        raise MlpackError("no such file or folder", "Check the path, or the pattern.", name)
    found: set[Path] = set()
    for match in matches:
        if os.path.exists(match):
            found.update(_candidates(match)[1])
        else:  # a broken link, which is reported later
            found.add(Path(match))
    root = Path(os.path.commonpath([Path(match).parent for match in matches]))
    return root, sorted(found, key=natural_key)


def _outside(output: Path, candidates: list[Path], root: Path) -> list[Path]:
    output = output.resolve()
    if root.resolve().is_relative_to(output):  # the job refuses this, with the reason
        return candidates
    return [path for path in candidates if not path.parent.resolve().is_relative_to(output)]


def _named_file(path: Path) -> SourceFile:
    """A file that the user names is data, whatever it is called."""
    container = reading.recognise(str(path))
    if container is None:
        _refuse_unknown(path)
    return SourceFile(path, container)


def _sort_out(candidates: list[Path], root: Path) -> tuple[list[SourceFile], list[str]]:
    """The data files, and the names of those that are passed over."""
    examined = {path: _container_of(path) for path in candidates if not _is_hidden(path, root)}
    files = [SourceFile(path, container) for path, container in examined.items() if container]
    companions = {other for file in files for other in file.container.companions(file.path)}
    # Raw tokens can resemble any format by chance.
    files = [file for file in files if file.path not in companions]

    strays = []
    for path in candidates:
        if path in companions or examined.get(path):
            continue
        if path in examined and not _is_stray(path):
            _refuse_unknown(path)
        strays.append(str(path.relative_to(root)))
    return files, strays


def _is_hidden(path: Path, root: Path) -> bool:
    if _METADATA_NAMES.fullmatch(path.name):
        return True
    return any(name.startswith((".", "_")) for name in path.relative_to(root).parts)


def _container_of(path: Path) -> Container | None:
    if not os.path.isfile(path):
        cause = "this is a broken link, or not a plain file"
        raise MlpackError(cause, "Remove or repair it.", path)
    container = reading.recognise(str(path))
    if container is None or container.is_metadata(path, TOKENS):
        return None
    return container


def _is_stray(path: Path) -> bool:
    """For a file in no known format. Rows saved as one JSON document are data all the same."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        head, _ = read_head(str(path))
        return not _TOKENS_IN_JSON.search(head)
    return suffix in _STRAY_SUFFIXES or bool(_STRAY_NAMES.match(path.name))


def _refuse_unknown(path: Path) -> NoReturn:
    cause = "its content is in no known format" if path.stat().st_size else "the file is empty"
    raise MlpackError(
        cause, f"Repair it or move it away. Known are {reading.KNOWN}.", path, "byte 0"
    )


def _require_one_kind(files: list[SourceFile], name: str) -> None:
    with_tokens = [file.path for file in files if file.container.has_tokens]
    without = [file.path for file in files if not file.container.has_tokens]
    if with_tokens and without:
        cause = f"{without[-1]} has only lengths, but {with_tokens[-1]} has tokens"
        raise MlpackError(cause, "Give one kind of file.", name)
