"""From the user's DATA argument to the files that hold the data, in order."""

from __future__ import annotations

import glob
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

import orjson

from mlpack.errors import MlpackError, brief
from mlpack.files import PathLike, natural_key, read_small, sha256, walk
from mlpack.formats import reading as containers
from mlpack.formats.compression import read_head
from mlpack.formats.containers import generated, megatron
from mlpack.formats.part import Part
from mlpack.formats.text import decode_head

WORK_FOLDER = ".mlpack-work"
_STRAY_SUFFIXES = {
    ".md",
    ".txt",
    ".rst",
    ".index",
    ".lst",
    ".json",
    ".yaml",
    ".yml",
    ".toml",
    ".log",
    ".crc",
}
_STRAY_SUFFIXES |= {
    ".py",
    ".sh",
    ".md5",
    ".sha256",
    ".lock",
    ".html",
    ".pdf",
    ".png",
    ".ini",
    ".db",
}
_STRAY_NAMES = re.compile(r"(readme|licen[cs]e|notice|copying|(md5|sha\d*)sums?)\b", re.IGNORECASE)
_METADATA_NAMES = re.compile(
    r"(dataset_infos?|dataset_dict|state|.*metadata)\.json|cache-\w+\.arrow"
)
_SPLIT_WORDS = {
    "train",
    "training",
    "validation",
    "valid",
    "val",
    "dev",
    "test",
    "eval",
    "evaluation",
}
_HASHED_WHOLE = 256 << 20


@dataclass(frozen=True)
class Source:
    name: str  # as the user gave it
    root: Path
    files: tuple[tuple[Path, str], ...]  # with each one's container
    passed_over: tuple[str, ...] = ()

    @property
    def is_generated(self) -> bool:
        return self.files[0][1] == "generated"

    @property
    def has_tokens(self) -> bool:
        return self.files[0][1] != "lengths"

    @property
    def paths(self) -> list[Path]:
        """Every file that is read."""
        tokens = [
            megatron.tokens_path(path) for path, container in self.files if container == "megatron"
        ]
        return [] if self.is_generated else [path for path, _ in self.files] + tokens

    def parts(self) -> list[Part]:
        return [
            part
            for path, container in self.files
            for part in containers.parts(str(path), container)
        ]

    def fingerprint(self) -> str:
        """Changes when the source does. Small sources are hashed; large ones are judged by size and time."""
        statuses = [path.stat() for path in self.paths]
        small = sum(status.st_size for status in statuses) <= _HASHED_WHOLE
        facts = [
            (
                os.path.relpath(path, self.root),
                status.st_size,
                sha256(path) if small else status.st_mtime_ns,
            )
            for path, status in zip(self.paths, statuses, strict=True)
        ]
        return hashlib.sha256(ascii(facts).encode()).hexdigest()


def find_source(data: PathLike, split: str | None = None, exclude: Path | None = None) -> Source:
    """`exclude` is an output folder, which is no part of the data even where it lies inside."""
    name = os.fspath(data)
    if name == generated.NAME and not os.path.lexists(name):
        return Source(name, Path(), ((Path(name), "generated"),))
    root, candidates = _candidates(name)
    named = os.path.isfile(name) and len(candidates) == 1
    if exclude is not None and not root.resolve().is_relative_to(exclude.resolve()) and not named:
        candidates = [
            path
            for path in candidates
            if not path.parent.resolve().is_relative_to(exclude.resolve())
        ]
    files, strays = _classify(candidates, root, named)
    if not files:
        found = f"only {brief(', '.join(strays))}" if strays else "no files"
        raise MlpackError(f"there is no data here, {found}", f"Give {containers.KNOWN}.", name)
    files = _one_split(files, root, name, split)
    if len(kinds := {container == "lengths": path for path, container in files}) > 1:
        cause = f"{kinds[True]} has only lengths, but {kinds[False]} has tokens"
        raise MlpackError(cause, "Give one kind of file.", name)
    return Source(name, root, tuple(files), tuple(strays))


