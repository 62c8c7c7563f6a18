"""What a command reads: token ids, or text that has none yet. It is all that the rule must know."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from mlpack.common.errors import MlpackError
from mlpack.formats import reading
from mlpack.formats.compression import read_head
from mlpack.formats.containers.container import Container
from mlpack.formats.containers.json import jsonl
from mlpack.formats.damage import explaining_damage
from mlpack.formats.text_files import raw_rows
from mlpack.formats.text_files.lines import decode_head
from mlpack.sequences.columns.layout import TOKENS
from mlpack.sources.folders.file_names import TABLE_SUFFIXES, TOKEN_SUFFIXES
from mlpack.sources.source import SourceFile
from mlpack.storage import size_of


@dataclass(frozen=True)
class Tokens:
    column: str = TOKENS

    known: ClassVar[str] = reading.KNOWN
    suffixes: ClassVar[frozenset[str]] = TABLE_SUFFIXES | TOKEN_SUFFIXES

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def recognise(self, path: Path, *, is_named: bool) -> Container | None:
        return reading.recognise(str(path))

    def is_setting(self, file: SourceFile) -> bool:
        return file.container.is_metadata(file.path, self.column)

    def has_rows(self, file: SourceFile) -> bool:
        return any(True for part in file.parts() for _ in reading.read(part))

    def refusal(self, path: Path) -> MlpackError:
        if cause := reading.explain_unknown(str(path)):
            return MlpackError(cause, "Correct its header, or move it away.", path)
        cause = "its content is in no known format" if size_of(path) else "the file is empty"
        remedy = f"Repair it or move it away. Known are {self.known}."
        return MlpackError(cause, remedy, path, "byte 0")


@dataclass(frozen=True)
class Text:
    columns: tuple[str, ...]  # a table must have one of these
    only_tables: bool

    known: ClassVar[str] = (
        "plain text, JSON, CSV, Parquet or Arrow. For files such as *.md or *.py, give that pattern"
    )
    suffixes: ClassVar[frozenset[str]] = TABLE_SUFFIXES

    def recognise(self, path: Path, *, is_named: bool) -> Container | None:
        container = raw_rows.recognise(path)
        if container is raw_rows.PLAIN and self.only_tables:
            # Text that is said to have columns can only be CSV, whose reader says if it is not.
            return raw_rows.CSV if is_named else None
        if container is raw_rows.CSV and not is_named:
            head, _ = read_head(path)
            return container if not head.strip() or names_a_column(head, self) else None
        return container

    def is_setting(self, file: SourceFile) -> bool:
        """A `.json` that holds no rows, or one object with none of the columns."""
        if file.container is not jsonl.CONTAINER or file.path.suffix.lower() != ".json":
            return False
        with explaining_damage(file.path):
            if not jsonl.recognises(read_head(file.path)[0]):
                return jsonl.is_plain_setting(file.path)
            document = jsonl.only_object(str(file.path))
        if document is None:
            return False
        try:
            (keys,) = raw_rows.parse(document, file.container.name)
        except MlpackError:  # reading its rows will say what is wrong, and where
            return False
        return not set(self.columns) & set(keys)

    def has_rows(self, file: SourceFile) -> bool:
        by_part = (raw_rows.read(part, columns=self.columns) for part in file.parts())
        return any(True for rows in by_part for _ in rows)

    def refusal(self, path: Path) -> MlpackError:
        cause = "it is not plain text, which has no NUL bytes, nor sound Parquet or Arrow"
        if raw_rows.recognise(path) is not None:
            cause = f"it is no table with the column {' or '.join(map(repr, self.columns))}"
        return MlpackError(cause, "Repair it, or name the data with a pattern without it.", path)


Kind = Tokens | Text


def names_a_column(head: bytes, kind: Kind) -> bool:
    """As a whole cell of a header, or as a key."""
    names = "|".join(re.escape(name).replace("_", "[_ ]") for name in kind.columns)
    cell = rf'(^|[,;|\t{{])\s*"?({names})"?\s*([,;|\t:]|$)'
    return re.search(cell, decode_head(head), re.IGNORECASE | re.MULTILINE) is not None
