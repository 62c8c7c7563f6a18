"""The data that a job reads, and the name of its output if the user gives none."""

from __future__ import annotations

import glob
from dataclasses import replace
from pathlib import Path

from mlpack.common.errors import MlpackError
from mlpack.sources.folders.copies import require_no_copies
from mlpack.sources.folders.discovery import find_source
from mlpack.sources.folders.file_names import stem_of
from mlpack.sources.folders.kinds import Kind
from mlpack.sources.source import AS_IS, Source
from mlpack.storage import (
    PathLike,
    absolute_name,
    exists,
    is_folder,
    is_path,
    locate,
    require_writable,
)


def open_source(
    data: PathLike,
    kind: Kind,
    *,
    split: str | None,
    as_is: bool,
    whole_documents: bool = False,
    output: Path | None = None,
    scheduler: str | None = None,
) -> Source:
    source = find_source(
        data, kind, split=split, as_is=as_is, whole_documents=whole_documents, output=output
    )
    doubts = source.doubts()
    if as_is:
        notes = (*source.notes_on_files, *(f"{doubt}." for doubt in doubts))
        source = replace(source, notes_on_files=notes)
    elif doubts:
        raise MlpackError(doubts[0], f"Check how it was written and copied. {AS_IS}", source.name)
    else:
        require_no_copies(source, kind)
    return source if scheduler is None else source.absolute()


def output_for(data: object, output: PathLike | None, suffix: str) -> Path:
    """By default `<name><suffix>`, here. A pattern is named after the folder above it."""
    if output is not None:
        require_writable(locate(output))
        return locate(output)
    if not is_path(data):
        raise MlpackError("data in memory has no name for the output", "Give `output`.")
    path = locate(absolute_name(locate(data)))
    while glob.has_magic(path.name) and not exists(path):
        path = path.parent
    is_file = exists(path) and not is_folder(path)
    stem = stem_of(path) if is_file else path.name
    name = path.stem if is_file and stem == path.name else stem
    return Path(f"{name or 'data'}{suffix}")