def _candidates(name: str) -> tuple[Path, list[Path]]:
    path = Path(name)
    if os.path.isdir(name):
        return path, sorted((file for _, files in walk(path) for file in files), key=natural_key)
    if os.path.exists(name):
        index = path.with_suffix(".idx")
        return path.parent, [index if path.suffix == ".bin" and index.is_file() else path]
    if os.path.isfile(name + ".idx"):
        return path.parent, [Path(name + ".idx")]
    matches = glob.glob(name, recursive=True)
    if not matches:
        raise MlpackError("no such file or folder", "Check the path, or the pattern.", name)
    root = Path(os.path.commonpath([Path(match).parent for match in matches]))
    files = {
        file
        for match in matches
        for file in (_candidates(match)[1] if os.path.exists(match) else [Path(match)])
    }
    return root, sorted(files, key=natural_key)


def _classify(
    candidates: list[Path], root: Path, named: bool
) -> tuple[list[tuple[Path, str]], list[str]]:
    kinds: dict[Path, str | None] = {}
    for path in candidates:
        hidden = any(piece.startswith((".", "_")) for piece in path.relative_to(root).parts)
        if named or not (hidden or _METADATA_NAMES.fullmatch(path.name)):
            if not os.path.isfile(path):
                raise MlpackError(
                    "this is a broken link, or not a plain file", "Remove or repair it.", path
                )
            kinds[path] = containers.recognise(str(path))
            if kinds[path] == "jsonl" and not named and _is_json_document(path):
                kinds[path] = None
    tokens = {megatron.tokens_path(path) for path, kind in kinds.items() if kind == "megatron"}
    files, strays = [], []
    for path in candidates:
        if path in tokens:
            continue
        if kind := kinds.get(path):
            files.append((path, kind))
        elif path in kinds and (named or not _is_stray(path)):
            cause = (
                "its content is in no known format" if path.stat().st_size else "the file is empty"
            )
            raise MlpackError(
                cause, f"Repair it or move it away. Known are {containers.KNOWN}.", path, "byte 0"
            )
        else:
            strays.append(str(path.relative_to(root)))
    return files, strays


def _is_stray(path: Path) -> bool:
    """For a file in no known format. Rows saved as one JSON document are data that we cannot read."""
    if path.suffix.lower() == ".json" and re.search(
        rb'"input_ids"\s*:\s*\[', read_head(str(path))[0]
    ):
        return False
    return path.suffix.lower() in _STRAY_SUFFIXES or bool(_STRAY_NAMES.match(path.name))


def _is_json_document(path: Path) -> bool:
    """Settings and statistics in a `.json`, as opposed to rows: no list of numbers on the first line."""
    first_line = decode_head(read_head(str(path))[0]).lstrip().partition("\n")[0]
    return path.suffix.lower() == ".json" and not re.search(r'\[\s*-?[0-9]|"input_ids"', first_line)


def _one_split(
    files: list[tuple[Path, str]], root: Path, name: str, split: str | None
) -> list[tuple[Path, str]]:
    declared = _declared_splits(root)
    splits: dict[str, list[tuple[Path, str]]] = {}
    for path, container in files:
        splits.setdefault(_split_of(path.relative_to(root), declared), []).append((path, container))
    if split is None and len(splits) > 1:
        cause = f"it holds several splits ({brief(', '.join(splits))}), which must not be mixed"
        raise MlpackError(cause, "Name one with --split.", name)
    if split is not None and split not in splits:
        raise MlpackError(
            f"it has no split {split!r}", f"Choose from: {brief(', '.join(splits))}.", name
        )
    return files if split is None else splits[split]


def _split_of(relative: Path, declared: list[str]) -> str:
    """Files with no mark count as training data, as NVIDIA's do beside `part_eval_10k.hdf5`."""
    if relative.parts[0] in declared:
        return relative.parts[0]
    if shard := re.fullmatch(
        r"(?!part|data|shard)([A-Za-z_]\w*)-\d{5}-of-\d{5}\b.*\.parquet", relative.name
    ):
        words = set(re.split(r"[^a-z]+", shard[1].lower()))
        if words & _SPLIT_WORDS:
            return shard[1]  # the Hub's own names, such as train_sft
    marks = [word for word in re.split(r"[^a-z]+", str(relative).lower()) if word in _SPLIT_WORDS]
    return next((word for word in marks if not word.startswith("train")), "train")


def _declared_splits(root: Path) -> list[str]:
    path = root / "dataset_dict.json"
    try:
        return list(orjson.loads(read_small(path, 1 << 20))["splits"]) if path.is_file() else []
    except (orjson.JSONDecodeError, KeyError, TypeError) as error:
        raise MlpackError(
            "it does not list the splits", "Save the data set again.", path
        ) from error
