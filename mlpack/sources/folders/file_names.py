"""The parts of a file's name that the rule for folders reads."""

from __future__ import annotations

import re
from pathlib import Path

# A file with one of these is meant to be data, whatever it holds.
TABLE_SUFFIXES = frozenset({".parquet", ".pq", ".arrow", ".feather", ".json", ".jsonl", ".ndjson"})
TOKEN_SUFFIXES = frozenset(
    {".tfrecord", ".tfrecords", ".tfrec", ".ofrecord", ".hdf5", ".hdf", ".h5", ".npy", ".idx"}
)
CSV_SUFFIXES = frozenset({".csv", ".tsv"})
TEXT_SUFFIXES = frozenset({".txt", ".text"})
DATA_SUFFIXES = TABLE_SUFFIXES | TOKEN_SUFFIXES | CSV_SUFFIXES | TEXT_SUFFIXES

_COMPRESSIONS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".snappy")
_BACKUPS = (".bak", ".backup", ".old", ".orig", ".save", ".tmp", ".part")
_OF_A_FORM = DATA_SUFFIXES.union(_COMPRESSIONS, _BACKUPS)
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,11}(?=\.|$)")  # not .001, nor .tfrecord-00001


def suffixes_of(path: Path) -> list[str]:
    """In lower case, and without that of a compression."""
    return _SUFFIX.findall(_plain(path))


def suffix_of(path: Path) -> str:
    """The last of them, if the name ends with it."""
    suffixes = suffixes_of(path)
    return suffixes[-1] if suffixes and _plain(path).endswith(suffixes[-1]) else ""


def stem_of(path: Path) -> str:
    """The same for one file in any format, compressed or not, and for a backup of it."""
    stem = path.name.removesuffix("~")
    while (parts := stem.rpartition("."))[0] and f".{parts[2].lower()}" in _OF_A_FORM:
        stem = parts[0]
    return stem


def family_of(name: str) -> str:
    """The same for shards whose names differ only in their numbers."""
    return re.sub(r"[0-9]+", "#", name)


def _plain(path: Path) -> str:
    return (path.stem if path.suffix.lower() in _COMPRESSIONS else path.name).lower()
