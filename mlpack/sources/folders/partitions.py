"""Hive's partitions, whose folders hold a column in their names, as `label=0` does."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from mlpack.common.errors import MlpackError, brief
from mlpack.formats import reading
from mlpack.sequences.columns.layout import changes_training
from mlpack.sources.source import SourceFile

_PARTITION = re.compile(r"(?P<column>[^=]+)=(?P<value>.*)")
_NUMBER_OR_NULL = re.compile(r"-?[0-9.]+(e[-+]?[0-9]+)?|true|false|__HIVE_\w+", re.IGNORECASE)
_REMEDY = (
    "Save the table without partitions, as pandas.read_parquet(FOLDER).to_parquet(FILE) does. "
    "To go without the column, name one partition's folder, or rename the folders without =."
)


def above_partitions(folder: Path) -> Path:
    """The folder of the whole table."""
    while _PARTITION.fullmatch(folder.name):
        folder = folder.parent
    return folder


def notes_on_lost_columns(files: list[SourceFile], root: Path) -> list[str]:
    """A column that changes training is refused, unless the user chose one partition of it."""
    top = above_partitions(root)
    partitions: dict[str, dict[str, list[SourceFile]]] = defaultdict(dict)  # by column and value
    for file in files:
        for name in file.path.parent.relative_to(top).parts:
            if file.container.has_tokens and (match := _PARTITION.fullmatch(name)):
                partitions[match["column"]].setdefault(match["value"], []).append(file)
    chosen = {name.partition("=")[0] for name in root.relative_to(top).parts}

    notes = []
    for column, by_value in partitions.items():
        if _is_stored(column, (file for own in by_value.values() for file in own)):
            continue
        is_number = all(map(_NUMBER_OR_NULL.fullmatch, by_value))
        is_needed = changes_training(column, pa.float64() if is_number else pa.string())
        lost = f"column {brief(column)!r} is only in the names of folders"
        if is_needed and column not in chosen:
            raise MlpackError(f"the {lost}, and training needs it", _REMEDY, root)
        notes.append(f"The {lost}, so packs do not have it.")
    return notes


def _is_stored(column: str, files: Iterable[SourceFile]) -> bool:
    """Some writers keep the column in the files too. The first rows speak for all."""
    parts = (part for file in files for part in file.parts())
    first = next((batch for part in parts for _, batch in reading.read(part)), None)
    return first is None or column in first.schema.names
